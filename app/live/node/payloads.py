"""What a device sends, as named values: bare numbers, JSON, SenML (RFC 8428) or a smart meter's P1 telegram."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from typing import Literal, NamedTuple

import jsonpath
import msgspec
from fastcrc import crc16

from cora.common.errors import CoraError

_TIME_KEYS = ("last_seen", "time", "timestamp", "ts")
_MILLISECONDS_FROM = 1e11  # as seconds, this would be the year 5138
_SENML_VERSIONS = (*range(1, 11), 26)  # 26 is version 10 with the secondary units (RFC 9100)
_SENML_ABSOLUTE_FROM = 2**28  # smaller times count from now
_SENML_SUMS = {"": "", "W": "J", "kW": "kJ", "l/s": "l", "m3/s": "m3"}  # a sum is the value's integral over seconds

_DECIMAL_COMMA = re.compile(r"[-+]?(\d+,(?!\d{3}$)|0,|\d{4,},)\d+")  # 1,234 may be a thousand
_STRING_OR_BARE_NAN = re.compile(r'("(?:\\.|[^"\\])*+"?)|-?\b(?:nan|inf|infinity)\b', re.IGNORECASE)
_BETWEEN_CELLS = re.compile(r"\s*;\s*|,?\s+,?")
_BEFORE_A_UNIT = re.compile(r"(?<=\d) (?=[^\d+.,;-])")
_P1_CHECKED = re.compile(r"(/[^!]*!)([0-9A-Fa-f]{1,4})$", re.MULTILINE)  # before DSMR 4 there is no checksum
# DSMR 2 and 3 put the unit first, and the count on a line of its own.
_P1_OLD_GAS = re.compile(r"\((\w+)\)\n\(([\d.]+)\)")
_P1_LINE = re.compile(r"^((?:\d+-\d+:)?\d+\.\d+\.\d+)(?:\*255)?(?:\([^()\n]*\))*\((-?[\d.]+)\*(\w+)\)$", re.MULTILINE)

_IS_QUERY = re.compile(r"""[*?'"]|\.\.|\[[^\]]*[:,]""")


class Unreadable(CoraError):
    """A message that gives no reading. The text holds no value from it, as it goes into the log."""


class Stamp(NamedTuple):
    """A device's own time. A local one is read as if it were UTC, and a relative one counts from now."""

    kind: Literal["utc", "local", "relative", "unreadable"]
    seconds: float = 0.0
    text: str = ""


class Found(NamedTuple):
    name: str
    value: object
    unit: str = ""
    sum: Found | None = None  # a SenML record may have one beside its value


def number(value: object) -> float | None:
    """None for all but a finite number, or the text of one."""
    if isinstance(value, str) and _DECIMAL_COMMA.fullmatch(value):
        value = value.replace(",", ".")
    if isinstance(value, int | float | str) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            return float(value) if math.isfinite(float(value)) else None
    return None


class Path:
    """JSONPath (RFC 9535), or just names and indices between dots."""

    def __init__(self, text: str) -> None:
        self.text = text
        steps = re.findall(r"[^.\[\]]+", text.removeprefix("$"))
        self.dotted = ".".join(steps).casefold()
        if _IS_QUERY.search(text):
            query = text if text.startswith("$") else "$" + ("" if text.startswith(("[", ".")) else ".") + text
        else:
            query = "$" + "".join(map(self._selector, steps))
        try:
            self.query = jsonpath.compile(query)
        except jsonpath.JSONPathError as error:
            raise CoraError(f"--path {text} is no JSONPath: {error.args[0]}") from None

    @classmethod
    def of_name(cls, name: str) -> Path:
        """A channel's name is one key, if it would not be a plain path."""
        if not _IS_QUERY.search(name):
            return cls(name)
        path = cls(f"$[{json.dumps(name)}]")
        path.text, path.dotted = name, name.casefold()
        return path

    @staticmethod
    def _selector(step: str) -> str:
        return f"[{step}]" if re.fullmatch(r"0|-?[1-9]\d{0,8}", step) else f"[{json.dumps(step)}]"


class Snapshot:
    """Values that were measured at one time, each under its name."""

    def __init__(self, values: list[Found], stamp: Stamp | None = None) -> None:
        self.values, self.stamp = values, stamp

    def find(self, path: Path) -> list[Found]:
        """By its whole name, or by that name's end: SenML puts the device's name before a colon or a slash."""
        wanted = path.text.casefold()
        whole = [each for each in self.values if each.name.casefold() == wanted]
        ending = re.compile(rf"[-:/._]{re.escape(wanted)}$")
        return whole or [each for each in self.values if ending.search(each.name.casefold())]

    def names(self) -> list[str]:
        return [each.name for each in self.values]


class _AnyCase(dict[str, object]):
    def __missing__(self, key: str) -> object:
        for name, value in self.items():
            if name.casefold() == key.casefold():
                return value
        raise KeyError(key)


class _Document(Snapshot):
    def __init__(self, document: _AnyCase | list[object]) -> None:
        super().__init__([], _stamp_in(document) if isinstance(document, dict) else None)
        self._document = document

    def _matches(self, query: jsonpath.JSONPath | jsonpath.CompoundJSONPath) -> Iterator[Found]:
        try:
            for match in query.finditer(self._document):
                yield Found(".".join(map(str, match.parts)), match.obj, self._unit(match))
        except jsonpath.JSONPathError as error:
            raise Unreadable(f"the JSON cannot be searched: {error.args[0]}") from None

    def _unit(self, match: jsonpath.JSONPathMatch) -> str:
        key = str(match.parts[-1]).casefold() if match.parts else ""
        holder = match.parent.obj if match.parent else None
        if key == "value" and isinstance(holder, dict):
            return str(holder.get("unit") or "")
        if key in ("temperature", "dewpoint") and isinstance(self._document, dict):
            return str(self._document.get("TempUnit") or "")  # Tasmota's
        return ""

    @cached_property
    def _everything(self) -> list[Found]:
        return list(self._matches(jsonpath.compile("$..*")))

    def find(self, path: Path) -> list[Found]:
        # A key may itself hold a dot, like PM2.5.
        wanted = path.dotted, path.text.casefold()
        return list(self._matches(path.query)) or [each for each in self._everything if each.name.casefold() in wanted]

    def names(self) -> list[str]:
        return [each.name for each in self._everything if number(each.value) is not None]


def _stamp_in(document: _AnyCase) -> Stamp | None:
    for key in _TIME_KEYS:
        with suppress(KeyError):
            if (given := document[key]) is not None:
                return _stamp(given)
    return None


def _stamp(given: object) -> Stamp:
    if (seconds := number(given)) is not None:
        return Stamp("utc", seconds / 1000 if seconds >= _MILLISECONDS_FROM else seconds)
    try:
        moment = datetime.fromisoformat(str(given))
    except ValueError:
        return Stamp("unreadable", text=str(given))
    return Stamp("utc", moment.timestamp()) if moment.tzinfo else Stamp("local", moment.replace(tzinfo=UTC).timestamp())


class _SenmlFields(msgspec.Struct):
    bver: int = 10
    bn: str = ""
    bt: float = 0.0
    bu: str = ""
    bv: float = 0.0
    bs: float = 0.0
    n: str = ""
    t: float = 0.0
    u: str = ""
    v: float | None = None
    s: float | None = None


def _senml(pack: list[_AnyCase]) -> list[Snapshot]:
    base: dict[str, object] = {}
    by_time: defaultdict[float, list[Found]] = defaultdict(list)
    for entry in pack:
        if any(label.endswith("_") for label in entry):
            raise Unreadable("the SenML pack has a field that must be understood, and Cora does not know it")
        base |= {label: entry[label] for label in ("bver", "bn", "bt", "bu", "bv", "bs") if label in entry}
        try:
            fields = msgspec.convert(base | entry, _SenmlFields, strict=False)
        except msgspec.ValidationError as error:
            raise Unreadable(f"the SenML pack is malformed: {error}") from None
        if fields.bver not in _SENML_VERSIONS:
            raise Unreadable(f"the SenML pack has version {fields.bver}, and Cora reads version 10")
        if (time := number(fields.bt + fields.t)) is None:
            raise Unreadable("the SenML pack has an impossible time")
        name, unit = fields.bn + fields.n, fields.u or fields.bu
        summed = None if fields.s is None else Found(name, fields.bs + fields.s, _SENML_SUMS.get(unit, unit))
        if fields.v is not None:
            by_time[time].append(Found(name, fields.bv + fields.v, unit, summed if unit in _SENML_SUMS else None))
        elif summed:
            by_time[time].append(summed)
    return [
        Snapshot(by_time[time], Stamp("utc" if time >= _SENML_ABSOLUTE_FROM else "relative", time))
        for time in sorted(by_time)
    ]


def _is_senml(entries: list[object]) -> bool:
    records = [each for each in entries if isinstance(each, dict)]
    return len(records) == len(entries) and any("v" in each or {"n", "s"} <= each.keys() for each in records)


def _p1_registers(text: str) -> list[Found]:
    """The checksum is over the lines as the meter ended them, whatever a gateway has made of that."""
    checked = _P1_CHECKED.match(text, max(0, text.find("/")))
    if checked and crc16.arc(checked[1].replace("\n", "\r\n").encode()) != int(checked[2], 16):
        raise Unreadable("the P1 telegram fails its checksum")
    return [Found(*line) for line in _P1_LINE.findall(_P1_OLD_GAS.sub(r"(\2*\1)", text))]


def records(text: str) -> list[Snapshot] | None:
    """Oldest first. None if the text gives its values no names."""
    if not text.startswith(("{", "[")):
        registers = _p1_registers("\n".join(text.splitlines()))
        return [Snapshot(registers)] if registers else None
    try:
        # Firmware written in C prints a failed sensor as nan, and its other sensors still count.
        document = json.loads(_STRING_OR_BARE_NAN.sub(lambda match: match[1] or "null", text), object_hook=_AnyCase)
    except ValueError, RecursionError:
        raise Unreadable("the message is not valid JSON") from None
    return _senml(document) if isinstance(document, list) and _is_senml(document) else [_Document(document)]


def bare_cells(text: str, count: int) -> list[str]:
    """`count` readings between spaces, semicolons or commas."""
    text = " ".join(text.split())
    cells = _BETWEEN_CELLS.split(text)
    if len(cells) != count:
        cells = _BETWEEN_CELLS.split(_BEFORE_A_UNIT.sub("", text))
    if len(cells) != count:
        if any(re.fullmatch(r"[-+]?\d+,\d+", cell) for cell in cells):
            raise Unreadable("a comma here may be a decimal comma; put a space or a semicolon between readings")
        cells = [part for cell in cells for part in cell.split(",")]
    if len(cells) != count:
        raise Unreadable(f"the message is neither JSON nor {count} number(s)")
    return cells
