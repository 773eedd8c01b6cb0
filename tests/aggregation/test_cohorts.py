"""Who is counted: the rule of cohorts, as a leaf keeps it and as the station and a parent check it."""

import copy
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cora.aggregation.aggregator import Aggregator, AggregatorState, Child
from cora.aggregation.attendance import attended
from cora.aggregation.cohorts import Choice, Cohorts, Entry, Excuse
from cora.aggregation.roster import Member, Roster
from cora.aggregation.task import MAX_WINDOW, Channel, Task
from cora.aggregation.wire import Reason, Refused, sender_id
from cora.replay.leaf import new_link
from support import TEMPERATURE, Deployment

WINDOW = 20
CO2 = Channel("co2", 0, 5000, 1)


class Leaf:
    """The choice alone, without any cryptography. Every round must pass the station's check."""

    def __init__(self, nodes, seed=0, **terms):
        self.task = Task(channels=(TEMPERATURE,), station=bytes(32), **{"window": WINDOW} | terms)
        self.groups, self.chance = dict.fromkeys(range(nodes), ""), random.Random(seed)
        self.state, self.attendance, self.last_counted, self.number, self.clock = Cohorts(), [], {}, 0, 0

    def round(self, absent=(), channels=None, seconds=0):
        self.number, self.clock = self.number + 1, self.clock + seconds
        entries = {
            node: Entry((channels or {}).get(node, 1), self.last_counted.get(node, 0))
            for node in self.groups
            if node not in absent
        }
        choice = Choice(self.state, self.task, self.groups, lambda nodes: self.chance.sample(nodes, len(nodes)))
        counted = choice.choose(entries, self.number, self.clock)
        places = {node: f"{self.groups[node]} {bits}" for node, bits in counted.items()}
        self.attendance = attended(self.attendance, 1, places, self.task)
        self.last_counted |= dict.fromkeys(counted, self.number)
        return counted

    def counts(self, rounds, **how):
        return [len(self.round(**how)) for _ in range(rounds)]

    def cohort(self, size):
        return next(each.members for each in self.state.cohorts if len(each.members) == size)


@pytest.mark.parametrize("nodes", [3, 5, 7, 11, 50])
def test_all_who_report_at_first_are_counted_in_cohorts_of_three_to_five(nodes):
    leaf = Leaf(nodes)
    assert leaf.counts(2) == [nodes] * 2
    assert {len(each.members) for each in leaf.state.cohorts} <= {3, 4, 5}


def test_survivors_form_anew_after_a_window():
    leaf = Leaf(7)
    leaf.round()
    assert leaf.counts(WINDOW + 1, absent=leaf.cohort(4)[:1]) == [3] * (WINDOW - 1) + [3, 6]


def test_too_few_survivors_have_a_cohort_rest_early_and_it_resumes_if_the_absent_one_returns():
    leaf = Leaf(9)
    leaf.round()
    gone = leaf.cohort(3)[:1]
    assert leaf.counts(5, absent=gone) == [6, 6, 3, 3, 3]
    assert Counter(each.excuse for each in leaf.state.standings.values()) == {
        Excuse.SILENT: 1,
        Excuse.MATE_MISSING: 2,
        Excuse.RESTING: 3,
    }
    assert leaf.counts(2) == [9, 9]
    assert leaf.counts(WINDOW + 4, absent=gone)[-3:] == [3, 8, 8]


def test_a_late_starter_costs_no_window_and_one_that_never_starts_costs_a_brief_wait():
    late = Leaf(10, window=100)
    assert late.counts(2, absent=[9]) + late.counts(1) == [6, 6, 10]
    assert Leaf(10, window=100).counts(7, absent=[9]) == [6] * 5 + [9] * 2


def test_mates_have_the_same_channels_where_they_can():
    leaf = Leaf(8)
    assert leaf.round(channels=dict.fromkeys(range(4), 3)) == dict.fromkeys(range(8), 1) | dict.fromkeys(range(4), 3)


