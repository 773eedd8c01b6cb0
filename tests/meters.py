"""Simulated electricity meters, which send what the real ones do. Their channel is `energy`, in kWh."""

import json
import time
from datetime import UTC, datetime
from decimal import Decimal


class Tasmota:
    """A plug's telemetry: one register, and local time without a zone."""

    def __init__(self, name, total="514.153"):
        self.topic, self.total = f"tele/{name}/SENSOR", Decimal(total)
        self.options = ["--topic", self.topic, "--path", "energy=ENERGY.Total"]

    def use(self, kwh):
        self.total += Decimal(str(kwh))

    def payload(self, total=None):
        """With `total`, it sends that instead of the truth."""
        shown = float(self.total if total is None else total)
        energy = {"TotalStartTime": "2024-03-20T15:20:48", "Total": shown, "Period": 0, "Power": 56, "Voltage": 234}
        return json.dumps(
            {"Time": datetime.fromtimestamp(time.time()).isoformat(timespec="seconds"), "ENERGY": energy}
        ).encode()


class Dsmr:
    """DSMR-reader's JSON telegram: a register for each of two tariffs, as text. The tariff changes with each use."""

    def __init__(self, name, registers=("13658.117", "11190.901")):
        self.topic, self._registers, self._tariff = f"dsmr/{name}/json", [*map(Decimal, registers)], 0
        self.options = ["--topic", self.topic]
        self.options += ["--path", "energy=electricity_delivered_1", "--path", "energy=electricity_delivered_2"]

    @property
    def total(self):
        return sum(self._registers)

    def use(self, kwh):
        self._registers[self._tariff] += Decimal(str(kwh))
        self._tariff = 1 - self._tariff

    def payload(self):
        telegram = {
            "timestamp": datetime.fromtimestamp(time.time(), UTC).isoformat(timespec="seconds"),
            "electricity_delivered_1": f"{self._registers[0]:.3f}",
            "electricity_returned_1": "0.000",
            "electricity_delivered_2": f"{self._registers[1]:.3f}",
            "electricity_returned_2": "0.000",
            "electricity_currently_delivered": "0.430",
            "phase_currently_delivered_l2": None,
        }
        return json.dumps(telegram).encode()
