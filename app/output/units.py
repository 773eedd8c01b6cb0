"""Amounts as people read them."""


def _scaled(value: float, units: dict[str, float]) -> str:
    unit, step = next((each for each in units.items() if value >= each[1]), list(units.items())[-1])
    return f"{value / step:,.0f} {unit}" if value >= 100 * step else f"{value / step:.3g} {unit}"


def duration(seconds: float) -> str:
    return _scaled(seconds, {"s": 1, "ms": 1e-3, "µs": 1e-6})


def size(count: float) -> str:
    return _scaled(count, {"GB": 1e9, "MB": 1e6, "kB": 1e3, "B": 1})
