"""A whole deployment as processes on this machine, for the demo, the benchmark and the tests."""

import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from paho.mqtt.subscribeoptions import SubscribeOptions

from cora.common.errors import CoraError
from cora.live.connection import Connection, Events, Message
from cora.live.files.documents import Broker
from cora.live.files.folder import Folder
from cora.live.files.health import Health
from cora.live.setup import mosquitto, parties
from cora.live.setup.parties import BROKER
from cora.parties.cards import STATION

TAPS = ("tap-1", "tap-2", "tap-3")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Tap:
    """A client that hears everything on the broker, and may write anything."""

    def __init__(self, broker: Broker, login: tuple[str, str], topics: Sequence[str]) -> None:
        self._events: Events = SimpleQueue()
        self._heard: list[Message] = []
        subscriptions = [(topic, SubscribeOptions(qos=0)) for topic in topics]
        self.health = Health()
        self.connection = Connection(broker, self._events, subscriptions, login=login, health=self.health)

    def heard(self, topic_part: str = "") -> list[bytes]:
        while not self._events.empty():
            if isinstance(event := self._events.get(), Message):
                self._heard.append(event)
        return [message.payload for message in self._heard if message.payload and topic_part in message.topic]


class Trial:
    def __init__(self, path: Path, port: int) -> None:
        self.path, self.port, self.broker = path, port, Broker(url=f"mqtt://127.0.0.1:{port}")
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.password = secrets.token_urlsafe()
        self.taps: list[Tap] = []
        self._options: dict[str, Sequence[object]] = {}

    def open_to_taps(self) -> None:
        """Before the broker starts."""
        broker = self.folder(BROKER)
        mosquitto.set_logins(
            broker, mosquitto.logins(broker) | {n: mosquitto.password_hash(self.password) for n in TAPS}
        )
        with (broker.path / mosquitto.RULES).open("a") as rules:
            rules.writelines(f"\nuser {name}\ntopic readwrite #\n" for name in TAPS)

    def tap(self, *topics: str) -> Tap:
        self.taps.append(tap := Tap(self.broker, (TAPS[len(self.taps)], self.password), topics))
        self.wait_for(lambda: tap.connection.connected, "a tap")
        return tap

    def folder(self, name: str) -> Folder:
        return Folder(self.path / name)

    def start(self, name: str, *options: object) -> None:
        """Without options, a party starts as it did before."""
        options = self._options[name] = options or tuple(self._options.get(name, ()))
        if name == BROKER:
            command = [mosquitto.program(), "-c", self.path / BROKER / mosquitto.CONFIG]
        else:
            command = [sys.executable, "-m", "cora", self.folder(name).card().role, self.path / name, *options]
        with (self.path / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                list(map(str, command)), 0, stdin=subprocess.PIPE, stdout=log, stderr=log
            )
        if name == BROKER:
            self.wait_for(self._listening, "the broker")

    def _listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self, name: str, how: signal.Signals = signal.SIGTERM) -> int:
        process = self.processes.pop(name)
        process.send_signal(how)
        process.communicate()
        return process.returncode

    def close(self) -> None:
        for tap in self.taps:
            tap.connection.close()
        for name in list(self.processes):
            with suppress(OSError):
                self.stop(name, signal.SIGKILL)

    def log(self, name: str) -> str:
        return (self.path / f"{name}.log").read_text()

    def results(self) -> list[list[str]]:
        """The rows that the station has printed."""
        lines = self.log(STATION).split("\n")[:-1]
        return [line.split(",") for line in lines if line[:1].isdigit() and line[10:11] == "T"]

    def wait_for[Found](self, found: Callable[[], Found], what: str, seconds: float = 60) -> Found:
        deadline = time.monotonic() + seconds
        while not (result := found()):
            for name, process in self.processes.items():
                if process.poll() is not None:
                    hindrances = mosquitto.hindrances(self.folder(BROKER)) if name == BROKER else ()
                    causes = "".join(f"\n{each.cause}. Fix: {each.fix}." for each in hindrances)
                    raise CoraError(f"{name} has stopped: {self.log(name)[-2000:]}{causes}")
            if time.monotonic() > deadline:
                raise CoraError(f"waited {seconds:g} s for {what}")
            time.sleep(0.01)
        return result


@contextmanager
def trial(nodes: int, leaves: int, interval: float, own: str | None = None, **terms: Any) -> Iterator[Trial]:
    """With its own broker running. Nothing is left behind, also after SIGTERM. `own` is a MODULE:OBJECT."""
    mosquitto.program()
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="cora-") as folder:
        running = Trial(Path(folder), free_port())
        try:
            task = parties.new_task(interval, **{"max_nodes": nodes, "key_bits": 2048, **terms})
            parties.create_trial(running.path, *task, running.broker, nodes, leaves, protocol=own)
            running.open_to_taps()
            running.start(BROKER)
            yield running
        finally:
            running.close()
            signal.signal(signal.SIGTERM, handler)
