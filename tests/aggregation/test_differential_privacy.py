"""The noise takes no seed, so each statistical check fails by chance less than once in a million runs."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats

import cora
from cora.aggregation.noise import DELTA, ChannelNoise, SlotNoise, _laplace_mechanism
from cora.protocols.summed import VECTOR, Mean, VectorSum
from support import Deployment, rows
from support import cora as command

LEVEL, WEIGHT = cora.Channel("level", -3, 4, 1), cora.Channel("weight", 0, 5, 1)
ENTRIES, SPAN, NODES = 2000, 2, 24
CHANCE = 1e-7


def long_vectors():
    """Each entry has an epsilon of 1, so one round is many trials."""
    channel = cora.Channel("load", 0, SPAN, 1, length=ENTRIES)
    return Deployment(NODES, [channel], protocol=VECTOR._replace(uses_halves=True), epsilon=ENTRIES)


@pytest.mark.parametrize("epsilon", [0.1, 0.3, 7])
@pytest.mark.parametrize(
    ("protocol", "channels"),
    [
        ("sum", [LEVEL, cora.Channel("pair", 0, 2, 1, length=2)]),
        ("variance", [LEVEL]),
        ("weighted", [LEVEL, WEIGHT]),
        ("categories", [LEVEL]),
    ],
)
def test_opendps_own_map_finds_the_stated_epsilon(protocol, channels, epsilon):
    """Each slot's sensitivity is found by trying all readings."""
    plan = Deployment(6, channels, protocol=protocol, epsilon=epsilon).plan
    spent = delta = 0
    for channel, statistic in enumerate(plan.statistics):
        noise, block = plan.noise[channel], plan.layout.blocks[channel]
        readings = range(statistic.scale.lowest, statistic.scale.highest + 1)
        if statistic.channel.length:
            readings = map(list, itertools.product(readings, repeat=2))
        if statistic.partner is not None:
            readings = itertools.product(readings, range(6))
        encoded = [statistic.encode(statistic.admit(each)[0], (), None)[0] for each in readings]
        reports = np.array([block.read(plan.layout.pack({channel: values})) for values in encoded])
        for number, slot in enumerate(noise.slots):
            places = [index for index, place in enumerate(block.places) if place.slot == number]
            values = reports[:, places]
            moves = np.abs(values[:, None] - values)
            spent += _laplace_mechanism(slot.scale).map(int(moves.sum(axis=2).max()))
            delta += len(places) * 2 * stats.dlaplace(1 / slot.scale).cdf(-(slot.cut - int(moves.max())))
    assert 0.9 * epsilon < spent <= epsilon * (1 + 1e-15)
    assert 0 < delta <= DELTA


def fits(noise, draws):
    """Whether the noise is the sum of this many discrete Laplace draws, of scale SPAN."""
    reach, shown = 200, 3 * SPAN
    one = expected = stats.dlaplace(1 / SPAN).pmf(np.arange(-reach, reach + 1))
    for _ in range(draws - 1):
        expected = np.convolve(expected, one, "same")
    bins = np.arange(-reach, reach + 1).clip(-shown, shown) + shown
    seen = np.bincount(np.clip(noise, -shown, shown).astype(int) + shown, minlength=2 * shown + 1)
    return stats.chisquare(seen, np.bincount(bins, expected) * len(noise)).pvalue > CHANCE


def test_a_total_has_four_fresh_draws_and_says_so():
    deployment = long_vectors()
    first, second = (deployment.round([[[1] * ENTRIES]] * NODES) for _ in range(2))
    noise = np.array([first.total, second.total]) - NODES
    assert fits(noise.ravel(), draws=4)
    assert not fits(noise.ravel(), draws=1)
    assert abs(np.corrcoef(noise)[0, 1]) < 0.13
    assert noise.std() / NODES == pytest.approx(first.uncertainty, rel=0.09)


