"""format-2-parties.json has `bytes(party)` from release 0.2.0, after three rounds in which node n read 20 + n."""

import json
from base64 import b64decode
from pathlib import Path

import pytest

import cora

HELD = json.loads(Path(__file__).with_name("format-2-parties.json").read_text())


def test_stored_parties_remember_the_last_round_and_go_on():
    station = cora.StationParty.from_bytes(b64decode(HELD["station"]))
    aggregator = cora.AggregatorParty.from_bytes(b64decode(HELD["aggregator"]))
    nodes = [cora.NodeParty.from_bytes(b64decode(each)) for each in HELD["nodes"]]
    assert cora.Terms.from_bytes(station.terms) == cora.Terms.from_bytes(b64decode(HELD["terms"]))
    assert nodes[0].report(b64decode(HELD["last_call"]), 40) == b64decode(HELD["last_report"])
    assert aggregator.release() == b64decode(HELD["last_release"])
    with pytest.raises(cora.Refused, match="late"):
        station.conclude(b64decode(HELD["last_release"]))

    calls = aggregator.open(station.announce())
    for number, node in enumerate(nodes):
        assert aggregator.receive(node.report(calls[node.name], 21 + number)) is None
    (result,), (last,) = station.conclude(aggregator.release()), HELD["results"]
    assert (result.round, result.count, result.mean) == (last["round"] + 1, 7, last["mean"] + 1)
