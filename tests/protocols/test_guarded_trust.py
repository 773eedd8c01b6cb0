"""`guarded` and `histogram` against nodes that lie, and against a station that announces slyly."""

import copy
import math

import numpy as np
import pytest
from fleets import Fleet, errors, field, fleet_for, replayed, rms
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from cora.aggregation.task import Channel
from cora.aggregation.wire import Refused
from cora.nodes.lying import Lie
from cora.protocols import check
from cora.protocols.guarded import ABSTAIN, BINS, EDGES, Ballot, GuardedStatistic
from cora.protocols.histogram import HistogramStatistic, Window
from support import Deployment

LIVE = Channel("temperature", -40, 125, 0.01, min_width=1.65)
GRAIN_STEPS = 165


@pytest.mark.parametrize("protocol", ["guarded", "histogram"])
@pytest.mark.parametrize("flag", [None, 0, 15, 30, 31])
def test_one_node_that_sends_its_slots_greatest_value_is_outvoted(protocol, flag):
    fleet, values = Fleet(LIVE, protocol, calibration=20), np.random.default_rng(0).normal(20, 0.2, (40, 30))
    fleet.run(values[:25])
    for readings in values[25:].tolist():
        steps, _, *base = (getattr(slot, "high", None) for slot in fleet.statistic.slots())
        verdict = fleet.conclude([(steps, flag, *base), *fleet.reports(readings)[1:]])
        assert verdict.mean > 23
        assert (verdict.estimate, verdict.status) == (pytest.approx(20, abs=LIVE.min_width), "filtered")
    assert verdict.alarm


