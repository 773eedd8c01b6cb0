"""Reads a wide CSV: a time column, then one column per sensor."""

from pathlib import Path

import pandas as pd

from cora.crypto.errors import CoraError
from cora.sources import Source


def read_log(path: Path) -> Source:
    try:
        table = pd.read_csv(path, index_col=0)
        values = table.to_numpy(dtype=float)
    except ValueError as error:
        raise CoraError(f"{path}: {error}") from None
    if table.empty:
        raise CoraError(f"{path} holds no readings")
    return Source.of_array(values[:, :, None], table.index, list(table.columns), ["value"])
