"""What a curious station, or a reader of its results, can work out about one node."""

import itertools

import numpy as np
import pytest

import cora
from cora.aggregation.aggregator import Aggregator, Child
from cora.aggregation.cover import Cover
from cora.aggregation.noise import PIECES
from cora.aggregation.roster import Member, Roster
from cora.aggregation.task import Channel
from cora.aggregation.wire import CONTEXT_BYTES, Cell
from cora.replay.leaf import new_link
from support import TEMPERATURE, Deployment

GRAIN = 2.0
STEADY = [19.37, 20.11, 20.52, 21.08, 21.93, 22.64, 23.49]


def decrypted(net, channel=0):
    """What the station can read of a channel in the last release, before its own noise: lifted sums by place."""
    (pair,) = [pair for pair in net.released().pairs if channel in pair.channels]
    block, pads = net.plan.layout.blocks[channel], net.plan.noise[channel].pads
    return pair.sizes, *(
        [each - pad for each, pad in zip(block.read(half), pads, strict=True)] for half in (pair.first, pair.second)
    )


def total_at_station(net):
    sizes, first, second = decrypted(net)
    return (first[0] + second[0]) / 100 + TEMPERATURE.low * sum(sizes)


def test_a_node_with_a_channel_of_its_own_is_not_marked_by_it():
    """The station guesses that node's half from all that it gets, and averages the halves' gap."""
    net, gaps = Deployment(12, (TEMPERATURE, Channel("co2", 0, 5000, 1))), []
    for _ in range(500):
        net.round([[32, 400]] + [[20, None]] * 11)
        sizes = {pair.channels: pair.sizes for pair in net.released().pairs}
        _, first, second = decrypted(net)
        gaps.append((first[0] - second[0]) / 100 * (sizes[1,][0] - sizes[1,][1]))
    assert set(np.abs(gaps)) == {12}
    assert abs(np.mean(gaps)) < 3.5  # 12 if it could be placed


def test_channels_with_their_own_nodes_are_never_withheld():
    net = Deployment(20, tuple(Channel(name, 0, 100, 1) for name in "abc"))
    readings = [[1, None, None]] * 7 + [[None, 2, None]] * 7 + [[None, None, 3]] * 6
    for _ in range(30):
        assert [(each.mean, each.count) for each in net.finish(net.report(readings))] == [(1, 7), (2, 7), (3, 6)]


def test_channels_with_the_same_nodes_share_one_split():
    net = Deployment(8, tuple(Channel(name, 0, 100, 1) for name in "abc"))
    net.round([[1, 2, 3]] * 7 + [[1, None, 3]])
    assert sorted(pair.channels for pair in net.released().pairs) == [(0, 2), (1,)]


class Flagged(cora.Statistic):
    def slots(self):
        return [cora.Slot(self.scale.lowest, self.scale.highest), cora.Flags(2)]

    def encode(self, reading, parameters, memory):
        return (reading, int(reading > 3000)), None


class Outliers(cora.Estimator):
    def conclude(self, first, second):
        return cora.Verdict(cora.Half.both(first, second).sums[1][1], None)


def test_a_lasting_outliers_flag_does_not_mark_its_half():
    net, seen = Deployment(8, protocol=cora.Protocol("flagged", Flagged, Outliers)), set()
    for _ in range(200):
        assert net.round([40] + [20] * 7).estimate == 1
        seen.add(decrypted(net)[1][2])
    assert len(seen) >= 14  # of 16 values; unmasked, it would be 0 or 1


@pytest.mark.parametrize(("grain", "readable"), [(0, True), (GRAIN, False)])
def test_half_sums_do_not_give_steady_readings_away(grain, readable):
    net, halves = Deployment(6, grain=grain), []
    for _ in range(80):
        result = net.round(STEADY[:6])
        assert (result.total, result.uncertainty) == (pytest.approx(sum(STEADY[:6])), 0)
        halves.append(decrypted(net)[1][0] / 100 + 3 * TEMPERATURE.low)
    true_sums = np.array([sum(three) for three in itertools.combinations(STEADY[:6], 3)])
    assert (np.abs(np.subtract.outer(halves, true_sums)).min(axis=1).max() < 1e-9) == readable
    assert readable or len(set(halves)) > 60


