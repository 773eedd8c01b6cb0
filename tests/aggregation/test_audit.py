"""One dishonest node or aggregator, against proofs and the audit."""

import functools
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from cora.aggregation.aggregator import Aggregator, Child
from cora.aggregation.halves import disguise
from cora.aggregation.plan import Plan
from cora.aggregation.protocol import Slot
from cora.aggregation.roster import Member, Roster
from cora.aggregation.sums import Sums, seal_sums
from cora.aggregation.task import Channel, Task
from cora.aggregation.wire import CONTEXT_BYTES, Reason, Refused, sender_id
from cora.basestation.station import Station
from cora.crypto import CoraError
from cora.crypto.links import Signer
from cora.crypto.proofs import AuditKey
from cora.nodes.dishonest import dishonest_report, repeated
from cora.nodes.node import Node, NodeState
from cora.protocols.published import Sum
from cora.replay.leaf import new_link
from support import TEMPERATURE, Deployment, cora, rows, shifted_pair, station_key

CO2 = Channel("co2", 0, 5000, 1)
READINGS = [20, 21, 22, 23, 24, 25, 26]


def proven(nodes=7, **terms):
    return Deployment(nodes, proofs=True, **terms)


def honest_sums(net, readings=READINGS):
    for report in net.report(readings):
        net.aggregator.receive(report)
    return net.released()


def assert_caught(net, sums, cause):
    """Nothing is learned from the round, and the next one is not spoilt."""
    before = net.station.state
    for result in net.conclude(sums):
        assert (result.status, result.alarm, result.mean, result.total) == ("withheld", True, None, None)
        assert cause in result.cause
    assert (net.station.state.estimators, net.station.state.ledger) == (before.estimators, before.ledger)
    net.station.resume()


def shifted(net, sums, first=0, second=0):
    (pair,) = sums.pairs
    return replace(sums, pairs=[shifted_pair(net, pair, first, second)])


def test_a_task_has_proofs_and_cohorts_unless_it_says_otherwise():
    task = Task(channels=(TEMPERATURE,), station=bytes(32), max_nodes=6)
    assert (task.proofs, task.in_cohorts, task.blur) == (True, True, True)
    net = proven()
    with pytest.raises(CoraError, match="Roster"):
        Station(net.plan, net.signer, net.key, net.upstream)
    with pytest.raises(CoraError, match="Signer"):
        Node(net.plan, "0", new_link())


def test_a_node_that_encrypts_more_than_its_slot_allows_is_named_and_left_out():
    net = proven(8)
    reports = net.report(READINGS)
    forged = dishonest_report(net.nodes[7], net.question, {0: [15_001]})
    for report in (*reports, forged):
        assert net.aggregator.receive(report) is None
    net.aggregator.verify()
    assert net.aggregator.complete
    assert net.aggregator.receive(net.nodes[7].report(net.question, {0: [0]})) == Reason.DUPLICATE
    (result,) = net.finish([])
    assert (result.mean, result.count, result.alarm) == (23, 7, False)
    assert net.aggregator.culprits == {"7": Reason.BAD_PROOF}


def test_a_second_report_does_not_replace_one_that_waits_for_its_check():
    net = proven()
    reports = net.report(READINGS)
    assert net.finish([*reports, net.nodes[0].report(net.question, {0: [9000]})])[0].mean == 23


@pytest.mark.parametrize("presence", [b"\0", b"\2"])
def test_a_report_of_no_channel_or_an_unknown_one_is_refused(presence):
    net = Deployment(7)
    *reports, last = net.report(READINGS)
    context = last[:CONTEXT_BYTES]
    body = presence + net.links["6"].open(last[CONTEXT_BYTES:], context)[1:]
    assert net.finish([*reports, context + net.links["6"].seal(body, context)])[0].count == 6


