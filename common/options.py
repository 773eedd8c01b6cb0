"""Options are declared once, as the fields of a dataclass. The library and the command line both read that."""

import annotationlib
import dataclasses
import difflib
import numbers
import typing
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

from cora.common.errors import CoraError

_NUMBERS = {int: numbers.Integral, float: numbers.Real}


def option(default: Any, help: str, **command_line: Any) -> Any:
    """A field of a dataclass. `command_line` goes to click, where the field's type does not say enough."""
    return dataclasses.field(default=default, metadata={"help": help, **command_line})


def names(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


def offered(kind: Any) -> list[str]:
    """The fields that are declared as an `option`."""
    return [field.name for field in dataclasses.fields(kind) if field.metadata]


def take(kind: Any, given: dict[str, Any]) -> dict[str, Any]:
    """Remove the options of the dataclass `kind` from `given`, and return them."""
    return {name: given.pop(name) for name in names(kind) if name in given}


def refuse_unknown(given: Mapping[str, Any], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            advice = f"did you mean {close[0]!r}?" if close else f"the options are {', '.join(known)}"
            raise CoraError(f"there is no option {name!r}; {advice}")


def value_type(field: dataclasses.Field[Any]) -> Any:
    """A field's type without its `| None`."""
    parts = typing.get_args(field.type)
    return parts[0] if parts[1:] == (type(None),) else field.type


def check_types(options: Any) -> None:
    for field in dataclasses.fields(options):
        check_type(field.name, getattr(options, field.name), field.type)


def check_type(name: str, value: object, kind: Any) -> None:
    if not _fits(value, kind):
        raise CoraError(f"{name} {_demand(kind)}, not {value!r}")


def _demand(kind: Any) -> str:
    if typing.get_args(kind)[1:] == (type(None),):
        kind = typing.get_args(kind)[0]
    if typing.get_origin(kind) is Literal:
        return f"is one of {', '.join(typing.get_args(kind))}"
    return f"must be of type {annotationlib.type_repr(kind).replace('collections.abc.', '')}"


def _fits(value: Any, kind: Any) -> bool:
    """A list will do for a tuple, and any collection for a sequence. A type that is not imported yet takes anything."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Union:
        return any(_fits(value, part) for part in parts)
    if origin is Literal:
        return isinstance(value, str) and value in parts
    if origin is tuple and ... not in parts:
        has_length = isinstance(value, list | tuple) and len(value) == len(parts)
        return has_length and all(map(_fits, value, parts, strict=True))
    if origin in (tuple, Sequence):
        return isinstance(value, Collection) and all(_fits(each, parts[0]) for each in value)
    kind = origin or kind
    return isinstance(value, _NUMBERS.get(kind, kind)) if isinstance(kind, type) and kind is not Any else True
