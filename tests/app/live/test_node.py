"""The node's service among the others, on a simulated clock and broker."""

import json
import os
import random
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
import simulation
from simulation import INTERVAL, START

from cora.aggregation.task import Channel
from cora.live.connection import Message
from cora.live.node.service import Inputs, NodeService, StoredNode
from cora.parties.cards import STATION
from meters import Dsmr, Tasmota
from support import cora

ENERGY, AMOUNT = (Channel("energy", 0, 5, 0.001, kind=kind) for kind in ("counter", "amount"))
PATHS = {Tasmota: ["ENERGY.Total"], Dsmr: ["electricity_delivered_1", "electricity_delivered_2"]}


@pytest.fixture
def make_nodes(make_world, monkeypatch):
    """A world of real nodes. Each takes `inputs(name)`; only a command is really listened to."""

    def make(inputs=lambda name: Inputs(), **terms):
        monkeypatch.setattr(NodeService, "start", lambda *_: None)
        monkeypatch.setattr(simulation, "Sensor", lambda own, key, _: NodeService(own, key, inputs(own.path.name)))
        return make_world(**terms)

    return make


def send(world, name, payload):
    if node := world.services.get(name):
        node.devices.take(payload, START + world.elapsed + world.clocks.get(name, 0))
        node._save_devices()


def measure(world, intervals):
    """Every node's device tells the time, ten times in each interval."""
    for _ in range(round(10 * intervals)):
        for name in world.names:
            send(world, name, b"%f" % (world.elapsed / INTERVAL))
        world.run(0.1)


def test_a_round_that_is_heard_late_gets_the_reading_of_its_time(make_nodes):
    world = make_nodes()
    measure(world, 1.9)
    world.paused.add("root")
    measure(world, 0.4)
    world.paused.clear()
    measure(world, 1)
    assert world.means() == [0, 1, 2, 3]
    assert not world.services["node-1"].health.problems


def test_a_wrong_clock_is_named_and_its_node_is_not_counted(make_nodes):
    world = make_nodes(nodes=8, cohorts=False)
    world.clocks = {"node-1": 86_400, "node-2": -3600}
    measure(world, 2.9)
    assert [row.count for row in world.rows()] == [6, 6, 6]
    assert world.means() == [0, 1, 2]
    assert "root is 86,400 s behind" in world.services["node-1"].health.problems["clock"].cause
    assert "root is 3,600 s ahead" in world.services["node-2"].health.problems["clock"].cause


def test_equally_late_calls_leave_each_row_its_own_intervals_use(make_nodes):
    world = make_nodes(channels=(ENERGY,))
    measure(world, 1.9)
    for _ in range(3):
        world.paused.add("root")
        measure(world, 0.4)
        world.paused.clear()
        measure(world, 0.6)
    measure(world, 1)
    assert [row.total for row in world.rows()][2:] == pytest.approx([6] * 4)


def test_what_a_meter_measured_before_its_first_round_is_paid_as_slowly_as_it_built_up(make_nodes):
    world = make_nodes(nodes=3, channels=(ENERGY,), protocol="sum")
    world.paused.add(STATION)
    measure(world, 3.9)
    world.paused.clear()
    measure(world, 5.1)
    assert [row.total for row in world.rows()] == pytest.approx([6, 6, 6, 3, 3], abs=0.01)


def test_a_node_goes_on_when_it_accepts_another_channel_and_when_its_first_goes(make_nodes):
    world = make_nodes(lambda name: Inputs(paths=["a.b"]))
    for change, totals in (
        (["--channel", 'say "*":0:9:1'], [12, 18]),
        (["--channel", "c:0:9:1", "--drop", "level"], [18, 24]),
    ):
        cora("offer", world.path / STATION, *change)
        for name in world.everyone:
            cora("accept", world.path / name, world.folder(STATION).offer_file, "--yes")
        for _ in range(20):
            for name in world.names:
                send(world, name, json.dumps({"a": {"b": 2}, 'say "*"': 3, "c": 4}).encode())
            world.run(0.1)
        assert [row.total for row in world.rows()[-2:]] == totals


