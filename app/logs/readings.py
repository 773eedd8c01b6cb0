"""Step 4: a table and its layout as numbers, in series and without fault codes."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from cora.common.units import common_unit, convert
from cora.logs import words
from cora.logs.hints import MAX_SERIES, LogError, Wishes, check_size
from cora.logs.layout import Schema
from cora.logs.notes import LINES, Notes
from cora.logs.table import FLAGGED, Column, Texts, combine, decimal_mark, mostly, read_numbers

_MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "Mil": 1e6, "Bil": 1e9, "Tri": 1e12}  # as dashboards shorten numbers
_LEAST_KELVIN, _MOST_KELVIN = 150, 400  # what a thermometer is likely to read
_GROUPED = re.compile(r"\d{1,3}|[1-9]\d?\.\d{3}")
_SAMPLE = 100  # rows for each group

_SHAPES = [digit * length for digit in "6789" for length in range(3, 11)]  # such as 9999, with a point anywhere
_SHAPES += ["6999", "7999", "9990", "9998", "9997", "99990", "99998", "99925", "27315"]
_SHAPES += [str(2**bits - less) for bits in (15, 16, 31, 32) for less in (0, 1, 2)]  # the ends of integer types
_SCALED = [size for shape in _SHAPES for decimals in range(5) if (size := int(shape) / 10**decimals) >= 99]
_SMALL = [9.999, 99, 85, 255, -9, -9.9, -9.99, -9.999, -127, -128, -200]  # 85 and -127 are a DS18B20 thermometer's
_NEGATIVE = [-1111, -2222, -3333, -4444, -5555, -11111, -55555, -1000, -10_000, -100_000]
_CODES = np.unique([*_SCALED, *np.negative(_SCALED), *_SMALL, *_NEGATIVE])
_FILL = 1e20  # from here up, as NetCDF and bench instruments write them
_FAULT_SAMPLE = 4001
_FAR = 100  # interquartile ranges
_PLAUSIBLE, _PLAUSIBLE_IS_FAR = 999, 4  # a code of less than this size must be this many times as far away
_BLANKED, _KEPT = "with an error code taken as missing", "far from all others, and kept unless named with --missing"

Units = dict[tuple[int, int], str]  # by column and group


class Trace(NamedTuple):
    """The readings of one column in one group of rows."""

    column: int  # in the layout's columns of readings
    group: int
    name: str  # of the column
    tag: str  # from the sensor columns
    kind: str  # from the quantity columns
    unit: str
    size: float  # of its typical reading; NaN if a sample shows only zeros
    sway: float  # its readings' typical distance from that size, as a share of it


def read_readings(layout: Schema, hints: Wishes, notes: Notes) -> tuple[np.ndarray, np.ndarray, list[Trace]]:
    """The numbers as columns by rows, a code for each row's labels, and the series that hold any number."""
    places = layout.table.places
    groups = combine([*layout.sensor, *layout.quantity], np.arange(len(places)))
    examples = np.zeros(groups.max() + 1, dtype=int)  # a row of each group
    examples[groups] = np.arange(len(groups))
    check_size(len(examples) * len(layout.value), MAX_SERIES, "series of readings")
    tags, kinds = _describe(layout.sensor, examples), _describe(layout.quantity, examples)
    decimal = decimal_mark(cell for column in layout.value[:20] for cell in column.sample[:8])
    values, texts = np.empty((len(layout.value), len(places))), list[Texts]()
    for index, column in enumerate(layout.value):
        mark = hints.decimal or _own_mark(column, decimal)
        values[index], own = read_numbers(column.cells, mark, hints.missing, lambda row: notes.where(places[row]))
        if own is not None:
            unread = np.isnan(values[index]) & (own != "")
            notes.found("cell", "with no number taken as missing", places[unread], own[unread].unique()[:9])
        texts.append(own if own is not None and (own[~unread] != "").any() else None)
    values[np.isin(values, pd.to_numeric(pd.Series(hints.missing), errors="coerce").astype(float))] = np.nan
    if any(tags) and not all(tags):
        nameless = np.array([not tag for tag in tags])[groups]
        notes.found("line", "without a sensor left out", np.unique(places[nameless]))
        values[:, nameless] = np.nan
    units = _convert_units(layout, values, texts, groups, notes)
    sample = np.random.default_rng(0).integers(len(places), size=min(_SAMPLE * len(examples), 3 * len(places)))
    sampled = pd.DataFrame(values[:, sample].T, groups[sample])
    sampled = sampled.abs().mask(is_code(sampled.to_numpy()) | (sampled == 0))
    sizes = sampled.groupby(level=0).median().reindex(range(len(examples))).to_numpy()
    sways = (sampled / sizes[groups[sample]] - 1).abs().groupby(level=0).median().reindex(range(len(examples)))
    looks = np.stack([sizes.T, sways.to_numpy().T], axis=-1).tolist()
    series = []
    for index, column in enumerate(layout.value):
        for group in np.flatnonzero(np.bincount(groups, ~np.isnan(values[index]))).tolist():
            unit = units.get((index, group)) or column.unit
            series.append(Trace(index, group, column.name, tags[group], kinds[group], unit, *looks[index][group]))
    series.sort(key=lambda each: 0 if hints.in_order else places[examples[each.group]] // LINES)  # by file
    notes.left_out["series without a number"] += sorted(set(tags) - {each.tag for each in series} - {""})
    return values, groups, series


def _own_mark(column: Column, usual: str | None) -> str | None:
    mark = None if mostly(FLAGGED.fullmatch, column.sample) else decimal_mark(column.sample) or usual
    lengths = [len(cell) if _GROUPED.fullmatch(cell) else 0 for cell in column.sample]
    if mark != "," and all(lengths) and lengths.count(3) > 1 and max(lengths) > 3:  # 950, 987 and 1.020
        raise LogError(f"the points in {column.name} may set off thousands; pass --decimal , or --decimal .")
    return mark


def _describe(columns: list[Column], rows: np.ndarray) -> list[str]:
    """These rows' labels. A column that adds nothing to the ones before it stays out of them."""
    texts = [""] * len(rows)
    for codes, names in sorted((column.labels for column in columns), key=lambda labels: len(labels.names) == 1):
        longer = [f"{text} {names[code]}".strip() for text, code in zip(texts, codes[rows].tolist(), strict=True)]
        if not any(texts) or len(set(longer)) > len(set(texts)):
            texts = longer
    return texts


def _convert_units(layout: Schema, values: np.ndarray, texts: list[Texts], groups: np.ndarray, notes: Notes) -> Units:
    """Brings the units of cells and rows to one for each quantity, in place."""
    by_row = pd.Categorical.from_codes(*layout.unit[0].labels) if layout.unit else None
    runs: dict[tuple[int, str], np.ndarray] = {}
    for index, units in enumerate(by_row if each is None else each for each in texts):
        if units is not None:
            known = np.flatnonzero(~np.isnan(values[index]) & (units != ""))
            runs |= {(index, unit): known[at] for unit, at in pd.Series(known).groupby(units[known]).indices.items()}
    written = list(dict.fromkeys(unit for _, unit in runs))
    multiples = {} if "K" in written and _is_kelvin(layout, values, written) else _MULTIPLES
    found: Units = {}
    for (index, unit), rows in runs.items():
        if (multiple := unit.split()[0]) in multiples and texts[index] is not None:
            notes.remarks.append(f"{multiple} after a number is read as times {multiples[multiple]:,.0f}.")
            values[index, rows] *= multiples[multiple]
            unit = unit.removeprefix(multiple).strip()
        if (target := common_unit(unit, written)) != unit:
            notes.remarks.append(f"Readings in {unit} are converted to {target}.")
            numbers = values[index, rows]
            zero, one = (convert(each, unit, target) or 0 for each in (0, 1))
            faulty = is_code(numbers) & ((numbers < 0) | (numbers > 1000))  # these must stay recognisable
            values[index, rows] = np.where(faulty, numbers, numbers * (one - zero) + zero)
        for group in np.unique(groups[rows]).tolist() if target else ():
            if words.unit_key(other := found.setdefault((index, group), target)) != words.unit_key(target):
                advice = "write them in one unit, or name the column that tells them apart with --quantity"
                raise LogError(f"{layout.value[index].name} has a sensor in {other} and in {target}; {advice}")
    return found


def _is_kelvin(layout: Schema, values: np.ndarray, units: list[str]) -> bool:
    """Whether K stands for that, and not for a thousand."""
    named = common_unit("K", units) != "K" or any(column.quantity == "temperature" for column in layout.value)
    low, high = np.nanquantile(np.where(is_code(values), np.nan, values), [0.02, 0.98])
    return named or bool(low > _LEAST_KELVIN and high < _MOST_KELVIN)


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
        for found, what in (codes, _BLANKED), (far, _KEPT):
            notes.found("reading", what, places[found % len(places)], [f"{x:.12g}" for x in np.unique(flat[found])[:9]])
        flat[codes] = np.nan


def _find_faults(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Among one channel's readings, the indices of fault codes, and of other readings that are far from the rest."""
    sample = values[np.linspace(0, len(values) - 1, min(len(values), _FAULT_SAMPLE)).astype(int)]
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
    reach = width * (_PLAUSIBLE_IS_FAR if -99 < code < _PLAUSIBLE else 1)
    return bool(np.abs(others - code).min() > reach or (code <= -99 and others.min() >= 0))


def note_running_totals(values: np.ndarray, channels: list[str], notes: Notes) -> None:
    """Names the channels in which most sensors only ever rise, but for a reset or a glitch."""
    for index, name in enumerate(channels):
        steps = np.diff(pd.DataFrame(values[:: len(values) // 200 + 1, :50, index]).ffill(), axis=0)
        rises, falls = (steps > 0).sum(axis=0), (steps < 0).sum(axis=0)
        if name != "temperature" and np.mean((rises >= max(4, len(steps) / 4)) & (falls <= rises / 9)) > 0.75:
            notes.remarks.append(f"Channel {name} looks like running totals; --counter takes each round's increase.")
