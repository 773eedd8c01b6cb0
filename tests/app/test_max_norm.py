"""Long vectors through the parties, and the bound on their length."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import cora
from cora.aggregation.fixedpoint import FixedPoint
from cora.crypto.packing import Vector
from cora.crypto.proofs.statement import Statement
from support import Parties

UPDATE = cora.Channel("update", -1, 1, 0.001, length=301, max_norm=0.5)
UPDATES = np.random.default_rng(0).normal(0, 0.01, (7, 301)).round(3)


def bounded(updates, max_norm):
    return updates * np.minimum(1, max_norm / np.linalg.norm(updates, axis=-1, keepdims=True))


def with_squares_understated(statement, values, honest=Statement.rows):
    *rows, [[squares]] = honest(statement, values)
    return [*rows, [[min(squares, statement.folds[-1].fields[0].span)]]]


def test_arrays_go_in_and_out_and_a_poisoned_one_is_scaled_down():
    parties, updates = Parties(UPDATE, proofs=True), UPDATES * [[1e6], *[[1]] * 6]
    release, decrypted = parties.release(dict(zip(parties.nodes, updates.astype(np.float32), strict=True))), []
    key = parties.station.keyring.decryptors[-1]
    counting = key._replace(decrypt=None, decrypt_total=lambda c: decrypted.append(c) or key.decrypt_total(c))
    parties.station.keyring.decryptors[-1] = counting
    (result,) = parties.station.conclude(release)
    assert result.to_numpy() == pytest.approx(bounded(updates, 0.5).mean(axis=0), abs=0.001 / 7)
    assert len(decrypted) == parties.station.plan.layout.plaintexts == 4  # one decryption for each row
    (withheld,) = parties.round({})
    assert np.isnan(withheld.to_numpy("mean")).tolist() == [True] * 301


@pytest.mark.parametrize(("protocol", "length"), [("vector", 301), ("vector", 2), ("weighted", 2)])
def test_a_node_that_does_not_scale_down_is_refused(protocol, length, monkeypatch):
    channels = [replace(UPDATE, length=length), cora.Channel("weight", 0, 9, 1)]
    parties = Parties(channels, protocol=protocol, proofs=True, cohorts=False)
    calls, liar = parties.open(), parties.nodes["n0"]
    longest, too_long = (np.pad([0.3, second], (0, length - 2)) for second in (0.4, 0.401))
    with monkeypatch.context() as cheat:
        cheat.setattr(liar.plan.statistics[0].scale, "max_squares", None)
        cheat.setattr(Statement, "rows", with_squares_understated)
        parties.aggregator.receive(liar.report(calls.pop("n0"), too_long, 9, now=parties.now))
    for name, call in calls.items():
        parties.aggregator.receive(parties.nodes[name].report(call, longest, 9, now=parties.now))
    result, _ = parties.station.conclude(parties.aggregator.release())
    assert (parties.aggregator.culprits, result.mean) == ({"n0": "bad_proof"}, longest.tolist())


def test_a_node_that_fills_its_padding_cannot_fail_the_audit(monkeypatch):
    parties, honest = Parties(cora.Channel("update", -1, 1, 0.001, length=301), proofs=True), Vector.lifted
    (vector,) = parties.station.plan.layout.blocks[0].vectors
    assert vector.size > 301
    monkeypatch.setattr(Vector, "lifted", lambda *given: [*honest(*given)[:-1], vector.span])
    (result,) = parties.round(UPDATES[0])
    assert (result.status, result.mean) == ("ok", UPDATES[0].tolist())


def test_a_vector_may_be_absent_beside_a_number_with_proven_noise():
    parties = Parties([cora.Channel("heat", 0, 50, 0.1), UPDATE], proofs=True, epsilon=1e7, cohorts=False)
    heat, update = parties.round(dict.fromkeys(parties.nodes, (20, UPDATES[0])) | {"n0": (27, None)})
    assert (heat.count, update.count, heat.mean) == (7, 6, pytest.approx(21, abs=0.1))
    assert update.to_numpy() == pytest.approx(UPDATES[0], abs=0.01)


@given(
    st.lists(st.floats(-3, 3) | st.floats(allow_nan=False), min_size=1, max_size=12),
    st.floats(0.1, 5),
    st.sampled_from([0.1, 0.001, 1e-17]),
)
def test_every_admitted_vector_keeps_to_the_bound_and_the_range(entries, max_norm, resolution):
    scale = FixedPoint(cora.Channel("update", -1, 2, resolution, length=len(entries), max_norm=max_norm))
    steps, saturated = scale.admit_vector(entries)
    assert sum(each**2 for each in steps) <= scale.max_squares
    assert scale.lowest <= min(steps) <= max(steps) <= scale.highest
    values = list(map(scale.value, steps))
    assert math.hypot(*values) <= max_norm * (1 + 1e-9)
    if max(map(abs, entries)) <= 1:
        expected = np.array(entries) * min(1, max_norm / (math.hypot(*entries) or 1))
        assert values == pytest.approx(expected, abs=1.5 * resolution + 1e-9)
    assert scale.admit_vector(np.array(entries)) == (steps, saturated)


@pytest.mark.parametrize("kind", [bool, np.uint8, np.float16])
def test_a_bound_limits_the_number_of_ones(kind):
    scale = FixedPoint(cora.Channel("choices", 0, 1, 1, length=5, max_norm=math.sqrt(3)))
    assert scale.admit_vector(np.array([1, 0, 1, 1, 0], kind)) == ([1, 0, 1, 1, 0], False)
    assert sum(scale.admit_vector(np.ones(5, kind))[0]) == 3


def test_a_replay_scales_down_too():
    updates = UPDATES[None, :, :20] * 100
    for terms in {"protocol": "vector", "proofs": True}, {"length": 20, "weight": range(1, 8), "engine": "plain"}:
        table = cora.run(updates + 5, max_norm=2, **terms)
        assert cora.to_array(table) == pytest.approx(np.average(bounded(updates + 5, 2), 1, terms.get("weight")))


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: cora.Channel("update", 1, 2, 0.1, length=3, max_norm=1), "range holds 0"),
        (lambda: cora.Channel("update", -1, 1, 0.1, length=3, max_norm=math.nan), "must be finite"),
        (lambda: cora.Channel("update", -1, 1, 0.1, length=3, max_norm=-1), "at least the resolution"),
        (lambda: cora.run(UPDATES, max_norm=1), "those are: none"),
        (lambda: Parties(UPDATE, max_norm={"updates": 1}), "those are: update"),
    ],
)
def test_a_bound_that_cannot_hold_is_refused(mistake, cause):
    with pytest.raises(cora.CoraError, match=cause):
        mistake()
