"""Private, tamper-resilient sensor aggregation. Start with `cora.run`.

Names load on first use, so that a node starts without pandas or scipy.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cora.aggregation.aggregator import Aggregator as Aggregator
    from cora.aggregation.aggregator import AggregatorState as AggregatorState
    from cora.aggregation.aggregator import Child as Child
    from cora.aggregation.protocol import Estimator as Estimator
    from cora.aggregation.protocol import Flags as Flags
    from cora.aggregation.protocol import Half as Half
    from cora.aggregation.protocol import Protocol as Protocol
    from cora.aggregation.protocol import Slot as Slot
    from cora.aggregation.protocol import Statistic as Statistic
    from cora.aggregation.protocol import Verdict as Verdict
    from cora.aggregation.roster import Member as Member
    from cora.aggregation.roster import Roster as Roster
    from cora.aggregation.settings import Settings as Settings
    from cora.aggregation.task import Channel as Channel
    from cora.aggregation.task import Task as Task
    from cora.aggregation.wire import Refused as Refused
    from cora.api import read_log as read_log
    from cora.api import run as run
    from cora.basestation.results import Result as Result
    from cora.basestation.station import Station as Station
    from cora.basestation.station import StationState as StationState
    from cora.common.errors import CoraError as CoraError
    from cora.nodes.node import Node as Node
    from cora.nodes.node import NodeState as NodeState
    from cora.party import AggregatorParty as AggregatorParty
    from cora.party import NodeParty as NodeParty
    from cora.party import StationParty as StationParty
    from cora.party import Terms as Terms
    from cora.protocols.plan import Plan as Plan
    from cora.replay.vectors import to_array as to_array
else:
    _HOMES = {
        "Aggregator": "aggregation.aggregator",
        "AggregatorParty": "party",
        "AggregatorState": "aggregation.aggregator",
        "Channel": "aggregation.task",
        "Child": "aggregation.aggregator",
        "CoraError": "common.errors",
        "Estimator": "aggregation.protocol",
        "Flags": "aggregation.protocol",
        "Half": "aggregation.protocol",
        "Member": "aggregation.roster",
        "Node": "nodes.node",
        "NodeParty": "party",
        "NodeState": "nodes.node",
        "Plan": "protocols.plan",
        "Protocol": "aggregation.protocol",
        "Refused": "aggregation.wire",
        "Result": "basestation.results",
        "Roster": "aggregation.roster",
        "Settings": "aggregation.settings",
        "Slot": "aggregation.protocol",
        "Station": "basestation.station",
        "StationParty": "party",
        "StationState": "basestation.station",
        "Statistic": "aggregation.protocol",
        "Task": "aggregation.task",
        "Terms": "party",
        "Verdict": "aggregation.protocol",
        "read_log": "api",
        "run": "api",
        "to_array": "replay.vectors",
    }
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'cora' has no attribute {name!r}")
        return getattr(importlib.import_module(f"cora.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
