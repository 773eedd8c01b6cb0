import functools
import io
import json
import os
import random
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from cora import AggregatorParty, NodeParty, StationParty
from cora.aggregation.aggregator import Aggregator, AggregatorState
from cora.aggregation.sums import open_sums, seal_sums
from cora.aggregation.task import Channel
from cora.aggregation.wire import NO_RECEIPT, ROUND_BYTES, sender_id
from cora.basestation.station import Station, StationState
from cora.cli import main
from cora.common.options import take
from cora.crypto import generate_keypair
from cora.crypto.engines import Decryptor
from cora.nodes.node import NodeState
from cora.replay.network import make_network
from cora.replay.options import Options

ROOT = Path(__file__).parents[1]
TEMPERATURE = Channel("temperature", -50, 150, 0.01)


def lacking(what):
    """CI has all that the tests need, so there a skip would hide a fault."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


def data(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        lacking(f"needs ../shared/{name}")
    return path


def cora(*arguments, ok=True, stdin=None):
    result = CliRunner().invoke(main, [str(each) for each in arguments], input=stdin, catch_exceptions=False)
    assert (result.exit_code == 0) == ok, result.output
    return result


def rows(*arguments, **options):
    return pd.read_csv(io.StringIO(cora(*arguments, **options).stdout))


def reseed():
    """As a user's program might. No secret may depend on these generators."""
    random.seed(0)
    np.random.seed(0)


@functools.cache
def station_key():
    return generate_keypair(2048)[1]


class Deployment:
    """The three roles under one aggregator, driven by hand."""

    def __init__(self, nodes=8, channels=(TEMPERATURE,), engine="plain", protocol="cora", calibration=5, **terms):
        engine = "fast" if terms.get("proofs") else engine
        options = Options(protocol=protocol, engine=engine, calibration=calibration, **take(Options, terms))
        key = Decryptor.of(station_key()) if engine == "fast" else None
        self.network = make_network(channels, range(nodes), options, key=key, **terms)
        self.station, self.plan, (leaf,) = self.network.station, self.network.plan, self.network.leaves
        self.task, self.signer, self.key = self.plan.task, self.station.signer, self.station.key
        self.upstream, self.settings = self.station.root, self.station.settings
        self.links, self.nodes, self.aggregator = leaf.links, leaf.nodes, leaf.aggregator
        self.states = [NodeState()] * nodes
        self.split = () if options.seed is None else (np.random.default_rng(options.seed).bytes,)

    def report(self, readings, now=0.0):
        """Open a round, and return the reports for these readings."""
        self.announcement = self.station.announce(now)
        self.aggregator.open(self.announcement, self.station.roster_bytes, now)
        reports = []
        for index, reading in enumerate(readings):
            channels = reading if isinstance(reading, list) else [reading]
            self.states[index], report = self.nodes[index].step(self.states[index], self.announcement, channels, now)
            reports += [report] if report else []
        return reports

    def forge(self, node, ciphertext):
        """A well-sealed report from an enrolled node, around any number."""
        question = self.plan.read(self.announcement)
        context = question.report_prefix + sender_id(str(node))
        body = (
            b"\x01" + NO_RECEIPT.to_bytes(ROUND_BYTES, signed=True) + int(ciphertext).to_bytes(question.encryptor.width)
        )
        return context + self.links[str(node)].seal(body, context)

    @property
    def question(self):
        return self.plan.read(self.announcement)

    def collect(self, reports):
        """The root's sums, before it masks and seals them."""
        for report in reports:
            self.aggregator.receive(report)
        return self.aggregator.collect(os.urandom)

    def released(self):
        return open_sums(self.aggregator.release(), self.plan, self.question, self.upstream, from_root=True)

    def conclude(self, sums):
        """Hand the station any sums, under the root's seal."""
        return self.station.conclude(seal_sums(sums, self.question, sender_id("root"), self.upstream))

    def restarted_station(self, state=None):
        state = StationState.from_bytes(bytes(state or self.station.state))
        return Station(self.plan, self.signer, self.key, self.upstream, self.station.roster, self.settings, state)

    def restarted_aggregator(self):
        state = AggregatorState.from_bytes(bytes(self.aggregator.state))
        return Aggregator(self.plan, self.aggregator.name, self.upstream, self.links, state=state)

    def finish(self, reports):
        for report in reports:
            self.aggregator.receive(report)
        return self.station.conclude(self.aggregator.release(*self.split))

    def round(self, readings):
        return self.finish(self.report(readings))[0]


def shifted_pair(net, pair, first=0, second=0):
    """With these amounts added to the first plaintext of each half."""
    encryptor = net.question.encryptor

    def plus(half, amount):
        return half and half | {0: encryptor.add((half[0], encryptor.encrypt(amount)))}

    return replace(pair, first=plus(pair.first, first), second=plus(pair.second, second))


class Parties:
    """The public parties, wired as a user's own transport would. Without proofs, unless a test asks for them."""

    def __init__(self, channels=TEMPERATURE, count=7, protocol=None, **terms):
        self.station, self.aggregator = StationParty(protocol), AggregatorParty()
        self.nodes = {f"n{number}": NodeParty(f"n{number}") for number in range(count)}
        self.cards, self.now = [node.card for node in self.nodes.values()], 1_800_000_000.0
        terms = {"key_bits": 2048, "proofs": False} | terms
        self.terms = self.station.offer(channels, self.aggregator.card, self.cards, **terms)
        self.aggregator.join(self.terms, self.cards, accept_weaker=True)
        for node in self.nodes.values():
            node.join(self.terms, self.aggregator.card, accept_weaker=True)

    def open(self):
        """The next round's calls."""
        self.now += self.station.plan.task.interval or 1
        return self.aggregator.open(self.station.announce(self.now), self.now)

    def release(self, readings):
        """`readings` is one for all, or has those of the nodes that hear the call, by name."""
        for name, call in self.open().items():
            if name in readings if isinstance(readings, dict) else True:
                own = readings[name] if isinstance(readings, dict) else readings
                own = own if isinstance(own, tuple) else (own,)
                self.aggregator.receive(self.nodes[name].report(call, *own, now=self.now))
        return self.aggregator.release()

    def round(self, readings):
        return self.station.conclude(self.release(readings))

    def all_but(self, *absent, reading=1):
        return {name: reading for name in self.nodes if name not in absent}

    def mates(self, name):
        """With the node itself."""
        (cohort,) = [
            each for each in self.aggregator.state.aggregator.cohorts.cohorts if sender_id(name) in each.members
        ]
        return [other for other in self.nodes if sender_id(other) in cohort.members]


def restarted(party):
    return type(party).from_bytes(bytes(party))


class Reference(SimpleNamespace):
    @property
    def expected(self):
        return pytest.approx(self.value, **self.tolerance)


def references(prefix):
    """The reference values whose id begins so."""
    values = json.loads((ROOT / "tests" / "reference_values.json").read_text())
    cases = [Reference(**case) for case in values if case["id"].startswith(prefix)]
    assert cases
    return cases


def reference(name):
    (case,) = references(name)
    return case
