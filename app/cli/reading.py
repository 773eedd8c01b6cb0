"""The options that say how to read a log."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cora.cli.options import together
from cora.replay.options import Options

if TYPE_CHECKING:
    from cora.logs import Log


def _columns(name: str, help: str) -> Any:
    return click.option(f"--{name}", multiple=True, metavar="COLUMN", help=help)


options = together(
    click.option("--channel", multiple=True, metavar="NAME", help="Keep only this quantity; NAME=PATTERN makes one."),
    click.option("--every", metavar="5min", help="The length of a round.  [default: as the times suggest]"),
    click.option("--hold", metavar="24h", help="How long a reading stays valid, for logs with rows only on change."),
    _columns("time", "Holds the time; repeat it for a date and a clock."),
    _columns("sensor", "Names the sensor, in a long table."),
    _columns("quantity", "Names the quantity, in a long table."),
    _columns("value", "Holds readings. A COLUMN is a name, a pattern or a number; all may be repeated."),
    _columns("ignore", "Is left out."),
    click.option("--missing", multiple=True, metavar="MARKER", help="Another text or number that means no reading."),
    click.option("--timezone", metavar="ZONE", help="Of times without an offset: Europe/Paris, or +01:00."),
    click.option("--day-first", "date_order", flag_value="dmy", help="10/02/13 is the 10th of February 2013."),
    click.option("--month-first", "date_order", flag_value="mdy", help="10/02/13 is the 2nd of October 2013."),
    click.option("--year-first", "date_order", flag_value="ymd", help="10/02/13 is the 13th of February 2010."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--encoding", help="Of text files.  [default: utf-8]"),
)


def take_log(paths: Sequence[Path], given: dict[str, Any], run: Options | None = None, *, quiet: bool = False) -> "Log":
    """Remove these options from `given`, read the log, and say what was read."""
    from cora.cli.terminal import say
    from cora.logs import Hints, load
    from cora.protocols.categories import codes

    hints = Hints(**{field.name: given.pop(field.name) for field in dataclasses.fields(Hints)})
    run = run or Options()
    log = load(paths, hints, run.min_half, codes(run.category_names()), in_order=bool(run.length))
    if not quiet:
        say("\n".join(log.summary))
    return log
