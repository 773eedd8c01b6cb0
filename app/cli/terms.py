"""The options that set a live task's terms, for `cora init` and `cora offer`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from cora import protocols
from cora.cli import options

if TYPE_CHECKING:
    from cora.aggregation.task import Channel
    from cora.live.files.documents import TaskFile


_DEFAULT_CHANNEL = "temperature:-40:125:0.01"
_MIN_WIDTH_STEPS = 10
_PER_CHANNEL = "For one channel, or without CHANNEL= for all."

changeable = options.together(
    click.option(
        "--channel",
        "channels",
        multiple=True,
        metavar="NAME:LOW:HIGH:RESOLUTION[:MIN_WIDTH]",
        help=f"A quantity to collect.  [default: {_DEFAULT_CHANNEL}]",
    ),
    click.option(
        "--categories", multiple=True, metavar="NAME=A,B,...", help="A channel whose reading is one of these."
    ),
    click.option("--counter", is_flag=True, help="All channels are running counters; the range is one round's rise."),
    click.option("--kind", multiple=True, metavar="[CHANNEL=]level|counter|amount", help=_PER_CHANNEL),
    click.option("--unit", multiple=True, metavar="[CHANNEL=]UNIT", help="Such as kWh."),
    click.option("--length", multiple=True, metavar="[CHANNEL=]N", help="Each reading is a vector of N numbers."),
    click.option(
        "--grain",
        multiple=True,
        metavar="[CHANNEL=]G",
        help="The finest that results may show of one node's reading.  [default: 1% of the range]",
    ),
    click.option("--group", "groups", multiple=True, metavar="NAME", help="Gets rows of its own, like a building."),
    click.option("--interval", type=float, default=10.0, help="Seconds from round to round."),
    click.option("--pace", type=float, help="Seconds between the messages of the slowest device."),
    click.option(
        "--protocol",
        metavar="NAME|MODULE:OBJECT",
        help="[default: guarded; cora with counters; sum with --epsilon; vector with --length; or categories]",
    ),
    click.option(
        "--epsilon", type=float, default=0.0, help="Add noise for differential privacy, spending this much a round."
    ),
    click.option("--max-nodes", type=options.POSITIVE, default=10_000, help="The most that the task will have."),
    click.option(
        "--min-half", type=options.POSITIVE, default=3, help="Fewest readings in a half that may be decrypted."
    ),
)
CHANGEABLE = (
    *("channels", "categories", "counter", "kind", "unit", "length", "grain", "groups", "interval", "pace"),
    *("protocol", "epsilon", "max_nodes", "min_half"),
)


def typed(names: Sequence[str]) -> list[str]:
    """Those of the running command's options that were not left at their defaults."""
    source = click.get_current_context().get_parameter_source
    return [name for name in names if source(name) != ParameterSource.DEFAULT]


def _channel_fields(given: str) -> dict[str, Any]:
    name, *texts = given.split(":")
    try:
        low, high, resolution, *width = map(float, texts)
        (min_width,) = width or [_MIN_WIDTH_STEPS * resolution]
    except ValueError:
        raise click.UsageError(f"--channel takes NAME:LOW:HIGH:RESOLUTION[:MIN_WIDTH], not {given!r}") from None
    return {"name": name, "low": low, "high": high, "resolution": resolution, "min_width": min_width}


def _by_channel[Value](
    option: str, given: Sequence[str], names: Sequence[str], convert: Callable[[str], Value]
) -> dict[str, Value]:
    """A value for one channel goes before a value for all."""
    values: dict[str, Value] = {}
    for each in sorted(given, key=lambda each: "=" in each):
        name, _, text = each.rpartition("=")
        if name and name not in names:
            raise click.UsageError(f"--{option} names {name!r}, and the channels are {', '.join(names)}")
        try:
            values |= dict.fromkeys([name] if name else names, convert(text))
        except click.BadParameter as error:
            raise click.UsageError(f"--{option}: {error.message}") from None
    return values


