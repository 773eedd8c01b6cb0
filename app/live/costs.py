"""Whether a task's proofs fit into its rounds, by a measurement on this machine."""

import os
import time
from typing import NamedTuple

import humanize

from cora.aggregation.plan import Plan
from cora.common.errors import CoraError
from cora.crypto import generate_keypair
from cora.crypto.proofs import AuditKey, Field, Part, Proven, Setting, Statement, failing, prove
from cora.live.wording import duration

_SAMPLE_BITS = 1000  # a shorter proof takes milliseconds; the cost of a longer one grows in proportion
_BATCH = 16
_LEAF_SHARE = 0.5  # of an interval, which is the lowest aggregator's deadline


class Cost(NamedTuple):
    """Of one report."""

    proving: float  # seconds, like the next
    verifying: float
    size: float  # bytes


def _bits(fields: list[Field]) -> int:
    return sum(field.span.bit_length() for field in fields)


def _sample(fields: list[Field]) -> list[Field]:
    sample: list[Field] = []
    for field in fields:
        if _bits(sample) >= _SAMPLE_BITS:
            break
        sample.append(field)
    return sample


def _measure(fields: list[Field], key_bits: int) -> Cost:
    """In processor time, so that other work on this machine does not count."""
    sample = _sample(fields)
    statement = Statement([Part(sample)], 1 + max(field.plaintext for field in sample))
    setting = Setting(generate_keypair(key_bits)[0], AuditKey(os.urandom(32)).public)
    setting.noise.stay_small()
    values = [[field.span // 2 for field in sample]]
    prove(setting, statement, b"", values)  # makes the generators, which a service does once
    began = time.process_time()
    report = bytes(prove(setting, statement, b"", values))
    proved = time.process_time()
    failing(setting, statement, [(b"", Proven.from_bytes(setting, statement, report)) for _ in range(_BATCH)])
    verifying = (time.process_time() - proved) / _BATCH
    scale = _bits(fields) / _bits(sample)
    return Cost(scale * (proved - began), scale * verifying, scale * len(report))


def advise(plan: Plan, interval: float, nodes: int | None = None) -> str:
    """What to tell the owner, if one aggregator cannot check all `nodes`. Raises if no roster could keep up."""
    task, fields = plan.task, [field for part in plan.parts for field in part.fields]
    if _bits(fields) <= _SAMPLE_BITS:
        return ""
    cost, least = _measure(fields, task.key_bits), 2 * task.min_half
    measured = (
        f"as measured here, a report of {humanize.naturalsize(cost.size)} takes a node {cost.proving:.2g} s to prove, "
        f"and its aggregator {cost.verifying:.2g} s to check"
    )
    capacity = int((_LEAF_SHARE * interval - cost.proving) / cost.verifying)
    if capacity < least:
        needed = (cost.proving + least * cost.verifying) / _LEAF_SHARE
        raise CoraError(
            f"the proofs are too slow for a round every {duration(interval)}: {measured}. Even {least} nodes need "
            f"an --interval above {needed:,.1f}; or choose a shorter vector or a coarser resolution"
        )
    if capacity >= (nodes or task.max_nodes):
        return ""
    return (
        f"The proofs are long: {measured}. So one aggregator can check about {capacity:,} nodes in a round; for "
        f"{nodes or task.max_nodes:,}, use several under the root, or a longer --interval."
    )