def test_totals_add_up_to_the_meters_through_kills_and_lost_reports(make_nodes):
    meters = {f"node-{number}": (Tasmota, Dsmr)[number % 2]("home") for number in range(1, 8)}
    world = make_nodes(lambda name: Inputs(paths=PATHS[type(meters[name])]), nodes=7, channels=(ENERGY,))
    before = sum(meter.total for meter in meters.values())
    down = {2: ["node-1"], 3: ["node-1", "node-2"], 4: ["node-2"], 7: ["root"], 8: ["root"], 10: [STATION]}
    for number in range(18):
        world.kill(*(name for name in down.get(number, []) if name in world.services))
        world.start(*(name for name in world.everyone if name not in [*world.services, *down.get(number, [])]))
        lost = "/to/root/node-3" if number in (5, 12) else "never"
        world.on_the_way = lambda topic, payload, lost=lost: None if topic.endswith(lost) else payload
        world.run(0.9)
        for name, meter in meters.items():
            meter.use(1.234 if 0 < number < 13 else 0)
            glitch = name == "node-4" and number == 6
            send(world, name, meter.payload(0) if glitch else meter.payload())
        world.run(0.1)
    assert {None, 0} < {row.total for row in world.rows()}
    total = sum(row.total or 0 for row in world.rows())
    assert total == pytest.approx(float(sum(meter.total for meter in meters.values()) - before), abs=1e-9)


def test_totals_equal_the_meters_through_random_disruptions(make_nodes):
    """With CORA_SOAK set: 200 disruptions, under the default window."""
    disruptions, window = (200, 100) if os.environ.get("CORA_SOAK") else (20, 8)
    chance, meters = random.Random(1), {f"node-{number}": Tasmota("home") for number in range(1, 8)}
    terms = {"channels": (ENERGY,), "protocol": "sum", "window": window, "max_nodes": 20}
    world, before = make_nodes(lambda name: Inputs(paths=PATHS[Tasmota]), nodes=7, **terms), 7 * Tasmota("any").total

    def run(intervals, using=True):
        for _ in range(round(2 * intervals)):
            for name, meter in meters.items():
                meter.use(chance.randrange(400) / 1000 if using else 0)
                if name not in world.paused:
                    send(world, name, meter.payload())
            world.run(0.5)

    def kill(name):
        world.kill(name)
        run(chance.choice([0, 0.5, 2]))
        world.start(name)

    def pause(name):
        world.paused.add(name)
        run(chance.choice([0.5, 1, 2]))
        world.paused.clear()

    def rotate(name):
        peers = {STATION: ["root"], "root": [STATION, *meters]}.get(name, ["root", STATION])
        for step in ([], ["--finish"]):
            cora("rotate", world.path / name, *step)
            for peer in peers:
                cora("enroll", world.path / peer, world.path / name / "card.toml", "--replace")
            run(0.5)

    def change_terms(_):
        cora("offer", world.path / STATION, "--max-nodes", world.folder(STATION).terms.task.max_nodes + 1)
        for name in chance.sample(world.everyone, len(world.everyone)):
            cora("accept", world.path / name, world.folder(STATION).offer_file, "--yes")
            run(0.5 * (chance.random() < 0.2))

    run(1, using=False)
    for _ in range(disruptions):
        chance.choice([kill, kill, pause, pause, rotate, change_terms])(
            chance.choice([*world.everyone, "root", STATION])
        )
        run(chance.choice([0.5, 1]))
    used = float(sum(meter.total for meter in meters.values()) - before)
    for _ in range(5 * window):
        run(1, using=False)
        if (rows := world.rows())[-1].count == 7 and rows[-1].total == 0:
            break
    assert (rows[-1].count, round(sum(row.total or 0 for row in rows), 3)) == (7, used)
    assert not any(row.alarm for row in rows)
    assert not any({"audit", "doubt", "shortfall"} & each.health.problems.keys() for each in world.services.values())


