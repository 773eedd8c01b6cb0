"""Real processes around a real Mosquitto."""

import contextlib
import datetime
import functools
import io
import ipaddress
import json
import queue
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import tarfile
import time
import urllib.request
from pathlib import Path

import pandas as pd
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from cora.aggregation.task import Channel
from cora.aggregation.wire import CONTEXT_BYTES
from cora.benchmarks import live as benchmark
from cora.benchmarks.crowd import Crowd
from cora.crypto import pheutil
from cora.crypto.errors import BadSeal
from cora.crypto.links import Signer
from cora.live import parties
from cora.live.connection import Connection
from cora.live.folder import STATION, Broker, write_toml
from cora.live.station import stored_results
from cora.live.trial import BROKER, free_port, trial
from cora.nodes.attacks import Offset
from support import cora

pytestmark = pytest.mark.usefixtures("mosquitto")

TEMPERATURE = Channel("temperature", -40, 2000, 0.01)
NODES = [f"node-{number}" for number in range(1, 8)]
deploy = functools.partial(trial, channels=(TEMPERATURE,), protocol="cora")


def query(live, name, sql):
    with contextlib.closing(sqlite3.connect(live.folder(name).state_file)) as database:
        return database.execute(sql).fetchone()[0]


def stored(live):
    return query(live, "root", "SELECT count(*) FROM inbox")


@contextlib.contextmanager
def crowded(nodes):
    with deploy(6, 1, 0.01, max_nodes=nodes) as live:
        crowd = Crowd(live, nodes)
        live.start("root", "--deadline", 60)
        crowd.announce()
        live.wait_for(crowd.opened, "the round")
        yield live, crowd


def test_1500_reports_wait_while_the_aggregator_is_down():
    with crowded(1500) as (live, crowd):
        live.stop("root", signal.SIGKILL)
        crowd.send(crowd.reports())
        live.start("root")
        result = crowd.result()
        assert (result.count, result.mean) == (1500, 749.5)
        assert stored(live) == 0


def test_reports_count_once_across_kills_junk_and_replays():
    with crowded(100) as (live, crowd):
        first, reports = crowd.station.announce(), crowd.reports()
        crowd.send([b"junk", bytes(3_000_000), *reports[:5]])
        live.wait_for(lambda: stored(live) == 5, "five reports")
        assert live.stop("root") == 0
        assert "malformed=2" in live.log("root")
        live.start("root")
        crowd.send(reports[3:10])
        live.wait_for(lambda: stored(live) == 10, "ten reports")
        for name in ("root", BROKER):
            live.stop(name, signal.SIGKILL)
        live.start(BROKER)
        live.wait_for(lambda: crowd.tap.connection.connected, "the tap")
        opened = len(crowd.tap.heard("/from/root"))
        live.start("root")
        live.wait_for(lambda: len(crowd.tap.heard("/from/root")) > opened, "a reminder")
        crowd.send(reports[10:])
        result = crowd.result()
        assert (result.count, result.mean) == (100, 49.5)

        live.stop("root", signal.SIGKILL)
        live.start("root")
        crowd.tap.connection.publish(f"{crowd.topic}/from/station", first, retain=True)
        live.wait_for(lambda: len(crowd.tap.heard("/to/station")) > 1, "the release again")
        assert len(set(crowd.tap.heard("/to/station"))) == 1

        crowd.announce()
        live.wait_for(crowd.opened, "the next round")
        crowd.tap.connection.publish(f"{crowd.topic}/from/station", first, retain=True)
        crowd.send(reports[:3] + crowd.reports())
        assert crowd.result().count == 100
        live.stop("root")
        assert "past_round=4" in live.log("root")


def test_a_full_disk_stops_the_aggregator_and_loses_nothing():
    with crowded(100) as (live, crowd):
        if not hasattr(resource, "prlimit"):
            pytest.skip("needs Linux")
        resource.prlimit(live.processes["root"].pid, resource.RLIMIT_FSIZE, (50_000, 50_000))
        crowd.send(crowd.reports())
        assert live.processes["root"].wait(20) == 1
        live.stop("root")
        assert "Is the disk full?" in live.log("root")
        live.start("root")
        assert crowd.result().count == 100


