"""A protocol is one statistic and one estimator."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cora.aggregation.plan import STATISTICS, StatisticFactory
from cora.basestation.station import ESTIMATORS, EstimatorFactory
from cora.common.errors import CoraError


class Protocol(NamedTuple):
    name: str
    statistic: StatisticFactory
    estimator: EstimatorFactory
    memory: Mapping[Any, Any] | Sequence[Any] | None = None  # what nodes start with: by name, or by number in an array

    def memories(self, sensors: Sequence[Any], channels: int) -> list[Sequence[Any]]:
        """Each node's first memory, for a replay."""
        if self.memory is None:
            return [()] * len(sensors)
        entries = self.memory.items() if isinstance(self.memory, Mapping) else enumerate(self.memory)
        by_name = {str(name): each for name, each in entries}
        if absent := [sensor for sensor in sensors if str(sensor) not in by_name]:
            raise CoraError(f"the protocol's memory has no entry for sensor {absent[0]!r}")
        return [[by_name[str(sensor)]] * channels for sensor in sensors]


def resolve(protocol: str | Protocol) -> Protocol:
    if isinstance(protocol, Protocol):
        return protocol
    if protocol not in STATISTICS:
        raise CoraError(f"unknown protocol {protocol!r}; choose from {', '.join(STATISTICS)}")
    return Protocol(protocol, STATISTICS[protocol], ESTIMATORS[protocol])
