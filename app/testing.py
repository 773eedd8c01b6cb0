"""Checks that every protocol has to pass, a user's too.

@pytest.mark.parametrize("check", cora.testing.CHECKS)
def test_my_protocol(check):
    check(my_protocol)
"""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import msgspec
import numpy as np
import pandas as pd

from cora import protocols
from cora.aggregation.protocol import Protocol
from cora.basestation.station import Station, StationState
from cora.nodes.fields import Field
from cora.replay.network import wire
from cora.replay.options import Options
from cora.replay.run import replay
from cora.sources import Source

_Check = Callable[[Protocol, Source], None]
_Stored = TypeVar("_Stored")
_CALIBRATION = 5

CHECKS: list[Callable[..., None]] = []


def check_protocol(protocol: str | Protocol, source: Source | None = None) -> None:
    """Raise AssertionError at the first check that fails. `source` replaces the simulated field of 12 sensors."""
    for check in CHECKS:
        check(protocol, source)


def _check(function: _Check) -> Callable[..., None]:
    @functools.wraps(function)
    def check(protocol: str | Protocol, source: Source | None = None) -> None:
        resolved = protocols.find(protocol)
        function(resolved, source or Source.of_field(Field(len(resolved.memory or range(12)), mean=20), rounds=12))

    CHECKS.append(check)
    return check


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise AssertionError(otherwise)


def _table(
    protocol: Protocol, source: Source, values: Any = None, engine: Literal["plain", "fast"] = "plain"
) -> pd.DataFrame:
    if values is not None:
        source = Source(source.times, source.sensors, source.channels, values.__getitem__)
    return replay(source, Options(protocol=protocol, engine=engine, calibration=_CALIBRATION, seed=1, workers=1)).table


@_check
def encryption_changes_no_answer(protocol: Protocol, source: Source) -> None:
    plain, fast = _table(protocol, source), _table(protocol, source, engine="fast")
    _require(
        plain.equals(fast), "two runs with one seed differ; a protocol may not draw at random or keep hidden state"
    )
    _require(np.isfinite(plain["estimate"]).all(), "some rounds of ordinary readings have no finite estimate")


@_check
def extreme_readings_fit_the_slots(protocol: Protocol, source: Source) -> None:
    channel = source.channels[0]
    for extreme in (channel.low, channel.high, -math.inf, math.inf):
        for rounds, sensors in ((slice(_CALIBRATION + 1, None), slice(None)), (slice(None), slice(1))):
            values = source.array()
            values[rounds, sensors] = extreme
            _require(not np.isinf(_table(protocol, source, values)["estimate"]).any(), f"{extreme} gives no estimate")


@_check
def constant_readings_give_an_answer(protocol: Protocol, source: Source) -> None:
    values = source.array()
    values[:] = values[0, 0]
    _require(np.isfinite(_table(protocol, source, values)["estimate"]).all(), "equal readings give no finite estimate")


@_check
def missing_readings_are_counted_or_withheld(protocol: Protocol, source: Source) -> None:
    values, channels = source.array(), len(source.channels)
    values[0], values[2, 5:], values[3, 6:] = np.nan, np.nan, np.nan
    table = _table(protocol, source, values)[::channels]
    _require(table["count"].iloc[:4].tolist() == [0, len(source.sensors), 5, 6], "missing readings were counted")
    _require((table["status"].iloc[:4] == "withheld").tolist() == [True, False, True, False], "wrong rounds withheld")
    _require(np.isfinite(table["estimate"].iloc[1:]).all(), "a gap leaves later rounds without an estimate")


@_check
def stored_state_resumes_a_run(protocol: Protocol, source: Source) -> None:
    options = Options(protocol=protocol, engine="plain", calibration=_CALIBRATION, seed=1, fanout=len(source.sensors))
    steady, restarted = (wire(source.channels, source.sensors, options) for _ in range(2))
    for index in range(len(source.times)):
        old, (leaf,) = restarted.station, restarted.leaves
        state = _stored(old.state, StationState)
        restarted.station = Station(old.plan, old.signer, old.key, old.root, old.roster, old.settings, state)
        leaf.memories = _stored(leaf.memories, list[Any])
        given = steady.memories()
        before = copy.deepcopy(given)
        answers = steady.round(source.readings(index))
        _require(given == before, "encode changed the memory that it was given; return a new one")
        _require(
            answers == restarted.round(source.readings(index)),
            "a restart changes the answers; keep everything in `state`",
        )


def _stored(state: object, kind: type[_Stored]) -> _Stored:
    try:
        return msgspec.json.decode(msgspec.json.encode(state), type=kind)
    except TypeError as error:
        raise AssertionError(f"a node's memory and an estimator's state must be storable: {error}") from None
