"""Step 4: a table and its layout as numbers, in series."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from cora.common.units import common_unit, convert
from cora.logs import words
from cora.logs.faults import is_code
from cora.logs.hints import MAX_SERIES, Hints, LogError, check_size
from cora.logs.layout import Layout
from cora.logs.notes import LINES, Notes
from cora.logs.numbers import FLAGGED, Numbers, decimal_mark, read_numbers
from cora.logs.table import Column, combine, mostly

_MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "Mil": 1e6, "Bil": 1e9, "Tri": 1e12}  # as dashboards shorten numbers
_LEAST_KELVIN, _MOST_KELVIN = 150, 400  # what a thermometer is likely to read
_SAMPLE = 100  # rows for each group

Texts = list[pd.Categorical | None]  # each column's units, if its cells have any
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


class Readings(NamedTuple):
    values: np.ndarray  # columns by rows
    groups: np.ndarray  # by row: equal for rows with the same labels
    series: list[Trace]  # those that hold any number


def read_readings(layout: Layout, hints: Hints, notes: Notes) -> Readings:
    places = layout.table.places
    groups = combine([*layout.sensor, *layout.quantity], np.arange(len(places)))
    examples = np.zeros(groups.max() + 1, dtype=int)  # a row of each group
    examples[groups] = np.arange(len(groups))
    check_size(len(examples) * len(layout.value), MAX_SERIES, "series of readings")
    tags, kinds = _describe(layout.sensor, examples), _describe(layout.quantity, examples)
    decimal = decimal_mark(cell for column in layout.value[:20] for cell in column.sample[:8])
    numbers = [_read_column(column, decimal, places, hints, notes) for column in layout.value]
    values = np.array([each.values for each in numbers])
    markers = pd.to_numeric(pd.Series(hints.missing, dtype=object), errors="coerce").dropna()
    if len(markers):
        values[np.isin(values, markers.astype(float))] = np.nan
    if any(tags) and not all(tags):
        nameless = np.array([not tag for tag in tags])[groups]
        notes.found("line", "without a sensor left out", np.unique(places[nameless]))
        values[:, nameless] = np.nan
    units = _convert_units(layout, values, [each.texts for each in numbers], groups, notes)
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
    series.sort(key=lambda each: places[examples[each.group]] // LINES)  # by file, and in it by column
    notes.left_out["series without a number"] += sorted(set(tags) - {each.tag for each in series} - {""})
    return Readings(values, groups, series)


def _describe(columns: list[Column], rows: np.ndarray) -> list[str]:
    """These rows' labels. A column that adds nothing to the ones before it stays out of them."""
    texts = [""] * len(rows)
    for codes, names in sorted((column.labels for column in columns), key=lambda labels: len(labels.names) == 1):
        longer = [f"{text} {names[code]}".strip() for text, code in zip(texts, codes[rows].tolist(), strict=True)]
        if not any(texts) or len(set(longer)) > len(set(texts)):
            texts = longer
    return texts


def _read_column(column: Column, decimal: str | None, places: np.ndarray, hints: Hints, notes: Notes) -> Numbers:
    """`decimal` is the mark of the table's other columns."""
    inferred = None if mostly(FLAGGED.fullmatch, column.sample) else decimal_mark(column.sample) or decimal
    values, texts = read_numbers(
        column.cells, hints.decimal or inferred, hints.missing, lambda row: notes.where(places[row])
    )
    if texts is None:
        return Numbers(values)
    unread = np.isnan(values) & (texts != "")
    notes.found("cell", "with no number taken as missing", places[unread], texts[unread].unique()[:9])
    return Numbers(values, texts if (texts[~unread] != "").any() else None)


def _convert_units(layout: Layout, values: np.ndarray, texts: Texts, groups: np.ndarray, notes: Notes) -> Units:
    """Brings the units of cells and rows to one for each quantity, in place."""
    runs = _unit_runs(layout, values, texts)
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
                raise LogError(
                    f"{layout.value[index].name} has one sensor's readings in {other} and in {target}, which Cora "
                    "cannot convert; write them in one unit or, if a column tells them apart, name it with --quantity"
                )
    return found


def _unit_runs(layout: Layout, values: np.ndarray, texts: Texts) -> dict[tuple[int, str], np.ndarray]:
    """For each column and each unit in it, the rows that have a number in that unit."""
    by_row = pd.Categorical.from_codes(*layout.unit[0].labels) if layout.unit else None
    runs = {}
    for index, units in enumerate(by_row if each is None else each for each in texts):
        if units is not None:
            known = np.flatnonzero(~np.isnan(values[index]) & (units != ""))
            for unit, rows in pd.Series(known).groupby(units[known]).indices.items():
                runs[index, unit] = known[rows]
    return runs


def _is_kelvin(layout: Layout, values: np.ndarray, units: list[str]) -> bool:
    """Whether K stands for that, and not for a thousand."""
    named = common_unit("K", units) != "K" or any(column.quantity == "temperature" for column in layout.value)
    low, high = np.nanquantile(np.where(is_code(values), np.nan, values), [0.02, 0.98])
    return named or bool(low > _LEAST_KELVIN and high < _MOST_KELVIN)
