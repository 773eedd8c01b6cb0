"""Splitting reports into two secret random halves, merging those of several aggregators, and disguising them."""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import itemgetter

from msgspec.structs import replace

from cora.aggregation.inbox import Inbox
from cora.aggregation.plan import Plan, Question
from cora.aggregation.roster import Roster
from cora.aggregation.sums import Pair
from cora.aggregation.wire import Cell
from cora.crypto.engines import Encryptor, Number
from cora.crypto.packing import Plaintexts
from cora.crypto.proofs import add_handles, prove_bounds
from cora.crypto.randomisers.shape import BATCH

RandomBytes = Callable[[int], bytes]


def shuffled[Item](items: Sequence[Item], random_bytes: RandomBytes) -> list[Item]:
    # Sorting by 64-bit random keys takes one draw, where a Fisher-Yates shuffle takes one per item.
    keys = struct.unpack(f"<{len(items)}Q", random_bytes(8 * len(items)))
    return list(map(items.__getitem__, sorted(range(len(items)), key=keys.__getitem__)))


def _added(ciphertexts: dict[int, Number], plaintexts: Plaintexts, encryptor: Encryptor) -> dict[int, Number]:
    """Under fresh randomisers."""
    if encryptor.randomisers and len(ciphertexts) > BATCH:
        encryptor.randomisers.precompute(len(ciphertexts), threads=None)
    return {n: encryptor.add((each, encryptor.encrypt(plaintexts.get(n, 0)))) for n, each in ciphertexts.items()}


def rerandomised(pair: Pair[Number], encryptor: Encryptor) -> Pair[Number]:
    return replace(pair, first=_added(pair.first, {}, encryptor), second=_added(pair.second, {}, encryptor))


def halve(
    inbox: Inbox, counted: Mapping[bytes, bytes], plan: Plan, roster: Roster, encryptor: Encryptor, chance: RandomBytes
) -> list[Pair[Number]]:
    """A uniform split of each channel over the nodes `counted` on it, so that no channel's count marks a half."""
    pairs = []
    for group, channels, nodes in _sets_of_nodes(counted, plan, roster):
        order = shuffled(list(map(inbox.accepted.__getitem__, nodes)), chance)
        first, second = (
            {
                number: encryptor.add(map(encryptor.parse, map(itemgetter(inbox.ciphertexts[number]), half)))
                for number in plan.layout.touched(channels)
            }
            for half in (order[::2], order[1::2])
        )
        proven = channels if plan.task.proofs else ()
        handles = tuple(add_handles(inbox.evidence[node].handles[channel] for node in nodes) for channel in proven)
        pairs.append(Pair(group, channels, (len(order) - len(order) // 2, len(order) // 2), first, second, handles))
    return pairs


def _sets_of_nodes(
    counted: Mapping[bytes, bytes], plan: Plan, roster: Roster
) -> Iterator[tuple[str, tuple[int, ...], Mapping[bytes, bytes]]]:
    """Each group's channels that have the same nodes, with those nodes."""
    groups: Mapping[str, Mapping[bytes, bytes]] = {"": counted}
    if plan.task.groups:
        groups = by_group = defaultdict[str, dict[bytes, bytes]](dict)
        for node, presence in counted.items():
            by_group[roster.group(node)][node] = presence
    for group, nodes in groups.items():
        patterns = set(nodes.values())
        patterns_of: dict[int, set[bytes]] = defaultdict(set)
        for pattern in patterns:
            for channel in plan.channels_in(pattern):
                patterns_of[channel].add(pattern)
        alike: dict[frozenset[bytes], list[int]] = defaultdict(list)
        for channel in sorted(patterns_of):
            alike[frozenset(patterns_of[channel])].append(channel)
        for own, channels in alike.items():
            yield group, tuple(channels), nodes if own == patterns else {n: p for n, p in nodes.items() if p in own}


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
        must_even_out = gap != 0 and lead != 0
        turn = gap == lead if must_even_out else coin % 2 == 1
        if turn:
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


def disguise(pair: Pair[Number], plan: Plan, question: Question) -> Pair[Number]:
    """The root's last step, which leaves the station only what it needs.

    A pair of too few nodes is withheld. In any other, other channels are blotted out, flags are masked, and the noise
    is added. Halves that are too small, or of no use to the protocol, become one total.
    """
    if sum(pair.sizes) < plan.task.quorum:
        return Pair(pair.group, pair.channels, pair.sizes)
    first: Plaintexts = defaultdict(int)
    second: Plaintexts = defaultdict(int)
    plan.layout.mask(first, second, pair.channels)
    handles, noise_proofs = list(pair.handles), []
    for index, cell in enumerate(pair.cells if plan.noisy else ()):
        noise, block = plan.noise[cell.channel], plan.layout.blocks[cell.channel]
        to_first, to_second = noise.laplace(), noise.laplace()
        blur = noise.blur()
        block.add(first, [pad + own + moved for pad, own, moved in zip(noise.pads, to_first, blur, strict=True)])
        block.add(second, [pad + own - moved for pad, own, moved in zip(noise.pads, to_second, blur, strict=True)])
        if question.setting and plan.task.epsilon:
            lifted = list(map(sum, zip(noise.bounds, to_first, to_second, strict=True)))
            part, context = plan.noise_part(cell.channel), question.noise_context(cell)
            proof, handle = prove_bounds(question.setting, part, context, lifted)
            handles[index] = add_handles([handles[index], handle])
            noise_proofs.append(proof)
    pair, encryptor = replace(pair, handles=tuple(handles), noise_proofs=tuple(noise_proofs)), question.encryptor
    if plan.shows_halves(pair.sizes):
        return replace(pair, first=_added(pair.first, first, encryptor), second=_added(pair.second, second, encryptor))
    total = {number: encryptor.add((each, pair.second[number])) for number, each in pair.first.items()}
    additions = {number: first[number] + second[number] for number in total}
    return replace(pair, first=_added(total, additions, encryptor), second={})
