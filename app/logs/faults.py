"""Fault codes, readings far from all the others, and running totals."""

import numpy as np
import pandas as pd

from cora.logs.notes import LINES, Notes

_SHAPES = [digit * length for digit in "6789" for length in range(3, 11)]  # such as 9999, with a point anywhere
_SHAPES += ["6999", "7999", "9990", "9998", "9997", "99990", "99998", "99925", "27315"]
_SHAPES += [str(2**bits - less) for bits in (15, 16, 31, 32) for less in (0, 1, 2)]  # the ends of integer types
_SCALED = [size for shape in _SHAPES for decimals in range(5) if (size := int(shape) / 10**decimals) >= 99]
_SMALL = [9.999, 99, 85, 255, -9, -9.9, -9.99, -9.999, -127, -128, -200]  # 85 and -127 are a DS18B20 thermometer's
_NEGATIVE = [-1111, -2222, -3333, -4444, -5555, -11111, -55555, -1000, -10_000, -100_000]
_CODES = np.unique([*_SCALED, *np.negative(_SCALED), *_SMALL, *_NEGATIVE])
_FILL = 1e20  # from here up, as NetCDF and bench instruments write them

_SAMPLE = 4001
_FAR = 100  # interquartile ranges
_PLAUSIBLE, _PLAUSIBLE_IS_FAR = 999, 4  # a code of less than this size must be this many times as far away


def is_code(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.isin(values, _CODES) | (np.abs(values) >= _FILL))


def blank_faults(values: np.ndarray, channels: np.ndarray, places: np.ndarray, notes: Notes) -> None:
    """Blanks the fault codes among these columns by rows, and all cells whose channel is -1."""
    missing = np.isnan(values) & (channels >= 0)
    if len(notes.files) > 1:  # a file does not miss the readings of another file's columns
        missing &= ~pd.DataFrame(missing.T).groupby(places // LINES).transform("all").to_numpy().T
    notes.found("reading", "missing", places[np.flatnonzero(missing) % len(places)])
    values[channels < 0] = np.nan
    flat = values.reshape(-1)
    for channel in range(channels.max() + 1):
        cells = np.flatnonzero(channels == channel)
        codes, far = (cells[found] for found in _find_faults(flat if len(cells) == len(flat) else flat[cells]))
        for found, what in (
            (codes, "with an error code taken as missing"),
            (far, "far from all others, and kept unless named with --missing"),
        ):
            notes.found("reading", what, places[found % len(places)], [f"{x:.12g}" for x in np.unique(flat[found])[:9]])
        flat[codes] = np.nan


def _find_faults(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Among one channel's readings, the indices of fault codes, and of other readings that are far from the rest."""
    sample = values[np.linspace(0, len(values) - 1, min(len(values), _SAMPLE)).astype(int)]
    sound = sample[np.isfinite(sample) & ~is_code(sample)]
    if not len(sound):
        codes = np.flatnonzero(is_code(values) & (np.abs(values) >= _PLAUSIBLE))
        return codes, codes[:0]
    least, low, middle, high, most = np.quantile(sound, [0.01, 0.25, 0.5, 0.75, 0.99])
    floor = abs(middle) / 20
    reach = _FAR * (max(high - low, floor / 5) or most - least or 1.0)
    least, most = max(least, low - reach), min(most, high + reach)
    outside = np.flatnonzero((values < least) | (values > most))
    odd, coded = values[outside], is_code(values[outside])
    far = (odd < low - reach) | (odd > high + reach)
    others = np.append(odd[~coded & ~far], [least, most])
    alone = [code for code in np.unique(odd[coded]) if _stands_alone(code, others, max(most - least, floor) or 1.0)]
    faulty = coded & (far | np.isin(odd, alone))
    return outside[faulty], outside[far & ~faulty]


def _stands_alone(code: float, others: np.ndarray, width: float) -> bool:
    """Whether no other reading comes within the channel's usual `width` of it, or none has its sign."""
    if code <= -99 and others.min() >= 0:
        return True
    plausible = -99 < code < _PLAUSIBLE
    return bool(np.abs(others - code).min() > width * (_PLAUSIBLE_IS_FAR if plausible else 1))


def note_running_totals(values: np.ndarray, channels: list[str], notes: Notes) -> None:
    """Names the channels in which most sensors only ever rise, but for a reset or a glitch."""
    for index, name in enumerate(channels):
        steps = np.diff(pd.DataFrame(values[:: len(values) // 200 + 1, :50, index]).ffill(), axis=0)
        rises, falls = (steps > 0).sum(axis=0), (steps < 0).sum(axis=0)
        if name != "temperature" and np.mean((rises >= max(4, len(steps) / 4)) & (falls <= rises / 9)) > 0.75:
            notes.remarks.append(f"Channel {name} looks like running totals; --counter takes each round's increase.")