class Puppeteer:
    """Plays station and aggregator to one real node."""

    def __init__(self, live):
        self.live, folder = live, live.folder(STATION)
        (own,) = folder.keyring(str).secrets
        self.plan, self.signer, self.topic = folder.plan, Signer(own.signing), folder.topic
        self.key, self.tap = pheutil.load_private_key(own.paillier), live.tap(f"{self.topic}/to/root/#")
        self.link = live.folder("root").keyring(str).link_from(live.folder("node-1").card())

    def announce(self, number, key=None):
        question = self.plan.announce(self.signer, number, bytes(key or self.key.public), [()])
        self.tap.connection.publish(f"{self.topic}/from/root", question.announcement, retain=True)

    def answers(self, count):
        """As (round, reading), once there are that many different ones."""
        self.live.wait_for(lambda: len(set(self.tap.heard())) >= count, "a report")
        found = []
        for report in dict.fromkeys(self.tap.heard()):
            body = self.link.open(report[CONTEXT_BYTES:], report[:CONTEXT_BYTES])
            steps = self.key.decrypt(self.key.public.ciphertext(int.from_bytes(body[1:])))
            found.append((int.from_bytes(report[10:18]), round(steps / 100 - 40, 2)))
        return found


def test_a_node_answers_once_keeps_the_pace_and_needs_no_true_clock(public):
    with deploy(6, 1, 2.0) as live:
        other = Puppeteer(live)
        live.start("node-1", "--command", "echo 2$CORA_ROUND")
        other.announce(1)
        other.answers(1)
        live.stop("node-1", signal.SIGKILL)
        other.announce(1, public)
        live.start("node-1")
        live.wait_for(lambda: "other_announcement=1" in live.log("node-1"), "the refusal")
        other.announce(2)
        other.answers(2)
        began = time.monotonic()
        for number in (3, 1, 4, 5):
            other.announce(number)
        assert other.answers(3) == [(1, 21), (2, 22), (5, 25)]
        assert time.monotonic() - began > 0.5
        live.stop("node-1")
        late = "import time; now = time.time; time.time = lambda: now() - 3600; from cora.cli import main; main()"
        other.announce(6)
        subprocess.run(
            [sys.executable, "-c", late, "node", live.path / "node-1"], input=b"19.5\n", check=True, timeout=30
        )
        assert other.answers(4)[-1] == (6, 19.5)


def test_a_node_reports_each_of_a_devices_measurements_at_most_once():
    with deploy(6, 1, 0.2) as live:
        other = Puppeteer(live)
        (live.path / "password").write_text(live.password)
        send = functools.partial(other.tap.connection.publish, "tele/plug/SENSOR")
        send(b'{"Time": "0", "AM2301": {"Temperature": 99}}', retain=True)
        login = "--device-user", "tap-3", "--device-password-file", live.path / "password", "--max-age", 30
        live.start(
            "node-1",
            "--topic",
            "tele/+/SENSOR",
            "--device-broker",
            live.broker.url,
            "--path",
            "AM2301.temperature",
            *login,
        )
        live.wait_for(lambda: live.log("node-1").count("connected") == 2, "both connections")
        other.announce(1)
        time.sleep(0.3)
        cold = b'{"Time": "1", "AM2301": {"Temperature": -100}}'
        send(cold)
        other.answers(1)
        other.announce(2)
        for payload in (cold, cold, b"offline", b'{"AM2301": {}}'):
            send(payload)
        time.sleep(0.3)
        send(b'{"Time": "2", "AM2301": {"Temperature": 21.5}}')
        assert other.answers(2) == [(1, -40), (2, 21.5)]
        assert live.stop("node-1") == 0
        assert "saturated (1 so far)" in live.log("node-1")
        assert "no_reading=2, repeated_measurement=2" in live.log("node-1")


