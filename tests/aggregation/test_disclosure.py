"""What a curious station, or a reader of its results, can work out about one node."""

import itertools

import numpy as np
import pytest

import cora
from cora.aggregation.aggregator import Aggregator
from cora.aggregation.task import Channel
from cora.aggregation.wire import CONTEXT_BYTES
from support import TEMPERATURE, Deployment

BLUR = 2.0
STEADY = [19.37, 20.11, 20.52, 21.08, 21.93, 22.64, 23.49]


def decrypted(net, channel=0):
    """What the station can read of a channel in the last release, before its own noise: lifted sums by place."""
    (pair,) = [pair for pair in net.released().pairs if channel in pair.channels]
    block, pads = net.plan.layout.blocks[channel], net.plan.noise[channel].pads
    return pair.sizes, *(
        [each - pad for each, pad in zip(block.read(half), pads, strict=True)] for half in (pair.first, pair.second)
    )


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


@pytest.mark.parametrize(("blur", "readable"), [(False, True), (True, False)])
def test_half_sums_do_not_give_steady_readings_away(blur, readable):
    net, halves = Deployment(6, blur=blur), []
    for _ in range(80):
        result = net.round(STEADY[:6])
        assert (result.total, result.uncertainty) == (pytest.approx(sum(STEADY[:6])), 0)
        halves.append(decrypted(net)[1][0] / 100 + 3 * TEMPERATURE.low)
    true_sums = np.array([sum(three) for three in itertools.combinations(STEADY[:6], 3)])
    assert (np.abs(np.subtract.outer(halves, true_sums)).min(axis=1).max() < 1e-9) == readable
    assert readable or len(set(halves)) > 60


def test_the_blur_has_a_hundredth_of_the_range_as_its_deviation():
    (noise,) = Deployment(blur=True).plan.noise
    drawn = np.ravel([noise.blur() for _ in range(4000)]) / 100
    assert (drawn.mean(), drawn.std()) == pytest.approx((0, BLUR), abs=0.2)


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
    assert report[net.plan.head_bytes :] not in net.upstream.open(
        leaf.release()[CONTEXT_BYTES:], leaf.release()[:CONTEXT_BYTES]
    )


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
