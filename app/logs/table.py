"""Cells as people write them, in columns whose roles are not yet known."""

import contextlib
import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cora.logs import times, words
from cora.logs.hints import MAX_CELLS, LogError, check_size, matches
from cora.logs.notes import listed

_SAMPLE = 16
_MARKERS = "na n/a nan null none nil mq - -- --- ? inf -inf missing unavailable unknown undefined #n/a"
MISSING = {"", *_MARKERS.split()}  # in lower case

_NUMBER = re.compile(
    r"(?P<sign>[-+(]?) ?[$€£]?(?P<digits>\d{1,3}(?:[ '’]\d{3})+(?:[.,]\d+)?|[.,]?\d[\d.,]{0,60})"
    r"(?P<power>[eE][-+]?\d+)?(?P<after>[-)]?) ?"
    r"(?P<unit>(?:[^\W\d_]|[°%*\\])[^\s:,;|-]{0,9}(?: ?[A-Za-z]{1,2}|(?<=[KMl]) [^\s\d]{1,8})?)?"
)
_WELL_FORMED = {
    ".": re.compile(r"([\d '’]*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?"),
    ",": re.compile(r"([\d '’]*|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?"),
}
FLAGGED = re.compile(r"([-+]0\d{3,}|0\d{3,}|\+\d{4,}|9{5,}),[0-9A-Z]")  # a number of fixed width, then a flag

type Texts = pd.Categorical | None  # by cell: the unit after its number, or the text in the number's place


def _readings(cell: str) -> dict[str, tuple[float, str]]:
    """The number and its unit, by each decimal mark under which this is one."""
    if flagged := FLAGGED.fullmatch(cell):
        return {".": (float(flagged[1]), ""), ",": (float(re.sub(",[A-Z]", "", cell).replace(",", ".")), "")}
    match = _NUMBER.fullmatch(unicodedata.normalize("NFKC", cell).replace("−", "-"))
    if not match or (match["sign"] == "(") != (match["after"] == ")"):
        return {}
    sign = "-" if match["sign"] == "-" or match["after"] else ""
    marks = (mark for mark, form in _WELL_FORMED.items() if form.fullmatch(match["digits"]))
    digits = {mark: re.sub(rf"[^\d{mark}]", "", match["digits"]).replace(",", ".") for mark in marks}
    return {mark: (float(sign + each + (match["power"] or "")), match["unit"] or "") for mark, each in digits.items()}


def is_number(cell: str) -> bool:
    return cell.replace(".", "", 1).isdecimal() or bool(_readings(cell))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark of the first cell that leaves no doubt about it."""
    return next((min(marks) for marks in map(_readings, cells) if len(marks) == 1), None)


def _floats(cells: pa.Array) -> np.ndarray:
    return np.asarray(cells.cast(pa.float64()).to_numpy(zero_copy_only=False))


def read_numbers(
    cells: pa.ChunkedArray, decimal: str | None, markers: Sequence[str] = (), where: Callable[[int], str] = str
) -> tuple[np.ndarray, Texts]:
    """NaN is no number. `markers` are further texts that stand for a missing reading, and `where` names a row."""
    if decimal != ",":
        with contextlib.suppress(pa.ArrowInvalid):
            return _floats(cells), None
    encoded = cells.fill_null("").dictionary_encode().combine_chunks()
    distinct, codes = pc.utf8_trim_whitespace(encoded.dictionary), encoded.indices.to_numpy()
    if decimal == ".":  # so this comma can only set off a flag
        distinct = pc.replace_substring_regex(distinct, r"^(\d{5,}),[0-9A-Z]$", r"\1")
    simple = pc.match_substring_regex(distinct, rf"(?i)^-?\d+([{decimal or '.'}]\d+)?(e[-+]?\d+)?$")
    values = _floats(pc.if_else(simple, pc.replace_substring(distinct, ",", "."), None)).copy()
    texts = np.full(len(values), "", dtype=object)
    decimal = decimal or decimal_mark(cell.as_py() for cell in distinct)
    for index in np.flatnonzero(np.isnan(values)):
        cell = distinct[index].as_py()
        if cell.casefold() not in MISSING and cell not in markers:
            found = _readings(cell) or {".": (np.nan, cell)}
            if decimal is None and len(found) > 1 and "," in cell:
                doubt = f"{cell!r} may have a decimal comma, or one that sets off thousands or a flag"
                raise LogError(f"{where(int(np.argmax(codes == index)))}: {doubt}; pass --decimal , or --decimal .")
            values[index], texts[index] = found.get(decimal or ".") or found[min(found)]
    return values[codes], pd.Categorical(texts)[codes] if texts.any() else None


class Labels(NamedTuple):
    codes: np.ndarray  # by row, an index into `names`
    names: list[str]


def made_column(name: str, cells: pa.Array | pa.ChunkedArray) -> Column:
    return Column(name, pa.chunked_array(cells), is_made=True)


def mostly(test: Callable[[str], object], cells: Sequence[str]) -> bool:
    return 2 * sum(bool(test(cell)) for cell in cells) >= len(cells) > 0


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    cells: pa.ChunkedArray  # text, or a DataFrame's timestamps
    unit: str = ""
    is_made: bool = False  # by Cora, from the names of files or of other columns
    part: str = ""  # of the time, if it holds one

    def means(self, *patterns: re.Pattern[str]) -> bool:
        return words.means(self.name, *patterns)

    @property
    def quantity(self) -> str:
        return words.take_apart(self.name).channel

    @functools.cached_property
    def sample(self) -> list[str]:
        """Some different cells from all over the column. Empty only if the column is."""
        spread = {self.cells[row].as_py() for row in range(0, len(self.cells), len(self.cells) // _SAMPLE + 1)}
        cells = spread if len(spread) > 4 else self.cells.unique()[: _SAMPLE**2].to_pylist()
        return sorted({text for cell in cells if (text := str(cell).strip()).casefold() not in MISSING})

    @functools.cached_property
    def kind(self) -> Literal["number", "date", "clock", "text", "empty"]:
        if mostly(is_number, self.sample):  # an identifier may look like 2024051300 too
            is_id = self.means(words.SENSOR, words.SENSOR_ID, words.CODE)
            return "date" if mostly(times.is_compact, self.sample) and not is_id else "number"
        if mostly(times.is_date, self.sample):
            return "date"
        return "clock" if mostly(times.is_clock, self.sample) else "text" if self.sample else "empty"

    @functools.cached_property
    def whole(self) -> list[float]:
        """The sample's numbers, if all are written as a count or an identifier would be."""
        numbers = list(filter(is_number, self.sample)) if self.kind == "number" else []
        return list(map(float, numbers)) if all(re.fullmatch(r"\d+(\.0)?", each) for each in numbers) else []

    @functools.cached_property
    def numbers(self) -> np.ndarray:
        """For checking a guess, so an unclear comma is not refused yet."""
        return read_numbers(self.cells, decimal_mark(self.sample) or ".")[0]

    @functools.cached_property
    def labels(self) -> Labels:
        """Letter case, stray spaces and a closing period make no new name, and an empty cell has the name ""."""
        encoded = self.cells.dictionary_encode("encode").combine_chunks()
        written = [words.tidy(cell or "") for cell in encoded.dictionary.to_pylist()]
        keys = [unicodedata.normalize("NFKC", name).casefold().rstrip(".") for name in written]
        spelling = dict(sorted(zip(keys, written, strict=True), reverse=True))
        codes, folded = pd.factorize(np.array(keys, dtype=object))
        return Labels(codes[encoded.indices.to_numpy()], [spelling[name] for name in folded])