def test_a_window_needs_its_duration_on_the_leafs_own_clock():
    leaf = Leaf(4, interval=60)
    leaf.round(seconds=60)
    assert not any(leaf.counts(2 * WINDOW - 1, absent=[0], seconds=30))
    assert leaf.counts(3, absent=[0], seconds=30)[-1] == 3


def test_a_leaf_that_lost_its_state_frees_nobody_early():
    leaf = Leaf(7)
    leaf.counts(3)
    leaf.state = Cohorts()
    assert leaf.counts(WINDOW + 1) == [0] * WINDOW + [7]


@pytest.mark.parametrize("raised", [{"min_half": 4}, {"window": 3 * WINDOW}])
def test_stricter_terms_rest_the_cohorts_that_they_affect(raised):
    leaf = Leaf(8)
    leaf.round()
    leaf.groups.pop(leaf.cohort(4)[0])
    assert leaf.counts(WINDOW + 2)[-1] == 7
    leaf.task = copy.replace(leaf.task, **raised)
    affected = set(leaf.cohort(3))
    assert affected.isdisjoint(leaf.round())
    assert leaf.counts(8 * WINDOW)[-1] == 7


def test_a_node_that_was_counted_elsewhere_breaks_its_cohort():
    leaf = Leaf(4)
    leaf.counts(2)
    leaf.round(absent=[3])
    leaf.last_counted[3] = leaf.number
    assert leaf.counts(2) == [0, 0]


def test_when_cohorts_begin_only_the_nodes_of_the_last_total_need_not_wait():
    leaf = Leaf(7, window=100)
    leaf.number, leaf.last_counted = 9, dict.fromkeys(range(6), 9) | {6: 8}
    Choice(leaf.state, leaf.task, leaf.groups, list).adopt(leaf.last_counted)
    assert leaf.round().keys() == set(range(6))


def test_nodes_that_were_counted_under_a_smaller_minimum_are_held_to_that_one():
    task = Leaf(0, window=3).task
    stricter, few, many = copy.replace(task, min_half=4), range(3), range(3, 7)
    classes = attended([], 1, dict.fromkeys(many, "other"), stricter)
    classes = [*classes, *attended([], 1, dict.fromkeys(few, "other"), task)]
    assert len(attended(classes, 1, dict.fromkeys(many, "here"), stricter)) == 2


def test_what_a_leaf_remembers_of_the_longest_window_can_be_stored():
    leaf = Leaf(3, window=MAX_WINDOW)
    leaf.round()
    leaf.state.records[0].heard = (1 << 2 * MAX_WINDOW) - 1
    stored = Cohorts(records={b"node": leaf.state.records[0]})
    assert stored.copy() == stored


def share_counted(leaf, absent, rounds=40 * WINDOW):
    """Of the reports of the nodes other than node 0."""
    counted = sum(len(leaf.round(absent=[0] if absent(leaf) else []).keys() - {0}) for _ in range(rounds))
    return counted / rounds / (len(leaf.groups) - 1)


def test_a_node_that_reports_once_a_window_cannot_keep_its_mates_out():
    assert share_counted(Leaf(7), lambda leaf: leaf.number % (WINDOW - 1)) > 0.7


def test_a_node_that_joins_and_vanishes_cannot_keep_a_cohort_resting():
    def is_gone(leaf):
        return leaf.number < 5 or leaf.number % WINDOW > WINDOW - 5

    assert share_counted(Leaf(7), is_gone) > 0.8
    assert share_counted(Leaf(7), lambda leaf: leaf.number - leaf.last_counted.get(0, -WINDOW) < WINDOW) > 0.6


def test_a_node_cannot_dissolve_cohorts_by_claiming_to_be_counted_elsewhere():
    def claims(leaf):
        leaf.last_counted[0] = leaf.number + 1 if leaf.number else 0
        return False

    assert share_counted(Leaf(7), claims) > 0.9


def outages(nodes, rounds, share, mean_length, seed):
    """Who is absent in each round. Outages have geometric lengths."""
    chance, out = random.Random(seed), set()
    begins = share / (1 - share) / mean_length
    for _ in range(rounds):
        out = {node for node in range(nodes) if chance.random() < (1 - 1 / mean_length if node in out else begins)}
        yield out