def test_a_report_cannot_be_copied_or_hide_a_channel():
    net = proven(9, channels=(TEMPERATURE, CO2))
    reports = net.report([[20, 400]] * 7)

    def resealed(node, body):
        context = net.question.report_prefix + sender_id(node)
        return context + net.links[node].seal(body, context)

    def body(report, node):
        return net.links[node].open(report[CONTEXT_BYTES:], report[:CONTEXT_BYTES])

    copied = resealed("7", body(reports[0], "0"))
    hidden = resealed("8", b"\x01" + body(net.nodes[8].report(net.question, {1: [5000]}), "8")[1:])
    assert [result.mean for result in net.finish([*reports, copied, hidden])] == [20, 400]
    assert set(net.aggregator.culprits) == {"7", "8"}


def test_no_node_can_spoil_the_audit():
    """One signs with another key, and the station has not enrolled the other."""
    net = proven(9)
    members = {name: net.station.roster.members[sender_id(name)] for name in map(str, range(8))}
    net.station.roster = Roster(
        members | {"7": Member(Signer().public), "known to the station alone": Member(bytes(32))}
    )
    (result,) = net.finish(net.report([*READINGS, 99, 99]))
    assert (result.mean, result.count) == (23, 7)
    assert net.aggregator.refused == {Reason.BAD_SIGNATURE: 1, Reason.UNKNOWN_SENDER: 1}
    assert net.station.state.ledger == net.aggregator.state.unconfirmed
    assert net.station.state.ledger.keys() == set(map(sender_id, "0123456"))


def test_an_aggregator_takes_only_the_roster_that_the_station_signed():
    net = proven()
    for roster in (b"", b"junk", bytes(Roster({"0": Member(bytes(32))}))):
        with pytest.raises(Refused, match="bad_roster"):
            net.aggregator.open(net.station.announce(), roster)


def test_a_roster_must_fit_the_task():
    net = proven()
    rosters = {
        "room for 7": {str(node): Member(bytes(32)) for node in range(8)},
        "the group 'attic'": {"0": Member(bytes(32), "attic")},
        "32 bytes": {"0": Member(b"")},
    }
    for cause, members in rosters.items():
        roster = Roster(members)
        terms = {"audit_key": AuditKey(bytes(32)).public, "roster": roster}
        announcement = net.plan.announce(net.signer, 1, net.key.public, [()], **terms).announcement
        with pytest.raises(Refused, match=cause):
            net.aggregator.open(announcement, bytes(roster))


def test_parties_with_different_versions_of_a_protocol_do_not_meet():
    class Wider(Sum):
        def slots(self):
            return [Slot(-(10**6), 10**6)]

    net = Deployment()
    with pytest.raises(Refused, match="another version"):
        Plan(net.task, net.plan.protocol._replace(statistic=Wider)).read(net.station.announce())


def test_without_proofs_a_total_must_still_be_possible():
    net = Deployment(7)
    (result,) = net.conclude(shifted(net, honest_sums(net, [150] * 7), 1))
    assert (result.status, result.alarm, result.mean) == ("extrapolated", True, None)
    sums = honest_sums(net)
    assert "more nodes" in net.conclude(replace(sums, pairs=[replace(sums.pairs[0], sizes=(4, 4))]))[0].cause


def test_a_channel_has_one_split():
    net = proven()
    sums = honest_sums(net)
    with pytest.raises(Refused, match="do not fit"):
        net.conclude(replace(sums, pairs=sums.pairs * 2))


@pytest.mark.parametrize("protocol", ["cora", "guarded"])
def test_one_report_repeated_as_the_whole_round(protocol):
    net = proven(protocol=protocol)
    sums = net.collect(net.report(READINGS))
    (asked,) = net.question.channels
    values, _ = asked.statistic.encode(2137, asked.parameters, None)
    net.aggregator.seal(repeated(sums, net.plan, net.question, {0: values}))
    assert_caught(net, net.released(), "not the sum of the reports")
    assert net.round(READINGS).mean == 23


def test_a_total_that_is_off_by_one_step_or_has_a_stray_bit():
    net = proven()
    assert_caught(net, shifted(net, honest_sums(net), second=1), "not the sum")
    assert_caught(net, shifted(net, honest_sums(net), first=1 << 1000), "outside its slots")


