"""Where a run's readings come from, and the range and resolution that they call for."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from msgspec.structs import replace

from cora.aggregation.settings import default_calibration
from cora.aggregation.task import MAX_MAGNITUDE, Channel
from cora.common.errors import CoraError
from cora.common.floats import Floats
from cora.nodes.fields import Field

MAX_SIMULATED = 100_000_000

_RANGE_FACTOR = 1000
_DIGITS = 13  # kept of the smallest reading, so that a mean keeps 9 even after cancellation
_DECLARED_DIGITS = 6
_MAX_DIGITS = 60
_FEW_LEVELS = 8


@dataclass(frozen=True)
class Source:
    times: Sequence[Any]
    sensors: Sequence[Any]
    channels: tuple[Channel, ...]
    readings: Callable[[int], Floats]  # for a round from 0: sensors by channels (by entries), NaN where missing
    truth: Floats | None = None  # the parameter behind simulated measurements
    shaped: bool = False  # whether a replay's options have been applied

    def array(self) -> Floats:
        """Rounds by sensors by channels. Beside vectors, a single number fills all entries of the further axis."""
        return np.array([self.readings(index) for index in range(len(self.times))])

    def within(self, limits: tuple[float, float] | None) -> Source:
        """With these limits for every channel, or else each channel's own extremes, in a few million steps."""
        channels, values = [], None if limits else self.array()
        for number, channel in enumerate(self.channels):
            low, high = limits or _extremes(np.asarray(values)[:, :, number])
            resolution = fitted_channel(channel.name, low, high, channel.resolution).resolution
            channels.append(replace(channel, low=low, high=high, resolution=resolution))
        return dataclasses.replace(self, channels=tuple(channels))

    @classmethod
    def of_array(cls, values: Floats, times: Sequence[Any], sensors: Sequence[Any], channels: Sequence[str]) -> Source:
        """From rounds by sensors by channels (by entries)."""
        derived = tuple(derive_channel(name, values[:, :, index]) for index, name in enumerate(channels))
        return cls(times, sensors, derived, values.__getitem__)

    @classmethod
    def of_field(cls, field: Field, rounds: int, channels: int = 1, length: int | None = None) -> Source:
        """With a `length`, each entry of a vector is a field of its own."""
        if rounds < 1:
            raise CoraError("a simulation needs at least one round")
        if max(field.nodes, rounds) * channels * (length or 1) > MAX_SIMULATED:
            raise CoraError(
                f"a simulation is held in memory, so it has at most {MAX_SIMULATED:,} nodes or rounds, times channels"
            )
        names = channel_names(channels)
        resolution = 10.0 ** (math.floor(math.log10(field.sigma)) - 9)
        widened = (_widened(name, *field.bounds(), resolution, field.sigma / 1000) for name in names)
        terms = tuple(replace(channel, length=length) for channel in widened)

        def readings(round_number: int) -> Floats:
            return np.stack([field.readings(round_number, name) for name in names], axis=1)

        def vectors(round_number: int) -> Floats:
            entries = [[field.readings(round_number, f"{name}[{at}]") for at in range(length or 0)] for name in names]
            return np.moveaxis(np.array(entries), -1, 0)

        return cls(range(rounds), range(field.nodes), terms, vectors if length else readings)


def fitted_channel(name: str, low: float, high: float, finest: float) -> Channel:
    """With this range in a few million steps, none finer than `finest`."""
    resolution = 10.0 ** (math.floor(math.log10(high - low)) - _DECLARED_DIGITS) if 0 < high - low < math.inf else 1
    return Channel(name, low, high, max(resolution, finest))


def _extremes(values: Floats) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    return (low, high) if low < high else (low - 1, high + 1)


def channel_names(count: int) -> list[str]:
    return ["value"] if count == 1 else [f"value{index + 1}" for index in range(count)]


def spread(values: Floats) -> float:
    """The root of the mean between-sensor variance of rounds by sensors."""
    return float(np.sqrt(pd.DataFrame(np.where(np.isfinite(values), values, np.nan)).var(axis=1, ddof=0).mean()))


def derive_channel(name: str, values: Floats) -> Channel:
    """A channel that carries these readings without loss, in a range wide enough for injected attacks."""
    if values.ndim > 2:
        return replace(derive_channel(name, values.reshape(-1, 1)), length=values.shape[2], min_width=0)
    low, high = float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))
    if math.isinf(low) or math.isinf(high):
        return derive_channel(name, np.where(np.isinf(values), np.nan, values))
    largest = max(-low, high)
    if not largest > 0:
        return _widened(name, 0.0, 0.0, 1e-9, 0.0)
    smallest = low if low > 0 else float(np.fmin.reduce(np.abs(values[values != 0])))
    if not 1e20 / MAX_MAGNITUDE < largest < MAX_MAGNITUDE / (4 * _RANGE_FACTOR):
        raise CoraError(f"channel {name!r} holds a reading of size {largest:g}; rescale it, or mark it as missing")
    exponent = max(math.floor(math.log10(smallest)) + 1 - _DIGITS, math.floor(math.log10(largest)) - _MAX_DIGITS, -99)
    return _widened(name, low, high, float(f"1e{exponent}"), _sensor_step(values))


def _sensor_step(values: Floats) -> float:
    """The step in which the sensors read, or a small guess. A narrower band would count exact readings.

    Few distinct values count only if most sensors share them, so that no fault or attack passes for a step.
    """
    early = values[: default_calibration(len(values))]
    levels = np.unique(early[np.isfinite(early)])
    if len(levels) <= _FEW_LEVELS:
        sensors = pd.DataFrame(values).melt().drop_duplicates()["value"].value_counts()
        levels = np.sort(sensors.index[(sensors > values.shape[1] / 2) & np.isfinite(sensors.index)])
    if len(levels) > 1:
        return float(np.quantile(np.diff(levels), 0.25, method="lower"))
    return float(np.median(np.abs(values[np.isfinite(values) & (values != 0)]))) / 1000


def _widened(name: str, low: float, high: float, resolution: float, min_width: float) -> Channel:
    margin = _RANGE_FACTOR / 2 * (high - low or abs(high) or 1.0)
    return Channel(name, low - margin, high + margin, min(resolution, margin), min_width)
