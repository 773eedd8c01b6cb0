"""Nodes read the number of the interval, so a reading under another time shows."""

import contextlib
import logging
import sqlite3

import pytest
from simulation import INTERVAL, START

from cora.live.files.store import Store
from cora.live.station import service as station
from cora.parties.cards import STATION
from support import cora

DAY = 86_400


def test_each_round_that_the_root_misses_is_a_withheld_row(make_world):
    world = make_world()
    world.run(1.8)
    world.kill("root")
    world.run(5)
    assert "root" in world.services[STATION].health.problems
    world.start("root")
    world.run(2)
    assert world.means() == [0, 1, None, None, None, None, 6, 7, 8]
    assert "did not answer" in world.rows()[2].cause
    assert not world.services[STATION].health.problems


def test_after_an_outage_the_open_round_takes_no_later_readings(make_world):
    world = make_world(nodes=7)
    world.run(1)
    world.read = lambda name: None
    world.run(0.2)
    world.kill(*world.everyone)
    world.elapsed += 4 * INTERVAL
    world.read = lambda name: world.elapsed // INTERVAL
    world.start(*world.everyone)
    world.run(1.5)
    assert world.means() == [0, None, None, None, None, 5, 6]
    assert {row.status for row in world.rows()[1:5]} == {"withheld"}


def test_a_node_does_not_answer_a_round_that_has_closed(make_world):
    world = make_world()
    world.read = lambda name: None
    world.run(0.2)
    world.kill("root", STATION)
    world.run(2)
    world.read = lambda name: world.elapsed // INTERVAL
    world.run(0.1)
    world.start("root", STATION)
    world.run(1.2)
    assert world.means() == [None, None, 2, 3]


@pytest.mark.parametrize("pause", [0.7, 1.0])
def test_reports_that_queue_while_the_root_is_paused_are_counted(make_world, pause):
    world = make_world(nodes=7, cohorts=False)
    world.read = lambda name: 0 if world.elapsed > 10 and name != "node-7" else None
    world.run(0.1)
    world.paused = {"root"}
    world.run(pause)
    world.paused = set()
    world.run(0.1)
    assert (world.rows()[0].count, world.means()[0]) == (6, 0)


@pytest.mark.parametrize("paused", ["root", "nodes"])
def test_a_call_that_has_waited_past_its_round_is_not_answered(make_world, paused):
    world = make_world()
    world.run(0.9)
    world.paused = {"root"} if paused == "root" else set(world.names)
    world.run(0.2)
    world.kill(STATION, *["root"] * (paused == "nodes"))
    world.run(2)
    world.paused = set()
    world.run(0.1)
    world.start(*["root"] * (paused == "nodes"), STATION)
    world.run(0.2)
    assert world.means() == [0, None, None, 3]


def test_a_release_that_waited_for_the_station_is_stored(make_world):
    world = make_world()
    world.read = lambda name: 0 if world.elapsed > 10 else None
    world.run(0.1)
    world.kill(STATION)
    world.run(3)
    world.start(STATION)
    world.run(0.1)
    assert world.means() == [0, None, None, 0]


def test_a_clock_that_is_behind_is_named_and_times_never_run_backwards(make_world, caplog):
    world = make_world()
    world.run(1.5)
    world.clocks[STATION] = -DAY
    world.run(2)
    assert "clock is behind the last result" in caplog.text
    world.clocks.clear()
    world.run(1)
    assert world.means() == [0, 1, None, None, 4]
    assert not world.services[STATION].health.problems


def test_the_root_and_the_station_each_name_a_wrong_clock(make_world):
    world = make_world()
    world.clocks[STATION] = -DAY
    world.run(1.5)
    assert "station is 86,400 s behind" in world.services["root"].health.problems["clock"].cause
    assert "root is 86,400 s ahead" in world.services[STATION].health.problems["clock"].cause
    assert [(row.time - START + DAY, row.count) for row in world.rows()] == [(0, 6), (INTERVAL, 6)]


def test_a_gap_past_the_limit_is_taken_for_a_clock_that_was_set(make_world, caplog):
    world = make_world()
    world.run(0.9)
    world.elapsed += (station.MAX_GAP + 1) * INTERVAL
    world.run(0.5)
    assert "they get no rows" in caplog.text
    assert len(world.rows()) == 2


def test_a_reader_of_the_results_holds_up_no_round(make_world):
    world = make_world()
    world.run(1)
    with contextlib.closing(sqlite3.connect(world.folder(STATION).state_file)) as reader:
        reader.execute("BEGIN")
        assert reader.execute("SELECT count(*) FROM results").fetchone() == (1,)
        world.run(2)
    assert world.means() == [0, 1, 2]


def test_every_store_is_flushed_to_the_drive_also_on_macos(make_world):
    folder = make_world(started=False).folder("root")
    with contextlib.closing(Store(folder.state_file, folder.owner)) as store:
        pragmas = [store._database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("synchronous", "fullfsync")]
    assert pragmas == [2, 1]


def test_a_station_restored_from_a_backup_goes_on_after_the_root(make_world):
    world = make_world()
    world.run(1)
    backup = world.folder(STATION).state_file.read_bytes()
    world.run(4)
    world.kill(STATION)
    world.folder(STATION).state_file.write_bytes(backup)
    world.start(STATION)
    world.run(2)
    assert world.means() == [0, None, None, None, 4, None, 6]  # the root still had its last release
    assert ["restored from a backup" in row.cause for row in world.rows()[:5]] == [False, True, True, True, False]
    assert "restored" in world.services[STATION].health.problems


def test_a_release_that_is_lost_or_stalled_is_stored_late_in_place_of_the_withheld_row(make_world):
    world = make_world()
    world.run(1)
    world.on_the_way = lambda topic, payload: None if topic.endswith("/to/station/root") else payload
    world.run(1.4)
    assert world.means() == [0, None]
    world.on_the_way = lambda topic, payload: payload
    world.run(1.6)
    assert [row.round for row in world.rows()] == [1, 2, 3, 4]
    assert world.means() == [0, 1, 2, 3]


def test_a_tree_allows_for_each_level(make_world):
    world = make_world(nodes=7, leaves=2, cohorts=False)
    world.read = lambda name: 0 if world.elapsed % INTERVAL > 0.35 * INTERVAL and name != "node-7" else None
    world.run(2)
    assert [row.count for row in world.rows()] == [6, 6]


def test_recalibrating_needs_no_restart(make_world, caplog):
    caplog.set_level(logging.INFO)
    world = make_world()
    world.read = lambda name: 20 + int(name[-1]) / 10
    world.run(4.5)
    cora("recalibrate", world.path / STATION)
    world.run(4)
    assert [row.status == "calibrating" for row in world.rows()] == [True] * 3 + [False] * 2 + [True] * 3 + [False]
    assert "only the station" in cora("recalibrate", world.path / "root", ok=False).stderr
