"""The protocols, each with both of its sides in one place, and the registry that finds them by name."""

from collections.abc import Sequence

from cora.common.errors import CoraError
from cora.common.plugins import Registry
lazy from cora.aggregation.protocol import Protocol
lazy from cora.aggregation.task import Channel

DEFAULT = "guarded"
RESILIENT = {  # these answer for a field in which some sensors are tampered with
    "guarded": "cora.protocols.guarded:PROTOCOL",
    "cora": "cora.protocols.published:PROTOCOL",
    "histogram": "cora.protocols.histogram:PROTOCOL",
}
STATISTICS = {  # these take every reading in range as it is
    "sum": "cora.protocols.summed:SUM",
    "vector": "cora.protocols.summed:VECTOR",
    "variance": "cora.protocols.summed:VARIANCE",
    "weighted": "cora.protocols.weighted:PROTOCOL",
    "categories": "cora.protocols.categories:PROTOCOL",
}
REGISTRY = Registry("protocol", RESILIENT | STATISTICS)
HELP = f"{', '.join(REGISTRY.built_in)}, an installed one, or MODULE:OBJECT."


def default_for(
    channels: Sequence[Channel], epsilon: float | None, *, weights: bool = False, categories: bool = False
) -> str:
    """`weights` and `categories` say that the user gave some, which the channels do not hold yet.

    `guarded` corrects unusual readings, and a household's true use often is one. There and under epsilon, results rest
    on totals alone, since a root can make either half as sensitive as it likes.
    """
    if weights:
        return "weighted"
    if categories or any(channel.categories for channel in channels):
        return "categories"
    if any(channel.length for channel in channels):
        return "vector"
    return "sum" if epsilon or any(channel.is_meter for channel in channels) else DEFAULT


def needs_model(given: object) -> bool:
    """Whether this names the protocol that is made from a model of the sensors, and so is in no registry."""
    return given == "fusion"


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
    if callable(found) and not isinstance(found, type):
        found = found()
    if not isinstance(found, Protocol):
        raise CoraError(f"the protocol {given!r} is no cora.Protocol, and no function that returns one")
    return found
