"""The options that set a live task's terms, for `cora init` and `cora offer`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, get_args

import click
from click.core import ParameterSource
from msgspec.structs import asdict

from cora import protocols
from cora.aggregation.task import Channel, Kind, Task
from cora.cli import options
from cora.common.options import offered
lazy from cora.parties.terms import Terms

_DEFAULT_CHANNEL = "temperature:-40:125:0.01"
_DEFAULT_INTERVAL = 10.0
_PER_CHANNEL: dict[str, Callable[[str], Any]] = {
    "kind": click.Choice(get_args(Kind)),
    "length": options.POSITIVE,
    "grain": click.FLOAT,
    "max_norm": click.FLOAT,
    "unit": str,
}
# Those of `Task` that are no plain options here: services always prove, set their pace by the interval, and keep a key.
_PLAIN = [name for name in offered(Task) if name not in ("proofs", "min_interval", "interval", "key_bits")]

_CHANGEABLE = [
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
    click.option(
        "--kind",
        multiple=True,
        metavar="[CHANNEL=]level|counter|amount",
        help="For one channel, or without CHANNEL= for all.",
    ),
    click.option("--unit", multiple=True, metavar="[CHANNEL=]UNIT", help="Such as kWh."),
    click.option("--length", multiple=True, metavar="[CHANNEL=]N", help="Each reading is a vector of N numbers."),
    click.option(
        "--max-norm",
        multiple=True,
        metavar="[CHANNEL=]LENGTH",
        help="Nodes scale a vector down to this Euclidean length, and prove that; 0 lifts the bound.",
    ),
    click.option(
        "--grain",
        multiple=True,
        metavar="[CHANNEL=]G",
        help="The narrowest bin to count readings in, like MIN_WIDTH.  [default: ten steps]",
    ),
    click.option("--group", "groups", multiple=True, metavar="NAME", help="Gets rows of its own, like a building."),
    click.option("--interval", type=float, default=_DEFAULT_INTERVAL, help="Seconds from round to round."),
    click.option(
        "--protocol",
        metavar="NAME|MODULE:OBJECT",
        help="[default: guarded; sum with counters or --epsilon; vector with --length; or categories]",
    ),
    options.of(Task, *_PLAIN),
]
changeable = options.together(*_CHANGEABLE)
CHANGEABLE = [parameter.name for parameter in changeable(click.Command("")).params]


def typed(names: Sequence[Any]) -> list[str]:
    """Those of the running command's options that were not left at their defaults."""
    source = click.get_current_context().get_parameter_source
    return [name for name in names if source(name) != ParameterSource.DEFAULT]


def _channel_fields(given: str) -> dict[str, Any]:
    name, *texts = given.split(":")
    if len(texts) in (3, 4):
        with suppress(ValueError):
            numbers = zip(("low", "high", "resolution", "min_width"), map(float, texts), strict=False)
            return {"name": name, **dict(numbers)}
    raise click.UsageError(f"--channel takes NAME:LOW:HIGH:RESOLUTION[:MIN_WIDTH], not {given!r}")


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
    """A channel that is given again keeps its other terms."""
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
    texts = given | {"kind": ["counter", *given["kind"]] if given["counter"] else given["kind"]}
    for option, convert in _PER_CHANNEL.items():
        for name, value in _by_channel(option.replace("_", "-"), texts[option], list(fields), convert).items():
            fields[name]["min_width" if option == "grain" else option] = None if value == 0 else value
    return tuple(Channel(**each) for each in fields.values())


def own_protocol(given: dict[str, Any]) -> str | None:
    """MODULE:OBJECT, if the protocol was given so."""
    return str(given["protocol"]) if ":" in (given["protocol"] or "") else None


def first_terms(given: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `parties.new_task`."""
    if not given["channels"] and (given["counter"] or given["kind"]):
        raise click.UsageError("give the range of one round's rise too, such as --channel energy:0:5:0.001")
    channels = _channels(given, ())
    protocol = protocols.find(given["protocol"] or protocols.default_for(channels, given["epsilon"])).name
    as_given = {name: given[name] for name in (*_PLAIN, "interval", "groups", "key_bits")}
    return {"channels": channels, "protocol": protocol, **as_given}


def revised(terms: Terms, revision: int, given: dict[str, Any], dropped: Sequence[str]) -> Terms:
    """`terms` with the options that were typed, and without the channels and groups that are `dropped`."""
    task = terms.task
    if unknown := set(dropped) - {"epsilon", *task.groups, *task.channel_names}:
        raise click.UsageError(f"--drop takes a channel, a group or epsilon, and the task has no {min(unknown)!r}")
    kept = [channel for channel in task.channels if channel.name not in dropped]
    if not kept and not given["channels"]:
        raise click.UsageError("a task needs a channel")
    changed = {name: given[name] for name in typed([*_PLAIN, "interval"])}
    changed["channels"] = channels = _channels(given, kept)
    changed["groups"] = tuple(dict.fromkeys(name for name in (*task.groups, *given["groups"]) if name not in dropped))
    if "epsilon" in dropped:
        changed["epsilon"] = 0.0
    if given["protocol"]:
        changed["protocol"] = protocols.find(given["protocol"]).name
    elif task.protocol == protocols.default_for(task.channels, task.epsilon):  # then it follows the other terms
        changed["protocol"] = protocols.default_for(channels, changed.get("epsilon", task.epsilon))
    return terms.revised(revision, **changed)
