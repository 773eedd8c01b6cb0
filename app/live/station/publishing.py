"""`cora station --publish`: results as JSON over MQTT, and as sensors that Home Assistant discovers."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from cora.aggregation.task import Channel
from cora.basestation.results import Row
from cora.live.connection import Connection
from cora.live.files.documents import Broker
from cora.live.files.folder import Folder
from cora.live.station.results import with_causes
from cora.live.topics import DISCOVERY
from cora.output.tables import to_json

_MAX_PAST_ROWS = 1000  # of a long gap
_SILENT_INTERVALS, _SILENT_SECONDS = 3, 30  # after both, Home Assistant shows a sensor as unavailable
# Home Assistant refuses a sensor whose class does not fit its unit, so any other unit goes without a class.
_LEVEL_CLASSES = {"°C": "temperature", "°F": "temperature", "W": "power", "kW": "power", "V": "voltage"}
_AMOUNT_CLASSES = {"Wh": "energy", "kWh": "energy", "MWh": "energy"}

_Config = dict[str, object]


class OwnBroker(NamedTuple):
    """One that the station's owner trusts with results."""

    broker: Broker
    login: tuple[str, str] | None


class Publisher:
    def __init__(self, folder: Folder) -> None:
        self._terms, self._topic, self._interval = folder.terms, folder.topics.results, folder.interval
        self._channels = {channel.name: channel for channel in folder.terms.task.channels}

    def catch_up(self, connection: Connection, latest: Sequence[Row]) -> None:
        """After connecting, since the broker may have lost what it retained."""
        self._discover(connection, latest)
        for row, payload in zip(latest, self._payloads(latest), strict=True):
            connection.publish(self._last_topic(row), payload, retain=True)

    def publish(self, connection: Connection, rows: Sequence[Row], latest: Sequence[Row], first: bool) -> None:
        """`rows` are new, but may be of a late round, before the `latest`."""
        if first:
            self._discover(connection, latest)
        for payload in self._payloads(rows[-len(latest) - _MAX_PAST_ROWS :]):
            connection.publish(self._topic, payload)
        for row, payload in zip(latest, self._payloads(latest), strict=True):
            connection.publish(self._last_topic(row), payload, retain=True)

    def _payloads(self, rows: Sequence[Row]) -> list[bytes]:
        return to_json(with_causes(rows), fractions=bool(self._interval % 1)) if rows else []

    def _last_topic(self, row: Row) -> str:
        names = [row.label, row.group] if row.group else [row.label]
        return "/".join([self._topic, *(quote(name, safe="") for name in names)])

    def _discover(self, connection: Connection, latest: Sequence[Row]) -> None:
        """A vector's elements are no sensors."""
        for row in latest:
            if row.label in self._channels:
                for topic, config in self._entities(row):
                    connection.publish(topic, msgspec.json.encode(config), retain=True)

    def _entities(self, row: Row) -> Iterator[tuple[str, _Config]]:
        device = f"cora_{self._terms.id}"
        # An id may hold only letters, digits, _ and -, and a name anything.
        series = hashlib.sha256(msgspec.json.encode([row.label, row.group])).hexdigest()[:12]
        shared: _Config = {
            "state_topic": self._last_topic(row),
            "expire_after": math.ceil(_SILENT_INTERVALS * self._interval) + _SILENT_SECONDS,
            "device": {"identifiers": [device], "name": f"Cora {self._terms.id[:6]}"},
            "origin": {"name": "Cora"},
        }
        for column, config in self._columns(self._channels[row.label]).items():
            component = "binary_sensor" if column == "alarm" else "sensor"
            named = {
                "name": " ".join(filter(None, [row.group, row.label, column])),
                "unique_id": f"{device}_{series}_{column}",
                "value_template": f"{{{{ value_json['{column}'] }}}}",
            }
            yield f"{DISCOVERY}/{component}/{device}/{series}_{column}/config", shared | named | config

    def _columns(self, channel: Channel) -> dict[str, _Config]:
        unit = self._terms.task.units.get(channel.name)
        level: _Config = {
            "state_class": "measurement",
            "unit_of_measurement": unit,
            "device_class": _LEVEL_CLASSES.get(unit or ""),
        }
        if channel.kind == "level":
            total = level | {"enabled_by_default": False}  # it means something for power, and nothing for warmth
        else:
            # Each round starts the sensor anew, so Home Assistant's statistics add up the rounds.
            total = {
                "state_class": "total",
                "unit_of_measurement": unit,
                "device_class": _AMOUNT_CLASSES.get(unit or ""),
                "last_reset_value_template": "{{ value_json['time'] }}",
            }
        return {
            "estimate": level,
            "total": total,
            "count": {"state_class": "measurement", "entity_category": "diagnostic"},
            "status": {"entity_category": "diagnostic"},
            "alarm": {"device_class": "problem", "payload_on": "1", "payload_off": "0"},
        }
