"""Against a real Mosquitto, and against a scripted broker for what Mosquitto never does."""

import contextlib
import queue
import socket
import subprocess
import time

import pytest
from paho.mqtt.subscribeoptions import SubscribeOptions

from cora.live import connection as module
from cora.live.connection import Connection
from cora.live.files.documents import Broker
from cora.live.files.health import Health
from cora.live.setup.mosquitto import program

TOPICS = [("meter", SubscribeOptions(qos=0))]


class Client:
    def __init__(self, port, **options):
        self.events, self.health = queue.SimpleQueue(), Health()
        broker = Broker(url=f"mqtt://127.0.0.1:{port}")
        self.connection = Connection(broker, self.events, health=self.health, **options)

    def wait_for(self, found):
        deadline = time.monotonic() + 10
        while not found():
            assert time.monotonic() < deadline, self.health.problems
            with contextlib.suppress(queue.Empty):
                self.events.get(timeout=0.01)()

    def problem(self, subject):
        self.wait_for(lambda: subject in self.health.problems)
        return self.health.problems[subject].cause

    def close(self):
        self.connection.close()


def packet(stream):
    """Its type and body; all of these are short."""
    kind, length = stream.recv(2, socket.MSG_WAITALL)
    return kind >> 4, stream.recv(length, socket.MSG_WAITALL)


@contextlib.contextmanager
def scripted(**options):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(10)
        with contextlib.closing(Client(server.getsockname()[1], **options)) as client, server.accept()[0] as stream:
            yield client, stream, packet(stream)[1]
            client.connection.connected = False


def test_a_device_broker_needs_only_mqtt_3_1_1_and_its_denial_is_said():
    with scripted(topics=TOPICS, options="--device") as (client, stream, connect):
        assert connect.startswith(b"\0\4MQTT\4")
        client_id = connect[12:]
        assert client_id.isalnum()
        assert len(client_id) <= 23
        stream.sendall(b"\x20\2\0\0")
        stream.sendall(b"\x90\3" + packet(stream)[1][:2] + b"\x80")
        assert "denies subscribing to meter" in client.problem("broker reading")


def test_a_refused_login_names_the_options_of_that_broker():
    with scripted(options="--publish") as (client, stream, _):
        stream.sendall(b"\x20\2\0\5")
        assert "refuses the connection" in client.problem("broker")
        assert "--publish-user" in client.health.problems["broker"].fix


def test_a_brokers_receive_maximum_is_kept():
    with scripted() as (client, stream, _):
        stream.sendall(b"\x20\6\0\0\3\x21\0\2")
        client.wait_for(lambda: client.connection.connected)
        for number in range(5):
            client.connection.publish("t", bytes([number]))
        client.connection.publish("t", b"\xff", qos=0)
        first, second, unacknowledged = (packet(stream)[1] for _ in range(3))
        assert (first[-1], second[-1], unacknowledged[-1]) == (0, 1, 255)
        stream.sendall(b"\x40\2" + first[3:5])
        assert packet(stream)[1][-1] == 2


@pytest.mark.usefixtures("mosquitto")
def test_what_mosquitto_denies_is_said_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "_ECHO_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (tmp_path / "acl").write_text("topic readwrite open\ntopic write deaf\n")
    config = f"listener {port} 127.0.0.1\nuser root\nallow_anonymous true\nacl_file {tmp_path / 'acl'}\n"
    (tmp_path / "conf").write_text(config)
    with contextlib.ExitStack() as stack:
        broker = stack.enter_context(subprocess.Popen([program(), "-c", tmp_path / "conf"], stderr=subprocess.DEVNULL))
        stack.callback(broker.kill)
        clients = [stack.enter_context(contextlib.closing(Client(port, echo=each))) for each in ("open", "deaf", "no")]
        allowed, deaf, mute = clients
        allowed.wait_for(lambda: allowed.connection._last and allowed.events.empty())
        assert "denies publishing on no: Not authorized" in mute.problem("broker writing")
        assert "denies reading" in deaf.problem("broker reading")
        allowed.wait_for(lambda: not allowed.health.problems)
        mute.connection.publish("open", b"")
        mute.wait_for(lambda: "broker writing" not in mute.health.problems)
