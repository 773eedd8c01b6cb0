"""Readings in, answers out, in one call."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cora.common.errors import CoraError
from cora.logs import Hints, Input, Log, load
from cora.nodes.attacks import Attack
from cora.protocols import Protocol
from cora.replay.run import Options, replay
from cora.sources import Source, channel_names

_log = logging.getLogger("cora")
_Names = str | Sequence[str]


class LogOptions(TypedDict, total=False):
    time: _Names
    sensor: _Names
    quantity: _Names
    value: _Names
    ignore: _Names
    channel: _Names
    missing: str | float | Sequence[str | float]
    every: str | float | timedelta
    hold: str | float | timedelta
    timezone: str
    date_order: Literal["dmy", "mdy", "ymd"]
    decimal: Literal[".", ","]
    encoding: str


class RunOptions(LogOptions, total=False):
    protocol: str | Protocol
    engine: Literal["fast", "phe", "plain"]
    key_bits: int
    calibration: int
    alpha: float
    det: Literal["gaussian", "empirical"]
    extrapolation: Literal["last", "trend"]
    min_half: int
    fanout: int
    seed: int
    workers: int
    scheduler: str


def read_log(data: Input, **options: Unpack[LogOptions]) -> Log:
    """Read files, folders or a DataFrame as `cora run` does, without running anything."""
    given: dict[str, Any] = dict(options)
    return load(data, Hints(**given))


def run(
    data: Input | Log | Source | ArrayLike,
    *,
    attack: Attack | None = None,
    report: str | os.PathLike[str] | None = None,
    **options: Unpack[RunOptions],
) -> pd.DataFrame:
    """Replay readings through the encrypted pipeline, and return one row per round and channel.

    `data` is a path or several, a wide or long DataFrame, or an array of rounds by sensors (by channels). The options
    are those of `cora run`. What was left out is logged as a warning, and kept in the result's `attrs["summary"]`.
    """
    given: dict[str, Any] = dict(options)
    hints = {name: given.pop(name) for name in LogOptions.__annotations__ if name in given}
    settings = Options(**given)
    if isinstance(data, pd.DataFrame) or _is_paths(data):
        data = load(data, Hints(**hints), settings.min_half)
        for sentence in data.summary[1:]:
            _log.warning(sentence)
    elif hints:
        raise CoraError(f"{', '.join(hints)} applies only to files and DataFrames")
    summary = data.summary if isinstance(data, Log) else []
    source = data.source if isinstance(data, Log) else data if isinstance(data, Source) else _array_source(data)
    done = replay(source, settings, [dataclasses.replace(attack) for _ in source.channels] if attack else [])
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
