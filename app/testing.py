"""Checks that every protocol has to pass, a user's too.

@pytest.mark.parametrize("check", cora.testing.CHECKS)
def test_my_protocol(check):
    check(my_protocol)
"""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np

from cora import protocols
from cora.aggregation.protocol import Protocol, Status
from cora.basestation.results import Result
from cora.basestation.station import Station, StationState
from cora.common.floats import Floats
from cora.nodes.fields import Field
from cora.replay.network import make_network
from cora.replay.options import Options
from cora.replay.run import replay
from cora.replay.shaping import Shaped, shape, with_simulated_weights
from cora.sources import Source

_Check = Callable[[Protocol, Source], None]
_CALIBRATION = 5
_SENSORS = _ROUNDS = 12
_PROVEN_ROUNDS = 3
_ONE_COHORT = 4
_DROWNING_EPSILON = 0.1

CHECKS: list[Callable[..., None]] = []
LIVE_CHECKS: list[Callable[..., None]] = []  # further ones, under a live task's proofs and cohorts


def check_protocol(protocol: str | Protocol, source: Source | None = None, *, live: bool = False) -> None:
    """Raise AssertionError at the first check that fails. `source` replaces the simulated field of 12 sensors."""
    for check in [*CHECKS, *LIVE_CHECKS] if live else CHECKS:
        check(protocol, source)


def _with_usual_source(function: _Check) -> Callable[..., None]:
    @functools.wraps(function)
    def check(protocol: str | Protocol, source: Source | None = None) -> None:
        resolved = protocols.find(protocol)
        field = Field(len(resolved.memory or range(_SENSORS)), mean=20)
        function(resolved, source or Source.of_field(field, _ROUNDS))

    return check


def _one_of(checks: list[Callable[..., None]]) -> Callable[[_Check], Callable[..., None]]:
    def add(function: _Check) -> Callable[..., None]:
        checks.append(_with_usual_source(function))
        return checks[-1]

    return add


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise AssertionError(otherwise)


def _shaped(protocol: Protocol, source: Source, **options: Any) -> Shaped:
    usual: dict[str, Any] = {"engine": "plain", "calibration": _CALIBRATION, "seed": 1, "workers": 1}
    return shape(source, with_simulated_weights(source, Options(protocol=protocol, **usual | options)))


def _results(protocol: Protocol, source: Source, values: Floats | None = None, **options: Any) -> list[Result]:
    if values is not None:
        source = dataclasses.replace(source, times=source.times[: len(values)], readings=values.__getitem__)
    shaped = _shaped(protocol, source, **options)
    return replay(shaped.source, shaped.options).results


def _estimates(results: Sequence[Result]) -> Floats:
    return np.array([row.estimate for result in results for row in result.rows()], dtype=float)


def _same(some: Sequence[Result], others: Sequence[Result]) -> bool:
    """As JSON, where NaN equals NaN."""
    rows = [[row for result in results for row in result.rows()] for results in (some, others)]
    return msgspec.json.encode(rows[0], enc_hook=repr) == msgspec.json.encode(rows[1], enc_hook=repr)


@_one_of(CHECKS)
def encryption_changes_no_answer(protocol: Protocol, source: Source) -> None:
    plain, fast = _results(protocol, source), _results(protocol, source, engine="fast")
    _require(
        _same(plain, fast), "two runs with one seed differ; a protocol may not draw at random or keep hidden state"
    )
    _require(np.isfinite(_estimates(plain)).all(), "some rounds of ordinary readings have no finite estimate")


@_one_of(CHECKS)
def extreme_readings_fit_the_slots(protocol: Protocol, source: Source) -> None:
    channel = source.channels[0]
    for extreme in (channel.low, channel.high, -math.inf, math.inf):
        for rounds, sensors in ((slice(_CALIBRATION + 1, None), slice(None)), (slice(None), slice(1))):
            values = source.array()
            values[rounds, sensors] = extreme
            _require(not np.isinf(_estimates(_results(protocol, source, values))).any(), f"{extreme} gives no estimate")


@_one_of(CHECKS)
def constant_readings_give_an_answer(protocol: Protocol, source: Source) -> None:
    values = source.array()
    values[:] = values[0, 0]
    _require(
        np.isfinite(_estimates(_results(protocol, source, values))).all(), "equal readings give no finite estimate"
    )


@_one_of(CHECKS)
def missing_readings_are_counted_or_withheld(protocol: Protocol, source: Source) -> None:
    values = source.array()
    values[0], values[2, 5:], values[3, 6:] = np.nan, np.nan, np.nan
    results = [each for each in _results(protocol, source, values) if each.channel == source.channels[0].name]
    counts, withheld = [each.count for each in results[:4]], [each.status == Status.WITHHELD for each in results[:4]]
    _require(counts == [0, len(source.sensors), 5, 6], "missing readings were counted")
    _require(withheld == [True, False, True, False], "wrong rounds withheld")
    _require(np.isfinite(_estimates(results[1:])).all(), "a gap leaves later rounds without an estimate")


@_one_of(CHECKS)
def stored_state_resumes_a_run(protocol: Protocol, source: Source) -> None:
    source, options, _ = _shaped(protocol, source, fanout=len(source.sensors))
    steady, restarted = (make_network(source.channels, source.sensors, options) for _ in range(2))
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


def _stored[Kept](state: object, kind: type[Kept]) -> Kept:
    try:
        return msgspec.json.decode(msgspec.json.encode(state), type=kind)
    except TypeError as error:
        raise AssertionError(f"a node's memory and an estimator's state must be storable: {error}") from None


@_one_of(LIVE_CHECKS)
def proofs_change_no_answer(protocol: Protocol, source: Source) -> None:
    values = source.array()[:_PROVEN_ROUNDS]
    plain, proven = _results(protocol, source, values), _results(protocol, source, values, engine="fast", proofs=True)
    _require(_same(plain, proven), "with proofs and the audit, the answers differ")


@_one_of(LIVE_CHECKS)
def cohorts_leave_an_answer(protocol: Protocol, source: Source) -> None:
    """Blur moves the halves, and of a single cohort the station gets only the total."""
    for sensors in (len(source.sensors), _ONE_COHORT):
        few = dataclasses.replace(source, sensors=source.sensors[:sensors])
        results = _results(protocol, few, source.array()[:, :sensors], cohorts=True)
        _require(np.isfinite(_estimates(results)).all(), f"{sensors} nodes in cohorts give no finite estimate")


@_with_usual_source
def drowned_sums_leave_an_answer(protocol: Protocol, source: Source) -> None:
    """For a protocol that is to run under epsilon. Noise takes its sums to 0, and to both ends of their ranges."""
    results = _results(protocol, source, epsilon=_DROWNING_EPSILON)
    _require(not np.isinf(_estimates(results)).any(), "noise gives an infinite estimate")
    _require(all(each.uncertainty for each in results if each.mean is not None), "a noisy mean has no uncertainty")
