"""Parties that break the rules: nodes that forge their reports, and a root that replaces the sums."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from cora.aggregation.plan import Plan, Question
from cora.aggregation.protocol import Flags, Slot, Values
from cora.aggregation.sums import Sums
from cora.aggregation.wire import CONTEXT_BYTES
from cora.crypto.engines import Number
from cora.crypto.links import SIGNATURE_BYTES
from cora.crypto.packing import Plaintexts
from cora.crypto.proofs import Proven
from cora.nodes.attacks import Attack, Scene
from cora.nodes.node import Node


class Forge(Attack):
    """The victims encrypt a whole range more than each slot allows, and set no flag."""

    def reports(self, scene: Scene) -> Sequence[Values] | None:
        if not (scene.estimator and self.strength(scene.round, scene.rounds)):
            return None
        return [list(map(_beyond, scene.estimator.statistic.slots()))] * self.victims


def _beyond(slot: Slot | Flags) -> object:
    if isinstance(slot, Flags):
        return None
    value = 2 * slot.high - slot.low
    return value if slot.length is None else [value] * slot.length


class CheatingRoot(Attack):
    """The root passes off one node's report, repeated, as the whole round. Its victims are left alone."""

    def passed_off(self, scene: Scene) -> Values | None:
        return next(iter(scene.honest()), None) if self.strength(scene.round, scene.rounds) else None


def dishonest_report(node: Node, question: Question, values: Mapping[int, Values]) -> bytes:
    """A report of any values. If some are out of range, it has the proof of the nearest that are not."""
    plan, encryptor = node.plan, question.encryptor
    values = _without_arrears(values, plan)
    allowed: dict[int, Values] = {}
    excess: Plaintexts = defaultdict(int)
    for channel, own in values.items():
        block = plan.layout.blocks[channel]
        allowed[channel] = [_nearest(slot, value) for slot, value in zip(block.slots, own, strict=True)]
        places_by_slot, by_place = block.by_slot(list(range(block.size))), [0] * block.size
        for numbers, slot, value, near in zip(places_by_slot, block.slots, own, allowed[channel], strict=True):
            if isinstance(slot, Slot):
                entries = [(numbers, value, near)] if slot.length is None else zip(numbers, value, near, strict=True)
                for place, wanted, kept in entries:
                    by_place[place] = int(wanted - kept)
        block.add(excess, by_place)
    report = node.report(question, allowed)
    if not any(excess.values()):
        return report

    def raised(ciphertext: Number, number: int) -> Number:
        return encryptor.add((ciphertext, encryptor.encrypt(excess[number])))

    context = report[:CONTEXT_BYTES]
    body = node.link.open(report[CONTEXT_BYTES:], context)
    head, rest = body[: plan.head_bytes], body[plan.head_bytes :]
    if question.setting:
        proven = Proven.from_bytes(
            question.setting, plan.statement(head[: plan.presence_bytes]), rest[:-SIGNATURE_BYTES]
        )
        numbers = iter(proven.ciphertexts)
        for row in (row for folded in proven.proof for row in folded.rows):
            row.ciphertexts[:] = [raised(each, next(numbers)) for each in row.ciphertexts]
        rest = bytes(proven) + rest[-SIGNATURE_BYTES:]
    else:
        honest = [encryptor.parse(rest[at : at + encryptor.width]) for at in range(0, len(rest), encryptor.width)]
        rest = b"".join(raised(each, number).to_bytes(encryptor.width) for number, each in enumerate(honest))
    return context + node.link.seal(head + rest, context)


def _without_arrears(values: Mapping[int, Values], plan: Plan) -> Mapping[int, Values]:
    return {channel: [*own, 0] if channel in plan.in_arrears else own for channel, own in values.items()}


def _nearest(slot: Slot | Flags, value: Number) -> object:
    if isinstance(slot, Flags):
        return value
    if slot.length is None:
        return min(max(value, slot.low), slot.high)
    entries = [int(min(max(each, slot.low), slot.high)) for each in value]
    too_long = slot.max_squares is not None and sum(each * each for each in entries) > slot.max_squares
    return [0] * slot.length if too_long else entries


def repeated(sums: Sums[Number], plan: Plan, question: Question, values: Mapping[int, Values]) -> Sums[Number]:
    """The same nodes and evidence, but each half holds only copies of one report of these values."""
    values = _without_arrears(values, plan)
    encryptor, plaintexts = question.encryptor, plan.layout.pack(values)

    def copies(half: dict[int, Number], size: int) -> dict[int, Number]:
        return {number: encryptor.encrypt(plaintexts[number] * size) for number in half}

    pairs = [
        replace(pair, first=copies(pair.first, pair.sizes[0]), second=copies(pair.second, pair.sizes[1]))
        for pair in sums.pairs
    ]
    return Sums(pairs, sums.counted)
