"""A protocol is one statistic and one estimator."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from cora.aggregation.plan import STATISTICS, StatisticFactory
from cora.basestation.station import ESTIMATORS, EstimatorFactory
from cora.crypto.errors import CoraError


class Protocol(NamedTuple):
    name: str
    statistic: StatisticFactory
    estimator: EstimatorFactory
    memory: Sequence[Any] | None = None  # in a replay, what each sensor's node starts with


def resolve(protocol: str | Protocol) -> Protocol:
    if isinstance(protocol, Protocol):
        return protocol
    if protocol not in STATISTICS:
        raise CoraError(f"unknown protocol {protocol!r}; choose from {', '.join(STATISTICS)}")
    return Protocol(protocol, STATISTICS[protocol], ESTIMATORS[protocol])
