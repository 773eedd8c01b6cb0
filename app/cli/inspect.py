"""`cora inspect`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cora.cli import reading
from cora.cli.terminal import say, show_table
from cora.logs import Hints, LogError

if TYPE_CHECKING:
    from cora.logs.layout import Layout
    from cora.logs.log import Log
    from cora.logs.table import Column, Table

_COLUMNS, _ROUNDS, _SENSORS, _CHANNELS = 60, 5, 6, 4  # that are shown


@click.command()
@click.argument("logs", nargs=-1, required=True, type=click.Path(exists=True, allow_dash=True, path_type=Path))
@reading.options
def inspect(logs: tuple[Path, ...], **given: Any) -> None:
    """Show how each column of a log is read, and its first rounds, without running anything."""
    from cora.logs.log import assemble, lay_out
    from cora.logs.notes import Notes

    hints, notes = Hints(**given), Notes()
    sheet = lay_out(logs, hints, notes)
    try:
        log = assemble(sheet, hints, notes)
    except LogError:
        _show_columns(sheet.table, sheet.layout, None)  # they help to answer the refusal
        raise
    _show_columns(sheet.table, sheet.layout, log)
    _show_rounds(log)
    say("\n".join(log.summary), stderr=False)
    stated = shlex.join(_as_options(sheet.table, sheet.layout)) or "(none)"
    say(f"\nThese options state the same layout: {stated}", stderr=False)
    say(
        "To change it, name columns with --time, --sensor, --quantity, --value, --slots or --ignore. "
        "--channel NAME=PATTERN gathers sensors into one channel, and --every sets the length of a round.",
        stderr=False,
    )


def _show_columns(table: Table, layout: Layout, log: Log | None) -> None:
    from cora.logs.notes import listed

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
    file_name = [column for column in layout.sensor + layout.quantity if column not in table.columns]
    rows = []
    for number, column in enumerate(table.columns[:_COLUMNS] + file_name, 1):
        example = column.sample[0][:30] if column.sample else ""
        cells = column.name if column.is_made else f"{number} {column.name}", example, roles.get(column, "ignored")
        rows.append(list(cells))
    if len(table.columns) > _COLUMNS:
        rows.append([f"and {len(table.columns) - _COLUMNS:,} more", "", ""])
    show_table("Columns", ["column", "example", "taken as"], rows, left=3)


def _show_rounds(log: Log) -> None:
    for index, channel in enumerate(log.channels[:_CHANNELS]):
        rows = []
        for time, values in zip(log.times[:_ROUNDS], log.values[:, :, index], strict=False):
            known = values[values == values]
            cells = [f"{value:.8g}" if value == value else "" for value in values[:_SENSORS]]
            rows.append([time, *cells, len(known), f"{known.mean():.8g}" if len(known) else ""])
        header = ["time", *log.sensors[:_SENSORS], "count", "mean"]
        show_table(f"First rounds of {channel}", header, rows)


def _as_options(table: Table, layout: Layout) -> list[str]:
    def spelt(column: Column) -> str:
        """By its number, if its name would also find others."""
        return (
            column.name
            if column.name and table.find([column.name]) == [column]
            else str(table.columns.index(column) + 1)
        )

    columns = {"time": layout.time, "sensor": layout.sensor, "quantity": layout.quantity}
    if len(layout.value) <= len(layout.left_out):
        columns["value"] = layout.value
    else:
        columns["ignore"] = list(layout.left_out)
    named = [(option, column) for option, each in columns.items() for column in each if not column.is_made]
    return [word for option, column in named for word in (f"--{option}", spelt(column))]