def test_the_blur_has_the_grain_as_its_deviation():
    (noise,) = Deployment(grain=GRAIN).plan.noise
    drawn = np.ravel([noise.blur() for _ in range(4000)]) / 100
    assert (drawn.mean(), drawn.std()) == pytest.approx((0, GRAIN), abs=0.2)


def test_a_lone_node_under_its_own_leaf_is_not_found_by_averaging():
    """It is always in the larger half. Averaged over many rounds, the gap settles on a value beside its reading."""

    def error(rounds=150):
        net, gaps = Deployment(7, grain=GRAIN), []
        links = {"lone": new_link(), "six": new_link()}
        rosters = {"lone": "0", "six": "123456"}
        leaves = [
            Aggregator(net.plan, name, link, {n: net.links[n] for n in rosters[name]}, root=False)
            for name, link in links.items()
        ]
        net.aggregator = Aggregator(
            net.plan, "root", net.upstream, children={name: Child(link, rosters[name]) for name, link in links.items()}
        )
        for _ in range(rounds):
            reports = net.report([30] + [20] * 6)
            for leaf, own in zip(leaves, (reports[:1], reports[1:]), strict=True):
                leaf.open(net.announcement, net.station.roster_bytes)
                for report in own:
                    leaf.receive(report)
            net.finish([leaf.release() for leaf in leaves])
            sizes, first, second = decrypted(net)
            gaps.append((first[0] - second[0]) * (sizes[0] - sizes[1]) / 100 + TEMPERATURE.low)
        return np.mean(gaps) - 30

    # The blur alone would leave an error of 0.33; the lasting amount makes it twice the grain.
    assert np.sqrt(np.mean([error() ** 2 for _ in range(12)])) > 0.9


def root_only(net):
    return total_at_station(net)


def both(net):
    return net.station.seen[0][0].sums[0] / 100 + net.station.seen[0][1].sums[0] / 100


@pytest.mark.parametrize(
    "view",
    [root_only, lambda net: both(net) - root_only(net) + sum(net.readings)],
    ids=["the station, which knows its own cover", "the root, which knows its own"],
)
def test_a_node_that_drops_out_is_found_no_finer_than_the_grain_however_often(view):
    def error():
        net, found = Deployment(7, grain=GRAIN), []
        for net.readings in [STEADY, STEADY[:6]] * 4:
            net.round(net.readings)
            found.append(view(net))
        return np.mean(found[::2]) - np.mean(found[1::2]) - STEADY[6]

    assert np.std([error() for _ in range(150)]) == pytest.approx(GRAIN, rel=0.3)


def test_cover_fades_in_steps_that_give_no_slope_and_results_state_it():
    net = Deployment(7, grain=GRAIN)
    net.round(STEADY)
    results, errors = [], []
    for _ in range(PIECES + 1):
        results.append(net.round(STEADY[:6]))
        errors.append(total_at_station(net) - sum(STEADY[:6]))
    assert np.std(np.diff(errors)) == pytest.approx(GRAIN / 10, rel=0.3)
    assert results[0].uncertainty == pytest.approx(GRAIN * np.sqrt(2) / 6)
    assert results[-2].uncertainty > 0
    assert (results[-1].uncertainty, results[-1].total) == (0, pytest.approx(sum(STEADY[:6])))


def test_a_short_gap_leaves_later_rounds_exact():
    net = Deployment(7, grain=GRAIN)
    results = [net.round(readings) for readings in (STEADY, STEADY[:6], STEADY)]
    assert [result.uncertainty > 0 for result in results] == [False, True, False]


def test_cover_survives_restarts():
    net = Deployment(7, grain=GRAIN)
    totals = []
    for readings in [STEADY, STEADY[:6]] * 3:
        net.station, net.aggregator = net.restarted_station(), net.restarted_aggregator()
        totals.append(net.round(readings).total)
    assert totals[:2] * 3 == totals


