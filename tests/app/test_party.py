import copy
import gc
import subprocess
import sys
import tracemalloc

import msgspec
import pytest

import cora
from cora import protocols
from cora.aggregation.wire import HEADER, VERSION, MessageKind
from cora.crypto.proofs import prover
from cora.parties.calls import Call
from cora.parties.cards import Card
from cora.parties.terms import Offer
from support import Parties, restarted

HEAT = cora.Channel("heat", 0, 50, 0.01)


@pytest.fixture(scope="module")
def offered():
    return Parties(HEAT, proofs=True)


def test_every_party_can_restart_in_a_round_and_nothing_is_answered_twice():
    parties = Parties(proofs=True)
    call = parties.station.announce()
    station, calls = restarted(parties.station), parties.aggregator.open(call)
    aggregator = restarted(parties.aggregator)
    reports = [node.report(calls[node.name], 20) for node in parties.nodes.values()]
    assert restarted(parties.nodes["n0"]).report(calls["n0"], 40) == reports[0]
    assert list(map(aggregator.receive, [*reports[1:], None])) == [None] * 7
    assert list(aggregator.open(station.announce())) == ["n0"]
    aggregator.receive(reports[0])
    assert aggregator.complete
    release = aggregator.release()
    assert restarted(aggregator).release() == release
    (result,) = station.conclude(release)
    assert (result.mean, result.count, result.uncertainty) == (20, 7, 0)
    with pytest.raises(cora.Refused, match="late"):
        restarted(station).conclude(release)

    announcement = aggregator.role.state.announcement
    for sealed in (call, *calls.values()):
        assert announcement[: HEADER.size] not in sealed
    for stranger, sealed in ((parties.nodes["n1"], calls["n0"]), (parties.nodes["n0"], call)):
        with pytest.raises(cora.Refused, match="bad_seal"):
            stranger.report(sealed, 20)


def test_a_node_counts_only_while_both_have_its_card():
    parties = Parties(cora.Channel.of_categories("state", ["off", "on"]), count=6)
    assert parties.round("ON")[0].total == [0, 6]
    late = {name: cora.NodeParty(name) for name in "abc"}
    for node in late.values():
        node.join(parties.station.terms, parties.aggregator.card, accept_weaker=True)
    parties.nodes |= late
    cards = [node.card for node in parties.nodes.values()]
    parties.aggregator.enroll(cards)
    assert parties.round("on")[0].count == 6
    parties.station.enroll(cards)
    assert parties.round("on")[0].count == 9


def test_parties_form_a_tree():
    station, root = cora.StationParty(), cora.AggregatorParty("root")
    nodes = {leaf: [cora.NodeParty(f"{leaf}{number}") for number in range(3)] for leaf in "ab"}
    cards = {leaf: [node.card for node in own] for leaf, own in nodes.items()}
    terms = station.offer(HEAT, root.card, cards["a"] + cards["b"], key_bits=2048)
    leaves = {leaf: cora.AggregatorParty(leaf) for leaf in nodes}
    for name, leaf in leaves.items():
        leaf.join(terms, cards[name], parent=root.card)
        for node in nodes[name]:
            node.join(terms, leaf.card)
    root.join(terms, [leaf.card for leaf in leaves.values()])
    for reading in (20, 21):
        for name, call in root.open(station.announce()).items():
            calls = leaves[name].open(call)
            for node in nodes[name]:
                leaves[name].receive(node.report(calls[node.name], reading))
            assert root.receive(leaves[name].release()) is None
        assert [(each.mean, each.count) for each in station.conclude(root.release())] == [(reading, 6)]


def test_new_terms_apply_to_those_who_accept_them_from_the_stations_first_round_under_them():
    parties = Parties(HEAT, count=6)
    parties.round(20)
    offer = parties.station.revise(channels=(cora.Channel("heat", 0, 100, 0.01),))
    holdout = parties.mates("n0")
    for party in (parties.aggregator, *(node for name, node in parties.nodes.items() if name != "n0")):
        party.accept(offer)
    assert parties.round(80)[0].mean == 50
    parties.station.accept(offer)
    with pytest.raises(cora.Refused, match="other_task"):
        parties.nodes["n0"].report(parties.open()["n0"], 80)
    (result,) = parties.round(parties.all_but(*holdout, reading=80))
    assert (result.round, result.mean, result.count) == (3, 80, 3)

    with pytest.raises(cora.CoraError, match="no cohorts"):
        parties.nodes["n1"].accept(parties.station.revise(cohorts=False))
    with pytest.raises(cora.CoraError, match="in force already"):
        parties.aggregator.accept(offer)
    with pytest.raises(cora.CoraError, match="another task"):
        parties.nodes["n0"].accept(Parties(count=3).station.revise(window=200))


def test_joiners_read_what_a_protocol_discloses_and_the_narrowest_bin(offered):
    own = protocols.find("histogram")._replace(name="mine", discloses="who is warmest")
    terms = cora.Terms.from_bytes(offered.terms).revised(
        2, protocol="mine", channels=(cora.Channel("t", 0, 9, 0.01, 0),)
    )
    said = " ".join(line for lines in terms.describe(own).values() for line in lines)
    assert "it learns who is warmest" in said
    assert "bins as narrow as 0.04" in said


def test_recalibrating_ends_a_lasting_alarm():
    parties = Parties(HEAT, count=6, protocol="cora", settings=cora.Settings(calibration=8))
    for _ in range(8):
        parties.round(20)
    changed = {name: 45 * (name == "n0") for name in parties.nodes}
    assert parties.round(changed)[0].alarm
    parties.station.recalibrate()
    assert parties.round(changed)[0].status == "calibrating"


