from decimal import Decimal

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cora.nodes.counter import Count, Event, Limit, Register, exact


def follow(values, times=None):
    """The register is stored and loaded between any two counts."""
    counts = [Count(exact(value), time) for value, time in zip(values, times or range(99), strict=False)]
    register, steps = Register(counts[0]), []
    for count in counts[1:]:
        register = msgspec.json.decode(msgspec.json.encode(register), type=Register)
        steps.append(register.read(count, Limit(Decimal(5), 1)))
    return [float(step.increase) for step in steps], [step.event for step in steps if step.event]


@pytest.mark.parametrize(
    ("values", "increases", "events"),
    [
        ([100.1, 100.3, 100.3, 112.3], [0.2, 0, 12], []),
        ([12000, 0, 12001], [0, 1], [Event.GLITCH]),
        ([12000, 0, 0, 0, 12002], [0, 0, 0, 2], [Event.GLITCH]),
        ([3, 0, 4], [0, 1], [Event.GLITCH]),
        ([12000, 4294967.295, 12001], [0, 1], [Event.GLITCH]),
        ([12000, 4294967.295, 4294967.295, 12001], [0, 0, 1], [Event.GLITCH]),
        ([100, 99.99, 100, 100.5], [0, 0, 0.5], [Event.GLITCH]),
        ([0, 12000, 12000.5], [0, 0.5], [Event.REPLACED]),
        ([12000, 0.2, 0.7, 1], [0, 0.7, 0.3], [Event.RESTARTED]),
        ([8.4, 0, 0, 0.5], [0, 0, 0.5], [Event.RESTARTED]),
        ([12000, 317, 317.5], [0, 0.5], [Event.REPLACED]),
        ([12000, 54000, 54000, 54001], [0, 0, 1], [Event.REPLACED]),
        ([99999.8, 0.3, 0.8], [0, 1], [Event.WRAPPED]),
        ([4294967.196, 0.4, 0.9], [0, 1], [Event.WRAPPED]),
        ([50, 0, 49.8, 49.9, 50.2], [0, 0, 0.1, 0.3], [Event.REPLACED]),  # a power cut, back to the last saved count
        ([50, 0, 0.1, 50.5], [0, 0.1, 0.4], [Event.RESTARTED, Event.GLITCH]),
    ],
)
def test_a_register(values, increases, events):
    assert follow(values) == (increases, events)


def test_a_long_outage_explains_a_large_rise():
    assert follow([100, 400], [0, 96]) == ([300], [])


@given(st.lists(st.tuples(st.integers(0, 9000), st.booleans()), max_size=40))
def test_glitches_to_zero_change_no_total(uses):
    values = [Decimal(700)]
    for watt_hours, glitch in uses:
        values += [Decimal(0)] * glitch + [max(values) + Decimal(watt_hours) / 1000]
    assert sum(follow(values)[0]) == pytest.approx(float(values[-1] - values[0]))