@pytest.mark.parametrize("amount", [1, -(10**9), 1 << 700, -(1 << 2000)])
def test_shifting_the_halves_against_each_other_tells_the_root_nothing(amount):
    net = proven()
    (result,) = net.conclude(shifted(net, honest_sums(net), amount, -amount))
    assert (result.status, result.mean) == ("calibrating", 23)


def test_the_station_counts_only_distinct_nodes_of_its_roster_that_signed():
    net = proven()
    changes = {
        "counted twice": lambda counted: [counted[0], *counted[:-1]],
        "not on the station's roster": lambda counted: [replace(counted[0], node=bytes(8)), *counted[1:]],
        "has not signed": lambda counted: [replace(counted[0], commitments=counted[1].commitments), *counted[1:]],
        "not signed": lambda counted: [replace(counted[0], last_counted=99), *counted[1:]],
        "sizes do not match": lambda counted: counted[1:],
        "do not match its channels": lambda counted: [replace(counted[0], commitments=()), *counted[1:]],
    }
    for cause, change in changes.items():
        sums = honest_sums(net)
        assert_caught(net, replace(sums, counted=change(sums.counted)), cause)
    earlier = sums
    honest_sums(net)
    assert_caught(net, earlier, "has not signed")


def test_the_station_enforces_the_minimum_itself(monkeypatch):
    net = proven()
    sums = net.collect(net.report(READINGS[:5]))
    assert disguise(sums.pairs[0], net.plan, net.question).handles == ()
    net.station.key = net.key._replace(decrypt=lambda *_: pytest.fail("five readings were decrypted"))
    (result,) = net.conclude(sums)
    assert (result.status, result.count, result.mean) == ("withheld", 5, None)


def test_a_root_cannot_make_one_half_small():
    net = proven(8)
    sums = honest_sums(net, [20] * 8)
    with pytest.raises(Refused, match="do not fit"):
        net.conclude(replace(sums, pairs=[replace(sums.pairs[0], sizes=(3, 5))]))


def test_no_node_is_counted_on_a_channel_that_it_has_not_reported():
    net = proven(channels=(TEMPERATURE, CO2))
    sums = honest_sums(net, [[20, None]] * 7)
    assert_caught(net, replace(sums, counted=[replace(each, channels=b"\3") for each in sums.counted]), "not reported")


def test_a_failed_audit_stops_the_station_until_its_owner_goes_on():
    net = proven()
    net.conclude(shifted(net, honest_sums(net), 1))
    net.station = net.restarted_station()
    with pytest.raises(CoraError, match="audit of round 1 failed"):
        net.station.announce()
    net.station.resume()
    assert net.round(READINGS).mean == 23


def tree(net, announcement, reports, cheat=lambda sums: sums):
    """Three levels, with nodes at each. The lowest aggregator may cheat."""
    below, message = {}, None
    for name, own in {"leaf": "012", "middle": "34", "root": "56"}.items():
        link = net.upstream if name == "root" else new_link()
        aggregator = Aggregator(net.plan, name, link, {n: net.links[n] for n in own}, below, root=name == "root")
        aggregator.open(announcement, net.station.roster_bytes)
        for each in (*(reports[int(node)] for node in own), *filter(None, [message])):
            assert aggregator.receive(each) is None
        sums = aggregator.collect(os.urandom)
        message = aggregator.seal(cheat(sums) if name == "leaf" else sums)
        below = {name: Child(link, [*own, *(node for child in below.values() for node in child.roster)])}
    return net.station.conclude(message)


def test_the_audit_reaches_through_a_tree():
    net = proven(channels=(TEMPERATURE, CO2), blur=True)
    readings = [[20 + node, 400 if node else None] for node in range(7)]
    reports = net.report(readings)
    assert [(each.mean, each.count) for each in tree(net, net.announcement, reports)] == [(23, 7), (400, 6)]

    def raised(sums):
        return replace(sums, pairs=[shifted_pair(net, pair, 1) for pair in sums.pairs])

    reports = net.report(readings)
    assert {(each.status, each.alarm) for each in tree(net, net.announcement, reports, raised)} == {("withheld", True)}


