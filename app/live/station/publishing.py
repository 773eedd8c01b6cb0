"""`cora station --publish`: results as JSON over MQTT, and as sensors that Home Assistant discovers."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from urllib.parse import quote

import msgspec

from cora.aggregation.task import Channel
from cora.basestation.results import Row
from cora.common.files import write_file
from cora.common.units import convert
from cora.live.connection import DISCOVERY, Connection
from cora.live.files.folder import Folder
from cora.live.files.store import Store
from cora.live.station.results import to_table
from cora.output.tables import to_json

_MAX_PAST_ROWS = 1000  # of a long gap
_SILENT_INTERVALS, _SILENT_SECONDS = 3, 30  # after both, Home Assistant shows a sensor as unavailable
# In Home Assistant's spelling. It refuses a sensor whose class does not fit its unit, so other units get no class.
_LEVEL_CLASSES = {
    "temperature": ("°C", "°F", "K"),
    "power": ("mW", "W", "kW", "MW", "GW"),
    "voltage": ("mV", "V", "kV"),
    "current": ("mA", "A"),
    "pressure": ("Pa", "hPa", "kPa"),
}
_METER_CLASSES = {"energy": ("J", "kJ", "GJ", "Wh", "kWh", "MWh"), "water": ("L", "m³")}

_Config = dict[str, object]


class Publisher:
    """It publishes nothing until it is `connected`."""

    def __init__(self, folder: Folder, store: Store) -> None:
        self._terms, self._topic, self._interval = folder.terms, folder.topics.results, folder.interval
        self._channels = {channel.name: channel for channel in folder.terms.task.channels}
        self._retained_file = folder.path / "retained.txt"
        self._connection: Connection | None = None
        self._announced: set[str] = set()  # the topics of the last rows
        self._cumulative = defaultdict(Decimal, store.totals() if folder.plan.meters else {})

    def connected(self, connection: Connection, latest: Sequence[Row]) -> None:
        """The broker may have lost what it retained."""
        self._connection, self._announced = connection, set()
        self.publish([], latest)

    def publish(self, rows: Sequence[Row], latest: Sequence[Row]) -> None:
        """`rows` have just been stored. They may be of a late round, before the `latest`, in place of withheld ones."""
        for row in rows:
            self._cumulative[row.label, row.group] += Decimal(str(row.total or 0))
        if not (connection := self._connection):
            return
        groups = "", *self._terms.task.groups
        latest = [row for row in latest if row.channel in self._channels and row.group in groups]
        if latest:
            self._announce(connection, latest)
        for payload in self._payloads(rows[-len(latest) - _MAX_PAST_ROWS :]):
            connection.publish(self._topic, payload)
        cumulative = [self._cumulative_of(row) for row in latest]
        for row, payload in zip(latest, self._payloads(latest, cumulative=cumulative), strict=True):
            connection.publish(self._last_topic(row), payload, retain=True)

    def _cumulative_of(self, row: Row) -> float | None:
        return float(self._cumulative[row.label, row.group]) if self._channels[row.channel].is_meter else None

    def _payloads(self, rows: Sequence[Row], **more: object) -> list[bytes]:
        return to_json(to_table(rows).assign(**more), fractions=bool(self._interval % 1)) if rows else []

    def _last_topic(self, row: Row) -> str:
        names = [row.label, row.group] if row.group else [row.label]
        return "/".join([self._topic, *(quote(name, safe="") for name in names)])

    def _announce(self, connection: Connection, latest: Sequence[Row]) -> None:
        """Also clears what earlier terms have left at the broker. A vector's elements are no sensors."""
        topics = set(map(self._last_topic, latest))
        if topics == self._announced:
            return
        self._announced = topics
        configs = {topic: config for row in latest if row.entry is None for topic, config in self._entities(row)}
        current = topics | configs.keys()
        earlier = set(self._retained_file.read_text().split()) if self._retained_file.exists() else set()
        if current - earlier:
            with suppress(OSError):  # a full disk is named when the state cannot be stored
                write_file(self._retained_file, "\n".join(sorted(earlier | current)).encode(), replace=True)
        for topic in sorted(earlier - current, key=lambda topic: not topic.startswith(DISCOVERY)):  # entities first
            connection.publish(topic, b"", retain=True)
        for topic, config in configs.items():
            connection.publish(topic, msgspec.json.encode(config), retain=True)

    def _entities(self, row: Row) -> Iterator[tuple[str, _Config]]:
        device, channel = f"cora_{self._terms.id}", self._channels[row.channel]
        silence = math.ceil(_SILENT_INTERVALS * self._interval) + _SILENT_SECONDS
        age = "as_timestamp(now()) - as_timestamp(value_json['time'])"
        shared: _Config = {
            "state_topic": self._last_topic(row),
            "expire_after": silence,
            # That counts from a row's arrival, and a retained one arrives anew after each restart.
            "availability_topic": self._last_topic(row),
            "availability_template": f"{{{{ 'online' if {age} < {silence} else 'offline' }}}}",
            "device": {"identifiers": [device], "name": f"Cora {self._terms.id[:6]}"},
            "origin": {"name": "Cora"},
        }
        for column, config in _columns(channel).items():
            # A sum that goes on in another unit must be another sensor, or its statistics would leap.
            names = [row.label, row.group, channel.unit] if column == "cumulative" else [row.label, row.group]
            # An id may hold only letters, digits, _ and -, and a name anything.
            series = hashlib.sha256(msgspec.json.encode(names)).hexdigest()[:12]
            component = "binary_sensor" if column == "alarm" else "sensor"
            named = {
                "name": " ".join(filter(None, [row.group, row.label, column])),
                "unique_id": f"{device}_{series}_{column}",
                "value_template": f"{{{{ value_json['{column}'] }}}}",
            }
            yield f"{DISCOVERY}/{component}/{device}/{series}_{column}/config", shared | named | config


def _quantity(channel: Channel, classes: dict[str, tuple[str, ...]]) -> _Config:
    for name, units in classes.items():
        for unit in units:
            if convert(1, channel.unit, unit) == 1:
                is_gas = name == "water" and "gas" in channel.name.casefold()
                return {"unit_of_measurement": unit, "device_class": "gas" if is_gas else name}
    return {"unit_of_measurement": channel.unit or None}


def _columns(channel: Channel) -> dict[str, _Config]:
    level = _quantity(channel, _LEVEL_CLASSES) | {"state_class": "measurement"}
    columns: dict[str, _Config] = {
        "estimate": level,
        "total": level | {"enabled_by_default": channel.is_meter},  # it means nothing for warmth
        "count": {"state_class": "measurement", "entity_category": "diagnostic"},
        "status": {"entity_category": "diagnostic"},
        "alarm": {"device_class": "problem", "payload_on": "1", "payload_off": "0"},
    }
    if channel.is_meter:
        columns["cumulative"] = _quantity(channel, _METER_CLASSES) | {"state_class": "total"}
    return columns
