"""`cora bench`."""

import click

from cora.cli import options

_quick = click.option("--quick", is_flag=True, help="A small run that shows the output; its figures mean little.")


def _print_json(value: object) -> None:
    import msgspec

    click.echo(msgspec.json.format(msgspec.json.encode(value)))


@click.group()
def bench() -> None:
    """Measure speed and resilience."""


@bench.command()
@click.option("--key-bits", type=int, multiple=True, default=(2048, 3072), help="May be repeated.")
@_quick
@options.json_output
def crypto(key_bits: tuple[int, ...], quick: bool, as_json: bool) -> None:
    """Time Cora beside phe, sf-heu and pypaillier, on one core."""
    from cora.benchmarks import peers, speed
    from cora.benchmarks.timing import duration, machine
    from cora.cli.terminal import say, show_table

    present = list(peers.installed())
    missing = [name for name in peers.NAMES if name not in present]
    if missing:
        say(f"Missing: {', '.join(missing)}. The extra `peers` installs them on Linux.")
    measured = {}
    for bits in key_bits:
        say(f"Measuring {bits} bits ...")
        measured[bits] = rows = list(speed.measure(bits, speed.QUICK if quick else speed.Effort()))
        if not as_json:
            cells = [
                [
                    row.work,
                    duration(row.seconds["cora"].median),
                    *(
                        f"{duration(row.seconds[name].median)} ({row.speedups[name]:,.2f}x)"
                        if name in row.seconds
                        else ""
                        for name in present[1:]
                    ),
                    row.note,
                ]
                for row in rows
            ]
            title = f"{bits} bits: median CPU time, and how many times as fast Cora is"
            show_table(title, ["work", *present, "note"], cells)
    if as_json:
        _print_json({"machine": machine(), "missing": missing, "key_bits": measured})