def test_a_deployment_through_rotation_revocation_and_restarts(tmp_path):
    with deploy(7, 2, 0.2, protocol="guarded") as live:
        tap, port = live.tap("#"), free_port()
        for number, name in enumerate(NODES):
            live.start(name, "--command", f"echo {20 + number}")
        for name in ("root", "aggregator-1", "aggregator-2"):
            live.start(name, "--deadline", 30)
        live.start(STATION, "--calibration", 8, "--publish", "--metrics", port)

        def more_rounds(count=2):
            target = len(live.results()) + count
            live.wait_for(lambda: len(live.results()) >= target, "more rounds")

        more_rounds(10)
        station_keys, memory = live.folder(STATION).keyring(str), "SELECT value ->> '$.memory[0][2]' FROM state"
        offset = query(live, "node-1", memory.replace("value", "CAST(value AS TEXT)"))
        for name in (STATION, "node-1"):
            live.stop(name, signal.SIGKILL)
            live.start(name)
        more_rounds()
        assert (
            offset
            == query(live, "node-1", memory.replace("value", "CAST(value AS TEXT)"))
            == pytest.approx(-300, abs=1)
        )

        peers = {STATION: ["root"], "node-2": ["aggregator-2"], "aggregator-1": ["root", *NODES[::2]]}
        for step in ((), ("--finish",)):
            for name in peers:
                cora("rotate", live.path / name, *step)
            more_rounds()
            for name, others in peers.items():
                for other in others:
                    cora("enroll", live.path / other, live.path / name / "card.toml", *(() if step else ("--replace",)))
            more_rounds()
        assert {row[-1] for row in live.results()} == {"7"}
        assert station_keys.secrets[0].paillier != live.folder(STATION).keyring(str).secrets[0].paillier
        cora("revoke", live.path / "aggregator-1", "node-7")
        more_rounds(3)

        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
            assert 'cora_count{channel="temperature"} 6.0' in response.read().decode()
        assert json.loads(tap.heard("/results")[-1])["estimate"] == 22.5
        table = pd.read_csv(
            io.StringIO(cora("station", live.path / STATION, "--export", "--report", tmp_path / "r.html").stdout)
        )
        assert list(table) == ["time", "channel", "estimate", "mean", "status", "alarm", "count"]
        assert table["status"].tolist() == ["calibrating"] * 8 + ["ok"] * (len(table) - 8)
        assert set(table["estimate"]) == {23, 22.5}
        assert "The station cannot know" in (tmp_path / "r.html").read_text()
        assert "another service" in cora("aggregator", live.path / "root", ok=False).stderr

        # Everything that crossed the broker, against every link that the station can derive.
        everyone = [live.folder(name).card() for name in (*NODES, "root", "aggregator-1", "aggregator-2")]
        keyrings = station_keys, live.folder(STATION).keyring(str)
        links = [make(card) for keys in keyrings for make in (keys.link_from, keys.link_to) for card in everyone]

        def opens(message):
            for link in links:
                with contextlib.suppress(BadSeal):
                    return bool(link.open(message[CONTEXT_BYTES:], message[:CONTEXT_BYTES]))
            return False

        below = tap.heard("/to/aggregator") + tap.heard("/to/root")
        assert len(below) > 150
        assert not any(map(opens, below))
        assert all(map(opens, tap.heard("/to/station")))
        assert {live.stop(name) for name in list(live.processes)[:0:-1]} == {0}
        secret = station_keys.secrets[0].password
        assert not any(secret in path.read_text() for path in live.path.glob("*.log"))


def run_all(live):
    for number, name in enumerate(NODES[:6]):
        live.start(name, "--command", f"echo {20 + number}")
    live.start("root", "--deadline", 30)
    live.start(STATION)


def test_a_station_restored_from_a_backup_goes_on_after_the_root():
    with deploy(6, 1, 0.05) as live:
        backup = live.folder(STATION).state_file.read_bytes()
        run_all(live)
        live.wait_for(lambda: len(live.results()) >= 5, "five rounds")
        live.stop(STATION)
        before = len(live.results())
        live.folder(STATION).state_file.write_bytes(backup)
        live.start(STATION)
        live.wait_for(lambda: len(live.results()) > before, "a round", 20)
        assert query(live, STATION, "SELECT min(round) FROM results") > before


