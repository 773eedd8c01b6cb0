"""Protocol `guarded`. docs/protocols.md explains the method."""

from cora.aggregation.protocol import Protocol
from cora.protocols.guarded.node import GuardedStatistic
from cora.protocols.guarded.station import GuardedEstimator

PROTOCOL = Protocol(
    "guarded",
    GuardedStatistic,
    GuardedEstimator,
    discloses="a count, one sum, and how many readings fell in each of a few coarse bands",
)
