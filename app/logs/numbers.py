"""Numbers as people write them."""

import contextlib
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cora.logs.hints import LogError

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
_GROUPED = re.compile(r"\d{1,3}|[1-9]\d?\.\d{3}")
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


def may_have_thousands(cells: Sequence[str]) -> bool:
    """As where 950 and 987 stand beside 1.020, and no cell has another form."""
    hundreds = sum(len(cell) == 3 for cell in cells)
    return hundreds > 1 and "." in "".join(cells) and all(map(_GROUPED.fullmatch, cells))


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
