from decimal import Decimal

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cora.nodes.counter import Event, Limit, Readout, Register, exact


def follow(values, times=None):
    """The register is stored and loaded between any two counts."""
    counts = [Readout(exact(value), time) for value, time in zip(values, times or range(99), strict=False)]
    register, steps = Register(counts[0]), []
    for count in counts[1:]:
        register = msgspec.json.decode(msgspec.json.encode(register), type=Register)
        steps.append(register.read(count, Limit(Decimal(5), 1)))
    return [float(step.increase) for step in steps], [step.event for step in steps if step.event]


@pytest.mark.parametrize(
    ("values", "increases", "events"),
    [
        ([100.1, 100.3, 100.3, 112.3, 112.3], [0.2, 0, 0, 12], []),
        ([100, 112, 124, 124.5], [0, 12, 12.5], []),
        ([12000, 12080, 12000.2, 12000.3], [0, 0.2, 0.1], [Event.GLITCH]),
        ([100, 103, 100.2, 100.3], [3, -2.8, 0.1], [Event.GLITCH]),
        ([100, 103, 103.1, 103.1, 100.3], [3, 0.1, 0, -2.8], [Event.GLITCH]),
        ([100, 150, 151, 152, 153, 154, 105, 106], [0, 51, 1, 1, 1, 0, -48], [Event.GLITCH]),
        ([100, 97, 97.1, 100.3], [0, 0.1, 0.2], [Event.REPLACED]),
        ([100, 60, 61, 62, 63, 64, 105, 106], [0, 1, 1, 1, 1, 0, 2], [Event.REPLACED, Event.GLITCH]),
        ([0, 0.2, 0.4, 0, 0.2, 0.4, 0.6], [0.2, 0.2, 0, 0.2, 0.2, 0.2], [Event.RESTARTED]),  # each day anew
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
        ([50, 0, 46, 47, 48, 49, 50, 51], [0, 0, 1, 1, 1, 1, 1], [Event.REPLACED]),  # back to the last saved count
        ([50, 0, 0.1, 50.5, 50.5], [0, 0.1, 0, 0.4], [Event.RESTARTED, Event.GLITCH]),
    ],
)
def test_a_register(values, increases, events):
    assert follow(values) == (increases, events)


def test_a_long_outage_explains_a_large_rise():
    assert follow([100, 400], [0, 96]) == ([300], [])


@given(st.lists(st.tuples(st.integers(1, 4000), st.none() | st.integers(-800_000, 800_000)), max_size=30))
def test_lone_wrong_counts_of_any_size_change_no_total(uses):
    true, values = Decimal(700), [Decimal(700)]
    for watt_hours, error in [*uses, (1, None)]:
        if error is not None:
            values.append(max(0, true + Decimal(error) / 1000))
        for _ in range(2):
            values.append(true := true + Decimal(watt_hours) / 2000)
    assert sum(follow(values)[0]) == pytest.approx(float(values[-1] - values[0]))
