"""The options that say how to read a log, and `cora inspect`, which shows what they do."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
lazy import numpy as np

from cora.cli.options import of, together
from cora.cli.terminal import say, show_table
from cora.common.options import names, take
from cora.logs import Hints, LogError, Wishes
lazy from cora.logs import load
lazy from cora.logs.layout import Schema
lazy from cora.logs.log import Log, assemble, lay_out
lazy from cora.logs.names import DOUBTED
lazy from cora.logs.notes import Notes, listed
lazy from cora.logs.table import Column

_COLUMNS, _ROUNDS, _SENSORS, _CHANNELS = 60, 5, 6, 4  # that are shown

options = together(
    of(Hints, *(name for name in names(Hints) if name != "date_order")),
    click.option("--day-first", "date_order", flag_value="dmy", help="10/02/13 is the 10th of February 2013."),
    click.option("--month-first", "date_order", flag_value="mdy", help="10/02/13 is the 2nd of October 2013."),
    click.option("--year-first", "date_order", flag_value="ymd", help="10/02/13 is the 13th of February 2010."),
)


def take_log(paths: Sequence[Path], given: dict[str, Any]) -> Log:
    """Remove these options from `given`, read the log, and say what was read."""
    log = load(paths, Wishes(**take(Hints, given)))
    say("\n".join(log.summary))
    return log


@click.command()
@click.argument("logs", nargs=-1, required=True, type=click.Path(exists=True, allow_dash=True, path_type=Path))
@options
def inspect(logs: tuple[Path, ...], **given: Any) -> None:
    """Show how each column of a log is read, and its first rounds, without running anything."""
    hints, notes = Wishes(**given), Notes()
    layout = lay_out(logs, hints, notes)
    try:
        log = assemble(layout, hints, notes)
    except LogError:
        _show_columns(layout, None)  # they help to answer the refusal
        raise
    _show_columns(layout, log)
    _show_rounds(log)
    stated = shlex.join(_as_options(layout, log, notes)) or "(none)"
    advice = (
        f"\nThese options state the same layout: {stated}\n"
        "To change it, name columns with --time, --sensor, --quantity, --value, --slots or --ignore. "
        "--channel NAME=PATTERN gathers sensors into one channel, and --every sets the length of a round."
    )
    say("\n".join([*log.summary, advice]), stderr=False)


def _show_columns(layout: Schema, log: Log | None) -> None:
    roles = {column: f"the {column.part}" for column in layout.time}
    roles |= dict.fromkeys(layout.unit, "the unit")
    roles |= dict.fromkeys(layout.sensor, "names the sensor")
    roles |= dict.fromkeys(layout.quantity, "names the quantity")
    roles |= {column: f"left out, with {reason}" for column, reason in layout.left_out.items()}
    for index, column in enumerate(layout.value[:_COLUMNS]):
        names = [name for series, name in log.names.items() if series.column == index] if log else []
        sensors, channels = listed((name.sensor for name in names), 2), listed((name.channel for name in names), 2)
        without_names = "left out of the channels" if log else "readings"
        roles[column] = f"readings: sensor {sensors}; channel {channels}" if names else without_names
    file_name = [column for column in layout.sensor + layout.quantity if column not in layout.table.columns]
    rows = []
    for number, column in enumerate(layout.table.columns[:_COLUMNS] + file_name, 1):
        example = column.sample[0][:30] if column.sample else ""
        name = column.name if column.is_made else f"{number} {column.name}"
        rows.append([name, example, roles.get(column, "ignored")])
    if len(layout.table.columns) > _COLUMNS:
        rows.append([f"and {len(layout.table.columns) - _COLUMNS:,} more", "", ""])
    show_table("Columns", ["column", "example", "taken as"], rows, left=3)


def _show_rounds(log: Log) -> None:
    for index, channel in enumerate(log.channels[:_CHANNELS]):
        rows = []
        for time, values in zip(log.times[:_ROUNDS], log.values[:, :, index], strict=False):
            known = values[~np.isnan(values)]
            cells = ["" if np.isnan(value) else f"{value:.8g}" for value in values[:_SENSORS]]
            rows.append([time, *cells, len(known), f"{known.mean():.8g}" if len(known) else ""])
        header = ["time", *log.sensors[:_SENSORS], "count", "mean"]
        show_table(f"First rounds of {channel}", header, rows)


def _as_options(layout: Schema, log: Log, notes: Notes) -> list[str]:
    def spelt(column: Column) -> str:
        """By its number, if its name would also find others."""
        is_unique = column.name and layout.table.find([column.name]) == [column]
        return column.name if is_unique else str(layout.table.columns.index(column) + 1)

    columns = {"time": layout.time, "sensor": layout.sensor, "quantity": layout.quantity}
    if notes.left_out[DOUBTED]:  # --sensor would take them in
        del columns["sensor"]
    kept = [layout.value[index] for index in sorted({series.column for series in log.names})]
    if len(kept) <= len(layout.left_out):
        columns["value"] = kept
    else:
        columns["ignore"] = list(layout.left_out)
    named = [(option, column) for option, each in columns.items() for column in each if not column.is_made]
    return [word for option, column in named for word in (f"--{option}", spelt(column))]
