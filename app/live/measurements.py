"""Readings out of what a device or a command prints: bare numbers, JSON, or SenML."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from cora.common.errors import CoraError

MAX_BYTES = 65_536

_STAMPS = ("time", "timestamp", "last_seen")


class Measurement(NamedTuple):
    values: dict[int, float]  # by channel; empty if the text held no reading
    stamp: Any = None  # the device's own time


def _number(value: Any) -> float | None:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return None if math.isnan(number) else number


def _from_senml(records: list[dict[str, Any]]) -> dict[str, Any]:
    """Each name's latest value, under its own name and its full one (RFC 8428)."""
    base: dict[str, Any] = {}
    timed = []
    for record in records:
        base |= {key: record[key] for key in ("bn", "bt", "bv") if key in record}
        if (value := _number(record.get("v"))) is not None:
            time = (_number(base.get("bt")) or 0) + (_number(record.get("t")) or 0)
            full = f"{base.get('bn', '')}{record.get('n', '')}"
            value += _number(base.get("bv")) or 0
            timed.append((time, {full: value, re.split("[:/]", full)[-1]: value, str(record.get("n", full)): value}))
    timed.sort(key=lambda each: each[0])
    flat = {name: value for _, names in timed for name, value in names.items()}
    return flat | ({"time": timed[-1][0]} if timed and timed[-1][0] >= 2**28 else {})  # smaller times are relative


def _follow(document: Any, path: str) -> Any:
    if isinstance(document, dict) and path in document:
        return document[path]
    for step in re.findall(r"[^.\[\]]+", path.removeprefix("$")):
        if isinstance(document, list) and re.fullmatch(r"-?\d+", step) and -len(document) <= int(step) < len(document):
            document = document[int(step)]
        elif isinstance(document, dict):
            document = document.get(
                step, {key.casefold(): value for key, value in document.items()}.get(step.casefold())
            )
        else:
            return None
    return document


class Reader:
    """`paths` are `CHANNEL=a.b`, or just `a.b` for a task of one channel. A channel's default path is its name."""

    def __init__(self, channels: Sequence[str], paths: Sequence[str] = ()) -> None:
        self._paths = dict(enumerate(channels))
        for given in paths:
            name, _, path = given.rpartition("=")
            if name not in channels and (name or len(channels) > 1):
                raise CoraError(f"--path takes CHANNEL=PATH, for one of {', '.join(channels)}; not {given!r}")
            self._paths[channels.index(name) if name else 0] = path

    def __call__(self, text: bytes) -> Measurement:
        text = text.strip() if len(text) <= MAX_BYTES else b""
        if text[:1] not in (b"{", b"["):
            cells = re.split(rb"\s*[,;]\s*|\s+", text)
            return self._known(cells if len(cells) == len(self._paths) else [])
        try:
            document = msgspec.json.decode(text)
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
            return Measurement({})
        if isinstance(document, list) and all(isinstance(each, dict) for each in document):
            document = _from_senml(document) or document
        stamp = next(filter(None, (_follow(document, name) for name in _STAMPS)), None)
        return self._known([_follow(document, path) for path in self._paths.values()])._replace(stamp=stamp)

    @staticmethod
    def _known(cells: Sequence[Any]) -> Measurement:
        numbers = enumerate(map(_number, cells))
        return Measurement({channel: number for channel, number in numbers if number is not None})
