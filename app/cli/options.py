"""Options that several commands share."""

import dataclasses
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from cora.common.options import value_type

_Command = TypeVar("_Command", bound=Callable[..., Any])

PROTOCOLS = ["guarded", "cora", "histogram"]
POSITIVE = click.IntRange(min=1)


def together(*options: Callable[[Any], Any]) -> Callable[[_Command], _Command]:
    def apply(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def of(kind: Any, *only: str) -> Callable[[_Command], _Command]:
    """The options that the dataclass `kind` declares, or `only` these of them."""
    return together(*(_option(field) for field in dataclasses.fields(kind) if field.name in only or not only))


def _option(field: dataclasses.Field[Any]) -> Callable[[Any], Any]:
    kind = value_type(field)
    if typing.get_origin(kind) is typing.Literal:
        parsing: dict[str, Any] = {"type": click.Choice(typing.get_args(kind))}
    else:
        parsing = {"is_flag": True} if kind is bool else {"type": kind if kind in (int, float) else str}
    return click.option(f"--{field.name.replace('_', '-')}", default=field.default, **parsing | dict(field.metadata))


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
        if written.count(path) > 1 or (path.exists() and any(path.is_relative_to(each.resolve()) for each in inputs)):
            raise click.UsageError(f"{path} is also an input or another output; choose another name")


seed = click.option("--seed", type=int, help="Fixes simulated readings, attacks and splits; never keys.")
alpha = click.option("--alpha", type=float, default=0.01, help="Det's false alarm rate.")
pool = together(
    click.option("--workers", type=POSITIVE, help="Local processes to use.  [default: all cores]"),
    click.option("--scheduler", metavar="ADDRESS", help="Use this Dask cluster instead."),
)
quick = click.option("--quick", is_flag=True, help="A small run that shows the output; its figures mean little.")
json_output = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
report = click.option("--report", type=OutputFile(), help="Write a self-contained HTML page here.")
output = together(
    click.option("--output", type=OutputFile(), help="Write the rows here: .csv, .tsv, .jsonl, .json or .parquet."),
    report,
)

judging = together(
    alpha,
    click.option("--det", type=click.Choice(["gaussian", "empirical"]), default="gaussian", help="Det's distribution."),
    click.option("--extrapolation", type=click.Choice(["last", "trend"]), default="last", help="For untrusted rounds."),
)

pipeline = together(
    click.option("--engine", type=click.Choice(["fast", "phe", "plain"]), default="fast", help="The encryption."),
    click.option("--key-bits", type=int, default=2048, help="Size of the run's throwaway key."),
    click.option("--calibration", type=int, help="Rounds to learn from.  [default: a fifth, at most 200]"),
    judging,
    click.option("--min-half", type=POSITIVE, default=3, help="Fewest readings in a half that may be decrypted."),
    click.option("--fanout", type=click.IntRange(min=2), default=1000, help="Most nodes or children per aggregator."),
    seed,
    pool,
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
    from cora.nodes.correlation import MODELS

    name, constant, scale, shape = (given.pop(key) for key in ("field", "correlation", "scale", "smoothness"))
    return constant if name == "constant" else MODELS[name](scale, shape)
