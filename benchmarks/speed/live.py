"""What each party of a live task pays: every report is proven, every total audited, and no table is over 5 MB."""

import functools
from collections import defaultdict
from collections.abc import Iterator

from cora.aggregation.wire import CONTEXT_BYTES
from cora.benchmarks.peers import Library, encryptions, random_values, turns
from cora.benchmarks.rounds import Rig, TimedRound, simulated
from cora.benchmarks.timing import Effort, Figure, Race, race
from cora.crypto import PrivateKey, PublicKey, proofs
from cora.crypto.links import SIGNATURE_BYTES

_ENCRYPTIONS_PER_TURN = 10
_YARDSTICK = 200  # encryptions beside a batch of proofs
_NODES_PER_FORGER = 100
_BESIDE_ONE = "the others: one bare encryption"


def measure(key: PrivateKey, others: dict[str, Library], effort: Effort) -> Iterator[Race]:
    rig = Rig(key, simulated(effort.nodes), effort.protocol, proofs=True)
    bare = turns(others, "bare_round", random_values(effort.nodes))
    del bare["phe"]  # it would take half a minute
    rounds, samples = [], defaultdict(list)
    for _ in range(effort.long_repeats):
        rounds.append(rig.time_round(on_devices=True))
        samples["cora"].append(rounds[-1].seconds)
        for name, figure in race(bare, 1).items():
            samples[name].append(figure.median)
    seconds = {name: Figure.of(own) for name, own in samples.items()}
    note = "all parties' time together; the others only encrypt, add and decrypt, and prove nothing"
    yield Race(f"live {effort.protocol} round of {effort.nodes:,} nodes", seconds, note)
    aggregator = Figure.of(each.aggregator / effort.nodes for each in rounds)
    yield Race("live aggregator, per report", {"cora": aggregator}, "seals, signatures, proofs, cohorts and sums")
    station = Figure.of(each.station / effort.nodes for each in rounds)
    yield Race("live station, per node", {"cora": station}, "signatures, decryption, the audit and Det")
    yield from _verification(rig, rounds[-1], others, effort)
    yield _report(rig, others, effort)
    yield _encryption(key.public, others, effort)


def _verification(rig: Rig, last: TimedRound, others: dict[str, Library], effort: Effort) -> Iterator[Race]:
    setting, statement = rig.plan.read(last.announcement).setting, rig.plan.statement(rig.plan.presence([0]))
    assert setting
    received = []  # the context and the proof in each report
    for node, report in zip(rig.leaf.nodes, last.reports, strict=True):
        context = report[:CONTEXT_BYTES]
        body = node.link.open(report[CONTEXT_BYTES:], context)
        received.append((context, body[rig.plan.head_bytes : -SIGNATURE_BYTES]))

    def verify(forgers: range) -> None:
        batch = [(context, proofs.Proven.from_bytes(setting, statement, data)) for context, data in received]
        for index in forgers:
            _, proven = batch[index]
            proven.proof[0].response.exponents[0] += 1  # this fails only the line that is dearest to search
        if proofs.failing(setting, statement, batch) != list(forgers):
            raise RuntimeError("the verifier named the wrong reports")

    work, counts = encryptions(others, min(_YARDSTICK, effort.nodes))
    work["cora"] = functools.partial(verify, range(0))
    work["forged"] = functools.partial(verify, range(0, effort.nodes, _NODES_PER_FORGER))
    seconds = race(work, effort.long_repeats, counts | dict.fromkeys(("cora", "forged"), effort.nodes))
    forged = seconds.pop("forged")
    yield Race(f"verifying a proof, in a batch of {effort.nodes:,}", seconds, _BESIDE_ONE)
    yield Race(f"the same, when 1 in {_NODES_PER_FORGER} is forged", {"cora": forged})


def _report(rig: Rig, others: dict[str, Library], effort: Effort) -> Race:
    announcement = rig.network.announce().announcement
    reports: list[bytes] = []
    work, counts = encryptions(others, _ENCRYPTIONS_PER_TURN)
    work["cora"], counts["cora"] = lambda: reports.append(rig.answer_alone(announcement, len(reports))), 1
    seconds = race(work, effort.short_turns, counts)
    note = f"-50 to 150 by 0.01; idle work included; {_BESIDE_ONE}"
    return Race("live node's report with its proof", seconds, note, {"cora": len(reports[0])})


def _encryption(public: PublicKey, others: dict[str, Library], effort: Effort) -> Race:
    own = PublicKey.from_bytes(bytes(public))
    own.noise.stay_small()
    values = random_values(_ENCRYPTIONS_PER_TURN)
    work, counts = encryptions(others, len(values))
    work["cora"], counts["cora"] = lambda: [own.encrypt(value) for value in values], len(values)
    seconds = race(work, effort.short_turns, counts)
    return Race("live node's encryption", seconds, "with a table of this size", {"cora": own.noise.table_bytes})
