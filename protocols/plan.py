from cora import protocols
from cora.aggregation import plan
from cora.aggregation.protocol import Protocol
from cora.aggregation.task import Task


class Plan(plan.Plan):
    """A task made ready for the roles. Its protocol is found by name, unless you give your own."""

    def __init__(self, task: Task, protocol: str | Protocol | None = None) -> None:
        super().__init__(task, protocols.for_task(task.protocol, protocol))
