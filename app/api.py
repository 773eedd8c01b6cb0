"""Readings in, answers out, in one call."""

import logging
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cora import protocols
from cora.aggregation.task import MAX_CHANNELS
from cora.common.errors import CoraError
from cora.common.options import check_type, names, refuse_unknown, take
from cora.logs import Hints, Input, Log, Wishes, load
from cora.nodes.seeds import seed_or_random
from cora.output.periods import Calendar
from cora.protocols.categories import codes
from cora.replay.attacks import build_attacks
from cora.replay.counters import increases
from cora.replay.dates import by_period, check_dates, on_dates
from cora.replay.options import AttackOptions, Options
from cora.replay.run import Run, replay
from cora.replay.shaping import shape, with_simulated_weights
from cora.sources import Source, channel_names
lazy from cora.output.report import of_run, write_report

_log = logging.getLogger("cora")


def read_log(data: Input, **options: Any) -> Log:
    """Read files, folders or a DataFrame as `cora run` does, without running anything."""
    refuse_unknown(options, names(Hints))
    return load(data, Wishes(**options))


def run(
    data: Input | Log | Source | ArrayLike,
    *,
    counter: bool = False,
    report: str | os.PathLike[str] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Replay readings through the encrypted pipeline, and return one row per round (or `per` period) and channel.

    `data` is a path or several, a wide or long DataFrame, or an array of rounds by sensors (by channels, or by a
    vector's entries, or by both). The options are those of `cora run`. What was left out is logged as a warning, and
    kept in the result's `attrs["summary"]`.
    """
    kinds = Hints, Calendar, AttackOptions, Options
    refuse_unknown(options, ["counter", "report", *(name for kind in kinds for name in names(kind))])
    check_type("counter", counter, bool)
    check_type("report", report, str | os.PathLike | None)
    pipeline = Pipeline(data, options, counter=counter)
    for sentence in pipeline.warnings:
        _log.warning(sentence)
    done = pipeline.run()
    for sentence in done.shortfalls:
        _log.warning(sentence)
    if report is not None:
        pipeline.report(done, "Cora run", Path(report))
    table = pipeline.table(done)
    table.attrs["summary"] = [*pipeline.summary, *done.remarks]
    return table


class Pipeline:
    """Readings that are read, shaped and ready to replay. `cora.run`, `cora run` and `cora simulate` all use it."""

    def __init__(self, data: Any, given: dict[str, Any], *, counter: bool = False, simulated: bool = False) -> None:
        """Takes the options that it knows out of `given`."""
        hints, attack = take(Hints, given), AttackOptions(**take(AttackOptions, given))
        options, self._calendar = Options(**take(Options, given)), Calendar(**take(Calendar, given))
        is_read_here = isinstance(data, pd.DataFrame) or _is_paths(data)
        if is_read_here:
            groups = [pattern for patterns in options.group_patterns().values() for pattern in patterns]
            hints |= {"codes": codes(options.category_names()), "in_order": bool(options.length)}
            data = load(data, Wishes(**hints, min_half=options.min_half, groups=groups))
        elif hints:
            raise CoraError(f"{', '.join(hints)} applies only to files and DataFrames")
        source, summary = (data.source, data.summary) if isinstance(data, Log) else (data, [])
        if not isinstance(source, Source):
            source = _array_source(source, options)
        if counter:
            source, summary = increases(source, summary, options.range[1] if options.range else None)
        if simulated:
            options = with_simulated_weights(source, options)
        self.source, self.options, notes = shape(source, options)
        check_dates(self._calendar, self.source)
        self.attacks = build_attacks(attack, self.source, seed_or_random(options.seed))
        self.summary = [*summary, *notes]
        self.warnings = self.summary[1:] if is_read_here else notes  # a log's first sentence only says what it holds

    def run(self, on_round: Callable[[], object] | None = None) -> Run:
        return replay(self.source, self.options, self.attacks, on_round)

    def table(self, done: Run) -> pd.DataFrame:
        if self._calendar.per:
            return by_period(done, self._calendar)
        return done.table[on_dates(done, self._calendar)].reset_index(drop=True)

    def report(self, done: Run, title: str, path: Path) -> None:
        found, per = of_run(done, title, [*self.summary, *done.remarks]), self._calendar.per
        tables = [table[on_dates(done, self._calendar)] for table in found.tables]
        write_report(replace(found, tables=tables, per=per, periods=self.table(done) if per else None), path)


def _is_paths(data: object) -> bool:
    first = data[0] if isinstance(data, list | tuple) and data else data
    return isinstance(first, str | os.PathLike)


def _array_source(data: Any, options: Options) -> Source:
    try:
        if options.category_names():
            data = _encoded(np.ma.asarray(data, dtype=object).filled(np.nan), codes(options.category_names()))
        values: np.ndarray = np.ma.asarray(data, dtype=float).filled(np.nan)
    except (TypeError, ValueError) as error:
        raise CoraError(f"the readings are no array of numbers, nor of the given `categories`: {error}") from None
    if values.ndim not in (2, 3, 4) or not values.size:
        raise CoraError(f"an array of readings is rounds by sensors, or by channels too; its shape is {values.shape}")
    values = np.atleast_3d(values)
    if values.ndim == 3 and _are_entries(values.shape[2], options):
        values = values[:, :, None]
    return Source.of_array(values, range(len(values)), range(values.shape[1]), channel_names(values.shape[2]))


def _are_entries(count: int, options: Options) -> bool:
    """Whether an array's third axis is a vector, and not the channels."""
    if options.length:
        return count == options.length
    wants_vectors = options.protocol is not None and protocols.find(options.protocol).reads == "vectors"
    return wants_vectors or count > MAX_CHANNELS


def _encoded(cells: np.ndarray, numbers: dict[str, float]) -> np.ndarray:
    """A word that names no category is a reading in none."""

    def code(cell: object) -> object:
        return numbers.get(str(cell).strip().casefold(), np.inf if isinstance(cell, str) else cell)

    return np.frompyfunc(code, 1, 1)(cells)  # type: ignore[no-any-return]
