"""`cora bench crypto`."""

import dataclasses
from typing import TYPE_CHECKING

import click

from cora import protocols
from cora.cli import options

if TYPE_CHECKING:
    from cora.benchmarks.speed import Row

_FEW_BYTES = 10_000  # fewer are shown exactly


@click.command()
@click.option("--key-bits", type=int, multiple=True, default=(2048, 3072), help="May be repeated.")
@click.option("--protocol", default=protocols.DEFAULT, metavar="NAME", help=f"For rounds and proofs: {protocols.HELP}")
@options.quick
@options.json_output
def crypto(key_bits: tuple[int, ...], protocol: str, quick: bool, as_json: bool) -> None:
    """Time encryption, proofs and arrays beside phe, sf-heu, pypaillier and TenSEAL, on one core."""
    from cora.benchmarks import peers, speed
    from cora.benchmarks.timing import machine, to_json
    from cora.cli.terminal import say, show_table

    present = [*peers.installed(), *(["tenseal"] if peers.has_tenseal() else [])]
    missing = [name for name in peers.NAMES if name not in present]
    if missing:
        say(f"Missing: {', '.join(missing)}. The extra `peers` installs them on Linux.")
    protocols.find(protocol)  # a wrong name is refused before the slow part
    effort, measured = dataclasses.replace(speed.QUICK if quick else speed.Effort(), protocol=protocol), {}
    for bits in key_bits:
        say(f"Measuring {bits} bits ...")
        measured[bits] = rows = list(speed.measure(bits, effort))
        if not as_json:
            cells = [[row.work, *(_cell(row, name) for name in present), row.note] for row in rows]
            title = f"{bits} bits: median CPU time, and how many times as fast Cora is"
            show_table(title, ["work", *present, "note"], cells)
    if as_json:
        click.echo(to_json({"machine": machine(), "missing": missing, "key_bits": measured}))


def _cell(row: Row, library: str) -> str:
    from cora.output.units import duration, size

    if library not in row.seconds:
        return ""
    text = duration(row.seconds[library].median)
    if library in row.speedups:
        speedup = row.speedups[library]
        text += f" ({speedup:,.2f}x)" if speedup >= 1 else f" ({speedup:.2g}x)"
    if count := row.bytes.get(library):
        text += f", {count:,.4g} bytes" if count < _FEW_BYTES else f", {size(count)}"
    return text
