"""Folders that release 0.2.0 made and ran, on the simulated clock. format-2.json says what they held when they stopped.

format-2.tar.gz has twelve thermometers in two groups, under two aggregators and a root. All have an offer of a wider
range, which only node-1 has accepted. format-2-meters.tar.gz has seven meters. The count of node-1 leapt by more than
a round holds, and part of that is still to be reported.
"""

import json
import re
import shutil
import tarfile
from pathlib import Path

import pytest
from simulation import START

from cora.live.node.service import Inputs, NodeService
from cora.parties.cards import STATION
from support import cora, rows

HELD = json.loads(Path(__file__).with_name("format-2.json").read_text())


@pytest.fixture
def reopen(make_world, monkeypatch):
    def reopened(name, **shape):
        world = make_world(started=False, **shape)
        shutil.rmtree(world.path)
        with tarfile.open(Path(__file__).with_name(f"{name}.tar.gz")) as stored:
            stored.extractall(world.path.parent, filter="data")
        world.elapsed = HELD[name]["stopped_at"] - START
        cora("upgrade", world.path)
        monkeypatch.setattr(NodeService, "start", lambda *_: None)
        world.make_node = lambda folder: NodeService(folder, str, Inputs())
        world.start(*world.everyone)
        assert_whole(world, HELD[name])
        return world, HELD[name]

    return reopened


def assert_whole(world, held):
    station = world.folder(STATION)
    assert len({world.folder(name).terms.fingerprint for name in world.everyone}) == 1
    assert {name: world.folder(name).card().fingerprint for name in world.everyone} == held["fingerprints"]
    assert {name: list(world.folder(name).members()) for name in held["rosters"]} == held["rosters"]
    assert {name: card.group for name, card in station.node_cards().items()} == held["groups"]
    exported = cora("station", station.path, "--export").stdout
    assert re.sub(",(cause)?$", "", exported, flags=re.MULTILINE) == held["export"]


def measure(world, readings, intervals):
    for _ in range(10 * intervals):
        for name, reading in readings.items():
            world.services[name].devices.take(b"%.3f" % reading, START + world.elapsed)
        world.run(0.1)


def test_a_tree_with_groups_goes_on_and_keeps_its_offer(reopen):
    world, held = reopen("format-2", nodes=12, leaves=2)
    measure(world, held["readings"], 1)
    new = world.rows()[len(held["rows"]) :]
    assert [(row.group, row.count, row.mean, row.status) for row in new] == [
        ("", 12, 21.375, "calibrating"),
        ("north", 6, 21.25, "calibrating"),
        ("south", 6, 21.5, "calibrating"),
    ]
    assert new[0].round == held["rows"][-1]["round"] + 1
    assert {world.folder(name).offered().revision for name in world.everyone} == {2}
    assert [name for name in world.everyone if any(world.folder(name).accepted.glob("*"))] == held["accepted_by"]


def test_meters_report_what_was_still_due(reopen):
    world, held = reopen("format-2-meters", nodes=7)
    used = sum(held["last_counts"].values()) - sum(held["first_counts"].values())
    assert used - sum(row["total"] for row in held["rows"]) > 5
    measure(world, held["last_counts"], 3)
    assert sum(row.total for row in world.rows()) == pytest.approx(used)
    (month,) = rows("station", world.path / STATION, "--per", "month").itertuples()
    assert (month.total, month.status) == (pytest.approx(used), "estimated")
    assert "joined" not in month.cause