@pytest.mark.parametrize("nodes", [10, 25])
def test_with_each_node_out_a_fiftieth_of_the_time_most_reports_count(nodes):
    leaf, counted, reports = Leaf(nodes, window=100), 0, 0
    for absent in outages(nodes, 5000, 0.02, 4, seed=nodes):
        counted, reports = counted + len(leaf.round(absent)), reports + nodes - len(absent)
    assert counted / reports >= 0.94


def in_cohorts(nodes=7, **terms):
    return Deployment(nodes, cohorts=True, window=WINDOW, **terms)


def test_a_cohort_counts_on_the_channels_that_all_its_members_reported():
    net = in_cohorts(4, channels=(TEMPERATURE, Channel("weight", 0, 9, 1)), protocol="weighted", proofs=True)
    net.round([[20, 1]] * 4)
    results = net.finish(net.report([[20, 1]] * 3 + [[None, 5]]))
    assert [(each.count, each.total) for each in results] == [(0, None), (4, 8)]


def test_halves_below_the_minimum_or_of_no_use_reach_the_station_only_as_a_total():
    for nodes, protocol, halves in ((5, "cora", False), (6, "cora", True), (6, "sum", False)):
        net = in_cohorts(nodes, protocol=protocol, proofs=True)
        assert net.round([20.01] * nodes).mean == 20.01
        assert bool(net.released().pairs[0].second) == net.station.seen[0][0].known == halves


def test_moving_a_node_between_groups_breaks_its_cohort():
    net, seen = in_cohorts(group=["a=[0-5]", "b=6"]), set()
    for number in range(2 * WINDOW):
        groups = "aaaaaaa" if number % 2 == 0 else "bbbbbba"
        net.station.roster = Roster({str(node): Member(b"", group) for node, group in enumerate(groups)})
        seen |= {int(each.total) for each in net.finish(net.report([1 << node for node in range(7)])) if each.total}
    assert not {one - other for one in seen for other in seen} & {1 << 6}


def leaving_out(net, nodes):
    """A root that counts all other reports, whatever their cohorts."""

    def choose(inbox, _):
        return {node: own for node, own in inbox.presences().items() if node not in map(sender_id, map(str, nodes))}

    net.aggregator._choose = choose


def test_the_station_decrypts_nothing_that_would_single_out_a_node():
    net = in_cohorts()
    net.round([20] * 7)
    leaving_out(net, [0])
    net.station = net.restarted_station()
    net.station.key = net.key._replace(decrypt=pytest.fail, decrypt_total=pytest.fail)
    result = net.round([20] * 7)
    assert (result.status, result.alarm) == ("withheld", True)
    assert "single out 1 node" in result.cause
    assert net.station.announce()  # a breach tests no guess, so rounds go on


def test_a_parent_checks_each_childs_attendance():
    net, link = in_cohorts(), new_link()
    net.aggregator = leaf = Aggregator(net.plan, "leaf", link, net.links, root=False)
    state, verdicts = AggregatorState(), []
    for left_out in ([], [0]):
        leaving_out(net, left_out)
        for report in net.report([20] * 7):
            leaf.receive(report)
        root = Aggregator(net.plan, "root", net.upstream, children={"leaf": Child(link, net.links)}, state=state)
        root.open(net.announcement, net.station.roster_bytes)
        verdicts.append(root.receive(leaf.release()))
        assert not net.station.conclude(root.release())[0].alarm
        state = AggregatorState.from_bytes(bytes(root.state))
    assert verdicts == [None, Reason.BROKEN_COHORT]


def test_a_leaf_frees_no_node_whose_receipt_says_that_it_was_lately_counted():
    net = in_cohorts(3)
    announcement = net.station.announce()
    net.aggregator.open(announcement, net.station.roster_bytes, last_counted={sender_id("0"): 1})
    assert net.round([20] * 3).count == 0


