"""What people read: progress, summaries and tables."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

lazy from rich import box
lazy from rich.console import Console
lazy from rich.progress import MofNCompleteColumn, Progress
lazy from rich.table import Table

from cora.common.units import duration, first_few
lazy from cora.replay.run import Run

_NAMED_CAUSES, _NAMED_SENSORS = 5, 20


def console(*, stderr: bool = False) -> Console:
    """Markup is off, because names from users' files are printed."""
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not made.is_terminal:
        made.width = 160
    return made


def printable(text: str) -> str:
    """Files and other parties choose some of the words, and none of those may steer the terminal."""
    return "".join(letter if letter.isprintable() or letter == "\n" else "?" for letter in text)


def say(text: str, *, stderr: bool = True) -> None:
    console(stderr=stderr).print(printable(text), soft_wrap=True)


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[], None]]:
    stderr = console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=stderr, transient=True, disable=not stderr.is_terminal) as bar:
        task = bar.add_task(printable(label), total=total)
        yield lambda: bar.advance(task)


def show_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """The first `left` columns are text; the rest are aligned as numbers."""
    table = Table(title=printable(title), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(printable(name), justify="left" if index < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    console().print(table)


def summarise(run: Run, seconds: float) -> None:
    task, alarms = run.task, sum(result.alarm for result in run.results)
    statuses = ", ".join(f"{n:,} {status}" for status, n in Counter(each.status for each in run.results).most_common())
    say(
        f"{len(run.source.times):,} rounds of {len(run.source.sensors):,} sensors under {task.protocol}, "
        f"engine {task.engine}, in {duration(seconds)}: {statuses}; {alarms:,} alarms."
    )
    for cause, count in Counter(result.cause for result in run.results if result.cause).most_common(_NAMED_CAUSES):
        say(f"In {count:,} rows: {cause}.")
    if run.tally.refused:
        say(f"Reports refused: {', '.join(f'{count:,} {reason}' for reason, count in run.tally.refused.items())}.")
    if filtered := run.most_filtered():
        several = len(task.channels) > 1
        named = [f"{sensor} {name} ({n:,})" if several else f"{sensor} ({n:,})" for sensor, name, n in filtered]
        say(f"Sensors that found themselves filtered (in how many rounds): {first_few(named, _NAMED_SENSORS)}.")
    for name in task.channel_names:
        for sentence in run.attack_story(name):
            say(sentence)
    for sentence in run.remarks:
        say(sentence)