def test_a_parent_refuses_a_child_that_would_spoil_its_sums():
    net = proven()
    sums, link = net.collect(net.report(READINGS)), new_link()
    children = {"a": Child(link, "a", room=7), "b": Child(link, "b", room=7)}

    def verdicts(*messages, nodes=None):
        root = Aggregator(net.plan, "root", net.upstream, nodes, children, state=net.aggregator.state)
        return [
            root.receive(seal_sums(each, net.question, sender_id(name), link))
            for name, each in zip("ab", messages, strict=False)
        ]

    assert verdicts(sums, sums) == [None, Reason.BAD_COUNT]
    assert verdicts(sums, nodes={"0": link}) == [Reason.BAD_COUNT]
    assert verdicts(replace(sums, counted=sums.counted[1:])) == [Reason.BAD_COUNT]
    assert verdicts(Sums([replace(sums.pairs[0], handles=(b"junk",))], sums.counted)) == [Reason.MALFORMED]
    assert verdicts(Sums([replace(sums.pairs[0], first={0: station_key().p})], sums.counted)) == [Reason.BAD_CIPHERTEXT]


@functools.cache
def open_round():
    net = proven(blur=True)
    net.round(READINGS)
    net.reports, net.opened = net.report(READINGS[:6]), net.aggregator.state
    for report in net.reports:
        net.aggregator.receive(report)
    (net.right,) = net.restarted_station().conclude(net.aggregator.release())
    return net


def with_a_byte_changed(message, link, place, change):
    """By the sender itself, under its seal."""
    context = message[:CONTEXT_BYTES]
    body = bytearray(link.open(message[CONTEXT_BYTES:], context))
    body[place % len(body)] ^= change
    return context + link.seal(bytes(body), context)


PLACES = st.integers(0, 2**16)


@settings(max_examples=100)
@given(PLACES, st.integers(1, 255))
def test_a_report_with_any_byte_changed_is_refused(place, change):
    net = open_round()
    root = Aggregator(net.plan, "root", net.upstream, net.links, state=net.opened)
    root.receive(with_a_byte_changed(net.reports[0], net.links["0"], place, change))
    assert root.collect(os.urandom) == Sums([], [])
    assert root.refused.total() == 1


@settings(max_examples=150)
@given(PLACES, st.integers(1, 255))
def test_a_release_with_any_byte_changed_is_refused_or_fails_the_audit(place, change):
    net = open_round()
    try:
        (result,) = net.restarted_station().conclude(
            with_a_byte_changed(net.aggregator.release(), net.upstream, place, change)
        )
    except Refused:
        return
    assert net.right.mean == pytest.approx(22.5, abs=0.02)
    assert (result.status, result.alarm) == ("withheld", True)


def test_a_retry_sends_the_same_proof():
    net = proven()
    (report,) = net.report([20])
    assert net.nodes[0].step(NodeState.from_bytes(bytes(net.states[0])), net.announcement, [99])[1] == report


@pytest.mark.parametrize(
    ("attack", "count", "said"),
    [("forge", 6, "2 bad_proof"), ("aggregator", 0, "the audit failed")],
)
def test_a_replay_shows_what_proofs_stop(attack, count, said):
    run = "simulate", "--nodes", 7, "--rounds", 4, "--seed", 1, "--protocol", "cora", "--calibration", 9
    clean, attacked = rows(*run, "--engine", "plain"), rows(*run, "--engine", "plain", "--attack", attack)
    assert (attacked["mean"] != clean["mean"]).tolist() == [False, False, True, True]
    shown = cora(*run, "--attack", attack, "--proofs")
    assert said in shown.stderr
    assert shown.stdout.splitlines()[-1].split(",")[6] == str(count)
