"""Real processes around a real Mosquitto."""

import contextlib
import json
import os
import resource
import signal
import socket
import sqlite3
import subprocess
import sys
import time
import urllib.request

import pytest

from cora.aggregation.task import Channel
from cora.benchmarks import live as benchmark
from cora.benchmarks.crowd import Crowd
from cora.live.files.health import read_health
from cora.live.files.store import in_use
from cora.live.setup.enrolment import revoke
from cora.live.station.results import stored_rows
from cora.live.trial import BROKER, TAPS, Tap, Trial, free_port, trial
from cora.nodes.attacks import Offset
from cora.parties.cards import STATION
from support import ROOT, cora

pytestmark = pytest.mark.usefixtures("mosquitto")

LEVEL, DAMP = Channel("level", 0, 2000, 0.01), Channel("damp", 0, 100, 1)
NODES = [f"node-{number}" for number in range(1, 8)]


def stored(live):
    with contextlib.closing(sqlite3.connect(live.folder("root").state_file)) as database:
        return database.execute("SELECT count(*) FROM inbox").fetchone()[0]


def test_reports_count_once_through_junk_kills_and_a_full_disk():
    with trial(6, 1, 600, channels=(LEVEL,), protocol="cora", max_nodes=40) as live:
        for name in ("root", STATION):
            revoke(live.folder(name), NODES[:6])
        crowd = Crowd(live, 40, time.time())
        reports = crowd.reports()
        live.start("root")
        live.start(STATION)
        live.wait_for(crowd.calls, "a call")
        crowd.send([b"junk", bytes(3_000_000), *reports[:5]])
        live.wait_for(lambda: stored(live) == 5, "five reports")
        assert "another service" in cora("aggregator", live.path / "root", ok=False).stderr
        assert live.stop("root") == 0
        assert "malformed=2" in live.log("root")
        assert not in_use(live.folder("root").state_file)

        crowd.send(reports[3:10])  # these wait at the broker
        live.start("root")
        live.wait_for(lambda: stored(live) == 10, "ten reports")
        live.stop(BROKER, signal.SIGKILL)
        live.start(BROKER)
        live.wait_for(lambda: crowd.tap.connection.connected, "the tap")
        live.wait_for(lambda: live.log("root").count("connected to") == 3, "the root")
        if hasattr(resource, "prlimit"):
            resource.prlimit(live.processes["root"].pid, resource.RLIMIT_FSIZE, (50_000, 50_000))
            crowd.send(reports[10:])
            assert live.processes["root"].wait(30) == 1
            assert "Is the disk full?" in live.log("root")
            live.stop("root")
            live.start("root")
        else:
            crowd.send(reports[10:])
        (row,) = live.wait_for(lambda: stored_rows(live.folder(STATION)), "the result")
        assert (row.count, row.total) == (40, sum(range(40)))
        assert stored(live) == 0


def loopback():
    with contextlib.suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return "[::1]"
    return "127.0.0.1"


def start_station(live, *options, **streams):
    command = [sys.executable, "-m", "cora", "station", live.path / STATION, *map(str, options)]
    (live.path / f"{STATION}.log").touch()
    live.processes[STATION] = subprocess.Popen(command, **streams)


