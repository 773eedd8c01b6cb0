"""Messages that real devices send, from a node's input to what it reports."""

import json

import pytest

from cora.aggregation.task import Channel
from cora.live.files.health import Health
from cora.live.node.devices import Devices, DeviceState
from cora.live.node.measurements import Reader
from cora.live.node.readings import Timing
from support import data

INTERVAL, APART = 900, 300
COUNTERS = "spike_up", "dip_twice", "bad_checksum", "old_gas_line", "obis_star"
LEVELS = "unit_in_text", "fault_codes"


@pytest.fixture
def cases():
    found = json.loads(data("data/awkward/node_messages.json").read_text("utf-8"))
    assert set(found) == {*COUNTERS, *LEVELS}
    return found


def reports(messages, kind, low, high, path=None, unit=None):
    """What a round would get just after each message."""
    channel = Channel("value", low, high, 0.001, kind=kind)
    reader = Reader([channel], paths=[path] if path else [], units=[unit] if unit else [])
    devices = Devices(reader, Timing(INTERVAL), DeviceState(), Health(), lambda *_: None)
    for number, message in enumerate(messages):
        devices.take(message.encode(), APART * number)
        if (reading := devices.channels["value"].report(APART * number)) is not None:
            yield reading


def check_counter(right, **case):
    totals = [float(use.total) for use in reports(**case)]
    assert totals[-1] == max(totals) == right


@pytest.mark.parametrize("name", COUNTERS)
def test_no_round_gets_more_than_the_meter_has_used(cases, name):
    check_counter(**cases[name])


@pytest.mark.parametrize("counts", ["12000 12150 12000.2 12000.3 12000.4", "12000 11900 11900.1 12000.3 12000.4"])
def test_counts_that_the_next_ones_contradict(counts):
    check_counter(0.4, messages=counts.split(), kind="counter", low=0, high=10)


@pytest.mark.parametrize("name", LEVELS)
def test_a_thermometer(cases, name):
    right = cases[name].pop("right")
    assert list(reports(**cases[name])) == pytest.approx(right)
