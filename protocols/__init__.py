"""The protocols, each with both of its sides in one place, and the registry that finds them by name."""

from typing import TYPE_CHECKING

from cora.common.errors import CoraError
from cora.common.plugins import Registry

if TYPE_CHECKING:
    from cora.aggregation.protocol import Protocol

DEFAULT = "guarded"
REGISTRY = Registry(
    "protocol",
    {
        "guarded": "cora.protocols.guarded:PROTOCOL",
        "cora": "cora.protocols.published:PROTOCOL",
        "histogram": "cora.protocols.histogram:PROTOCOL",
    },
)
HELP = f"{', '.join(REGISTRY.built_in)}, an installed one, or MODULE:OBJECT."


def find(given: "str | Protocol") -> "Protocol":
    """The protocol that the user asked for. An OBJECT is a protocol, or a function that returns one."""
    found = _protocol(REGISTRY.find(given) if isinstance(given, str) else given, given)
    return found._replace(name=given) if isinstance(given, str) and ":" not in given else found


def for_task(name: str, own: "str | Protocol | None" = None) -> "Protocol":
    """The protocol that a task names. Someone else wrote that name, so only `own` can import a module."""
    protocol = find(own) if own else _protocol(REGISTRY.installed(name), name)._replace(name=name)
    if protocol.name != name:
        raise CoraError(f"the task's protocol is {name!r}, not {protocol.name!r}")
    return protocol


def _protocol(found: object, given: object) -> "Protocol":
    from cora.aggregation.protocol import Protocol

    if callable(found) and not isinstance(found, type):
        found = found()
    if not isinstance(found, Protocol):
        raise CoraError(f"{given!r} is no cora.Protocol, and no function that returns one")
    return found