def _median_vote(honest):
    return int(np.median([flag for _, flag, _ in honest if flag is not None and flag < BINS] or [BINS // 2]))


VOTES = {
    "drag": lambda liar, index, honest: BINS - 1,
    "stretch": lambda liar, index, honest: (BINS - 1) * (liar % 2),
    "shrink": lambda liar, index, honest: _median_vote(honest),
    "shrink, then drag": lambda liar, index, honest: 0 if index % 40 > 30 else _median_vote(honest),
    "swing": lambda liar, index, honest: (BINS - 1) * (index // 3 % 2),
    "abstain": lambda liar, index, honest: ABSTAIN if liar else 0,
    "pose as new": lambda liar, index, honest: None,
}


@pytest.mark.parametrize("tactic", VOTES)
@pytest.mark.parametrize("tampered", [0, 5])
def test_the_bound_of_the_docs(tactic, tampered):
    """Six of 25 lie. Their sum is the largest that passes, of those that they try on a copy of the station."""
    clean = field(260, nodes=25)
    values = clean.copy()
    values[70:, 6 : 6 + tampered] -= 50  # these abstain, which leaves the liars a larger share of the votes
    fleet, missed = fleet_for(values), []
    fleet.run(values[:80])
    estimator, scale = fleet.estimator, fleet.statistic.scale
    for index in range(80, 260):
        reports, before = fleet.reports(values[index].tolist()), estimator.state
        honest, ballot = reports[6:], estimator.announced
        for push in (3, 2, 1.5, 1, 0.7, 0.4, 0):
            steps = round(25 * (clean[index].mean() + push) * scale.steps_per_unit - sum(each[0] for each in honest))
            lies = [(steps // 6, VOTES[tactic](liar, index, honest), reports[liar][2]) for liar in range(6)]
            estimator.state = copy.deepcopy(before)
            if (verdict := fleet.conclude(honest + lies)).status == "ok":
                break
        missed.append(verdict.estimate - clean[index].mean())

        flags, width = [BINS // 2, *(flag for _, flag, _ in honest if flag < BINS)], fleet.statistic.width(ballot)
        low, high = (ballot.centre + EDGES[edge] * width for edge in (min(flags), max(flags) + 1))
        state = estimator.state
        bound = (check.CLIP / 2 + check.LIMIT) * state.check.unit + width
        assert low - bound <= verdict.estimate - state.bases.usual - state.check.usual.skew <= high + bound
    assert np.abs(missed).max() < 3
    assert rms(missed[-60:]) < 1.5 * rms(missed[20:80])


@pytest.mark.parametrize(
    ("protocol", "strict", "most"), [("guarded", False, 0.8), ("guarded", True, 0.3), ("histogram", False, 1.5)]
)
def test_liars_who_know_everything_gain_a_bounded_amount(protocol, strict, most):
    values = field(150)
    done = replayed(values, Lie(victims=4, start=70, offset=-1), protocol=protocol, strict=strict)
    missed = done.table["estimate"][70:] - values[70:].mean(axis=1)
    assert not done.tally.refused
    assert -most < missed.mean() < -most / 4


def test_a_lie_that_would_pass_once_does_not_pass_for_good():
    values = field(260)
    fleet = fleet_for(values)
    fleet.run(values[:60])
    lie = round(0.35 * fleet.estimator.state.check.unit * 20 * fleet.statistic.scale.steps_per_unit)
    statuses = []
    for readings in values[60:].tolist():
        (steps, flag, base), *others = fleet.reports(readings)
        statuses.append(fleet.conclude([(steps + lie, flag, base), *others]).status)
    assert statuses[0] == "ok"
    assert statuses[-100:].count("ok") < 60


def test_liars_ruin_the_published_protocol():
    values = field(90)
    assert errors(replayed(values, Lie(victims=4, start=70), protocol="cora").table, values).max() > 20


def test_liars_who_come_and_go_cannot_add_up_their_steps():
    values = field(900, nodes=20)
    values[::9, 19] = np.nan
    fleet, missed = fleet_for(values), 0.0
    fleet.run(values[:60])
    for index in range(60, 900):
        reports = fleet.reports(values[index].tolist())
        present = reports[index // 30 % 2 * 3 :]
        extra = round((missed + 0.1) * len(present) * fleet.statistic.scale.steps_per_unit)
        steps, flag, base = present[0]
        verdict = fleet.conclude([(steps + extra, flag, base + extra), *present[1:]])
        missed = verdict.estimate - np.nanmean(values[index, index // 30 % 2 * 3 :])
        assert abs(missed) < 2


def test_when_most_abstain_the_liars_do_not_decide():
    fleet, values = fleet_for(field()), field()
    fleet.run(values[:100])
    honest = [(steps, ABSTAIN, base) for steps, _, base in fleet.reports(values[100].tolist())[4:]]
    verdict = fleet.conclude(honest + [(fleet.statistic.scale.highest, BINS - 1, 0)] * 4)
    assert verdict.estimate == pytest.approx(values[100].mean(), abs=1)
    assert fleet.estimator.announce().forgive


@pytest.mark.parametrize("protocol", ["guarded", "histogram"])
def test_a_root_that_shifts_the_halves_changes_nothing_that_is_published_or_announced(protocol):
    values = field(140).round(2)
    values[100:, :4] += np.linspace(0, 8, 40)[:, None]
    plain, shifted = (Fleet(replace(LIVE, grain=0.1), protocol) for _ in range(2))
    for index, readings in enumerate(values.tolist()):
        moved = (-2) ** (index % 20)
        assert plain.conclude(plain.reports(readings)) == shifted.conclude(shifted.reports(readings), moved)
        assert plain.estimator.state == shifted.estimator.state
    net = Deployment(12, protocol=protocol)
    net.round([20.0] * 12)
    assert not net.station.seen[0][0].known


def test_announcements_do_not_depend_on_the_level_or_on_the_sums():
    values = field().round(2)
    plain, raised = Fleet(replace(LIVE, grain=0.1)), Fleet(replace(LIVE, grain=0.1))
    for index, readings in enumerate(values):
        plain.conclude(plain.reports(readings.tolist()))
        lie, higher = index * 37 % 101 * (index > 60), readings + np.arange(20) * 3
        raised.conclude([(steps + lie, flag, base - lie) for steps, flag, base in raised.reports(higher.tolist())])
        assert plain.estimator.announce() == pytest.approx(raised.estimator.announce())


sly_ballots = st.builds(
    Ballot,
    centre=st.floats(-330, 330) | st.floats(-3, 3),
    unit=st.floats(0.825, 5) | st.floats(0.825, 330),
    round=st.integers(0, 2),
    lessons=st.integers(0, 2),
    calibration=st.just(0),
    learning=st.booleans(),
    forgive=st.booleans(),
)


def votes(readings, ballots):
    """With what each base holds beside the first reading, which that round's total held too."""
    statistic, memory, found = GuardedStatistic(LIVE), None, []
    for reading, ballot in zip(readings, ballots, strict=True):
        (sent, vote, base), memory = statistic.encode(reading, statistic.check(ballot), memory)
        assert sent == reading
        assert statistic.slots()[2].low <= base <= statistic.slots()[2].high
        found.append((vote, base - memory.origin))
    return found


@settings(max_examples=40)
@given(
    st.lists(st.tuples(sly_ballots, st.integers(-20, 20), st.integers(-82, 82)), min_size=1, max_size=12),
    st.integers(-500, 9000),
)
def test_no_announcement_draws_out_a_level_or_a_change_finer_than_the_grain(rounds, level):
    ballots = [rounds[0][0], *(ballot for ballot, _, _ in rounds)]
    coarse = [0, *(grains * GRAIN_STEPS for _, grains, _ in rounds)]
    other = [level, *(level + grains * GRAIN_STEPS + fine for _, grains, fine in rounds)]
    assert votes(coarse, ballots) == votes(other, ballots)


def test_a_centre_far_from_all_but_one_node_shows_the_same_whatever_that_node_reads():
    def disclosed(readings):
        fleet, seen = Fleet(LIVE), []
        for centre in (0.0, 60.0, 59.9, -330.0, 0.3, -40.0):
            fleet.estimator.announce = lambda centre=centre: Ballot(centre, 1.0, len(seen), 0, 3, centre == 0, False)
            steps, flags, bases = zip(*fleet.reports(readings), strict=True)
            seen.append((sum(steps), sorted(map(str, flags)), sum(bases)))
        return seen

    assert disclosed([80.0, 20, 20, 20, 20, 20]) == disclosed([71.3, 28.7, 20, 20, 20, 20]) == disclosed([30.0] * 6)


@settings(max_examples=40)
@given(st.integers(0, 101), st.integers(1, 101), st.integers(0, 99), st.integers(0, GRAIN_STEPS - 1))
def test_no_window_of_the_histogram_splits_a_cell_of_the_grain(centre, width, cell, fine):
    statistic, edge = HistogramStatistic(LIVE), -4000 + cell * GRAIN_STEPS
    window = statistic.check(Window(centre, width))
    assert statistic.encode(edge, window, None)[0][1] == statistic.encode(edge + fine, window, None)[0][1]


@pytest.mark.parametrize(
    ("protocol", "terms", "sly"),
    [
        ("guarded", {}, {"unit": 0.24}),
        ("guarded", {"grain": 1}, {"unit": 0.49}),
        ("guarded", {}, {"unit": 1e300}),
        ("guarded", {}, {"centre": 1e300}),
        ("guarded", {}, {"centre": math.nan}),
        ("histogram", {}, {"width": 0}),
        ("histogram", {}, {"width": 1.5}),
        ("histogram", {}, {"centre": 0.5}),
        ("histogram", {}, {"centre": -1}),
    ],
)
def test_nodes_and_aggregators_refuse_what_the_task_does_not_allow(protocol, terms, sly, monkeypatch):
    net = Deployment(channels=(Channel("x", 0, 100, 0.01, min_width=0.5),), protocol=protocol, **terms)
    parameters = replace(net.station.estimators[0].announce(), **sly)
    with monkeypatch.context() as unchecked:  # a sly station does not check what it signs
        unchecked.setattr(net.plan, "_pose", lambda announcement, *_: announcement)
        announcement = net.plan.announce(net.signer, 1, b"", [parameters], roster=net.station.roster)
    with pytest.raises(Refused, match=r"width|centre|unit"):
        net.nodes[0].step(net.states[0], announcement, [1])
    with pytest.raises(Refused, match=r"width|centre|unit"):
        net.aggregator.open(announcement, bytes(net.station.roster))
