"""Decrypts a round's sums, and audits their totals against the nodes' signed commitments.

Whether a round passes depends on its totals alone. The root can shift the halves against each other by a multiple of
one report, so any check of one half would tell it something about that report.
"""

from typing import NamedTuple

from cora.aggregation.inbox import check_signature
from cora.aggregation.plan import Plan, Question
from cora.aggregation.roster import Roster
from cora.aggregation.sums import Members, Pair, Sums, members_of
from cora.aggregation.wire import Cell, Refused
from cora.common.errors import CoraError
from cora.crypto.engines import Decryptor, Number
from cora.crypto.errors import BadSeal, InvalidProof
from cora.crypto.parallel import spread
from cora.crypto.proofs import AuditKey, check_bounds


class AuditFailure(CoraError):
    """The root's sums cannot be what the nodes reported."""


class Opened(NamedTuple):
    """One cell's lifted sums for each place, with the root's noise still in them."""

    sizes: tuple[int, int]
    totals: list[int]
    first: list[int] | None  # not audited, and its flags are masked; None if the root has sent only the total


class Audit:
    """One round's. Without proofs it checks only that the totals are possible."""

    def __init__(self, plan: Plan, question: Question, roster: Roster, key: Decryptor, audit_key: AuditKey) -> None:
        self._plan, self._question, self._roster = plan, question, roster
        self._key, self._audit_key = key, audit_key

    def members(self, sums: Sums[Number]) -> Members:
        plan = self._plan
        try:
            members = members_of(sums, plan, self._roster, plan.task.max_nodes)
            if plan.task.proofs:
                for counted in sums.counted:
                    check_signature(counted, self._question, self._roster)
        except Refused as refused:
            raise AuditFailure(refused.detail) from None
        except BadSeal:
            raise AuditFailure("a counted node has not signed what is counted for it") from None
        return members

    def open(self, pair: Pair[Number], members: Members) -> dict[Cell, Opened]:
        plan, layout = self._plan, self._plan.layout
        # Two short halves can share a decryption, but a dishonest root could then test where one ends.
        used_bits = plan.task.key_bits if plan.task.proofs else layout.used_bits

        def decrypt(number: int) -> tuple[int, int]:
            if not pair.second:
                return 0, self._key.decrypt_total(pair.first[number])
            return self._key.decrypt(pair.first[number], pair.second[number], used_bits)

        first, total, numbers = {}, {}, list(pair.first)
        for number, both in zip(numbers, spread(decrypt, numbers, threads=None), strict=True):
            first[number], total[number] = both
        if layout.has_stray_bits(total, pair.channels):
            raise AuditFailure("a total has bits outside its slots")
        opened = {}
        for index, cell in enumerate(pair.cells):
            block, noise = layout.blocks[cell.channel], plan.noise[cell.channel]
            totals, half = block.read(total), block.read(first) if pair.second else None
            if noise.active:
                totals = [each - 2 * pad for each, pad in zip(totals, noise.pads, strict=True)]
                half = half and [each - pad for each, pad in zip(half, noise.pads, strict=True)]
            if plan.task.proofs:
                self._confirm(pair, index, list(members[cell].values()), totals)
            else:
                count = sum(pair.sizes)
                for each, span, bound in zip(totals, block.spans, noise.bounds, strict=True):
                    if each and not -bound <= each <= span * count + bound:
                        raise AuditFailure("a total lies outside what its count allows")
            opened[cell] = Opened(pair.sizes, totals, half)
        return opened

    def _confirm(self, pair: Pair[Number], index: int, commitments: list[bytes], totals: list[int]) -> None:
        plan, cell = self._plan, pair.cells[index]
        if plan.task.epsilon:
            context = self._question.noise_context(cell)
            try:
                commitments.append(check_bounds(plan.noise_part(cell.channel), context, pair.noise_proofs[index]))
            except InvalidProof:
                raise AuditFailure("the root's noise is not proven to be within its bound") from None
            totals = [each + bound for each, bound in zip(totals, plan.noise[cell.channel].bounds, strict=True)]
        if not self._audit_key.confirms(plan.parts[cell.channel], commitments, pair.handles[index], totals):
            raise AuditFailure(f"the total of {plan.task.channels[cell.channel].name} is not the sum of the reports")
