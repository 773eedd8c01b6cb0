"""Readings in, answers out, in one call."""

import logging
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cora.common.errors import CoraError
from cora.common.options import names, refuse_unknown, take
from cora.logs import Hints, Input, Log, load
from cora.nodes.seeds import seed_or_random
from cora.replay.attacks import build_attacks
from cora.replay.counters import increases
from cora.replay.options import AttackOptions, Options
from cora.replay.run import replay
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

    `data` is a path or several, a wide or long DataFrame, or an array of rounds by sensors (by channels). The options
    are those of `cora run`. What was left out is logged as a warning, and kept in the result's `attrs["summary"]`.
    """
    refuse_unknown(options, ["counter", "report", *names(Hints), *names(AttackOptions), *names(Options)])
    hints, attack = take(Hints, options), AttackOptions(**take(AttackOptions, options))
    settings = Options(**options)
    is_read_here = isinstance(data, pd.DataFrame) or _is_paths(data)
    if is_read_here:
        data = load(data, Hints(**hints), settings.min_half)
    elif hints:
        raise CoraError(f"{', '.join(hints)} applies only to files and DataFrames")
    summary = data.summary if isinstance(data, Log) else []
    source = data.source if isinstance(data, Log) else data if isinstance(data, Source) else _array_source(data)
    if counter:
        source, summary = increases(source, summary, settings.min_half, settings.groups_of(source.sensors))
    for sentence in summary[1:] if is_read_here else ():
        _log.warning(sentence)
    done = replay(source, settings, build_attacks(attack, source, seed_or_random(settings.seed)))
    if report is not None:
        from cora.output.report import of_run, write_report

        write_report(of_run(done, "Cora run", summary), Path(report))
    done.table.attrs["summary"] = summary
    return done.table


def _is_paths(data: object) -> bool:
    first = data[0] if isinstance(data, list | tuple) and data else data
    return isinstance(first, str | os.PathLike)


def _array_source(data: Any) -> Source:
    try:
        values: np.ndarray = np.ma.asarray(data, dtype=float).filled(np.nan)
    except (TypeError, ValueError) as error:
        raise CoraError(f"the readings are no array of numbers: {error}") from None
    if values.ndim not in (2, 3) or not values.size:
        raise CoraError(f"an array of readings is rounds by sensors, or by channels too; its shape is {values.shape}")
    values = np.atleast_3d(values)
    return Source.of_array(values, range(len(values)), range(values.shape[1]), channel_names(values.shape[2]))
