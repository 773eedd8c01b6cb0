"""Whether a task's proofs fit into its rounds."""

from cora.aggregation.costs import report_cost
from cora.aggregation.plan import Plan
from cora.common.errors import CoraError
from cora.common.units import duration
from cora.live.service import longest_message

_LEAF_SHARE = 0.5  # of an interval, which is the lowest aggregator's deadline


def advise(plan: Plan, interval: float, nodes: int | None = None) -> str:
    """What to tell the owner, if one aggregator cannot check all `nodes`. Raises if no roster could keep up."""
    task, cost = plan.task, report_cost(plan)
    if cost is None:
        return ""
    if cost.size > longest_message(plan):
        raise CoraError(f"the reports are too long for MQTT: {cost}. Choose a shorter vector or a coarser resolution")
    least, capacity = task.quorum, int((_LEAF_SHARE * interval - cost.proving) / cost.verifying)
    if capacity < least:
        needed = cost.of_round(least) / _LEAF_SHARE
        raise CoraError(
            f"the proofs are too slow for a round every {duration(interval)}: {cost}. Even {least} nodes need "
            f"an --interval above {needed:,.1f}; or choose a shorter vector or a coarser resolution"
        )
    if capacity >= (nodes or task.max_nodes):
        return ""
    return (
        f"The proofs are long: {cost}. So one aggregator can check about {capacity:,} nodes in a round; for "
        f"{nodes or task.max_nodes:,}, use several under the root, or a longer --interval."
    )
