"""The options that say how to read a log."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cora.cli.options import of, together
from cora.common.options import names, take
from cora.logs import Hints
from cora.replay.options import Options

if TYPE_CHECKING:
    from cora.logs import Log

options = together(
    of(Hints, *(name for name in names(Hints) if name != "date_order")),
    click.option("--day-first", "date_order", flag_value="dmy", help="10/02/13 is the 10th of February 2013."),
    click.option("--month-first", "date_order", flag_value="mdy", help="10/02/13 is the 2nd of October 2013."),
    click.option("--year-first", "date_order", flag_value="ymd", help="10/02/13 is the 13th of February 2010."),
)


def take_log(paths: Sequence[Path], given: dict[str, Any], run: Options | None = None, *, quiet: bool = False) -> Log:
    """Remove these options from `given`, read the log, and say what was read."""
    from cora.cli.terminal import say
    from cora.logs import load
    from cora.protocols.categories import codes

    hints = Hints(**take(Hints, given))
    run = run or Options()
    log = load(paths, hints, run.min_half, codes(run.category_names()), in_order=bool(run.length))
    if not quiet:
        say("\n".join(log.summary))
    return log