def test_a_parent_refuses_a_child_that_counts_a_node_with_an_old_receipt():
    net, link = in_cohorts(3), new_link()
    net.aggregator = leaf = Aggregator(net.plan, "leaf", link, net.links, root=False)
    net.report([])
    for node in net.nodes:
        leaf.receive(node.report(net.question, {0: [2000]}, last_counted=0))
    root = Aggregator(net.plan, "root", net.upstream, children={"leaf": Child(link, net.links)})
    root.open(net.announcement, net.station.roster_bytes, last_counted={sender_id("0"): 1})
    assert root.receive(leaf.release()) == Reason.BAD_COUNT


def test_the_station_refuses_halves_that_it_may_not_read():
    net = in_cohorts(5)
    with pytest.raises(Refused, match="do not fit"):
        net.conclude(net.collect(net.report([20] * 5)))


def test_skipped_round_numbers_do_not_empty_a_leafs_window():
    net = in_cohorts(4)
    net.round([20] * 4)
    net.station.close(10 * WINDOW)
    assert [net.round([20] * 3).count for _ in range(WINDOW - 1)] == [0] * (WINDOW - 1)


@pytest.mark.parametrize(("time", "now"), [(600, 660), (659, 660), (720, 660)], ids=["repeated", "early", "ahead"])
def test_a_round_is_taken_only_an_interval_after_the_last_and_not_ahead_of_the_clock(time, now):
    net = in_cohorts(interval=60)
    net.finish(net.report([20] * 7, now=600))
    question = net.plan.announce(net.signer, 2, net.key.public, [()], roster=net.station.roster, time=time)
    with pytest.raises(Refused, match="bad_time"):
        net.aggregator.open(question.announcement, net.station.roster_bytes, now)
    with pytest.raises(Refused, match="bad_time"):
        net.nodes[0].step(net.states[0], question.announcement, [20], now)


def isolates_few(totals, nodes):
    """Whether some combination of these totals holds only one node or two."""
    matrix = np.array([[total >> node & 1 for node in range(nodes)] for total in totals], dtype=float)
    rank = np.linalg.matrix_rank(matrix)
    pairs = [(one, other) for one in range(nodes) for other in range(one, nodes)]
    return any(np.linalg.matrix_rank(np.delete(matrix, pair, axis=1)) < rank for pair in pairs)


def test_the_search_for_an_isolated_node_finds_one():
    assert isolates_few([0b111111, 0b111100], 6)
    assert not isolates_few([0b111111, 0b111000], 6)


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from(["station", "root"]))
def test_no_window_of_totals_isolates_fewer_nodes_than_a_cohort(seed, cheat):
    """Node i reads 2^i, so each total shows who is in it."""
    chance, nodes, window, channels = random.Random(seed), 10, 6, (Channel("a", 0, 512, 1), Channel("b", 0, 512, 1))
    net = Deployment(nodes, channels, protocol="sum", cohorts=True, window=window, group=["x=[0-4]", "y=[5-9]"])
    groups, dropped, history = ["x"] * 5 + ["y"] * 5, set(), []
    for _ in range(60):
        if chance.random() < 0.25:
            dropped = set(chance.sample(range(nodes), chance.choice([0, 0, 1, 2, 3, 7])))
        readings = [[1 << node, 1 << node if chance.random() < 0.97 else None] for node in range(nodes)]
        if cheat == "root":
            leaving_out(net, dropped)
        else:
            readings = [[None, None] if node in dropped else own for node, own in enumerate(readings)]
            if chance.random() < 0.15:
                groups[chance.randrange(nodes)] = chance.choice(["x", "y", ""])
                net.station.roster = Roster({str(node): Member(b"", group) for node, group in enumerate(groups)})
            if chance.random() < 0.1:
                net.station.close(net.station.round + chance.choice([1, window, 1000]))
        reports = net.report(readings)
        if cheat == "station" and chance.random() < 0.2:
            reports += net.report(readings)  # the same announcement again
        results = net.finish(reports)
        assert cheat == "root" or not any(each.alarm for each in results)
        history.append([int(each.total) for each in results if each.total])
        totals = {total for each in history[-window:] for total in each}
        assert not (totals and isolates_few(totals, nodes))
