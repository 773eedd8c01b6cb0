"""Private, tamper-resilient sensor aggregation. Start with `cora.run`.

Names load on first use, so that a node starts without pandas or scipy.
"""

lazy from cora.aggregation.aggregator import Aggregator, AggregatorState, Child
lazy from cora.aggregation.protocol import Estimator, Flags, Half, Protocol, Slot, Statistic, Verdict
lazy from cora.aggregation.roster import Member, Roster
lazy from cora.aggregation.settings import Settings
lazy from cora.aggregation.task import Channel, Task
lazy from cora.aggregation.wire import Refused
lazy from cora.api import read_log, run
lazy from cora.basestation.results import Result
lazy from cora.basestation.station import Station, StationState
lazy from cora.common.errors import CoraError
lazy from cora.nodes.node import Node, NodeState
lazy from cora.output.tables import to_array
lazy from cora.parties.aggregator import AggregatorParty
lazy from cora.parties.node import NodeParty
lazy from cora.parties.station import StationParty
lazy from cora.parties.terms import Terms
lazy from cora.protocols.plan import Plan

__all__ = [
    "Aggregator",
    "AggregatorParty",
    "AggregatorState",
    "Channel",
    "Child",
    "CoraError",
    "Estimator",
    "Flags",
    "Half",
    "Member",
    "Node",
    "NodeParty",
    "NodeState",
    "Plan",
    "Protocol",
    "Refused",
    "Result",
    "Roster",
    "Settings",
    "Slot",
    "Station",
    "StationParty",
    "StationState",
    "Statistic",
    "Task",
    "Terms",
    "Verdict",
    "read_log",
    "run",
    "to_array",
]
