"""What an aggregator sends up: pairs of encrypted half-sums, and the evidence for the audit."""

import functools
import hashlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping

import msgspec

from cora.aggregation.plan import Plan, Question
from cora.aggregation.roster import Roster
from cora.aggregation.wire import CONTEXT_BYTES, NO_RECEIPT, Cell, Reason, Refused
from cora.crypto.engines import Number
from cora.crypto.errors import BadSeal
from cora.crypto.links import Link

_PLACE_DIGITS = 32


class _Compact(msgspec.Struct, frozen=True, array_like=True, forbid_unknown_fields=True, gc=False):
    pass


class Pair[Ciphertext](_Compact, frozen=True):
    """Two half-sums over the nodes of one group that reported `channels`. Ciphertexts go by their plaintext's number.

    The root sends none for too few nodes. Where the station may not read the halves, `first` is their total.
    """

    group: str
    channels: tuple[int, ...]
    sizes: tuple[int, int]
    first: dict[int, Ciphertext] = {}
    second: dict[int, Ciphertext] = {}
    handles: tuple[bytes, ...] = ()  # for each channel: the sum over both halves
    noise_proofs: tuple[bytes, ...] = ()  # for each channel: that the root's noise is within its bound

    @property
    def cells(self) -> list[Cell]:
        return [Cell(self.group, channel) for channel in self.channels]

    def converted(self, convert: Callable[[Ciphertext], Number]) -> Pair[Number]:
        first = {number: convert(each) for number, each in self.first.items()}
        second = {number: convert(each) for number, each in self.second.items()}
        return Pair(self.group, self.channels, self.sizes, first, second, self.handles, self.noise_proofs)


class Counted(_Compact, frozen=True):
    """A node in the sums. Nothing here tells its half."""

    node: bytes
    presence: bytes  # a bit for each channel that it reported
    last_counted: int  # the round that its memory goes on from
    commitments: tuple[bytes, ...]  # for each channel that it reported
    signature: bytes  # of those three
    channels: bytes  # a bit for each on which it counts


class Sums[Ciphertext](_Compact, frozen=True):
    pairs: list[Pair[Ciphertext]]
    counted: list[Counted]  # by id; empty unless the plan names nodes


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
    if from_root and smaller + larger < task.quorum:
        return True  # the station reads nothing but its sizes
    touched, proven = plan.layout.touched(pair.channels), len(pair.channels) if task.proofs else 0
    return (
        pair.first.keys() == touched
        and pair.second.keys() == (touched if not from_root or plan.shows_halves(pair.sizes) else set())
        and len(pair.handles) == proven
        and len(pair.noise_proofs) == (proven if from_root and task.epsilon else 0)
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
        reported, group = plan.channels_in(each.presence), roster.group(each.node)
        if len(each.commitments) != (len(reported) if plan.task.proofs else 0):
            raise Refused(Reason.MALFORMED, "a node's commitments do not match its channels")
        commitments = dict(zip(reported, each.commitments or itertools.repeat(b""), strict=False))
        for channel in plan.channels_in(each.channels):
            if channel not in commitments:
                raise Refused(Reason.BAD_COUNT, "a node is counted on a channel that it has not reported")
            members[Cell(group, channel)][each.node] = commitments[channel]
    if {cell: len(nodes) for cell, nodes in members.items()} != sizes:
        raise Refused(Reason.BAD_COUNT, "the halves' sizes do not match the nodes that are counted")
    return dict(members)


def check_up_to_date(sums: Sums[Number], last_counted: Mapping[bytes, int]) -> None:
    """A node that was shown an old receipt would pay an amount twice, and be unlike its mates."""
    if any(NO_RECEIPT < each.last_counted < last_counted.get(each.node, 0) for each in sums.counted):
        raise Refused(Reason.BAD_COUNT, "a counted node was not told of its last count")


def places(sums: Sums[Number], plan: Plan, roster: Roster) -> dict[bytes, str]:
    """Where each node is counted: its group and its channels, by names that outlast a change of terms."""

    @functools.cache
    def place(group: str, channels: bytes) -> str:
        names = sorted(plan.task.channels[channel].name for channel in plan.channels_in(channels))
        return hashlib.sha256(msgspec.json.encode([group, names])).hexdigest()[:_PLACE_DIGITS]

    return {each.node: place(roster.group(each.node), each.channels) for each in sums.counted}


def in_totals(sums: Sums[Number], plan: Plan, roster: Roster) -> dict[bytes, bytes]:
    """Each node's channels, without those on which too few were counted for a total."""
    withheld: dict[str, int] = defaultdict(int)
    for pair in sums.pairs:
        if sum(pair.sizes) < plan.task.quorum:
            withheld[pair.group] |= int.from_bytes(plan.presence(pair.channels))
    bits = {each.node: int.from_bytes(each.channels) & ~withheld[roster.group(each.node)] for each in sums.counted}
    return {node: own.to_bytes(plan.presence_bytes) for node, own in bits.items() if own}
