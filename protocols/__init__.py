"""The protocols, each with both of its sides in one place, and the registry that finds them by name."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cora.common.errors import CoraError
from cora.common.plugins import Registry

if TYPE_CHECKING:
    from cora.aggregation.protocol import Protocol
    from cora.aggregation.task import Channel

DEFAULT = "guarded"
RESILIENT = {  # these answer for a field in which some sensors are tampered with
    "guarded": "cora.protocols.guarded:PROTOCOL",
    "cora": "cora.protocols.published:PROTOCOL",
    "histogram": "cora.protocols.histogram:PROTOCOL",
}
STATISTICS = {  # these take every reading in range as it is
    "sum": "cora.protocols.summed:PROTOCOL",
    "vector": "cora.protocols.summed:PROTOCOL",
    "variance": "cora.protocols.variance:PROTOCOL",
    "weighted": "cora.protocols.weighted:PROTOCOL",
    "categories": "cora.protocols.categories:PROTOCOL",
}
REGISTRY = Registry("protocol", RESILIENT | STATISTICS)
HELP = f"{', '.join(REGISTRY.built_in)}, an installed one, or MODULE:OBJECT."


def default_for(channels: Sequence[Channel], epsilon: float | None) -> str:
    """`guarded` corrects readings that are unusual for their node, and a household's true use often is.

    Under epsilon, results must rest on totals alone, since a root can make either half as sensitive as it likes.
    """
    if any(channel.categories for channel in channels):
        return "categories"
    if any(channel.length for channel in channels):
        return "vector"
    if epsilon:
        return "sum"
    return DEFAULT if all(channel.kind == "level" for channel in channels) else "cora"


def find(given: str | Protocol) -> Protocol:
    """The protocol that the user asked for. An OBJECT is a protocol, or a function that returns one."""
    found = _protocol(REGISTRY.find(given) if isinstance(given, str) else given, given)
    return found._replace(name=given) if isinstance(given, str) and ":" not in given else found


def for_task(name: str, own: str | Protocol | None = None) -> Protocol:
    """The protocol that a task names. Someone else wrote that name, so only `own` can import a module."""
    protocol = find(own) if own else _protocol(REGISTRY.installed(name), name)._replace(name=name)
    if protocol.name != name:
        raise CoraError(f"the task's protocol is {name!r}, not {protocol.name!r}")
    return protocol


def _protocol(found: object, given: object) -> Protocol:
    from cora.aggregation.protocol import Protocol

    if callable(found) and not isinstance(found, type):
        found = found()
    if not isinstance(found, Protocol):
        raise CoraError(f"{given!r} is no cora.Protocol, and no function that returns one")
    return found
