"""Numbers as people write them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cora.logs.hints import LogError

_MARKERS = "na n/a nan null none nil mq - -- --- ? missing unavailable unknown undefined #n/a"
MISSING = {"", "NaN", *(case(word) for word in _MARKERS.split() for case in (str.lower, str.upper, str.title))}

_NUMBER = re.compile(
    r"(?P<sign>[-+(]?) ?(?P<digits>\d{1,3}(?:[ '’]\d{3})+(?:[.,]\d+)?|[.,]?\d[\d.,]*)(?P<exponent>[eE][-+]?\d+)?"
    r"(?P<after>[-)]?) ?(?P<unit>(?:[^\W\d_]|[°%\\])[^\s:-]{0,9}(?: ?[A-Za-z]{1,2})?)?"
)
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # a decimal mark, or a thousands separator
_WELL_FORMED = {
    point: re.compile(rf"(\d*|[1-9]\d{{0,2}}([{group}]\d{{3}})+)([{point}]\d*)?") for point, group in (".,", ",.")
}


class Numbers(NamedTuple):
    values: np.ndarray  # NaN where there is no number
    unreadable: np.ndarray | None = None  # rows that hold other text
    words: Sequence[str] = ()  # some of that text
    units: np.ndarray | None = None  # by row, if any cell names one


def _match(cell: str) -> re.Match[str] | None:
    return _NUMBER.fullmatch(unicodedata.normalize("NFKC", cell).replace("−", "-").strip()) if len(cell) < 99 else None


def _marks(digits: str) -> list[str]:
    """The decimal marks under which these digits are a number."""
    digits = re.sub("[ '’]", "", digits)
    return [point for point, form in _WELL_FORMED.items() if form.fullmatch(digits)]


def is_number(cell: str) -> bool:
    return bool((match := _match(cell)) and _marks(match["digits"]))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most cells leave no doubt about."""
    votes = [marks[0] for cell in cells if (m := _match(cell)) and len(marks := _marks(m["digits"])) == 1]
    return max(".,", key=votes.count) if votes else None


def _read(cell: str, decimal: str | None) -> tuple[float, str]:
    match = _match(cell)
    if not match or not (marks := _marks(match["digits"])) or (match["sign"] == "(") != (match["after"] == ")"):
        return np.nan, ""
    digits = match["digits"]
    if decimal is None and "," in digits and _EITHER.fullmatch(digits):
        raise LogError(f"{cell!r} has a decimal comma or a thousands separator; settle it with --decimal , or .")
    point = decimal if decimal in marks else marks[0]
    value = float(re.sub(rf"[^\d{point}]", "", digits).replace(",", ".") + (match["exponent"] or ""))
    return -value if match["sign"] == "-" or match["after"] else value, match["unit"] or ""


def read_numbers(column: pd.Series, lines: np.ndarray, decimal: str | None, markers: set[str]) -> Numbers:
    """`markers` are further texts that stand for a missing reading."""
    if column.dtype.kind in "iuf":
        return Numbers(column.to_numpy(dtype=float, na_value=np.nan))
    codes, distinct = pd.factorize(column)
    cells = pd.Series(distinct, dtype=object).astype(str).str.strip()
    values = np.append(pd.to_numeric(cells, errors="coerce").to_numpy(dtype=float), np.nan)  # code -1 is an empty cell
    absent = cells.isin(MISSING | markers).to_numpy()
    doubtful = np.isnan(values[:-1]) | (cells.str.contains(".", regex=False).to_numpy() if decimal == "," else False)
    values[:-1][absent] = np.nan
    hard = np.flatnonzero(doubtful & ~absent)
    texts, units = cells.iloc[hard].tolist(), np.full(len(values), "", dtype=object)
    decimal = decimal or decimal_mark(texts[:1000] + cells[:1000].tolist())
    for index, text in zip(hard, texts, strict=True):
        try:
            values[index], units[index] = _read(text, decimal)
        except LogError as error:
            raise LogError(f"line {lines[np.argmax(codes == index)]}: {error}") from None
    words = hard[np.isnan(values[hard])]
    unreadable = np.flatnonzero(np.isin(codes, words))
    return Numbers(values[codes], unreadable, cells.iloc[words[:9]].tolist(), units[codes] if units.any() else None)
