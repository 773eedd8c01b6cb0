"""Encrypted half-sums: how they are split, merged and sent."""

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from cora.aggregation.plan import Plan, Question
from cora.aggregation.wire import CONTEXT_BYTES, Reason, Refused
from cora.crypto.engines import Encryptor, Number
from cora.crypto.errors import BadSeal
from cora.crypto.links import Link

RandomBytes = Callable[[int], bytes]

_Item = TypeVar("_Item")


class EncryptedHalf(NamedTuple):
    reports: int
    counts: list[int]  # reports that hold each channel
    ciphertexts: list[Number]  # empty when the root withholds every channel


Halves = tuple[EncryptedHalf, EncryptedHalf]


def shuffled(items: Sequence[_Item], random_bytes: RandomBytes) -> list[_Item]:
    # Sorting by 64-bit random keys takes one draw, where a Fisher-Yates shuffle takes one per item.
    keys = iter(struct.unpack(f"<{len(items)}Q", random_bytes(8 * len(items))))
    return sorted(items, key=lambda _: next(keys))


def split(items: Sequence[_Item], random_bytes: RandomBytes) -> tuple[list[_Item], list[_Item]]:
    """A uniform split, whatever the order of `items`. The first part is the larger one."""
    order = shuffled(items, random_bytes)
    return order[::2], order[1::2]


def merge(pairs: Sequence[Halves], encryptor: Encryptor, random_bytes: RandomBytes) -> Halves:
    """Pool pairs in random orientation. If each pair differs by at most one report, so does the result."""
    sides: tuple[list[EncryptedHalf], list[EncryptedHalf]] = [], []
    lead = 0
    for (first, second), coin in zip(shuffled(pairs, random_bytes), random_bytes(len(pairs)), strict=True):
        gap = first.reports - second.reports
        if (gap * lead > 0) if gap and lead else coin & 1:
            first, second, gap = second, first, -gap
        sides[0].append(first)
        sides[1].append(second)
        lead += gap
    return _total(sides[0], encryptor), _total(sides[1], encryptor)


def _total(parts: list[EncryptedHalf], encryptor: Encryptor) -> EncryptedHalf:
    if len(parts) == 1:
        return parts[0]
    reports, counts, ciphertexts = zip(*parts, strict=True)
    return EncryptedHalf(
        sum(reports),
        [sum(column) for column in zip(*counts, strict=True)],
        [encryptor.add(column) for column in zip(*ciphertexts, strict=True)],
    )


def short_channels(halves: Halves, min_half: int) -> list[int]:
    pairs = zip(halves[0].counts, halves[1].counts, strict=True)
    return [channel for channel, counts in enumerate(pairs) if min(counts) < min_half]


def seal_halves(halves: Halves, question: Question, sender: bytes, link: Link) -> bytes:
    counts = [count for half in halves for count in (half.reports, *half.counts)]
    width = question.encryptor.width
    ciphertexts = b"".join(ciphertext.to_bytes(width) for half in halves for ciphertext in half.ciphertexts)
    context = question.sums_prefix + sender
    return context + link.seal(struct.pack(f">{len(counts)}I", *counts) + ciphertexts, context)


def open_halves(message: bytes, plan: Plan, question: Question, link: Link, roster_size: int) -> Halves:
    """Unseal and validate half-sums whose prefix has been matched to `question`."""
    encryptor, per_half = question.encryptor, 1 + len(plan.statistics)
    counts_bytes, ciphertext_bytes = 8 * per_half, 2 * plan.layout.plaintexts * encryptor.width
    try:
        body = link.open(message[CONTEXT_BYTES:], message[:CONTEXT_BYTES])
    except BadSeal:
        raise Refused(Reason.BAD_SEAL) from None
    if len(body) not in (counts_bytes, counts_bytes + ciphertext_bytes):
        raise Refused(Reason.MALFORMED, "wrong length")
    counts = struct.unpack_from(f">{2 * per_half}I", body)
    starts = range(counts_bytes, len(body), encryptor.width)
    ciphertexts = [encryptor.parse(body[start : start + encryptor.width]) for start in starts]
    if not all(ciphertext < encryptor.modulus and encryptor.is_valid(ciphertext) for ciphertext in ciphertexts):
        raise Refused(Reason.BAD_CIPHERTEXT)
    middle = len(ciphertexts) // 2
    first = EncryptedHalf(counts[0], list(counts[1:per_half]), ciphertexts[:middle])
    second = EncryptedHalf(counts[per_half], list(counts[per_half + 1 :]), ciphertexts[middle:])
    if first.reports + second.reports > roster_size or any(max(h.counts) > h.reports for h in (first, second)):
        raise Refused(Reason.BAD_COUNT)
    return first, second