@pytest.mark.parametrize("lazy", ["root", "station"])
def test_the_guarantee_holds_when_one_party_adds_no_noise(lazy, monkeypatch):
    deployment = long_vectors()

    def halves(own):
        for report in deployment.report([[[own] * ENTRIES], *[[[1] * ENTRIES]] * (NODES - 1)]):
            deployment.aggregator.receive(report)
        with monkeypatch.context() as patch:
            if lazy == "station":
                deployment.aggregator.release()
            patch.setattr(SlotNoise, "draw_laplace", lambda _, count: [0] * count)
            release = deployment.aggregator.release()
            if lazy == "root":
                patch.undo()
            deployment.station.conclude(release)
        return [np.array(half.sums[0]) - half.size for half in deployment.station.seen[0]]

    low, high = halves(0), halves(SPAN)
    for found, shift in ((low, -1), (high, 1)):
        others, own = sorted(found, key=lambda half: abs(half.mean()))
        assert fits(others, draws=1)
        assert fits(own - shift, draws=1)
    # The best test of which reading it was, on the half that holds it, gains no more than e.
    says_high = [np.mean(max(found, key=lambda half: abs(half.mean())) >= 1) for found in (low, high)]
    assert says_high[1] / says_high[0] < math.e * 1.3


@pytest.mark.parametrize(("excess", "status"), [(0, "ok"), (1, "withheld")])
def test_a_roots_noise_beyond_its_bound_fails_the_audit(excess, status, monkeypatch):
    deployment = Deployment(6, [LEVEL], protocol="sum", epsilon=1, proofs=True)
    for report in deployment.report([1] * 6):
        deployment.aggregator.receive(report)
    (slot,) = deployment.plan.noise[0].slots
    with monkeypatch.context() as patch:
        draws = iter([[slot.cut], [slot.cut + excess]])
        patch.setattr(ChannelNoise, "laplace", lambda _: next(draws))
        patch.setattr(deployment.plan.noise[0], "bounds", [2 * slot.cut + excess])
        release = deployment.aggregator.release()
    (result,) = deployment.station.conclude(release)
    assert (result.status, result.alarm) == (status, bool(excess))
    assert ("within its bound" in result.cause) == bool(excess)


class Remembering(VectorSum):
    def encode(self, reading, parameters, memory):
        return [memory or reading], reading


@pytest.mark.parametrize(
    "protocol",
    [
        "guarded",
        cora.Protocol("undeclared", Remembering, Mean),
        cora.Protocol("given", VectorSum, Mean, memory=[1] * 6),
    ],
    ids=["guarded", "undeclared", "given"],
)
def test_a_protocol_with_memory_is_refused(protocol):
    with pytest.raises(cora.CoraError, match="keep no memory"):
        cora.run(np.eye(6), protocol=protocol, epsilon=1, engine="plain")


def test_only_released_rounds_spend_and_a_restart_forgets_nothing():
    deployment = Deployment(6, [LEVEL], protocol="sum", epsilon=0.25)
    for readings in ([1] * 6, [1] * 5, [1] * 6):
        deployment.round(readings)
    assert deployment.restarted_station().state.epsilon_spent == 0.5
    assert deployment.restarted_aggregator().state.epsilon_spent == 0.5


def test_a_replay_says_what_it_spent_and_whether_its_range_is_private():
    simulate = "simulate", "--nodes", 12, "--rounds", 4, "--engine", "plain", "--epsilon", 0.5
    said = command(*simulate).stderr
    assert "has spent epsilon 2," in said
    assert "not private" in said
    assert "not private" not in command(*simulate, "--range", -5, 5, "--group", "first=[0-5]").stderr
    assert rows(*simulate, "--range", -5, 5)["uncertainty"].tolist() == pytest.approx([8**0.5 * 10 / 0.5 / 12] * 4)
    assert "coarsen the resolution" in command(*simulate[:-1], 1e-300, ok=False).stderr