@dataclass(frozen=True)
class Table:
    columns: list[Column]
    places: np.ndarray  # of the rows

    def take(self, rows: np.ndarray) -> Table:
        return Table([replace(column, cells=column.cells.take(rows)) for column in self.columns], self.places[rows])

    def encoded(self, codes: Mapping[str, float]) -> Table:
        """With numbers in the place of these words, which are in lower case."""
        known, numbers = pa.array(codes.keys()), pa.array(map(str, codes.values()))
        columns = list(self.columns)
        for index, column in enumerate(columns):
            if codes and column.cells.type == pa.string():
                found = pc.index_in(pc.utf8_lower(pc.utf8_trim_whitespace(column.cells)), known)
                columns[index] = replace(column, cells=pc.coalesce(numbers.take(found), column.cells))
        return Table(columns, self.places)

    def find(self, patterns: Sequence[str], option: str | None = None) -> list[Column]:
        """The columns with these names, patterns or numbers. An `option` must find one."""
        found: list[Column] = []
        for pattern in patterns:
            named = [column for column in self.columns if matches(column.name, pattern)]
            found += named or [column for number, column in enumerate(self.columns, 1) if str(number) == pattern]
        if option and patterns and not found:
            names = listed((column.name for column in self.columns), 20)
            raise LogError(f"--{option} {patterns[0]} matches no column; there are {names}")
        return list(dict.fromkeys(found))


def stack(tables: Sequence[Table]) -> Table:
    """One table under the other. Columns go by name and unit, and are empty where a table lacks them."""
    if len(tables) == 1:
        return tables[0]
    firsts, keyed = dict[str, Column](), []
    for table in tables:
        copies, cells = Counter[tuple[str, str]](), {}
        for column in table.columns:
            copies[name := (column.name.casefold(), words.unit_key(column.unit))] += 1
            firsts.setdefault(key := repr((name, copies[name])), column)
            cells[key] = column.cells.cast(pa.string())
        keyed.append(pa.table(cells))
    places = np.concatenate([table.places for table in tables])
    check_size(len(places) * len(firsts), MAX_CELLS, "cells")
    joined = pa.concat_tables(keyed, promote_options="default")
    return Table([replace(column, cells=joined[key]) for key, column in firsts.items()], places)


def combine(columns: Sequence[Column], rows: np.ndarray) -> np.ndarray:
    """For each of these rows, one small code for its labels in all these columns."""
    combined = np.zeros(len(rows), dtype=np.int64)
    for codes, names in (column.labels for column in columns if len(column.labels.names) > 1):
        combined = pd.factorize(combined * len(names) + codes[rows])[0] if combined.any() else codes[rows]
    return combined
