"""Options are declared once, as the fields of a dataclass. The library and the command line both read that."""

import dataclasses
import difflib
import numbers
import typing
from collections.abc import Collection, Mapping
from typing import Any, Literal

from cora.common.errors import CoraError

_NUMBERS = {int: numbers.Integral, float: numbers.Real}


def option(default: Any, help: str, **command_line: Any) -> Any:
    """A field of a dataclass. `command_line` goes to click, where the field's type does not say enough."""
    return dataclasses.field(default=default, metadata={"help": help, **command_line})


def names(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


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
    """Refuse a choice that is not on offer, and a number or a switch that is none."""
    for field in dataclasses.fields(options):
        kind, value = value_type(field), getattr(options, field.name)
        if value is None and field.default is None:
            continue
        if typing.get_origin(kind) is Literal and value not in typing.get_args(kind):
            raise CoraError(f"{field.name} is one of {', '.join(typing.get_args(kind))}, not {value!r}")
        if kind in (int, float, bool) and not isinstance(value, _NUMBERS.get(kind, bool)):
            raise CoraError(f"{field.name} must be of type {kind.__name__}, not {value!r}")
