"""Which of the values in a message belong to which channel, and in what unit."""

import functools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from paho.mqtt.client import topic_matches_sub

from cora.aggregation.task import Channel
from cora.common import units
from cora.common.errors import CoraError
from cora.live.node import payloads
from cora.live.node.payloads import Found, Path, Snapshot, Stamp, Unreadable, number
from cora.protocols.categories import codes

Reading = float | list[float]

_MAX_BYTES = 65_536
_BYTES_PER_ELEMENT = 32  # more, for a vector
_MAX_KEYS = 60  # that are remembered, to show beside a path that finds nothing
_MAX_KEY_LENGTH = 80
_MINUS = re.compile(r" - (?![^\[]*\])")  # between two paths, and not within brackets
_WITH_UNIT = re.compile(r"([-+]?[\d.,]+) ?(\S+)")
_TOPIC_FILTER = re.compile(r"(([^+#/]*|\+)/)*([^+#/]*|[+#])")

NAMES_A_CHANNEL = re.compile(r"[^\[]*=")  # an option that begins with CHANNEL=; a JSONPath has its = in brackets


class Value(NamedTuple):
    channel: str
    reading: Reading
    path: str = ""  # with `place`, it tells a counter's registers apart
    place: str = ""


class Measurement(NamedTuple):
    values: list[Value]
    stamp: Stamp | None = None


@dataclass
class Lookup:
    """Where one channel's readings are."""

    channel: Channel
    paths: list[Path]
    subtracted: set[str]  # of these paths
    topics: list[str]  # that are this channel's alone
    unit: str
    scale: float
    unfound: set[str] = field(default_factory=set)  # paths that have been tried, and have never given a value
    found: set[str] = field(default_factory=set)
    units_sent: set[str] = field(default_factory=set)

    def number(self, value: object) -> float | None:
        """A category's name stands for a number."""
        return self._codes.get(str(value).strip().casefold(), number(value)) if self._codes else number(value)

    def sign(self, path: str) -> int:
        return -1 if path in self.subtracted else 1

    @functools.cached_property
    def _codes(self) -> dict[str, float]:
        return codes(self.channel.categories)

    def note(self, path: Path, *, found: bool) -> None:
        (self.found if found else self.unfound).add(path.text)
        self.unfound -= self.found


def _by_channel(option: str, given: Sequence[str], names: Sequence[str]) -> dict[str, list[str]]:
    """Each is `CHANNEL=TEXT`, or just `TEXT` in a task of one channel."""
    form = "VALUE" if option == "fixed" else option.upper()
    chosen: dict[str, list[str]] = {name: [] for name in names}
    for each in given:
        name = next((name for name in names if each.startswith(f"{name}=")), None)
        if name is None and (len(names) > 1 or NAMES_A_CHANNEL.match(each)):
            raise CoraError(f"--{option} takes CHANNEL={form}, for one of {', '.join(names)}; not {each!r}")
        chosen[name or names[0]].append(each.removeprefix(f"{name}="))
    return chosen


def fixed_readings(given: Sequence[str], channels: Sequence[Channel]) -> dict[str, float]:
    """By channel, from `--fixed`."""
    texts, fixed = _by_channel("fixed", given, [channel.name for channel in channels]), {}
    for channel in channels:
        for text in texts[channel.name]:
            value = number(text)
            if value is None or channel.length or not channel.low <= value <= channel.high:
                raise CoraError(f"--fixed {channel.name} takes one number from {channel.low:g} to {channel.high:g}")
            fixed[channel.name] = value
    if len(fixed) == len(channels):
        raise CoraError("--fixed must leave a channel to measure; for a constant, use --command 'echo 20'")
    return fixed