def test_folders_of_format_1_go_on_where_they_stopped():
    with deploy(6, 1, 1.0) as live:
        live.stop(BROKER)
        for path in live.path.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        with tarfile.open(Path(__file__).with_name("format-1.tar.gz")) as stored_folders:
            stored_folders.extractall(live.path, filter="data")
        names = [STATION, "root", *NODES[:6]]
        broker = parties.create_broker(live.path / BROKER, live.folder(STATION).terms, live.broker)
        parties.enroll(broker, [live.folder(name).card() for name in names])
        for name in names:
            write_toml(live.folder(name).broker_file, live.broker)
        before = query(live, STATION, "SELECT count(*) FROM results")
        live.start(BROKER)
        run_all(live)
        live.wait_for(lambda: len(live.results()) >= 2, "two rounds")
        assert {tuple(row[2:]) for row in live.results()} == {("22.5", "22.5", "ok", "0", "6")}
        assert len(stored_results(live.folder(STATION))) >= before + 2 > 12


def test_the_broker_lets_a_party_write_only_as_itself():
    with deploy(6, 1, 1.0) as live:
        tap, node = live.tap("#"), live.folder("node-1")
        login = "node-1", node.keyring(str).secrets[0].password
        with contextlib.closing(Connection(live.broker, queue.SimpleQueue(), login=login)) as connection:
            live.wait_for(lambda: connection.connected, "the node's login")
            for topic in ("from/station", "to/root/node-2", "results", "to/root/node-1"):
                connection.publish(f"{node.topic}/{topic}", topic.encode())
            assert live.wait_for(tap.heard, "a message") == [b"to/root/node-1"]


def test_tls_is_verified():
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=broker")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    hosts = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    pem = serialization.Encoding.PEM
    with deploy(6, 1, 1.0) as live:
        certificate, private, port = live.path / "broker.crt", live.path / "broker.key", free_port()
        certificate.write_bytes(builder.add_extension(hosts, False).sign(key, hashes.SHA256()).public_bytes(pem))
        private.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        live.stop(BROKER)
        with (live.path / BROKER / "mosquitto.conf").open("a") as config:
            config.write(f"listener {port} 127.0.0.1\ncertfile {certificate}\nkeyfile {private}\n")
        live.start(BROKER)
        cases = {
            "node-1": ("127.0.0.1", str(certificate), "connected"),
            "node-2": ("127.0.0.1", "", "certificate verify failed"),
            "node-3": ("localhost", str(certificate), "mismatch"),
        }
        for node, (host, ca_file, _) in cases.items():
            write_toml(live.folder(node).broker_file, Broker(url=f"mqtts://{host}:{port}", ca_file=ca_file))
            live.start(node)
        live.wait_for(lambda: all(case[2] in live.log(node) for node, case in cases.items()), "each outcome", 20)
        assert "connected" not in live.log("node-2") + live.log("node-3")


def test_sums_stay_exact_while_every_role_is_killed():
    found = benchmark.soak(rounds=24, kills=10, nodes=10)
    assert set(found.kills.values()) == {2}
    assert (found.wrong_sums, found.missing_rounds, found.second_answers) == (0, 0, 0)
    assert found.released > 0
    assert found.node_megabytes is None or found.node_megabytes < 60


def test_the_intake_benchmark():
    assert benchmark.intake(50, repeats=2).lost == 0


def test_the_live_demo(tmp_path):
    shown = cora("demo", "--live", "--seed", 1, "--report", tmp_path / "page.html").stdout
    true_mean, plain_mean, estimate = map(float, shown.split("\n   40 ")[1].split()[1:4])
    assert abs(estimate - true_mean) < 0.3 < 4 < plain_mean - true_mean
    victims = sorted(Offset(victims=2, offset=25, seed=1).choose(12) + 1)
    assert f"only: node-{victims[0]}, node-{victims[1]}." in shown
