"""From a device's messages to each round's reading, on a simulated clock."""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from datetime import UTC, datetime

import msgspec
import pytest

from cora.aggregation.task import Channel
from cora.common.errors import CoraError
from cora.live.files.health import Health
from cora.live.node.devices import Clock, Devices, DeviceState
from cora.live.node.local import Command
from cora.live.node.measurements import Reader
from cora.live.node.readings import Timing
from meters import Dsmr

START, INTERVAL, DAY = 1_800_000_000, 900, 86_400
TEMPERATURE = Channel("temperature", -40, 125, 0.01)
COUNTER, AMOUNT = (Channel("energy", 0, 5, 0.01, kind=kind) for kind in ("counter", "amount"))


class Home:
    """Times are in intervals since START."""

    def __init__(self, channel, max_age=None, **options):
        self._channel, self._timing, self._options = channel, Timing(INTERVAL, max_age), {"topics": ["#"], **options}
        self.health, self.refused, self._stored = Health(), Counter(), b"{}"
        self.restart()

    def restart(self):
        state = msgspec.json.decode(self._stored, type=DeviceState)
        reader = Reader([self._channel], **self._options)
        self.devices = Devices(reader, self._timing, state, self.health, lambda why, _: self.refused.update([why]))
        self.channel = self.devices.channels[self._channel.name]

    def _store(self):
        self._stored = msgspec.json.encode(self.devices.state)
        self.devices.saved()

    def send(self, at, message, topic="device"):
        payload = message if isinstance(message, bytes) else json.dumps(message).encode()
        self.devices.take(payload, START + at * INTERVAL, topic)
        if self.devices.unsaved:
            self._store()

    def report(self, at):
        reading = self.channel.report(START + at * INTERVAL)
        self._store()
        return float(reading.total) if reading and self._channel.is_meter else reading


def test_a_round_never_gets_a_later_reading():
    home = Home(TEMPERATURE)
    for tenth in range(1, 30):
        home.send(tenth / 10 - 0.05, tenth)
    assert [home.report(at) for at in (-1, 0, 1, 2)] == [None, 1, 10, 20]


def test_a_device_that_keeps_up_is_reported_once():
    home = Home(TEMPERATURE)
    readings = []
    for at in range(1, 7):
        if at <= 4:
            home.send(at - 0.5, at)
        readings.append(home.report(at))
    assert readings == [1, 2, 3, 4, None, None]


@pytest.mark.parametrize(
    ("max_age", "expected"),
    [(None, [0] + [None] * 4 + [5] * 5 + [10] * 13 + [None] * 2), (6 * INTERVAL, [0] * 5 + [5] * 5 + [10] * 6)],
)
def test_a_slow_device_is_held_by_its_pace(max_age, expected):
    home, readings = Home(TEMPERATURE, max_age), []
    for at in range(25):
        if at in (0, 5, 10):
            home.send(at + 0.7, at)
        readings.append(home.report(at + 1))
    assert readings == expected + [None] * (25 - len(expected))


def test_a_flood_takes_no_memory():
    home = Home(TEMPERATURE)
    for number in range(2000):
        home.send(number / 100_000, number / 100, topic="")
    assert len(home.channel.series.entries) <= 3
    assert home.report(1) == 19.99


def test_repeats_and_cached_states_are_skipped():
    home = Home(TEMPERATURE)
    for at in range(4):
        home.send(at, {"temperature": 19, "linkquality": at, "last_seen": "2021-03-04T05:06:07+01:00"})
    home.send(4, [{"n": "temperature", "v": 19, "t": -DAY}])
    home.send(5, [{"n": "temperature", "v": 19, "bt": START - DAY}])
    assert home.report(5) is None
    for at in (5.5, 6.5):
        home.send(at, {"temperature": 20, "last_seen": 1000 * (START + 5.5 * INTERVAL)})
    assert [home.report(6), home.report(7)] == [20, None]
    assert home.refused == {"stale_measurement": 6, "repeated_measurement": 1}
    assert not home.health.problems


@pytest.mark.parametrize(
    ("error", "zone", "first", "cause"),
    [
        (-START, None, 0, "has not been set"),
        (-DAY, UTC, None, "is 1 day, 0:00:00 behind"),
        (7200, UTC, 0, "is 2:00:00 ahead"),
        (-8 * 3600, None, 0, None),
    ],
)
def test_a_devices_wrong_clock_is_named_and_its_readings_count(error, zone, first, cause):
    home, readings = Home(TEMPERATURE), []
    for at in range(3):
        moment = datetime.fromtimestamp(START + at * INTERVAL + error, UTC).replace(tzinfo=zone)
        home.send(at, {"Time": moment.isoformat(), "temperature": at})
        readings.append(home.report(at))
    assert readings == [first, 1, 2]
    assert cause in home.health.problems["device clock"].cause if cause else not home.health.problems


def test_a_late_announcement_is_not_taken_for_a_wrong_clock():
    clock = Clock(tolerance=5)
    assert [clock.age(stamp, now) for stamp, now in [(60, 61), (120, 162), (120, 170), (180, 181)]] == [1, 42, 50, 1]
    assert [clock.age(stamp, stamp + DAY) for stamp in (240, 300, 360)] == [DAY, 0, 0]
    assert (clock.age(420, 420), clock.behind) == (0, 0)


