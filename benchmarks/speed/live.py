"""What each party of a live task pays: every report is proven, every total audited, and no table is over 5 MB."""

import functools
from collections import defaultdict
from collections.abc import Iterator

from cora.aggregation.wire import CONTEXT_BYTES
from cora.benchmarks import peers
from cora.benchmarks.peers import Library, random_values
from cora.benchmarks.rounds import Rig
from cora.benchmarks.speed.rows import Effort, Row
from cora.benchmarks.timing import Figure, race
from cora.crypto import PrivateKey, PublicKey, proofs
from cora.crypto.links import SIGNATURE_BYTES

_ENCRYPTIONS_PER_TURN = 10
_YARDSTICK = 200  # encryptions beside a batch of proofs
_NODES_PER_FORGER = 100
_BESIDE_ONE = "the others: one bare encryption"


def measure(libraries: dict[str, Library], effort: Effort) -> Iterator[Row]:
    key: PrivateKey = libraries["cora"].key
    others = {name: each for name, each in libraries.items() if name != "cora"}
    fleet = _Fleet(key, effort.nodes, effort.protocol)
    yield from _rounds(fleet, others, effort)
    yield from _verification(fleet, others, effort)
    yield _report(fleet, others, effort)
    yield _encryption(key.public, others, effort)


class _Fleet:
    """A live rig, with each party's part of a round as a step to be timed."""

    def __init__(self, key: PrivateKey, nodes: int, protocol: str) -> None:
        self._rig = Rig(key, nodes, protocol, proofs=True)
        self.plan = self._rig.plan

    def open(self) -> None:
        call = self._rig.network.announce()
        self._rig.leaf.aggregator.open(*call)
        self.question = self.plan.read(call.announcement)
        self.reports: list[bytes] = []

    def answer_next(self) -> None:
        self.reports.append(self._rig.answer_alone(self.question.announcement, len(self.reports)))

    def answer_all(self) -> None:
        self.open()
        for _ in self._rig.leaf.nodes:
            self.answer_next()

    def aggregate(self) -> None:
        self._released = self._rig.aggregate(self.reports)

    def conclude(self) -> None:
        [result] = self._rig.station.conclude(self._released)
        if result.count != len(self.reports) or result.cause:
            raise RuntimeError(f"the round counted {result.count} of {len(self.reports)} nodes. {result.cause}")

    def proofs(self) -> list[tuple[bytes, bytes]]:
        """The context and the proof in each report."""
        found = []
        for node, report in zip(self._rig.leaf.nodes, self.reports, strict=True):
            context = report[:CONTEXT_BYTES]
            body = node.link.open(report[CONTEXT_BYTES:], context)
            found.append((context, body[self.plan.presence_bytes : -SIGNATURE_BYTES]))
        return found


def _bare_round(library: Library, values: list[int]) -> None:
    ciphertexts = library.encrypt(values)
    for half in (ciphertexts[::2], ciphertexts[1::2]):
        library.decrypt(library.add(half))


def _rounds(fleet: _Fleet, others: dict[str, Library], effort: Effort) -> Iterator[Row]:
    values = random_values(effort.nodes)
    bare = {name: functools.partial(_bare_round, each, values) for name, each in others.items()}
    del bare["phe"]  # it would take half a minute
    steps = {"nodes": fleet.answer_all, "aggregator": fleet.aggregate, "station": fleet.conclude}
    samples = defaultdict(list)
    for _ in range(effort.long_repeats):
        turn = race(steps | bare, 1)
        samples["cora"].append(sum(turn[step].median for step in steps))
        for name, figure in turn.items():
            samples[name].append(figure.median)
    seconds = {name: Figure.of(samples[name]) for name in ("cora", *bare)}
    note = "all parties' time together; the others only encrypt, add and decrypt, and prove nothing"
    yield Row(f"live {effort.protocol} round of {effort.nodes:,} nodes", seconds, note)
    for step, work, note in [
        ("aggregator", "live aggregator, per report", "seals, signatures, proofs, sums and cover"),
        ("station", "live station, per node", "signatures, decryption, the audit and Det"),
    ]:
        yield Row(work, {"cora": Figure.of(each / effort.nodes for each in samples[step])}, note)


def _verification(fleet: _Fleet, others: dict[str, Library], effort: Effort) -> Iterator[Row]:
    setting, statement = fleet.question.setting, fleet.plan.statement(fleet.plan.presence([0]))
    assert setting
    received = fleet.proofs()

    def verify(forgers: range) -> None:
        batch = [(context, proofs.Proven.from_bytes(setting, statement, data)) for context, data in received]
        for index in forgers:
            batch[index][1].proof.response.exponents[0] += 1  # this fails only the line that is dearest to search
        if proofs.failing(setting, statement, batch) != list(forgers):
            raise RuntimeError("the verifier named the wrong reports")

    work, counts = peers.encryptions(others, min(_YARDSTICK, effort.nodes))
    work["cora"] = functools.partial(verify, range(0))
    work["forged"] = functools.partial(verify, range(0, effort.nodes, _NODES_PER_FORGER))
    seconds = race(work, effort.long_repeats, counts | dict.fromkeys(("cora", "forged"), effort.nodes))
    forged = seconds.pop("forged")
    yield Row(f"verifying a proof, in a batch of {effort.nodes:,}", seconds, _BESIDE_ONE)
    yield Row(f"the same, when 1 in {_NODES_PER_FORGER} is forged", {"cora": forged})


def _report(fleet: _Fleet, others: dict[str, Library], effort: Effort) -> Row:
    fleet.open()
    work, counts = peers.encryptions(others, _ENCRYPTIONS_PER_TURN)
    seconds = race(work | {"cora": fleet.answer_next}, effort.short_turns, counts)
    note = f"-50 to 150 by 0.01; idle work included; {_BESIDE_ONE}"
    return Row("live node's report with its proof", seconds, note, {"cora": len(fleet.reports[0])})


def _encryption(public: PublicKey, others: dict[str, Library], effort: Effort) -> Row:
    own = PublicKey.from_bytes(bytes(public))
    own.noise.stay_small()
    values = random_values(_ENCRYPTIONS_PER_TURN)
    work, counts = peers.encryptions(others, len(values))
    work["cora"], counts["cora"] = lambda: [own.encrypt(value) for value in values], len(values)
    seconds = race(work, effort.short_turns, counts)
    return Row("live node's encryption", seconds, "with a table of this size", {"cora": own.noise.table_bytes})
