import subprocess
import sys

import msgspec
import pytest

import cora
from cora.aggregation.wire import HEADER
from cora.party import Card
from support import ROOT

HEAT = cora.Channel("heat", 0, 50, 0.01)


class Parties:
    def __init__(self, channels=HEAT, count=7, **terms):
        self.station, self.aggregator = cora.StationParty(), cora.AggregatorParty()
        self.nodes = [cora.NodeParty(f"n{number}") for number in range(count)]
        self.cards = [node.card for node in self.nodes]
        self.terms = self.station.offer(channels, self.aggregator.card, self.cards, key_bits=2048, **terms)

    def joined(self):
        self.aggregator.join(self.terms, self.cards)
        for node in self.nodes:
            node.join(self.terms, self.aggregator.card)
        return self

    def round(self, reading):
        calls = self.aggregator.open(self.station.announce())
        for node in self.nodes:
            if node.name in calls:
                self.aggregator.receive(node.report(calls[node.name], reading))
        return self.station.conclude(self.aggregator.release())


def restarted(party):
    return type(party).from_bytes(bytes(party))


@pytest.fixture(scope="module")
def offered():
    return Parties()


def test_every_party_can_restart_in_a_round_and_nothing_is_answered_twice():
    parties = Parties().joined()
    call = parties.station.announce()
    station, calls = restarted(parties.station), parties.aggregator.open(call)
    aggregator = restarted(parties.aggregator)
    reports = [node.report(calls[node.name], 20) for node in parties.nodes]
    assert restarted(parties.nodes[0]).report(calls["n0"], 40) == reports[0]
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

    announcement = aggregator._aggregator.state.announcement
    for sealed in (call, *calls.values()):
        assert announcement[: HEADER.size] not in sealed
    for stranger, sealed in ((parties.nodes[1], calls["n0"]), (parties.nodes[0], call)):
        with pytest.raises(cora.Refused, match="bad_seal"):
            stranger.report(sealed, 20)


def test_a_node_counts_only_while_both_have_its_card_and_changes_are_covered():
    state = cora.Channel.of_categories("state", ["off", "on"])
    parties = Parties(state, count=6).joined()
    assert parties.round("ON")[0].total == [0, 6]
    parties.nodes.append(late := cora.NodeParty("late"))
    late.join(parties.station.terms, parties.aggregator.card)
    parties.aggregator.enroll([*parties.cards, late.card])
    assert parties.round("on")[0].count == 6
    parties.station.enroll([*parties.cards, late.card])
    (result,) = parties.round("on")
    assert (result.count, result.uncertainty > 0) == (7, True)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"min_half": 1}, "as few as 1"),
        ({"proofs": False}, "no proofs"),
        ({"channels": (cora.Channel("heat", 0, 50, 0.01, grain=1e-9),)}, "grain of heat"),
    ],
)
def test_weaker_terms_need_consent(offered, change, cause):
    terms = cora.Terms.from_bytes(offered.terms)
    weaker = bytes(cora.Terms(msgspec.structs.replace(terms.task, **change), terms.station))
    for party, peers in ((cora.NodeParty("n0"), offered.aggregator.card), (cora.AggregatorParty(), offered.cards)):
        with pytest.raises(cora.CoraError, match=cause):
            party.join(weaker, peers)
        party.join(weaker, peers, accept_weaker=True)
        with pytest.raises(cora.CoraError, match="has its terms already"):
            party.join(offered.terms, peers)


def test_mistakes_are_named_and_change_nothing(offered):
    node, terms = cora.NodeParty("n0"), cora.Terms.from_bytes(offered.terms)
    unencrypted = cora.Terms(msgspec.structs.replace(terms.task, engine="plain", proofs=False), terms.station)
    twin = bytes(msgspec.structs.replace(Card.from_bytes(offered.cards[0]), name="twin"))
    before = bytes(node)
    for cause, mistake in {
        "no terms yet": lambda: node.report(b"", 20),
        "role 'station', not 'aggregator'": lambda: node.join(offered.terms, offered.station.card),
        "no Terms": lambda: node.join(offered.cards[0], offered.aggregator.card),
        "does not encrypt": lambda: node.join(bytes(unencrypted), offered.aggregator.card, accept_weaker=True),
        "same name or the same key": lambda: cora.AggregatorParty().join(offered.terms, [*offered.cards, twin]),
        "role 'node', not 'station'": lambda: cora.StationParty.from_bytes(before),
        "did you mean 'epsilon'": lambda: cora.StationParty().offer(HEAT, b"", [], epsilom=1),
    }.items():
        with pytest.raises(cora.CoraError, match=cause):
            mistake()
    assert bytes(node) == before


def test_federated_averaging_runs_without_numpy(tmp_path):
    (tmp_path / "numpy.py").write_text("raise AssertionError('numpy was imported')")
    example = [sys.executable, ROOT / "examples" / "federated_averaging.py"]
    said = subprocess.check_output(example, text=True, timeout=100, env={"PYTHONPATH": str(tmp_path)})
    assert said == "After 4 rounds: slope 1.48, intercept -0.50\n"
