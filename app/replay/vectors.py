"""Vectors in a replay: making them from a log, and getting their results back as an array."""

import warnings

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cora.common.errors import CoraError
from cora.common.floats import Floats
from cora.sources import Source

_DAY = pd.Timedelta(days=1)


def as_vectors(source: Source, length: int, weights: Floats | None, notes: list[str]) -> tuple[Source, Floats | None]:
    """The source's `length` channels as one vector or, if it has another number, each `length` rounds in a row."""
    if lengths := {channel.length for channel in source.channels} - {None}:
        if lengths != {length}:
            raise CoraError(f"the readings are vectors of {max(filter(None, lengths))} numbers, not of {length}")
        return source, weights
    values, names = source.array(), [channel.name for channel in source.channels]
    if len(names) == length:
        notes.append(f"Each vector holds the {length:,} channels, from {names[0]} to {names[-1]}.")
        return Source.of_array(values[:, :, None], source.times, source.sensors, ["value"]), weights
    runs = _runs(pd.Index(source.times), length)
    if not len(runs):
        raise CoraError(
            f"--length {length} needs that many channels, or rounds in a row; there are {len(names)} channels"
        )
    notes.append(f"Each vector holds {length:,} rounds in a row, and has the time of the first.")
    if unused := len(values) - runs.size:
        notes.append(f"{unused:,} rounds fill no whole vector, and are left out.")
    vectors = np.moveaxis(values[runs], 1, -1)
    absent = np.isnan(vectors)
    if partial := int((absent.any(axis=-1) & ~absent.all(axis=-1)).sum()):
        notes.append(f"{partial:,} vectors lack some entries, and count as missing.")
    if weights is not None:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a sensor may have none
            weights = np.nanmean(weights[runs], axis=1)
    return Source.of_array(vectors, pd.Index(source.times).take(runs[:, 0]), source.sensors, names), weights


def _runs(times: pd.Index, length: int) -> NDArray[np.intp]:
    """Vectors by entries: the number of each one's round. With dates, an entry keeps its time of day."""
    if not isinstance(times, pd.DatetimeIndex) or len(times) < 2:
        return np.arange(len(times) // length * length).reshape(-1, length)
    step, on_the_wall = times.diff().median(), times.tz_localize(None)
    in_step_with_days = not (length * step % _DAY and _DAY % (length * step))
    start = on_the_wall[0].normalize() if in_step_with_days else on_the_wall[0]
    vector, entry = np.divmod(((on_the_wall - start) // step).to_numpy(), length)
    rounds = pd.Series(entry).groupby(vector).indices.values()
    whole = [own for own in rounds if np.array_equal(entry[own], np.arange(length))]
    return np.array(whole, dtype=np.intp).reshape(-1, length)


def to_array(table: pd.DataFrame, column: str = "estimate", channel: str | None = None, group: str = "") -> Floats:
    """One column of a vector's results, as an array of rounds by entries."""
    if column not in table:
        raise CoraError(f"the results have no column {column!r}; they have {', '.join(table.columns)}")
    groups = table["group"].fillna("") if "group" in table else pd.Series("", table.index)
    rows = table[groups == group]
    entries: dict[str, list[str]] = {}
    for name in rows["channel"].unique():
        if name.endswith("]"):
            entries.setdefault(name.rpartition("[")[0], []).append(name)
    chosen = next(iter(entries)) if channel is None and len(entries) == 1 else channel
    if chosen is None or chosen not in entries:
        known = ", ".join(entries) or "none"
        raise CoraError(
            f"name a channel of vectors; those of {f'group {group!r}' if group else 'the results'}: {known}"
        )
    own = rows.loc[rows["channel"].isin(entries[chosen]), column]
    return np.asarray(own.to_numpy(dtype=float).reshape(-1, len(entries[chosen])))
