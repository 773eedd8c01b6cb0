"""format-2-parties.json has `bytes(party)` from release 0.2.0, after three rounds in which node n read 20 + n."""

import json
from base64 import b64decode
from pathlib import Path

import pytest

import cora

HELD = json.loads(Path(__file__).with_name("format-2-parties.json").read_text())


def test_stored_parties_go_on_in_cohorts_with_no_gap():
    station = cora.StationParty.from_bytes(b64decode(HELD["station"]))
    aggregator = cora.AggregatorParty.from_bytes(b64decode(HELD["aggregator"]))
    nodes = [cora.NodeParty.from_bytes(b64decode(each)) for each in HELD["nodes"]]
    assert cora.Terms.from_bytes(station.terms) == cora.Terms.from_bytes(b64decode(HELD["terms"]))
    for call in (lambda: nodes[0].report(b64decode(HELD["last_call"]), 40), aggregator.release):
        with pytest.raises(cora.CoraError):  # messages of the old format are never answered anew
            call()
    station.enroll([b64decode(card) for card in (HELD["cards"][node.name] for node in nodes)])

    calls = aggregator.open(station.announce())
    for number, node in enumerate(nodes):
        assert aggregator.receive(node.report(calls[node.name], 21 + number)) is None
    (result,), (last,) = station.conclude(aggregator.release()), HELD["results"]
    assert (result.round, result.count, result.mean) == (last["round"] + 1, 7, last["mean"] + 1)


def test_the_states_of_roles_that_were_wired_by_hand_keep_their_round():
    held = {
        cora.StationState: HELD["station"],
        cora.AggregatorState: HELD["aggregator"],
        cora.NodeState: HELD["nodes"][0],
    }
    for kind, party in held.items():
        assert kind.from_bytes(b64decode(json.loads(b64decode(party))["progress"])).round == 3
