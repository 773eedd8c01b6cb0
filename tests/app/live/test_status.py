"""Each mistake is made for real, and `cora status` must name it."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
from simulation import START

from cora.aggregation.task import Channel
from cora.live.files.folder import Folder
from cora.live.files.health import Health, write_health
from cora.live.setup import mosquitto as configuration
from cora.live.status import report
from cora.live.trial import BROKER, free_port, trial
from cora.parties.cards import STATION
from support import cora

DAY_BEHIND = "import time; now = time.time; time.time = lambda: now() - 86400; from cora.cli import main; main()"


def status(folder):
    return " ".join(cora("status", folder).stdout.split())


def problems(folder):
    return status(folder).removeprefix("Problems ").partition(" Revision ")[0]


def test_the_usual_mistakes_are_found(mosquitto):
    terms = {"channels": (Channel("temperature", -40, 125, 0.01),), "protocol": "cora", "epsilon": 0.5}
    with trial(8, 2, 0.5, **terms) as live:
        path = live.path
        cora("enroll", path / "node-3", path / "aggregator-2", "--replace")
        cora("revoke", path / BROKER, "node-4")
        live.start("node-1", "--command", """echo '{"AM2301": {"Temperature": 21}}'""", "--path", "AM2031.Temperature")
        for name in ("node-2", "node-3", "node-4"):
            live.start(name, "--command", "echo 21")
        late = [sys.executable, "-c", DAY_BEHIND, "node", path / "node-5", "--command", "echo 21"]
        with (path / "node-5.log").open("wb") as log:
            live.processes["node-5"] = subprocess.Popen(late, stderr=log)
        for name in ("aggregator-1", "aggregator-2", "root", STATION):
            live.start(name)
        expected = [
            ("node-1", "The device sends: AM2301.Temperature"),
            ("node-3", "aggregator-1 calls this node, which sends to aggregator-2"),
            ("aggregator-2", "node-3 sends to aggregator-2, but is not enrolled"),
            ("node-4", "refuses the connection: Not authorized"),
            ("node-5", "clock"),
            ("aggregator-2", "nothing has come lately from node-4, node-6, node-8."),
            ("node-6", "the service is not running"),
            ("node-2", "no result has counted this node lately, since its rounds are withheld"),
            (".", "node-1: no message has had a number"),
            (".", "node-6, node-7, node-8: the service is not running"),
            (BROKER, "None found."),
        ]
        for name, cause in expected:
            live.wait_for(lambda name=name, cause=cause: cause in problems(path / name), f"{name}: {cause}")
        assert "unknown_sender from node-3" in status(path / "aggregator-2")
        assert f"node node-2 ({live.folder('node-2').card().fingerprint}): last heard" in status(path / "aggregator-2")
        spent = re.compile(r"budget spent over all rounds: an epsilon of [1-9]")
        live.wait_for(lambda: spent.search(status(path / "node-2")), "some budget to be spent")
        assert "over all rounds: an epsilon of 0. " in status(path / "node-1")


def test_what_set_up_has_left_undone_is_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    groups = "--group", "north", "--group", "south"
    cora(
        "init",
        "t",
        "--nodes",
        11,
        "--no-cohorts",
        "--key-bits",
        2048,
        *groups,
        "--broker",
        f"mqtt://127.0.0.1:{free_port()}",
    )
    assert "south has 5 nodes" in problems("t/station")
    assert "north has" not in problems("t/station")
    cora("revoke", "t/station", "node-3")
    cora("enroll", "t/station", "t/node-5", "--group", "")
    assert "lists node-3, which the station has not enrolled" in problems("t/station")
    assert "without a group (node-5)" in problems("t/station")
    cora("rotate", "t/node-1")
    assert "--finish" in problems("t/node-1")
    with Path("t/broker", configuration.CONFIG).open("a") as config:
        config.write("listener 8884\n")
    assert "take over" in problems("t/broker")

    health = Health()
    health.refuse("bad_proof", "node-2\x1b[2J")
    health.refuse("bad_seal", "node-4")
    health.refusals["node-4/bad_seal"].last = time.time() - 7200
    write_health(Path("t/root"), health)
    assert "node-2?[2J sends messages that break the rules" in problems("t/root")
    assert "node-4" not in problems("t/root")
    assert "1 × bad_seal from node-4, last 2 hours ago" in status("t/root")


def test_owners_read_why_a_node_is_not_counted_and_what_a_change_will_cost(make_world):
    world = make_world(nodes=4)
    world.run(1)
    world.read = lambda name: None if name == "node-4" else 20
    world.run(1.9)
    world.read = lambda name: None
    for name in ("node-1", "root", "station"):
        world.services[name].health.started = 0
        write_health(world.path / name, world.services[name].health)
    at_node, at_root = problems(world.path / "node-1"), problems(world.path / "root")
    assert "node-1 is not counted, since another node of its cohort is silent" in at_node
    assert "by round 102, in about 1 hour and 39 minutes" in at_node
    assert "node-4" not in at_node
    assert "each of node-1, node-2, node-3 is not counted" in at_root
    assert "not counted for 100 rounds (1 hour and 40 minutes)" in cora("revoke", world.path / "root", "node-4").stdout
    assert "a running cohort rests" in cora("enroll", world.path / "root", world.path / "node-4").stdout
    assert "cannot revoke itself" in cora("revoke", world.path / "station", "station", ok=False).stderr


def write_notes(world):
    for name, service in world.services.items():
        write_health(world.path / name, service.health)


@pytest.mark.parametrize(
    ("lost", "cause"),
    [
        ("nothing", "None found"),
        ("/to/root/node-1", "its reports do not reach its aggregator"),
        ("/down/node-1/root", "no round has come from root"),
    ],
)
def test_a_running_node_says_that_it_is_counted_nowhere(make_world, lost, cause):
    world = make_world(nodes=3)
    world.services["node-1"].health.started = START
    world.services["node-1"].devices.check = lambda *_: None
    world.run(2)
    world.on_the_way = lambda topic, payload: None if topic.endswith(lost) else payload
    world.run(5)
    write_notes(world)
    os.utime(world.path / "node-1/health.json", (0, 0))
    assert cause in problems(world.path / "node-1")


def test_a_trials_folder_names_the_sensor_to_fix_first(make_world):
    world = make_world(nodes=6, protocol="guarded")
    world.read = lambda name: 20 + int(name[-1]) / 10
    world.run(10)
    world.read = lambda name: 900 if name == "node-4" else 20 + int(name[-1]) / 10
    world.run(3)
    write_notes(world)
    assert problems(world.path / "node-4").startswith("* level is being filtered")
    found = [each.cause for each in report(Folder(world.path)).findings if not each.cause.startswith(BROKER)]
    assert found[0].startswith("node-4: level is being filtered")


def test_apparmor_is_named_until_it_allows_the_brokers_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(configuration, "APPARMOR", tmp_path / "mosquitto")
    configuration.APPARMOR.touch()
    said = cora("init", tmp_path / "t", "--nodes", 3, "--key-bits", 2048).stdout
    assert "Unable to open config file" in problems(tmp_path / "t" / BROKER)
    (tmp_path / "local").mkdir()
    (tmp_path / "local/mosquitto").write_text(re.search("add the line `(.*?)`", said)[1])
    assert "AppArmor" not in problems(tmp_path / "t" / BROKER)
