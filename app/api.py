"""Readings in, answers out, in one call."""

import logging
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cora.aggregation.task import MAX_CHANNELS
from cora.common.errors import CoraError
from cora.common.options import names, refuse_unknown, take
from cora.logs import Hints, Input, Log, load
from cora.nodes.seeds import seed_or_random
from cora.protocols.categories import codes
from cora.replay.attacks import build_attacks
from cora.replay.counters import increases
from cora.replay.options import AttackOptions, Options
from cora.replay.run import replay
from cora.replay.shaping import shape
from cora.sources import Source, channel_names

_log = logging.getLogger("cora")


def read_log(data: Input, **options: Any) -> Log:
    """Read files, folders or a DataFrame as `cora run` does, without running anything."""
    refuse_unknown(options, names(Hints))
    return load(data, Hints(**options))


def run(
    data: Input | Log | Source | ArrayLike,
    *,
    counter: bool = False,
    report: str | os.PathLike[str] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Replay readings through the encrypted pipeline, and return one row per round and channel.

    `data` is a path or several, a wide or long DataFrame, or an array of rounds by sensors (by channels, or by a
    vector's entries, or by both). The options are those of `cora run`. What was left out is logged as a warning, and
    kept in the result's `attrs["summary"]`.
    """
    refuse_unknown(options, ["counter", "report", *names(Hints), *names(AttackOptions), *names(Options)])
    hints, attack = take(Hints, options), AttackOptions(**take(AttackOptions, options))
    settings = Options(**options)
    is_read_here = isinstance(data, pd.DataFrame) or _is_paths(data)
    if is_read_here:
        data = load(
            data, Hints(**hints), settings.min_half, codes(settings.category_names()), in_order=bool(settings.length)
        )
    elif hints:
        raise CoraError(f"{', '.join(hints)} applies only to files and DataFrames")
    summary = data.summary if isinstance(data, Log) else []
    source = data.source if isinstance(data, Log) else data
    if not isinstance(source, Source):
        source = _array_source(source, settings)
    if counter:
        source, summary = increases(source, summary, settings.min_half, settings.groups_of(source.sensors))
    source, settings, notes = shape(source, settings)
    for sentence in [*(summary[1:] if is_read_here else ()), *notes]:
        _log.warning(sentence)
    done = replay(source, settings, build_attacks(attack, source, seed_or_random(settings.seed)))
    summary = [*summary, *notes, *done.remarks]
    if report is not None:
        from cora.output.report import of_run, write_report

        write_report(of_run(done, "Cora run", summary), Path(report))
    done.table.attrs["summary"] = summary
    return done.table


def _is_paths(data: object) -> bool:
    first = data[0] if isinstance(data, list | tuple) and data else data
    return isinstance(first, str | os.PathLike)


def _array_source(data: Any, settings: Options) -> Source:
    try:
        if settings.category_names():
            data = _encoded(np.ma.asarray(data, dtype=object).filled(np.nan), codes(settings.category_names()))
        values: np.ndarray = np.ma.asarray(data, dtype=float).filled(np.nan)
    except (TypeError, ValueError) as error:
        raise CoraError(f"the readings are no array of numbers, nor of the given `categories`: {error}") from None
    if values.ndim not in (2, 3, 4) or not values.size:
        raise CoraError(f"an array of readings is rounds by sensors, or by channels too; its shape is {values.shape}")
    values = np.atleast_3d(values)
    entries = values.shape[-1]
    if values.ndim == 3 and (entries == settings.length or (not settings.length and _are_entries(entries, settings))):
        values = values[:, :, None]
    return Source.of_array(values, range(len(values)), range(values.shape[1]), channel_names(values.shape[2]))


def _are_entries(count: int, settings: Options) -> bool:
    """Whether an array's third axis is a vector, and not the channels."""
    return settings.protocol == "vector" or count > MAX_CHANNELS


def _encoded(cells: np.ndarray, numbers: dict[str, float]) -> np.ndarray:
    """A word that names no category is a reading in none."""

    def code(cell: object) -> object:
        return numbers.get(str(cell).strip().casefold(), np.inf if isinstance(cell, str) else cell)

    return np.frompyfunc(code, 1, 1)(cells)  # type: ignore[no-any-return]