class Reader:
    """Its arguments are the options of `cora node`."""

    def __init__(
        self,
        channels: Sequence[Channel],
        paths: Sequence[str] = (),
        topics: Sequence[str] = (),
        units: Sequence[str] = (),
        scales: Sequence[str] = (),
    ) -> None:
        names = [channel.name for channel in channels]
        bound = [topic for topic in topics if "=" in topic and topic.partition("=")[0] in names]
        self._shared_topics = [topic for topic in topics if topic not in bound]
        paths_of, topics_of = _by_channel("path", paths, names), _by_channel("topic", bound, names)
        units_of, scales_of = _by_channel("unit", units, names), _by_channel("scale", scales, names)
        self.lookups: list[Lookup] = []
        for channel in channels:
            name = channel.name
            scale = number(scales_of[name][-1]) if scales_of[name] else 1.0
            if not scale:
                raise CoraError(f"--scale takes a number other than 0, not {scales_of[name][-1]!r}")
            unit = units_of[name][-1] if units_of[name] else channel.unit
            differences = [_MINUS.split(text) for text in paths_of[name]]
            own_paths = [Path(text) for text in dict.fromkeys(chain(*differences))] or [Path.of_name(name)]
            subtracted = {text for _, *others in differences for text in others}
            self.lookups.append(Lookup(channel, own_paths, subtracted, topics_of[name], unit, scale))
        self.topics = list(dict.fromkeys(self._shared_topics + [each for own in topics_of.values() for each in own]))
        if not all(topic and _TOPIC_FILTER.fullmatch(topic) for topic in self.topics):
            raise CoraError("in a --topic, + stands for one whole level, and # for the rest")
        self.max_bytes = _MAX_BYTES + _BYTES_PER_ELEMENT * sum(channel.length or 0 for channel in channels)
        self.keys: dict[str, None] = {}  # that the device has sent numbers under, in their order

    def __call__(self, payload: bytes, topic: str = "") -> list[Measurement]:
        """Oldest first; only SenML gives more than one. Raises Unreadable if there is none."""
        if len(payload) > self.max_bytes:
            raise Unreadable(f"the message has more than {self.max_bytes:,} bytes")
        text, lookups = payload.decode("utf-8-sig", "replace").strip(), self._lookups_for(topic)
        records = payloads.records(text)
        if records is None:
            measurements = [Measurement(self._bare(text, lookups, topic))]
        else:
            measurements = [Measurement(self._named(record, lookups, topic), record.stamp) for record in records]
        if not any(each.values for each in measurements):
            raise Unreadable(f"the message has no number for {', '.join(each.channel.name for each in lookups)}")
        return [each for each in measurements if each.values]

    def _lookups_for(self, topic: str) -> list[Lookup]:
        def hears(lookup: Lookup) -> bool:
            return any(topic_matches_sub(each, topic) for each in lookup.topics or self._shared_topics)

        return [lookup for lookup in self.lookups if not topic or hears(lookup)]

    @staticmethod
    def _bare(text: str, lookups: list[Lookup], topic: str) -> list[Value]:
        cells = iter(payloads.bare_cells(text, sum(lookup.channel.length or 1 for lookup in lookups)))
        values = []
        for lookup in lookups:
            own = [_in_unit(Found("", next(cells)), lookup) for _ in range(lookup.channel.length or 1)]
            scaled = [each * lookup.scale for each in own if each is not None]
            if len(scaled) == len(own):
                values.append(Value(lookup.channel.name, scaled if lookup.channel.length else scaled[0], "", topic))
        return values

    def _named(self, record: Snapshot, lookups: list[Lookup], topic: str) -> list[Value]:
        values = []
        for lookup in lookups:
            name, own = lookup.channel.name, []
            for path in lookup.paths:
                found = _vector(record, path, lookup) if lookup.channel.length else _numbers(record, path, lookup)
                lookup.note(path, found=bool(found))
                own += [Value(name, reading, path.text, f"{topic} {place}") for place, reading in found.items()]
            if lookup.channel.kind != "level":
                values += own
            elif len({value.path for value in own}) < len(own):
                raise Unreadable(f"the path of {name} finds several values; choose one with --path")
            elif len(own) == len(lookup.paths):
                values.append(Value(name, _added(own, lookup)))
        if any(lookup.unfound for lookup in lookups):
            for key in record.names()[: _MAX_KEYS - len(self.keys)]:
                self.keys[key[:_MAX_KEY_LENGTH]] = None
        return values


def _added(values: list[Value], lookup: Lookup) -> Reading:
    signs = [lookup.sign(value.path) for value in values]
    rows = [value.reading if isinstance(value.reading, list) else [value.reading] for value in values]
    sums = [math.sumprod(signs, column) for column in zip(*rows, strict=True)]
    return sums if lookup.channel.length else sums[0]


def _numbers(record: Snapshot, path: Path, lookup: Lookup) -> dict[str, Reading]:
    """By their names in the message."""
    found = [each.sum if each.sum and lookup.channel.kind == "counter" else each for each in record.find(path)]
    return {each.name: value * lookup.scale for each in found if (value := _in_unit(each, lookup)) is not None}


def _in_unit(found: Found, lookup: Lookup) -> float | None:
    """None for all but a number, and for another quantity under the same name."""
    value, name = lookup.number(found.value), lookup.channel.name
    written = _WITH_UNIT.fullmatch(found.value[:_MAX_KEY_LENGTH]) if isinstance(found.value, str) else None
    if value is None and written and (units.is_known(written[2]) or written[2] == lookup.unit):
        value, found = number(written[1]), found._replace(unit=written[2])
    if value is None or not found.unit:
        return value
    if len(lookup.units_sent) < _MAX_KEYS:
        lookup.units_sent.add(found.unit[:_MAX_KEY_LENGTH])
    if lookup.unit:
        return units.convert(value, found.unit, lookup.unit)
    if len(lookup.units_sent) > 1 or units.is_easily_mistaken(found.unit):
        sent = ", ".join(sorted(lookup.units_sent))
        raise Unreadable(f"the device sends {name} in {sent}; give the channel's own unit with --unit {name}=UNIT")
    return value


def _vector(record: Snapshot, path: Path, lookup: Lookup) -> dict[str, Reading]:
    """A path may lead to an array, or to each of its elements."""
    found = record.find(path) or (record.find(Path("$")) if path.text == lookup.channel.name else [])
    elements = [each.value for each in found]
    if len(elements) == 1 and isinstance(elements[0], list):
        elements = elements[0]
    numbers = [value * lookup.scale for value in map(number, elements) if value is not None]
    if not numbers:
        return {}
    if not len(numbers) == len(elements) == lookup.channel.length:
        raise Unreadable(f"{lookup.channel.name} needs {lookup.channel.length} numbers, and {len(numbers)} came")
    return {"": numbers}
