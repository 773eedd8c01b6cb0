"""What an aggregator sends up: pairs of encrypted half-sums, and the evidence for the audit."""

import itertools
from collections import defaultdict
from collections.abc import Callable

import msgspec

from cora.aggregation.plan import Plan, Question
from cora.aggregation.roster import Roster
from cora.aggregation.wire import CONTEXT_BYTES, Cell, Reason, Refused
from cora.crypto.engines import Number
from cora.crypto.errors import BadSeal
from cora.crypto.links import Link


class _Record(msgspec.Struct, frozen=True, array_like=True, forbid_unknown_fields=True, gc=False):
    pass


class Addition(_Record, frozen=True):
    """What the root has added to one channel's total."""

    pieces: int  # of cover; its bound follows from this
    proof: bytes = b""  # that it kept to that bound


class Pair[Ciphertext](_Record, frozen=True):
    """Two half-sums over the nodes of one group that reported `channels`. Ciphertexts go by their plaintext's number.

    The root sends none for a pair below the minimum.
    """

    group: str
    channels: tuple[int, ...]
    sizes: tuple[int, int]
    first: dict[int, Ciphertext] = {}
    second: dict[int, Ciphertext] = {}
    handles: tuple[bytes, ...] = ()  # for each channel: the sum over both halves
    additions: tuple[Addition, ...] = ()  # for each channel

    @property
    def cells(self) -> list[Cell]:
        return [Cell(self.group, channel) for channel in self.channels]

    def converted(self, convert: Callable[[Ciphertext], Number]) -> Pair[Number]:
        first = {number: convert(each) for number, each in self.first.items()}
        second = {number: convert(each) for number, each in self.second.items()}
        return Pair(self.group, self.channels, self.sizes, first, second, self.handles, self.additions)


class Counted(_Record, frozen=True):
    """A node in the sums. Nothing here tells its half."""

    node: bytes
    presence: bytes  # a bit for each channel that it reported
    commitments: tuple[bytes, ...] = ()  # for each of those
    signature: bytes = b""


class Sums[Ciphertext](_Record, frozen=True):
    pairs: list[Pair[Ciphertext]]
    counted: list[Counted]  # by id; empty if the task has neither proofs nor a grain


_SUMS = msgspec.msgpack.Decoder(Sums[bytes])

Members = dict[Cell, dict[bytes, bytes]]  # each cell's nodes, with their commitments if there are proofs


def seal_sums(sums: Sums[Number], question: Question, sender: bytes, link: Link) -> bytes:
    width, context = question.encryptor.width, question.sums_prefix + sender
    pairs = [pair.converted(lambda ciphertext: ciphertext.to_bytes(width)) for pair in sums.pairs]
    return context + link.seal(msgspec.msgpack.encode(Sums(pairs, sums.counted)), context)


def open_sums(message: bytes, plan: Plan, question: Question, link: Link, *, from_root: bool) -> Sums[Number]:
    """Unseal sums whose prefix has been matched to `question`, and check their form."""
    try:
        sums = _SUMS.decode(link.open(message[CONTEXT_BYTES:], message[:CONTEXT_BYTES]))
    except BadSeal:
        raise Refused(Reason.BAD_SEAL) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refused(Reason.MALFORMED, str(error)) from None
    cells = [cell for pair in sums.pairs for cell in pair.cells]
    if len(set(cells)) < len(cells) or not all(_well_formed(pair, plan, from_root) for pair in sums.pairs):
        raise Refused(Reason.MALFORMED, "the half-sums do not fit the task")
    encryptor = question.encryptor

    def parse(data: bytes) -> Number:
        ciphertext = encryptor.parse(data)
        if len(data) != encryptor.width or ciphertext >= encryptor.modulus or not encryptor.is_valid(ciphertext):
            raise Refused(Reason.BAD_CIPHERTEXT)
        return ciphertext

    return Sums([pair.converted(parse) for pair in sums.pairs], sums.counted)


def _well_formed(pair: Pair[bytes], plan: Plan, from_root: bool) -> bool:
    task, (smaller, larger) = plan.task, sorted(pair.sizes)
    if not pair.channels or min(pair.channels) < 0 or max(pair.channels) >= len(task.channels):
        return False
    if (pair.group and pair.group not in task.groups) or smaller < 0 or not 0 < larger <= smaller + 1:
        return False
    if from_root and smaller < task.min_half:
        return True  # the station reads nothing but its sizes
    return (
        pair.first.keys() == pair.second.keys() == plan.layout.touched(pair.channels)
        and len(pair.handles) == (len(pair.channels) if task.proofs else 0)
        and len(pair.additions) == (len(pair.channels) if from_root and plan.noisy else 0)
    )


def members_of(sums: Sums[Number], plan: Plan, roster: Roster, most: int) -> Members:
    """Who is in each cell. Raises Refused unless they are distinct, on the roster, and as many as the pairs say."""
    sizes = {cell: sum(pair.sizes) for pair in sums.pairs for cell in pair.cells}
    if len(sums.counted) > most or max(sizes.values(), default=0) > most:
        raise Refused(Reason.BAD_COUNT, "more nodes are counted than can be enrolled")
    if not plan.names_nodes:
        return {cell: {} for cell in sizes}
    if any(one.node >= other.node for one, other in itertools.pairwise(sums.counted)):
        raise Refused(Reason.BAD_COUNT, "a node is counted twice, or out of order")
    members: Members = defaultdict(dict)
    for each in sums.counted:
        if each.node not in roster.members:
            raise Refused(Reason.BAD_COUNT, "a counted node is not on the station's roster")
        channels, group = plan.channels_in(each.presence), roster.group(each.node)
        if len(each.commitments) != (len(channels) if plan.task.proofs else 0):
            raise Refused(Reason.MALFORMED, "a node's commitments do not match its channels")
        for channel, commitment in zip(channels, each.commitments or itertools.repeat(b""), strict=False):
            members[Cell(group, channel)][each.node] = commitment
    if {cell: len(nodes) for cell, nodes in members.items()} != sizes:
        raise Refused(Reason.BAD_COUNT, "the halves' sizes do not match the nodes that are counted")
    return dict(members)


def released_members(sums: Sums[Number], members: Members, plan: Plan) -> Members:
    """Those of the cells that reach the minimum."""
    return {cell: members[cell] for pair in sums.pairs if min(pair.sizes) >= plan.task.min_half for cell in pair.cells}


def by_channel(members: Members, plan: Plan) -> dict[str, set[bytes]]:
    nodes: dict[str, set[bytes]] = defaultdict(set)
    for cell, own in members.items():
        nodes[plan.task.channels[cell.channel].name].update(own)
    return dict(nodes)
