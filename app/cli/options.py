"""Options that several commands share."""

import dataclasses
import os
import typing
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from cora.common.options import value_type
from cora.replay.options import Options
lazy from cora.nodes.fields import MODELS

POSITIVE = click.IntRange(min=1)


def together[Command: Callable[..., Any]](*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def of[Command: Callable[..., Any]](kind: Any, *only: str) -> Callable[[Command], Command]:
    """The options that the dataclass `kind` declares, or `only` these of them."""
    return together(
        *(_option(field) for field in dataclasses.fields(kind) if field.metadata and (field.name in only or not only))
    )


def _option(field: dataclasses.Field[Any]) -> Callable[[Any], Any]:
    kind = value_type(field)
    if typing.get_origin(kind) is typing.Literal:
        parsing: dict[str, Any] = {"type": click.Choice(typing.get_args(kind))}
    else:
        parsing = {"is_flag": True} if kind is bool else {"type": kind if kind in (int, float) else str}
    flag = field.name.replace("_", "-")
    spelling = f"--{flag}/--no-{flag}" if field.default is True else f"--{flag}"
    return click.option(spelling, default=field.default, **parsing | dict(field.metadata))


class OutputFile(click.Path):
    """Checked before the work starts, so that a typing error costs no run."""

    def __init__(self) -> None:
        super().__init__(dir_okay=False, writable=True, path_type=Path)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        click.Path(exists=True, file_okay=False).convert(Path(value).parent, param, ctx)
        if Path(value).suffix.lower() in (".xls", ".xlsx"):
            self.fail("Cora writes no workbooks; a spreadsheet opens .csv", param, ctx)
        return super().convert(value, param, ctx)


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path] = ()) -> None:
    """No output may take the place of an input, or of another output."""
    written = [path.resolve() for path in outputs if path and (path.is_file() or not path.exists())]
    for path in written:
        if written.count(path) > 1 or (path.exists() and any(_holds(each, path) for each in inputs)):
            raise click.UsageError(f"{path} is also an input or another output; choose another name")


def _holds(given: Path, path: Path) -> bool:
    """Whether the input `given` is the file at `path` under any name, or a folder around it."""
    with suppress(OSError):
        if os.path.samestat(os.fstat(0) if given == Path("-") else given.stat(), path.stat()):
            return True
    return path.is_relative_to(given.resolve())


seed = of(Options, "seed")
pool = of(Options, "workers", "scheduler")
quick = click.option("--quick", is_flag=True, help="A small run that shows the output; its figures mean little.")
json_output = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
report = click.option("--report", type=OutputFile(), help="Write a self-contained HTML page here.")
output = together(
    click.option("--output", type=OutputFile(), help="Write the rows here: .csv, .tsv, .jsonl, .json or .parquet."),
    report,
)

field = together(
    click.option(
        "--field",
        type=click.Choice(["constant", "power-exponential", "spherical", "rational-quadratic", "matern"]),
        default="constant",
        help="How correlation depends on distance, for nodes in the unit square.",
    ),
    click.option("--correlation", type=float, default=0.95, help="Between any two nodes of a constant field."),
    click.option("--scale", type=float, default=10.0, help="Distance scale of the other fields."),
    click.option("--smoothness", type=float, default=1.0, help="Shape parameter of the other fields."),
    click.option("--sigma", type=float, default=1.0, help="Standard deviation of a reading."),
)


def take_correlation(given: dict[str, Any]) -> Any:
    """Remove the field's options from `given`, and return the correlation that they describe."""
    name, constant, scale, shape = (given.pop(key) for key in ("field", "correlation", "scale", "smoothness"))
    return constant if name == "constant" else MODELS[name](scale, shape)
