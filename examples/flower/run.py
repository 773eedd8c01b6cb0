"""Federated averaging with Flower, in which nobody sees a client's update, and one client poisons its own.

    uv run --group flower examples/flower/run.py

This starts Flower's SuperLink, six SuperNodes and Cora's station on this machine, with Flower's telemetry off. The
folder `board` stands for a way to pass cards and terms that their owners trust: through the server, it could swap them.
Flower's server also sends the clients their code, so real clients must run only an app that they have reviewed.
"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from model import CLIENTS

HERE, HOST = Path(__file__).parent, "127.0.0.1"
PATIENCE = 60  # seconds for the SuperLink to start


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def wait_for(port):
    for _ in range(PATIENCE):
        with contextlib.suppress(ConnectionRefusedError), socket.create_connection((HOST, port)):
            return
        time.sleep(1)
    sys.exit("Flower's SuperLink did not start")


@contextlib.contextmanager
def running(*command):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


with tempfile.TemporaryDirectory() as home, contextlib.ExitStack() as stack:
    link_port, station_port, *node_ports = free_ports(2 + CLIENTS)
    link, board = f"{HOST}:{link_port}", Path(home, "board")
    board.mkdir()
    Path(home, "config.toml").write_text(f'[superlink]\ndefault = "own"\nown = {{address = "{link}", insecure = true}}')
    os.environ |= {"FLWR_HOME": home, "FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
    os.environ.setdefault("FLWR_LOG_LEVEL", "ERROR")
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])

    station = stack.enter_context(running(sys.executable, HERE / "station.py", board, station_port))
    local = "--insecure", "--host", HOST, "--port"
    stack.enter_context(running("flower-superlink", "--disable-runtime-dependency-installation", *local, link_port))
    wait_for(link_port)
    for number, port in enumerate(node_ports):
        own = "--superlink", link, "--node-config", f"number={number}"
        stack.enter_context(running("flower-supernode", *own, *local, port))
    config = f"board='{board}' station-port={station_port}"
    subprocess.run(["flwr", "run", HERE, "own", "--stream", "--run-config", config], check=True)
    sys.exit(station.wait(PATIENCE))
