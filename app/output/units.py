"""Amounts as people read them."""

from matplotlib.ticker import EngFormatter
from rich.filesize import decimal

_SECONDS = EngFormatter("s")


def duration(seconds: float) -> str:
    if seconds >= 100:  # nobody counts in kiloseconds
        return f"{seconds:,.0f} s"
    return _SECONDS(float(f"{seconds:.3g}"))


def size(count: float) -> str:
    return decimal(round(count))
