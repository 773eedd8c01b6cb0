"""The units that devices name, and the conversions between them."""

import unicodedata
from typing import NamedTuple


class _Unit(NamedTuple):
    quantity: str
    size: float
    zero: float = 0.0  # its value at the zero of the quantity's first unit


_SPELLINGS = {
    "Cel °C degC C": _Unit("temperature", 1),
    "K": _Unit("temperature", 1, 273.15),
    "degF °F F Far [degF]": _Unit("temperature", 5 / 9, 32),
    "J": _Unit("energy", 1),
    "Wh": _Unit("energy", 3600),
    "kWh": _Unit("energy", 3.6e6),
    "MWh": _Unit("energy", 3.6e9),
    "GJ": _Unit("energy", 1e9),
    "W": _Unit("power", 1),
    "kW": _Unit("power", 1000),
    "l L": _Unit("volume", 1),
    "m3": _Unit("volume", 1000),
    "Pa": _Unit("pressure", 1),
    "hPa mbar": _Unit("pressure", 100),
    "kPa": _Unit("pressure", 1000),
    "% %RH /100": _Unit("ratio", 1),
    "/": _Unit("ratio", 100),
    "ppm": _Unit("ratio", 1e-4),
}
_UNITS = {name: unit for names, unit in _SPELLINGS.items() for name in names.split()}


def _plain(unit: str) -> str:
    """µg/m³ as ug/m3."""
    return unicodedata.normalize("NFKC", unit).replace("\N{GREEK SMALL LETTER MU}", "u")


def convert(value: float, unit: str, wanted: str) -> float | None:
    """None if the two units do not measure the same thing."""
    source, target = _UNITS.get(_plain(unit)), _UNITS.get(_plain(wanted))
    if _plain(unit) == _plain(wanted) or (source and source == target):
        return value
    if not source or not target or source.quantity != target.quantity:
        return None
    return (value - source.zero) * source.size / target.size + target.zero


def is_easily_mistaken(unit: str) -> bool:
    """Kelvin, Fahrenheit and coordinates are seldom what a channel that names no unit holds."""
    return unit in ("lat", "lon") or (unit in _UNITS and _UNITS[unit].zero != 0)