def _channels(given: dict[str, Any], before: Sequence[Channel]) -> tuple[Channel, ...]:
    """A channel that is given again keeps its kind, length and grain."""
    from msgspec.structs import asdict

    from cora.aggregation.task import Channel

    fields = {channel.name: asdict(channel) for channel in before}
    new = [
        _channel_fields(each)
        for each in given["channels"] or ([] if before or given["categories"] else [_DEFAULT_CHANNEL])
    ]
    for each in given["categories"]:
        name, equals, categories = each.partition("=")
        if not equals:
            raise click.UsageError(f"--categories takes NAME=A,B,..., such as state=off,idle,heating; not {each!r}")
        made = Channel.of_categories(name, categories.split(","))
        new.append({field: getattr(made, field) for field in ("name", "low", "high", "resolution", "categories")})
    if len({each["name"] for each in new}) < len(new):
        raise click.UsageError("each --channel needs its own name")
    for each in new:
        fields[each["name"]] = fields.get(each["name"], {}) | each
    texts = given | {"kind": ["counter"] * given["counter"] + list(given["kind"])}
    kinds = click.Choice(["level", "counter", "amount"])
    for option, convert in (("kind", kinds), ("length", options.POSITIVE), ("grain", click.FLOAT)):
        for name, value in _by_channel(option, texts[option], list(fields), convert).items():
            fields[name][option] = value
    return tuple(Channel(**each) for each in fields.values())


def _units(given: dict[str, Any], channels: Sequence[Channel], before: dict[str, str]) -> dict[str, str]:
    names = [channel.name for channel in channels]
    units = before | _by_channel("unit", given["unit"], names, str)
    return {name: units[name] for name in names if units.get(name)}


def own_protocol(given: dict[str, Any]) -> str | None:
    """MODULE:OBJECT, if the protocol was given so."""
    return str(given["protocol"]) if ":" in (given["protocol"] or "") else None


def _protocol_name(protocol: str) -> str:
    return protocols.find(protocol).name


def first_terms(given: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `parties.new_task`."""
    if not given["channels"] and (given["counter"] or given["kind"]):
        raise click.UsageError("give the range of one round's rise too, such as --channel energy:0:5:0.001")
    channels = _channels(given, ())
    protocol = _protocol_name(given["protocol"] or protocols.default_for(channels, given["epsilon"]))
    as_given = "interval", "pace", "groups", "epsilon", "max_nodes", "min_half", "key_bits"
    made = {"channels": channels, "units": _units(given, channels, {}), "protocol": protocol}
    return made | {name: given[name] for name in as_given}


def revised(terms: TaskFile, revision: int, given: dict[str, Any], dropped: Sequence[str]) -> TaskFile:
    """`terms` with the options that were typed, and without the channels and groups that are `dropped`."""
    from msgspec.structs import replace

    from cora.live.files.documents import TaskFile
    from cora.live.setup.parties import least_interval

    task = terms.task
    if unknown := set(dropped) - {"epsilon", *task.groups, *(channel.name for channel in task.channels)}:
        raise click.UsageError(f"--drop takes a channel, a group or epsilon, and the task has no {min(unknown)!r}")
    kept = [channel for channel in task.channels if channel.name not in dropped]
    if not kept and not given["channels"]:
        raise click.UsageError("a task needs a channel")
    channels = _channels(given, kept)
    groups = tuple(dict.fromkeys(name for name in (*task.groups, *given["groups"]) if name not in dropped))
    changed = {name: given[name] for name in typed(["epsilon", "max_nodes", "min_half"])}
    if "epsilon" in dropped:
        changed["epsilon"] = 0.0
    if given["protocol"]:
        changed["protocol"] = _protocol_name(given["protocol"])
    interval = terms.interval
    if typed(["interval"]):
        interval = given["interval"]
        changed["min_interval"] = least_interval(interval)
    return TaskFile(
        id=terms.id,
        revision=revision,
        interval=interval,
        pace=given["pace"] if typed(["pace"]) else terms.pace,
        units=_units(given, channels, terms.units),
        task=replace(task, channels=channels, groups=groups, **changed),
    )


def check_cost(made: TaskFile, protocol: str | None, nodes: int | None = None) -> None:
    from cora.live.files.folder import make_plan
    from cora.live.setup.costs import advise

    if advice := advise(make_plan(made, protocol), made.interval, nodes):
        click.echo(advice, err=True)