def test_each_key_purpose_and_node_has_its_own_pieces():
    (noise,) = Deployment(channels=(Channel("fine", 0, 100, 1e-12),), grain=GRAIN).plan.noise
    cases = itertools.product([Cover().key, Cover().key], [b"cover", b"surplus"], [b"one", b"other"])
    assert len({noise.lasting(key, purpose, {node: PIECES})[0] for key, purpose, node in cases}) == 8


def test_a_blotted_channel_is_hidden_in_each_half():
    net, seen = Deployment(8, (Channel("co2", 0, 5000, 1), TEMPERATURE)), []
    for _ in range(5):
        net.round([[400, 20]] + [[None, 20]] * 7)
        (pair,) = [pair for pair in net.released().pairs if pair.first]
        seen += [half[0] % (1 << net.plan.layout.blocks[1].places[0].shift) for half in (pair.first, pair.second)]
    assert min(seen) > 1 << 32


def test_a_parent_cannot_recognise_the_reports_in_a_childs_sums():
    net = Deployment(6, engine="fast")
    reports = net.report([20])
    leaf = Aggregator(net.plan, "leaf", net.upstream, net.links, root=False, state=net.aggregator.state)
    leaf.receive(reports[0])
    report = net.links["0"].open(reports[0][CONTEXT_BYTES:], reports[0][:CONTEXT_BYTES])
    assert report[1:] not in net.upstream.open(leaf.release()[CONTEXT_BYTES:], leaf.release()[:CONTEXT_BYTES])


def test_another_grain_has_other_pieces():
    levels, key = {b"node": PIECES}, Cover().key
    others = [
        Deployment(grain=grain).plan.noise[0].lasting(key, b"cover", levels)[0] / grain for grain in (10, 20, 30, 40)
    ]
    assert np.ptp(others) > 1


def test_rounds_that_only_the_root_saw_fail_no_later_audit():
    net, random = Deployment(9, grain=GRAIN), np.random.default_rng(0)
    for index in range(400):
        flapping = [None if random.random() < 0.4 else 20 for _ in range(2)]
        reports = net.report([*flapping, *[20] * 6, 20 if index < 30 else None])
        if index in (0, 30, 31):
            net.aggregator.seal(net.collect(reports))
            net.station.give_up()
        else:
            assert "audit" not in net.finish(reports)[0].cause
    for _ in range(PIECES + 1):
        net.round([20] * 8)
    assert net.station.state.cover.levels(net.task, Cell("", 0)).most_pieces_at_root == 0


def grouped(readings, **terms):
    net = Deployment(len(readings), group=["north=[0-6]", "south=[7-9]", "south=1[0-2]"], **terms)
    return net, {each.group: each for each in net.finish(net.report(readings))}


@pytest.mark.parametrize("proofs", [False, True])
def test_each_group_has_a_row_and_so_has_the_whole(proofs):
    _, rows = grouped([10] * 7 + [30] * 6, proofs=proofs)
    assert {name: (row.total, row.count) for name, row in rows.items()} == {
        "": (250, 13),
        "north": (70, 7),
        "south": (180, 6),
    }


def test_a_short_group_cannot_be_worked_out():
    net, rows = grouped([10] * 7 + [30] * 5 + [None, 99])
    assert (rows["south"].status, rows["south"].total, rows["south"].count) == ("withheld", None, 5)
    assert (rows[""].total, rows[""].count) == (rows["north"].total, 7)
    assert "south" in rows[""].cause
    assert [pair.group for pair in net.released().pairs if pair.first] == ["north"]


def test_a_station_gets_no_exact_sum_by_moving_nodes_to_an_unused_group():
    net = Deployment(8, grain=GRAIN, group=["a=[0-6]", "b=7"])
    for group, size in [("a", 7), ("b", 6)]:
        net.station.roster = Roster({str(node): Member(b"", group) for node in range(size)})
        net.round(STEADY)
    assert [addition.pieces for pair in net.released().pairs for addition in pair.additions] == [6 * PIECES]
