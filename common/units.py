"""The units that devices and logs name, the conversions between them, and amounts as people read them."""

import unicodedata
from collections.abc import Collection, Sequence
from typing import NamedTuple

lazy import humanize
lazy from rich.filesize import decimal


class _Unit(NamedTuple):
    quantity: str
    size: float
    zero: float = 0.0  # its value at the zero of the quantity's first unit


_RATES = "Hz", "B/s", "b/s", "bps"
_SPELLINGS = {
    "Cel °C degC C": _Unit("temperature", 1),
    "K": _Unit("temperature", 1, 273.15),
    "degF °F F Far [degF]": _Unit("temperature", 5 / 9, 32),
    "J": _Unit("energy", 1),
    "kJ": _Unit("energy", 1000),
    "Wh WH": _Unit("energy", 3600),
    "kWh KWH kwh KWh": _Unit("energy", 3.6e6),
    "MWh": _Unit("energy", 3.6e9),
    "GJ": _Unit("energy", 1e9),
    "W": _Unit("power", 1),
    "mW": _Unit("power", 1e-3),
    "kW": _Unit("power", 1000),
    "MW": _Unit("power", 1e6),
    "GW": _Unit("power", 1e9),
    "V": _Unit("voltage", 1),
    "mV": _Unit("voltage", 1e-3),
    "kV": _Unit("voltage", 1000),
    "A": _Unit("current", 1),
    "mA": _Unit("current", 1e-3),
    "s": _Unit("time", 1),
    "ns": _Unit("time", 1e-9),
    "us": _Unit("time", 1e-6),
    "ms": _Unit("time", 1e-3),
    "min mins": _Unit("time", 60),
    "h hour hours": _Unit("time", 3600),
    "B": _Unit("data", 1),
    **{f"{prefix}B": _Unit("data", 1000**power) for power, prefix in enumerate("kMGT", 1)},
    **{f"{prefix}iB": _Unit("data", 1024**power) for power, prefix in enumerate("KMGT", 1)},
    **{f"{prefix}{base}": _Unit(base, 1000**power) for base in _RATES for power, prefix in enumerate(["", *"kMGT"])},
    "m/s": _Unit("speed", 1),
    "km/h": _Unit("speed", 1 / 3.6),
    "mph": _Unit("speed", 0.44704),
    "ug/m3": _Unit("concentration", 1),
    "mg/m3": _Unit("concentration", 1000),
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


def is_known(unit: str) -> bool:
    return _plain(unit) in _UNITS


def convert(value: float, unit: str, wanted: str) -> float | None:
    """None if the two units do not measure the same thing."""
    source, target = _UNITS.get(_plain(unit)), _UNITS.get(_plain(wanted))
    if _plain(unit) == _plain(wanted) or (source and source == target):
        return value
    if not source or not target or source.quantity != target.quantity:
        return None
    return (value - source.zero) * source.size / target.size + target.zero


def common_unit(unit: str, others: Collection[str]) -> str:
    """Of these units, the one that all of `unit`'s quantity convert to. Ratios are of too many things to have one."""
    own = _UNITS.get(_plain(unit))
    if not own or own.quantity == "ratio":
        return unit
    spelt = {_plain(each): each for each in (unit, *others)}
    return next(spelt[name] for name, each in _UNITS.items() if name in spelt and each.quantity == own.quantity)


def is_easily_mistaken(unit: str) -> bool:
    """Kelvin, Fahrenheit and coordinates are seldom what a channel that names no unit holds."""
    return unit in ("lat", "lon") or (unit in _UNITS and _UNITS[unit].zero != 0)


def duration(seconds: float) -> str:
    """Three digits below a minute, as in 12.3 µs, and whole seconds from there on, as in 15 minutes."""
    if seconds >= 60:
        return humanize.precisedelta(round(seconds))
    rounded = float(f"{seconds:.3g}")
    for unit, length in ("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9):
        if rounded >= length:
            return f"{rounded / length:g} {unit}"
    return f"{rounded:g} s"


def first_few(names: Sequence[str], most: int = 10) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def size(count: float) -> str:
    return decimal(round(count))