@pytest.mark.parametrize("is_named", [True, False], ids=["the device names its unit", "--scale follows"])
def test_a_new_unit_loses_nothing_that_was_still_owed(make_nodes, is_named):
    scales = []
    channel = Channel("energy", 0, 5, 0.001, kind="counter", unit="kWh")
    world = make_nodes(lambda name: Inputs(scales=scales), nodes=3, channels=(channel,), window=8)

    def run(*counts):
        for count in counts:
            for name in world.names:
                send(world, name, f"{count} kWh".encode() if is_named else b"%d" % count)
            world.run(1)

    run(100, 101, 113, 114)
    cora("offer", world.path / STATION, "--channel", "energy:0:5000:1", "--unit", "Wh")
    scales += [] if is_named else ["1000"]
    for name in world.everyone:
        cora("accept", world.path / name, world.folder(STATION).offer_file, "--yes")
    world.run(0.5)
    run(*[115] * 12)
    totals = [row.total for row in world.rows() if row.total]
    in_kwh, in_wh = sum(each for each in totals if each < 1000), sum(each for each in totals if each >= 1000)
    assert in_kwh < 3 * 13
    assert in_kwh + in_wh / 1000 == 3 * 15


def test_a_report_and_its_amount_are_stored_before_it_is_sent(make_nodes):
    world = make_nodes(channels=(AMOUNT,))
    node, seen = world.services["node-1"], []

    def look(topic, payload):
        if topic.endswith("/to/root/node-1") and len(payload) > 100:
            stored = node.store.load(StoredNode)
            seen.append(
                (stored.node.report == payload, float(stored.node.books.unsettled[1].after.balances["energy"].paid))
            )
        return payload

    world.on_the_way = look
    send(world, "node-1", b"0.6")
    world.run(0.1)
    assert seen == [(True, 0.6)]


def test_a_restarted_node_gives_no_second_answer(make_nodes):
    world = make_nodes()
    send(world, "node-1", b"20")
    world.run(0.1)
    world.kill("node-1")
    world.start("node-1")
    send(world, "node-1", b"30")
    node = world.services["node-1"]
    for call in [message for message in world.sent if message.topic.endswith("/down/node-1/root")]:
        node.hear(call)
    world.run(0.1)
    reports = [payload for payload in world.messages("/to/root/node-1") if len(payload) > 100]
    assert len(reports) > len(set(reports)) == 1


def test_an_amount_is_stored_before_it_is_acknowledged_and_a_retained_one_is_skipped(make_nodes):
    node, stored = make_nodes(lambda name: Inputs(topics=["meter"]), channels=(AMOUNT,)).services["node-1"], []
    node._device = SimpleNamespace(acknowledge=lambda _: stored.append(node.store.load(StoredNode).devices.tallies))
    for retained in (False, True, False):
        node._from_device(Message("meter", b"0.6", (0, 0, 1), retained))
    assert [float(each["energy"].measured) for each in stored] == [0.6, 0.6, 1.2]


def test_a_command_answers_its_own_round_or_none(make_nodes, monkeypatch):
    inputs = Inputs(command="[ $CORA_ROUND != 4 ] && echo 2$CORA_ROUND", max_age=9 * INTERVAL, fixed=["weight=45"])
    world = make_nodes(lambda name: inputs, channels=(Channel("weight", 0, 99, 1), simulation.LEVEL))
    monkeypatch.setattr(threading.Thread, "start", threading.Thread.run)
    world.run(0.9)
    world.paused.add("root")
    world.run(0.7)
    world.paused.clear()
    world.run(2.3)
    assert [row.mean for row in world.rows()] == [45, 21, None, None, 45, 23, None, None]
    assert "status 1" in world.services["node-1"].health.problems["command"].cause


def test_standard_input_is_read_to_its_end():
    program = (
        "import sys; import cora.cli.services, cora.live.node.service; from cora.live.node.local import StandardInput\n"
        "assert not {'numpy', 'scipy', 'pandas', 'matplotlib'} & set(sys.modules)\n"
        "(lines := StandardInput()).listen(10, lambda: None)\n"
        "while not lines.has_ended: sys.stdout.buffer.writelines(lines.take())"
    )
    given = b"1\n\n" * 300 + b"x" * 50 + b"\n2"
    done = subprocess.run([sys.executable, "-c", program], input=given, capture_output=True, check=True, timeout=30)
    assert done.stdout == b"1\n" * 300 + b"x" * 11 + b"2"
