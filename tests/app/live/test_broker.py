"""The configuration that `init` writes, under a real Mosquitto."""

import contextlib
import queue
import socket
import ssl
import subprocess

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client

from cora.live.files.documents import Broker
from cora.live.files.folder import Folder
from cora.live.setup import mosquitto as configuration
from cora.live.trial import BROKER, Tap, Trial, free_port
from cora.parties.cards import STATION
from support import cora

pytestmark = pytest.mark.usefixtures("mosquitto")


@pytest.fixture
def live(tmp_path):
    running = Trial(tmp_path / "trial", free_port())
    cora("init", running.path, "--nodes", 6, "--key-bits", 2048, "--broker", f"mqtts://localhost:{running.port}")
    running.start(BROKER)
    yield running
    running.close()


def login(live, name):
    return name, live.folder(name).keyring(str).secrets[0].password


def listen(live, credentials):
    live.taps.append(tap := Tap(live.folder(STATION).broker(), credentials, ["#"]))
    live.wait_for(lambda: tap.connection.connected, f"the login of {credentials[0]}")
    return tap


def test_each_login_writes_only_as_itself_and_reads_only_its_own(live):
    said = cora("enroll", live.path / BROKER, "--reader", "dashboard").stdout
    assert "has taken up its logins" in said
    taps = {name: listen(live, login(live, name)) for name in (STATION, "root", "node-1", "node-2")}
    taps["dashboard"] = listen(live, ("dashboard", said.splitlines()[0].split()[-1]))
    topics = live.folder(STATION).topics
    allowed = {  # who may write each topic, and who then gets it
        topics.up("root", "node-1"): ("node-1", {"root"}),
        topics.up(STATION, "root"): ("root", {STATION}),
        topics.down("node-1", "root"): ("root", {"node-1"}),
        topics.down("root", STATION): (STATION, {"root"}),
        topics.offer: (STATION, set(taps)),
        topics.results: (STATION, {"dashboard"}),
        f"{topics.results}/temperature": (STATION, {"dashboard"}),
        "homeassistant/device/cora/config": (STATION, {"dashboard"}),
    }
    for name, tap in taps.items():
        for topic in allowed:
            tap.connection.publish(topic, f"{name} {topic}".encode())
        tap.connection.flush(30)
    taps[STATION].connection.publish(topics.offer, b"end")
    for name, tap in taps.items():
        live.wait_for(lambda tap=tap: b"end" in tap.heard(), "the last message")
        expected = {f"{writer} {topic}" for topic, (writer, readers) in allowed.items() if name in readers}
        assert {payload.decode() for payload in tap.heard()} == {*expected, "end"}

    cora("revoke", live.path / BROKER, "dashboard")
    live.wait_for(lambda: not taps["dashboard"].connection.connected, "the reader to be cut off")
    assert not configuration.readers(live.folder(BROKER))


def test_no_login_takes_over_another_partys_session(live):
    root, answers = listen(live, login(live, "root")), queue.SimpleQueue()
    node = Client(CallbackAPIVersion.VERSION2, client_id="root")
    node.username_pw_set(*login(live, "node-1"))
    node.tls_set(live.folder("node-1").broker().ca_file)
    node.on_connect = lambda *arguments: answers.put(arguments[3])
    node.connect("localhost", live.port)
    node.loop_start()
    try:
        assert not answers.get(timeout=30).is_failure
        node.publish(live.folder("root").topics.up("root", "node-1"), b"still there", 1)
        live.wait_for(root.heard, "the root to hear", 10)
    finally:
        node.disconnect()
        node.loop_stop()
    assert "already connected" not in live.log(BROKER)


def test_the_only_listener_has_a_certificate_for_its_host_alone(live):
    assert configuration.read_text(live.folder(BROKER), configuration.CONFIG).count("\nlistener ") == 1
    authority = live.folder("node-1").broker().ca_file
    strict = ssl.create_default_context(cafile=authority)
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    with socket.create_connection(("localhost", live.port)) as plain:
        strict.wrap_socket(plain, server_hostname="localhost").close()
    wrong = {
        "node-2": (Broker(url=f"mqtts://localhost:{live.port}"), "certificate verify failed"),
        "node-3": (Broker(url=f"mqtts://127.0.0.1:{live.port}", ca_file=authority), "mismatch"),
    }
    for name, (broker, cause) in wrong.items():
        live.taps.append(tap := Tap(broker, login(live, name), []))
        live.wait_for(lambda tap=tap, cause=cause: cause in str(tap.health.problems), cause)
        assert not tap.connection.connected


def test_a_broker_on_the_usual_port_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as packaged:
        taken = packaged.getsockname()[1]
        monkeypatch.setattr(configuration, "USUAL_PORT", taken)
        cora("init", "station", "--role", "station", "--key-bits", 2048)
        for role in ("broker", "node"):
            cora("init", role, "--role", role, "--task", "station/task.toml")
        insisting = "--role", "broker", "--task", "station/task.toml", "--broker", f"mqtt://127.0.0.1:{taken}"
        assert f"Port {taken} is in use" in cora("init", "second", *insisting).stdout
    (url,) = {Folder(tmp_path / name).broker().url for name in ("station", "broker", "node")}
    port = int(url.rpartition(":")[2])
    assert port != taken
    assert f"\nlistener {port} 127.0.0.1\n" in (tmp_path / "broker" / "mosquitto.conf").read_text()


def test_a_broker_that_is_made_by_itself_is_trusted_by_the_tasks_parties(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with contextlib.closing(Trial(tmp_path, free_port())) as live:
        cora("init", STATION, "--role", "station", "--key-bits", 2048, "--broker", f"mqtts://127.0.0.1:{live.port}")
        for role in (BROKER, "node"):
            cora("init", role, "--role", role, "--task", "station/task.toml")
        cora("enroll", BROKER, STATION, "node")
        live.start(BROKER)
        listen(live, login(live, STATION))
        assert live.folder("node").broker().ca_file == str(tmp_path / "node" / "ca.pem")
        assert (tmp_path / "node" / "ca.pem").read_bytes() == (tmp_path / BROKER / "ca.pem").read_bytes()


def test_a_stale_pid_file_gets_no_other_process_a_signal(tmp_path):
    cora("init", tmp_path / "trial", "--nodes", 6, "--key-bits", 2048, "--broker", f"mqtt://127.0.0.1:{free_port()}")
    with subprocess.Popen(["sleep", "60"]) as bystander:
        (tmp_path / "trial" / BROKER / configuration.PID).write_text(str(bystander.pid))
        assert "send it a SIGHUP" in cora("revoke", tmp_path / "trial" / BROKER, "node-1").stdout
        bystander.kill()