def test_a_deployment_publishes_and_serves_while_its_output_is_stalled_or_closed():
    with trial(7, 1, 1.0, channels=(LEVEL, DAMP), protocol="cora") as live:
        station, site = live.folder(STATION), f"{loopback()}:{free_port()}"

        def more_results():
            since = time.time()
            live.wait_for(lambda: any(row.count == 6 for row in stored_rows(station, since)), "a round")

        # The seventh node's owner listens to all that the broker will give it.
        curious = Tap(live.broker, ("node-7", live.folder("node-7").keyring(str).secrets[0].password), ["#"])
        live.taps.append(curious)
        for number, name in enumerate(NODES[:6]):
            live.start(name, "--command", f"echo {20 + number} 50")
        live.start("root", "--deadline", 0.8)
        reading, writing = os.pipe()
        os.set_blocking(writing, False)
        with contextlib.suppress(BlockingIOError):
            while True:
                os.write(writing, bytes(4096))
        os.set_blocking(writing, True)
        start_station(live, "--publish", "--metrics", site, stdout=writing, stderr=writing)
        os.close(writing)
        more_results()
        os.close(reading)
        live.wait_for(lambda: "output" in read_health(station.path).problems, "the complaint")
        more_results()

        with urllib.request.urlopen(f"http://{site}/metrics") as response:
            assert 'cora_readings{channel="damp"}' in response.read().decode()
        with urllib.request.urlopen(f"http://{site}/") as response:
            assert "cannot write to standard output" in response.read().decode()
        assert live.stop(STATION) == 0
        later = live.tap(f"{station.topics.results}/#")
        live.wait_for(lambda: len(later.heard()) == 2, "the retained results")
        assert {json.loads(each)["channel"] for each in later.heard()} == {"level", "damp"}
        assert curious.heard() == curious.heard("/down/node-7/root") != []
        secret = station.keyring(str).secrets[0].password
        assert not any(secret in path.read_text() for path in live.path.glob("*.log"))


def test_a_protocol_of_ones_own_runs_and_is_published_on_ones_own_broker(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "examples"))
    monkeypatch.syspath_prepend(ROOT / "examples")
    own = "--protocol", "weighted_mean:weighted"
    with contextlib.closing(Trial(tmp_path / "trial", free_port())) as live, trial(6, 1, 1, channels=(DAMP,)) as home:
        terms = "--nodes", 6, "--interval", 1, "--key-bits", 2048, "--channel", "level:0:100:1", "--grain", 0
        cora("init", live.path, *terms, "--broker", live.broker.url, *own)
        for name in (STATION, "root", *NODES[:6]):
            live.folder(name).protocol_file.unlink()
        assert "MODULE:OBJECT" in cora("aggregator", live.path / "root", ok=False).stderr
        live.start(BROKER)
        for number, name in enumerate(NODES[:6]):
            live.start(name, "--command", f"echo {number % 2}", *own)
        live.start("root", "--deadline", 0.8, *own)
        (password := tmp_path / "password").write_text(home.password + "\n")
        tap, login = home.tap("#"), ("--publish-user", TAPS[-1], "--publish-password-file", password)
        live.start(STATION, "--strict", "--publish-to", home.broker.url, *login, *own)
        live.wait_for(lambda: any(json.loads(each).get("variance") == 0.25 for each in tap.heard("/results")), "a row")
        live.wait_for(lambda: tap.heard("homeassistant/"), "discovery")


def test_sums_stay_exact_while_every_role_is_killed():
    found = benchmark.soak(rounds=12, kills=5, nodes=8)
    assert set(found.kills.values()) == {1}
    assert (found.wrong_sums, found.failed_audits, found.missing_rounds, found.second_answers) == (0, 0, 0, 0)
    assert found.released >= 2
    assert found.node_megabytes is None or found.node_megabytes < 70


def test_the_intake_benchmark():
    found = benchmark.intake(20, key_bits=2048)
    assert found.honest[1:] == (0, 0, 0, True)
    assert found.with_forgers[1:] == (1, 1, 3, True)


def test_the_live_demo(tmp_path):
    shown = cora("demo", "--live", "--seed", 1, "--report", tmp_path / "page.html").stdout
    true_mean, plain_mean, _, estimate = map(float, shown.split("\n\nThese")[0].splitlines()[-1].split()[2:6])
    assert abs(estimate - true_mean) < 1 < plain_mean - true_mean
    victims = sorted(Offset(victims=2, offset=25, seed=1).choose(12) + 1)
    assert all(f"node-{victim}" in shown.split("only: ")[1] for victim in victims)