def test_enrolling_before_each_round_takes_no_more_memory():
    parties = Parties(count=3)

    def held_after(rounds):
        for _ in range(rounds):
            parties.aggregator.enroll(parties.cards)
            parties.round(20)
        return tracemalloc.get_traced_memory()[0]

    held_after(10)
    gc.disable()
    tracemalloc.start()
    try:
        assert held_after(15) < 1_000_000
    finally:
        tracemalloc.stop()
        gc.enable()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"min_half": 1}, "as few as 1"),
        ({"proofs": False}, "no proofs"),
        ({"channels": (cora.Channel("heat", 0, 50, 0.01, grain=1e-9),)}, "grain of heat"),
        ({"cohorts": False}, "no cohorts"),
        ({"window": 99}, "only 99 rounds"),
        ({"blur": False}, "not blurred"),
    ],
)
def test_weaker_terms_need_consent(offered, change, cause):
    terms = cora.Terms.from_bytes(offered.terms)
    weaker = bytes(terms.revised(1, **change))
    for party, peers in ((cora.NodeParty("n0"), offered.aggregator.card), (cora.AggregatorParty(), offered.cards)):
        with pytest.raises(cora.CoraError, match=cause):
            party.join(weaker, peers)
        party.join(weaker, peers, accept_weaker=True)
        with pytest.raises(cora.CoraError, match="has its terms already"):
            party.join(offered.terms, peers)


def test_mistakes_are_named_and_change_nothing(offered):
    node, terms = cora.NodeParty("n0"), cora.Terms.from_bytes(offered.terms)
    plain = copy.replace(terms.task, engine="plain", proofs=False)
    unencrypted = msgspec.json.encode({"format": 3, "station": terms.station, "task": plain})
    twin = bytes(msgspec.structs.replace(Card.from_bytes(offered.cards[0]), name="twin"))
    before = bytes(node)
    for cause, mistake in {
        "no terms yet": lambda: node.report(b"", 20),
        "role 'station', not 'aggregator'": lambda: node.join(offered.terms, offered.station.card),
        "no Terms": lambda: node.join(offered.cards[0], offered.aggregator.card),
        "does not encrypt": lambda: node.join(bytes(unencrypted), offered.aggregator.card, accept_weaker=True),
        "same name or the same key": lambda: cora.AggregatorParty().join(offered.terms, [*offered.cards, twin]),
        "role 'node', not 'station'": lambda: cora.StationParty.from_bytes(before),
        "a release must be of type bytes": lambda: offered.station.conclude(None),
        "a call must be of type bytes": lambda: offered.nodes["n0"].report(None, 20),
        "did you mean 'epsilon'": lambda: cora.StationParty().offer(HEAT, b"", [], epsilom=1),
    }.items():
        with pytest.raises(cora.CoraError, match=cause):
            mistake()
    assert bytes(node) == before


def test_all_parties_prove_and_audit_numbers_and_short_vectors_without_numpy():
    script = """
import sys, cora
station, root, nodes = cora.StationParty(), cora.AggregatorParty(), [cora.NodeParty(name) for name in "abcdef"]
channels = [cora.Channel("heat", 0, 50, 0.01), cora.Channel("wind", -9, 9, 0.1, length=2, max_norm=5)]
cards = [node.card for node in nodes]
root.join(station.offer(channels, root.card, cards, key_bits=2048), cards)
calls = root.open(station.announce())
for node in nodes:
    node.join(station.terms, root.card)
    node.prepare()
    root.receive(node.report(calls[node.name], 20, [6, 8]))
print([result.mean for result in station.conclude(root.release())], "numpy" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[20.0, [3.0, 4.0]] False\n"


@pytest.mark.parametrize("readings", [(20, 30), (20, None)])
def test_prepare_leaves_no_randomness_to_draw_at_the_call(readings, monkeypatch):
    parties = Parties([HEAT, cora.Channel("damp", 0, 100, 1)], count=6, proofs=True)
    parties.round(readings)
    for node in parties.nodes.values():
        node.prepare()
    monkeypatch.delattr(prover, "prepare")
    assert parties.round(readings)[0].mean == 20


def test_a_station_cannot_bring_back_terms_that_a_later_revision_has_replaced():
    parties = Parties(count=3)
    first, backup = parties.station.revise(max_nodes=50), bytes(parties.station)
    second = parties.station.revise(max_nodes=60)
    for party in (parties.aggregator, *parties.nodes.values()):
        party.accept(first)
        party.accept(second)
    parties.station.accept(second)
    assert parties.round(20)[0].count == 3
    parties.station = cora.StationParty.from_bytes(backup)
    parties.station.accept(first)
    parties.station.role.close(5)
    with pytest.raises(cora.Refused, match="other_task"):
        parties.open()


def test_only_the_station_puts_accepted_terms_in_force():
    parties = Parties(count=3)
    offer, node = parties.station.revise(max_nodes=50), parties.nodes["n0"]
    node.accept(offer)
    unsigned = HEADER.pack(VERSION, MessageKind.ANNOUNCEMENT, Offer.from_bytes(offer).terms.task.id, 1) + bytes(99)
    with pytest.raises(cora.Refused, match="bad_signature"):
        node.report(Call(unsigned).seal(node._from_above), 20)
    assert node.in_force.revision == 1
