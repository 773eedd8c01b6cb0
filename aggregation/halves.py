"""Splitting reports into two secret random halves, and merging the halves of several aggregators."""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter

from msgspec.structs import replace

from cora.aggregation.inbox import Inbox
from cora.aggregation.noise import PIECES
from cora.aggregation.plan import Plan
from cora.aggregation.roster import Roster
from cora.aggregation.sums import Pair
from cora.aggregation.wire import Cell, Reason
from cora.crypto.engines import Encryptor, Number
from cora.crypto.packing import Plaintexts
from cora.crypto.proofs import add_handles

RandomBytes = Callable[[int], bytes]


def shuffled[Item](items: Sequence[Item], random_bytes: RandomBytes) -> list[Item]:
    # Sorting by 64-bit random keys takes one draw, where a Fisher-Yates shuffle takes one per item.
    keys = struct.unpack(f"<{len(items)}Q", random_bytes(8 * len(items)))
    return list(map(items.__getitem__, sorted(range(len(items)), key=keys.__getitem__)))


def added(pair: Pair[Number], first: Plaintexts, second: Plaintexts, encryptor: Encryptor) -> Pair[Number]:
    """With plaintexts added to each half, under fresh noise."""

    def half(ciphertexts: dict[int, Number], plaintexts: Plaintexts) -> dict[int, Number]:
        return {n: encryptor.add((each, encryptor.encrypt(plaintexts.get(n, 0)))) for n, each in ciphertexts.items()}

    return replace(pair, first=half(pair.first, first), second=half(pair.second, second))


def halve(
    inbox: Inbox, plan: Plan, roster: Roster, encryptor: Encryptor, key: bytes, random_bytes: RandomBytes
) -> list[Pair[Number]]:
    """A uniform split of each channel over the nodes that reported it, so that no channel's count marks a half."""
    pairs = []
    for group, channels, nodes in _sets_of_nodes(inbox, plan, roster):
        order = shuffled(list(nodes.values()), random_bytes)
        first, second = (
            {
                number: encryptor.add(map(encryptor.parse, map(itemgetter(inbox.ciphertexts[number]), half)))
                for number in plan.layout.touched(channels)
            }
            for half in (order[::2], order[1::2])
        )
        # One gcd per half is enough, unless some report is no ciphertext.
        if not all(map(encryptor.is_valid, (*first.values(), *second.values()))):
            for node, body in list(nodes.items()):
                if not all(encryptor.is_valid(encryptor.parse(body[span])) for span in inbox.ciphertexts):
                    inbox.reject(node, Reason.BAD_CIPHERTEXT)
            return halve(inbox, plan, roster, encryptor, key, random_bytes)
        proven = channels if plan.task.proofs else ()
        handles = tuple(add_handles(inbox.evidence[node].handles[channel] for node in nodes) for channel in proven)
        pair = Pair(group, channels, (len(order) - len(order) // 2, len(order) // 2), first, second, handles)
        pairs.append(_with_surplus_hidden(pair, list(nodes), plan, encryptor, key) if len(order) % 2 else pair)
    return pairs


def _sets_of_nodes(
    inbox: Inbox, plan: Plan, roster: Roster
) -> Iterator[tuple[str, tuple[int, ...], dict[bytes, bytes]]]:
    """Each group's channels that have the same nodes, with those nodes' reports."""
    groups: dict[str, dict[bytes, bytes]] = {"": inbox.accepted}
    if plan.task.groups:
        groups = defaultdict(dict)
        for node, body in inbox.accepted.items():
            groups[roster.group(node)][node] = body
    presence = itemgetter(slice(plan.presence_bytes))
    for group, reports in groups.items():
        patterns = set(map(presence, reports.values()))
        patterns_of: dict[int, set[bytes]] = defaultdict(set)
        for pattern in patterns:
            for channel in plan.channels_in(pattern):
                patterns_of[channel].add(pattern)
        alike: dict[frozenset[bytes], list[int]] = defaultdict(list)
        for channel in sorted(patterns_of):
            alike[frozenset(patterns_of[channel])].append(channel)
        for own, channels in alike.items():
            nodes = reports if own == patterns else {n: body for n, body in reports.items() if presence(body) in own}
            yield group, tuple(channels), nodes


def _with_surplus_hidden(
    pair: Pair[Number], nodes: list[bytes], plan: Plan, encryptor: Encryptor, key: bytes
) -> Pair[Number]:
    """An odd leaf's larger half exceeds the other by the leaf's mean reading, on average: for a lone node, its reading.

    Fresh blur would average out. So the mean of a lasting secret amount for each node moves with the surplus.
    """
    if not plan.noisy:
        return pair
    moved: Plaintexts = defaultdict(int)
    for channel in pair.channels:
        amounts = [plan.noise[channel].lasting(key, b"surplus", {node: PIECES}) for node in nodes]
        means = [sum(place) // len(nodes) for place in zip(*amounts, strict=True)]
        plan.layout.blocks[channel].add(moved, enumerate(means))
    return added(pair, moved, {number: -amount for number, amount in moved.items()}, encryptor)


def merge(
    pairs: Sequence[Pair[Number]], plan: Plan, encryptor: Encryptor, random_bytes: RandomBytes
) -> list[Pair[Number]]:
    """One pair for each set of channels that shares a pair everywhere below."""
    holders: dict[Cell, list[int]] = defaultdict(list)
    for index, pair in enumerate(pairs):
        for cell in pair.cells:
            holders[cell].append(index)
    alike: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for cell in sorted(holders):
        alike[tuple(holders[cell])].append(cell.channel)
    return [
        _total(_oriented([pairs[index] for index in indices], random_bytes), tuple(channels), plan, encryptor)
        for indices, channels in alike.items()
    ]


def _oriented(pairs: list[Pair[Number]], random_bytes: RandomBytes) -> list[Pair[Number]]:
    """Each turned at random, but so that the two sides differ by at most one report."""
    oriented, lead = [], 0
    for pair, coin in zip(shuffled(pairs, random_bytes), random_bytes(len(pairs)), strict=True):
        gap = pair.sizes[0] - pair.sizes[1]
        if (gap == lead) if gap and lead else coin & 1:
            pair, gap = replace(pair, sizes=pair.sizes[::-1], first=pair.second, second=pair.first), -gap
        oriented.append(pair)
        lead += gap
    return oriented


def _total(pairs: list[Pair[Number]], channels: tuple[int, ...], plan: Plan, encryptor: Encryptor) -> Pair[Number]:
    if len(pairs) == 1 and pairs[0].channels == channels:
        return pairs[0]
    touched, proven = plan.layout.touched(channels), channels if plan.task.proofs else ()
    return Pair(
        pairs[0].group,
        channels,
        (sum(pair.sizes[0] for pair in pairs), sum(pair.sizes[1] for pair in pairs)),
        {number: encryptor.add(pair.first[number] for pair in pairs) for number in touched},
        {number: encryptor.add(pair.second[number] for pair in pairs) for number in touched},
        tuple(add_handles(pair.handles[pair.channels.index(channel)] for pair in pairs) for channel in proven),
    )
