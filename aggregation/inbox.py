"""The reports that an aggregator holds for one round, and their verification."""

from collections import Counter
from collections.abc import Mapping
from operator import itemgetter
from typing import NamedTuple

from msgspec.structs import replace

from cora.aggregation.cohorts import Entry
from cora.aggregation.plan import Plan, Question
from cora.aggregation.roster import Roster
from cora.aggregation.sums import Counted
from cora.aggregation.wire import CONTEXT_BYTES, NO_RECEIPT, PREFIX_BYTES, Reason, Refused, signed_part
from cora.common.errors import CoraError
from cora.crypto import proofs
from cora.crypto.errors import BadSeal
from cora.crypto.links import SEAL_OVERHEAD, SIGNATURE_BYTES, Link, verify

_BATCH_BYTES = 32_000_000  # of proofs that wait; decoded, they take several times as much


class Evidence(NamedTuple):
    counted: Counted
    handles: dict[int, bytes]  # by channel; one node's must never reach the station


class Inbox:
    """A report's body is a head, and then its ciphertexts or their proof and a signature.

    The head has a bit for each channel that the report holds, and the round in which its node was last counted.
    """

    def __init__(
        self,
        plan: Plan,
        question: Question,
        roster: Roster,
        links: Mapping[bytes, Link],
        last_counted: Mapping[bytes, int],
        refused: Counter[str],
    ) -> None:
        self._plan, self._question, self._roster, self._refused = plan, question, roster, refused
        self._last_counted = last_counted
        self.links = (
            {node: link for node, link in links.items() if node in roster.members} if plan.needs_roster else links
        )
        self.accepted: dict[bytes, bytes] = {}  # by node: the head and the ciphertexts, still as bytes
        self.evidence: dict[bytes, Evidence] = {}
        self.culprits: dict[bytes, Reason] = {}  # nodes whose one report failed under their own seal
        self.answered: set[bytes] = set()
        self._unverified: dict[bytes, bytes] = {}
        encryptor, start = question.encryptor, plan.head_bytes
        stop = start + plan.layout.plaintexts * encryptor.width
        self.ciphertexts = [slice(at, at + encryptor.width) for at in range(start, stop, encryptor.width)]
        self._highest = (encryptor.modulus - 1).to_bytes(encryptor.width)
        self._shortest = self._longest = CONTEXT_BYTES + SEAL_OVERHEAD + stop
        if question.setting:
            self._shortest = CONTEXT_BYTES + SEAL_OVERHEAD + start + SIGNATURE_BYTES
            self._longest = self._shortest + question.setting.claim(plan.statement(plan.every_channel)).size

    def take(self, message: bytes) -> None:
        """Raises Refused or BadSeal. What is under the seal is checked later, many reports at a time."""
        node = message[PREFIX_BYTES:CONTEXT_BYTES]
        if not self._shortest <= len(message) <= self._longest:
            raise Refused(Reason.MALFORMED)
        if (link := self.links.get(node)) is None:
            raise Refused(Reason.UNKNOWN_SENDER)
        body = link.open(message[CONTEXT_BYTES:], message[:CONTEXT_BYTES])
        if node in self.answered:
            raise Refused(Reason.DUPLICATE)
        self.answered.add(node)
        self._unverified[node] = body
        if self._question.setting and len(body) * len(self._unverified) > _BATCH_BYTES:
            self.verify()

    def reject(self, node: bytes, reason: Reason) -> None:
        self.accepted.pop(node, None)
        self.culprits[node] = reason
        self._refused[reason] += 1

    def verify(self) -> None:
        """Check the reports that have come since the last call, in a batch for each set of channels."""
        waiting, self._unverified = self._unverified, {}
        for node in waiting.keys() & self._last_counted.keys():
            if NO_RECEIPT < self._goes_on_from(waiting[node]) < self._last_counted[node]:
                self.reject(node, Reason.BAD_COUNT)  # the station would refuse the whole round for it
                del waiting[node]
        presence_of = itemgetter(slice(self._plan.presence_bytes))
        batches: dict[bytes, dict[bytes, bytes]] = {each: {} for each in map(presence_of, waiting.values())}
        if len(batches) == 1:
            batches = dict.fromkeys(batches, waiting)
        else:
            for node, body in waiting.items():
                batches[presence_of(body)][node] = body
        for presence, bodies in batches.items():
            try:
                self._plan.channels_in(presence)
            except Refused:
                for node in bodies:
                    self.reject(node, Reason.MALFORMED)
                continue
            if self._question.setting:
                self._check_proofs(self._question.setting, presence, bodies)
            else:
                self._check_sizes(bodies)

    def _check_sizes(self, bodies: dict[bytes, bytes]) -> None:
        self.accepted |= bodies
        for span in self.ciphertexts:
            if max(map(itemgetter(span), bodies.values())) > self._highest:
                for node, body in bodies.items():
                    if body[span] > self._highest and node in self.accepted:
                        self.reject(node, Reason.BAD_CIPHERTEXT)

    def _check_proofs(self, setting: proofs.Setting, presence: bytes, bodies: dict[bytes, bytes]) -> None:
        statement, prefix = self._plan.statement(presence), self._question.report_prefix
        batch: list[tuple[Counted, proofs.Proven]] = []
        for node, body in bodies.items():
            try:
                proven = proofs.Proven.from_bytes(setting, statement, body[self._plan.head_bytes : -SIGNATURE_BYTES])
                commitments, signature = tuple(proven.commitments), body[-SIGNATURE_BYTES:]
                counted = Counted(node, presence, self._goes_on_from(body), commitments, signature, presence)
                # The station will check it too, so a bad one here would spoil the whole round's audit.
                check_signature(counted, self._question, self._roster)
                batch.append((counted, proven))
            except CoraError as error:
                self.reject(node, Reason.BAD_SIGNATURE if isinstance(error, BadSeal) else Reason.BAD_PROOF)
        failed = set(proofs.failing(setting, statement, [(prefix + each.node, proven) for each, proven in batch]))
        channels, width = self._plan.channels_in(presence), self._question.encryptor.width
        for index, (counted, proven) in enumerate(batch):
            if index in failed:
                self.reject(counted.node, Reason.BAD_PROOF)
            else:
                head = bodies[counted.node][: self._plan.head_bytes]
                sent = proven.ciphertexts  # an absent channel's vectors are left out, and enter no sum
                ciphertexts = (sent.get(number, 1).to_bytes(width) for number in range(len(self.ciphertexts)))
                self.accepted[counted.node] = head + b"".join(ciphertexts)
                self.evidence[counted.node] = Evidence(counted, dict(zip(channels, proven.handles, strict=True)))

    def reject_invalid_ciphertexts(self) -> None:
        encryptor = self._question.encryptor
        for node, body in list(self.accepted.items()):
            if not all(encryptor.is_valid(encryptor.parse(body[span])) for span in self.ciphertexts):
                self.reject(node, Reason.BAD_CIPHERTEXT)

    def _goes_on_from(self, body: bytes) -> int:
        return int.from_bytes(body[self._plan.presence_bytes : self._plan.head_bytes], signed=True)

    def presences(self) -> dict[bytes, bytes]:
        end = self._plan.presence_bytes
        return {node: body[:end] for node, body in self.accepted.items()}

    def entries(self) -> dict[bytes, Entry]:
        end, known = self._plan.presence_bytes, self._last_counted
        return {
            node: Entry(int.from_bytes(body[:end]), max(self._goes_on_from(body), known.get(node, 0)))
            for node, body in self.accepted.items()
        }

    def counted(self, chosen: Mapping[bytes, bytes]) -> list[Counted]:
        """For the `chosen` nodes, each with the channels on which it counts."""
        if self._question.setting:
            return [replace(self.evidence[node].counted, channels=channels) for node, channels in chosen.items()]
        named = chosen.items() if self._plan.names_nodes else ()
        return [Counted(node, own, self._goes_on_from(self.accepted[node]), (), b"", own) for node, own in named]


def check_signature(counted: Counted, question: Question, roster: Roster) -> None:
    """Raises BadSeal unless the roster's key for this node has signed these commitments, for this round."""
    if len(counted.signature) != SIGNATURE_BYTES:
        raise BadSeal("the signature has the wrong length")
    signed = signed_part(
        question.report_prefix + counted.node, counted.presence, counted.last_counted, counted.commitments
    )
    verify(roster.members[counted.node].key, signed + counted.signature)