def test_a_mistyped_path_is_shown_with_the_devices_keys():
    home = Home(COUNTER, paths=["ENERGY.Total", "ENERGY.Totl2"])
    home.send(0, {"ENERGY": {"Total": 514.153, "Total2": 3, "Since": "May"}})
    home.devices.check(START, START)
    cause = home.health.problems["path energy"].cause
    assert cause.endswith("at ENERGY.Totl2. The device sends: ENERGY.Total, ENERGY.Total2")
    assert b"514" not in msgspec.json.encode(cause)
    home.send(1, {"ENERGY": {"Totl2": 3}})
    assert not home.health.problems
    home.devices.check(START + DAY, START)
    assert "no recent reading of energy" in home.health.problems["device energy"].cause


def test_a_day_of_two_tariffs_through_outages_and_restarts():
    meter, total = Dsmr("flat"), 0
    home = Home(COUNTER, paths=["electricity_delivered_1", "electricity_delivered_2"])
    first = meter.total
    for at in range(96):
        if 0 < at < 80:
            meter.use(0.333 + at % 3)
        if at % 11 == 0:
            home.restart()
        if 20 <= at < 40:
            continue
        home.send(at - 0.1, json.loads(meter.payload()) | {"timestamp": START + (at - 0.1) * INTERVAL})
        total = home.report(at) or total
    assert total == pytest.approx(float(meter.total - first), abs=0.005)


def test_registers_on_topics_of_their_own_are_added():
    home = Home(COUNTER)
    for at, (day, night) in enumerate([(100, 9000), (101, 9000), (101.5, 9002)]):
        home.send(at - 0.2, day, "dsmr/reading/electricity_delivered_1")
        home.send(at - 0.1, night, "dsmr/reading/electricity_delivered_2")
    assert [home.report(at) for at in range(3)] == [None, 1, 3.5]


def test_a_rise_across_a_gap_is_split_by_time_and_a_silent_meter_reports_nothing():
    home = Home(COUNTER)
    for at, count in ((0, 100), (1, 101)):
        home.send(at, count)
    assert home.report(5) is None
    home.send(9, 117)
    assert home.channel.report(START + 9 * INTERVAL) == (17, 15, START)


def test_a_unit_that_is_named_later_loses_nothing():
    home = Home(COUNTER)
    for at, count in ((0, 100), (1, 101)):
        home.send(at, count)
    home.report(1)
    home._channel = msgspec.structs.replace(COUNTER, unit="kWh")
    home.restart()
    home.send(2, 103)
    assert home.report(2) == 3


def test_a_path_subtracts_solar_export_from_a_shellys_total():
    home = Home(COUNTER, paths=["aenergy.total - ret_aenergy.total"], scales=["0.001"])
    for at, (both, returned) in enumerate([(9000, 4000), (9500, 4000), (11_750, 6000)]):
        home.send(at, {"aenergy": {"total": both}, "ret_aenergy": {"total": returned}})
    assert [home.report(1), home.report(2)] == [0.5, 0.75]


def test_a_fault_code_is_named_and_costs_no_other_channel_its_reading():
    health, channels = Health(), [TEMPERATURE, Channel("humidity", 0, 100, 1)]
    devices = Devices(Reader(channels), Timing(INTERVAL), DeviceState(), health, lambda *_: None)
    devices.take(b"-127 103", START)
    devices.check(START + DAY, START)
    assert [each.report(START) for each in devices.channels.values()] == [None, 103]
    assert "far outside" in health.problems["device temperature"].cause


def test_every_amount_counts_once():
    home, total = Home(AMOUNT), 0
    for number in range(20):
        home.send(0.3 * number, 0.6)
        home.restart()
    late = [{"n": "energy", "v": 1, "bt": START + 6 * INTERVAL}, {"n": "energy", "v": 1, "t": 300}]
    for at, message in [(6.5, late[:1]), (20, late), (20.1, late), (20.2, {"energy": 1, "time": START - DAY})]:
        home.send(at, message)
        home.restart()
    home.send(20.3, 4294967.295)
    for at in range(21, 27):
        total = home.report(at) or total
    assert total == pytest.approx(14)
    assert home.refused == {"repeated_measurement": 3, "stale_measurement": 1, "no_reading": 1}


def has_ended(pid):
    deadline = time.monotonic() + 5
    while (state := subprocess.getoutput(f"ps -o stat= -p {int(pid)}").strip()) and not state.startswith("Z"):
        if time.monotonic() > deadline:
            return False
    return True


def test_a_command_ends_with_its_shell():
    reading, child = Command("sleep 30 & echo 2$CORA_ROUND $!", 1).output(10, 1000).split()
    assert reading == b"21"
    assert has_ended(child)


@pytest.mark.parametrize(
    ("command", "seconds", "cause"),
    [
        ("yes 20", 10, "more than 1,000 bytes"),
        ("sleep 30", 0.1, "took longer"),
        ("exec >&-; sleep 30", 0.1, "took longer"),
        ("echo 20; exit 3", 10, "status 3"),
    ],
)
def test_a_command_that_fails(command, seconds, cause):
    with pytest.raises(CoraError, match=cause):
        Command(command, 1).output(seconds, 1000)


def test_a_command_does_not_outlive_a_node_that_is_killed():
    node = "import os; from cora.live.node.local import Command; Command('echo $$ >&2; exec sleep 30', 1); input()"
    with subprocess.Popen([sys.executable, "-c", node], stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        pid = int(process.stderr.readline())
        os.kill(pid, 0)
        process.kill()
    assert has_ended(pid)
