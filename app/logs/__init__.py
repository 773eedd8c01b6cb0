"""Reads the logs that people have. docs/files.md states the rules."""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd

from cora.aggregation.task import MAX_CHANNELS
from cora.logs import times
from cora.logs.blocks import Block, read_block
from cora.logs.clock import Clock
from cora.logs.faults import note_faults
from cora.logs.files import frame_sheet, read_sheets
from cora.logs.fleet import choose_series
from cora.logs.hints import Hints, LogError, check_size
from cora.logs.notes import Notes, counted, listed
from cora.logs.rounds import into_rounds
from cora.logs.sheet import Sheet, upright
from cora.logs.timecolumns import time_cells, time_columns
from cora.sources import Source

__all__ = ["Hints", "Input", "Log", "LogError", "load"]

Input: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | pd.DataFrame


@dataclass(frozen=True)
class Log:
    times: pd.Index
    sensors: list[str]
    channels: list[str]
    values: np.ndarray  # rounds by sensors by channels, NaN where missing
    summary: list[str]  # what was read, and what was left out

    @functools.cached_property
    def source(self) -> Source:
        return Source.of_array(self.values, self.times, self.sensors, self.channels)


def load(
    given: Input, hints: Hints, min_half: int = 3, codes: Mapping[str, float] | None = None, in_order: bool = False
) -> Log:
    """`codes` has the numbers that words, in lower case, stand for. `in_order` keeps the columns' order."""
    notes = Notes()
    if isinstance(given, pd.DataFrame):
        if given.empty:
            raise LogError("the table is empty")
        sheets = [frame_sheet(given)]
    else:
        sheets = read_sheets([given] if isinstance(given, str | os.PathLike) else given, hints, notes)
    for sheet in sheets if codes else ():
        sheet.encode(codes or {})
    with np.errstate(invalid="ignore"):  # a reading may be infinite
        blocks, stamps = _read_blocks([upright(sheet) for sheet in sheets], hints, notes)
    clock = Clock(blocks, stamps, hints.timezone, notes)
    names = choose_series(blocks, hints, min_half, notes)
    sensors = sorted({name.sensor for each in names for name in each if name}, key=_naturally)
    channels = list(dict.fromkeys(name.channel for each in names for name in each if name))
    by_columns = in_order and not any(series.kind for block in blocks for series in block.series)
    if not by_columns and any(
        len(block.values) < len(block.series) for block in blocks
    ):  # or the rows would order them
        channels.sort(key=_naturally)
    check_size(len(channels), MAX_CHANNELS, "channels (--channel picks some)")
    sensor_at, channel_at = ({name: index for index, name in enumerate(each)} for each in (sensors, channels))
    by_channel = [np.array([channel_at[name.channel] if name else -1 for name in each]) for each in names]
    note_faults(blocks, by_channel, hints.missing, notes)
    series = len(sensors) * len(channels)
    places = [
        np.array([sensor_at[n.sensor] * len(channels) + channel_at[n.channel] if n else -1 for n in each])
        for each in names
    ]
    labels, grid = into_rounds(blocks, places, series, clock, hints, notes)
    files = len({sheet.file for sheet in sheets})
    first, last = (each.isoformat() if clock.dated else each for each in labels[[0, -1]])
    read = (
        f"Read {sheets[0].file if files == 1 else counted(files, 'file')}: {counted(len(labels), 'round')} "
        f"from {first} to {last}, {counted(len(sensors), 'sensor')} ({listed(sensors, 3)}), "
        f"{counted(len(channels), 'channel')} ({listed(channels, 12)})."
    )
    return Log(
        labels, sensors, channels, grid.reshape(len(labels), len(sensors), -1), [read, *notes.sentences(files > 1)]
    )


def _naturally(name: str) -> list[object]:
    parts = re.split(r"(\d{1,30})", name.casefold())
    return [[int(part) if index % 2 else part for index, part in enumerate(parts)], name]


def _read_blocks(sheets: list[Sheet], hints: Hints, notes: Notes) -> tuple[list[Block], list[times.Stamps]]:
    blocks, stamps = [], []
    sheet = sheets[0]
    try:
        found = []
        for sheet in sheets:
            chosen = time_columns(sheet, hints)
            found.append((chosen, time_cells(sheet, chosen, notes)))
        sheet, texts, start = sheets[0], [cells for _, cells in found if isinstance(cells, pd.Series)], 0
        parsed = times.from_text(pd.concat(texts), hints.date_order, notes) if texts else None
        dated = any(isinstance(own, pd.Series) or own.dated for _, own in found)
        for sheet, (chosen, own) in zip(sheets, found, strict=True):
            if dated and not isinstance(own, pd.Series) and not own.dated:
                notes.left_out("tables without dates", [sheet.file])
                continue
            if parsed and isinstance(own, pd.Series):
                rows = slice(start, start := start + len(own))
                own = parsed._replace(micros=parsed.micros[rows], absolute=parsed.absolute[rows])
            own = times.with_offset_in(sheet.names[chosen[0]], own) if chosen else own
            if (block := read_block(sheet, chosen, own, hints, notes)).series:
                blocks.append(block)
                stamps.append(own)
    except LogError as error:
        raise LogError(f"{sheet.file}: {error}") from None
    if not blocks:
        raise LogError(
            " ".join([f"{sheet.file}: no column holds readings; --value names one.", *notes.sentences(False)])
        )
    return blocks, stamps
