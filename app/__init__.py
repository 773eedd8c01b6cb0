"""Private, tamper-resilient sensor aggregation. Start with `cora.run`.

Names load on first use, so that a node starts without pandas or scipy.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cora.aggregation.aggregator import Aggregator as Aggregator
    from cora.aggregation.plan import Plan as Plan
    from cora.aggregation.statistic import Statistic as Statistic
    from cora.aggregation.task import Channel as Channel
    from cora.aggregation.task import Task as Task
    from cora.api import read_log as read_log
    from cora.api import run as run
    from cora.basestation.estimator import Estimator as Estimator
    from cora.basestation.estimator import Verdict as Verdict
    from cora.basestation.station import Station as Station
    from cora.common.errors import CoraError as CoraError
    from cora.crypto.packing import Slot as Slot
    from cora.nodes.node import Node as Node
    from cora.nodes.node import NodeState as NodeState
    from cora.protocols import Protocol as Protocol
else:
    _HOMES = {
        "Aggregator": "aggregation.aggregator",
        "Channel": "aggregation.task",
        "CoraError": "common.errors",
        "Estimator": "basestation.estimator",
        "Node": "nodes.node",
        "NodeState": "nodes.node",
        "Plan": "aggregation.plan",
        "Protocol": "protocols",
        "Slot": "crypto.packing",
        "Station": "basestation.station",
        "Statistic": "aggregation.statistic",
        "Task": "aggregation.task",
        "Verdict": "basestation.estimator",
        "read_log": "api",
        "run": "api",
    }
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'cora' has no attribute {name!r}")
        return getattr(importlib.import_module(f"cora.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
