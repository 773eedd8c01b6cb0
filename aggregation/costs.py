"""What a long proof costs, by a measurement on this machine."""

import os
import time
from typing import NamedTuple

from cora.aggregation.plan import Plan
from cora.common.units import duration, size
from cora.crypto import generate_keypair
from cora.crypto.proofs import AuditKey, Field, Part, Proven, Setting, Statement, failing, prove

_SAMPLE_BITS = 1000  # a shorter proof takes milliseconds; the cost of a longer one grows in proportion
_BATCH = 16


class Cost(NamedTuple):
    """Of one report."""

    proving: float  # seconds, like the next two
    verifying: float
    starting: float  # once in each process
    size: float  # bytes

    def __str__(self) -> str:
        return (
            f"as measured here, a report of {size(self.size)} takes a node {duration(self.proving)} "
            f"to prove, and its aggregator {duration(self.verifying)} to check (the first takes each party "
            f"{duration(self.starting)} longer)"
        )

    def of_round(self, nodes: int) -> float:
        """Seconds, when the nodes prove at the same time and one aggregator checks them all."""
        return self.proving + nodes * self.verifying


def report_cost(plan: Plan) -> Cost | None:
    """None if the task's proofs are short, or it has none. In processor time, so other work does not count."""
    fields = [field for part in plan.parts for field in part.fields]
    bits = sum(field.span.bit_length() for field in fields)
    if bits <= _SAMPLE_BITS:
        return None
    sample = _sample(fields)
    statement = Statement([Part(sample)], 1 + max(field.plaintext for field in sample))
    setting = Setting(generate_keypair(plan.task.key_bits)[0], AuditKey(os.urandom(32)).public)
    setting.noise.stay_small()
    values = [[field.span // 2 for field in sample]]
    began = time.process_time()
    prove(setting, statement, b"", values)  # also makes the generators
    started = time.process_time()
    report = bytes(prove(setting, statement, b"", values))
    proved = time.process_time()
    failing(setting, statement, [(b"", Proven.from_bytes(setting, statement, report)) for _ in range(_BATCH)])
    verifying, proving = (time.process_time() - proved) / _BATCH, proved - started
    scale = bits / statement.bit_count
    return Cost(scale * proving, scale * verifying, scale * max(started - began - proving, 0), scale * len(report))


def _sample(fields: list[Field]) -> list[Field]:
    sample, bits = [], 0
    for field in fields:
        sample.append(field)
        if (bits := bits + field.span.bit_length()) >= _SAMPLE_BITS:
            break
    return sample
