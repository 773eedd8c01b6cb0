"""Turns a source into what a replay's options and protocol ask for: vectors, weights, categories and ranges."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from msgspec.structs import replace
from numpy.typing import NDArray

from cora import protocols
from cora.aggregation.task import MAX_CATEGORIES, Channel, with_max_norm
from cora.common.errors import CoraError
from cora.common.floats import Floats
from cora.replay.options import Options
from cora.sources import Source, fitted_channel

_DAY = pd.Timedelta(days=1)
_FEW_FRACTIONS = 100  # more distinct readings than this are no categories, unless they are whole numbers


class Shaped(NamedTuple):
    source: Source
    options: Options  # with its protocol found, and without the options that have been applied
    notes: list[str]


def shape(source: Source, options: Options) -> Shaped:
    """Shaping the outcome again changes nothing."""
    if source.shaped:
        return Shaped(source, options, [])
    notes: list[str] = []
    has_weights, has_categories = _given(options.weight), bool(options.category_names())
    default = partial(protocols.default_for, epsilon=options.epsilon, weights=has_weights, categories=has_categories)
    weight_channel = protocols.find(options.protocol or default(source.channels)).weight_channel
    weights = None
    if weight_channel:
        source, weights = _take_weights(source, options.weight, weight_channel)
    elif has_weights:
        raise CoraError("weights go with protocol weighted")
    if options.length is not None:
        source, weights = _as_vectors(source, options.length, weights, notes)
    protocol = protocols.find(options.protocol or default(source.channels))  # vectors change the default
    if protocol.reads == "categories":
        source = _as_categories(source, options, notes)
    elif has_categories:
        raise CoraError("categories go with protocol categories")
    else:
        source = _in_range(source, options, notes)
    if options.max_norm is not None:
        channels = source.channels if options.range else tuple(map(_holding_zero, source.channels))
        source = dataclasses.replace(source, channels=with_max_norm(channels, options.max_norm))
    if weight_channel and weights is not None:
        source = _with_weights(source, weights, weight_channel)
        if options.epsilon:
            notes.append("The weights' range is taken from the weights, so it is not private.")
    return Shaped(dataclasses.replace(source, shaped=True), dataclasses.replace(options, protocol=protocol), notes)


def with_simulated_weights(source: Source, options: Options) -> Options:
    """If its protocol needs weights and none are given, the sensors weigh 1, 2, 3 and so on."""
    channel = protocols.find(options.protocol).weight_channel if options.protocol else None
    if not channel or _given(options.weight) or _channel_named(source, channel) is not None:
        return options
    return dataclasses.replace(options, weight=range(1, len(source.sensors) + 1))


def _given(weight: object) -> bool:
    return weight is not None and not (isinstance(weight, tuple) and not weight)


def _in_range(source: Source, options: Options, notes: list[str]) -> Source:
    """Noise grows with the range under epsilon."""
    if options.range or options.epsilon:
        source = source.within(options.range)
        if options.epsilon and not options.range:
            ranges = ", ".join(f"{each.name} {each.low:g} to {each.high:g}" for each in source.channels)
            notes.append(f"The range ({ranges}) is taken from the readings, so it is not private; declare a --range.")
    if options.resolution is None:
        return source
    channels = tuple(replace(channel, resolution=options.resolution) for channel in source.channels)
    return dataclasses.replace(source, channels=channels)


def _holding_zero(channel: Channel) -> Channel:
    """A vector is scaled down towards 0."""
    return replace(channel, low=min(channel.low, 0), high=max(channel.high, 0)) if channel.length else channel


def _channel_named(source: Source, name: str) -> int | None:
    names = [channel.name.casefold() for channel in source.channels]
    return names.index(name.casefold()) if name.casefold() in names else None


def _take_weights(source: Source, given: object, usual_name: str) -> tuple[Source, Floats]:
    """The source without a channel that holds weights, and the weights of its rounds by sensors."""
    if isinstance(given, str):
        given = [given]
    texts = list(given) if isinstance(given, Sequence) and all(isinstance(each, str) for each in given) else None
    if given is None or (texts is not None and not any("=" in each for each in texts)):
        name = texts[-1] if texts else usual_name
        if (number := _channel_named(source, name)) is None or len(source.channels) == 1:
            raise CoraError(
                f"protocol weighted needs weights: a channel named {name!r} beside the readings, or --weight "
                f"SENSOR=NUMBER. The channels are {', '.join(channel.name for channel in source.channels)}"
            )
        values = source.array()
        others = np.delete(values, number, axis=2)
        channels = source.channels[:number] + source.channels[number + 1 :]
        weights = values[:, :, number].reshape(*values.shape[:2], -1)[:, :, 0]
        return dataclasses.replace(source, channels=channels, readings=others.__getitem__), weights
    if texts:
        given = dict(each.rpartition("=")[::2] for each in texts)
    if isinstance(given, Mapping | pd.Series):
        given = _by_sensor(dict(given.items()), source.sensors)
    size = len(source.times), len(source.sensors)
    try:
        return source, np.broadcast_to(np.asarray(given, dtype=float), size)
    except TypeError, ValueError:
        raise CoraError(
            f"weights are numbers: one for each of {size[1]} sensors, or an array of shape {size}"
        ) from None


def _by_sensor(weights: Mapping[object, object], sensors: Sequence[object]) -> list[object]:
    """A sensor's own name goes before a pattern."""
    by_name = {str(name).casefold(): weight for name, weight in weights.items()}
    found = []
    for sensor in sensors:
        name = str(sensor).casefold()
        pattern = name if name in by_name else next((each for each in by_name if fnmatchcase(name, each)), None)
        if pattern is None:
            raise CoraError(f"sensor {str(sensor)!r} has no weight; '*=1' gives one to all the rest")
        found.append(by_name[pattern])
    return found


def _with_weights(source: Source, weights: Floats, name: str) -> Source:
    known = weights[~np.isnan(weights)]
    if not (known.size and known.min() >= 0 and 0 < known.max() < np.inf):
        raise CoraError("weights are finite and 0 or more, and some must be above 0")
    if any(channel.name == name for channel in source.channels):
        raise CoraError(f"a channel is named {name}, and other weights are given too; leave one of them out")
    channel = fitted_channel(name, 0, float(known.max()), 1 if (known == known.round()).all() else 0)

    def readings(index: int) -> Floats:
        own = source.readings(index)
        column = weights[index].reshape(-1, *[1] * (own.ndim - 1))
        return np.concatenate([own, np.broadcast_to(column, own[:, :1].shape)], axis=1)

    return dataclasses.replace(source, channels=(*source.channels, channel), readings=readings)


def _as_categories(source: Source, options: Options, notes: list[str]) -> Source:
    """Those that are named, or the steps of a declared range, or else the readings that occur."""
    if any(channel.length for channel in source.channels):
        raise CoraError("protocol categories takes single readings; protocol vector adds up vectors of 0 and 1")
    if names := options.category_names():
        channels = [Channel.of_categories(channel.name, names) for channel in source.channels]
        return dataclasses.replace(source, channels=tuple(channels))
    if options.range:
        step = options.resolution or 1
        channels = [Channel(channel.name, *options.range, step) for channel in source.channels]
        return dataclasses.replace(source, channels=tuple(channels))
    values, channels = source.array(), []
    for number, channel in enumerate(source.channels):
        own = values[:, :, number]
        found = np.unique(own[np.isfinite(own)])
        if options.resolution or (len(found) > _FEW_FRACTIONS and (found != found.round()).any()):
            step = options.resolution or 1
            own[:] = ((own / step).round() * step).round(12) + 0.0  # no -0
            found = np.unique(own[np.isfinite(own)])
            notes.append(f"The readings of {channel.name} are rounded to steps of {step:g}; --resolution sets those.")
        if len(found) > MAX_CATEGORIES:
            raise CoraError(f"{channel.name} has {len(found):,} different readings; coarsen them with --resolution")
        names = [np.format_float_positional(each, trim="-") for each in found]
        channels.append(channel if channel.categories else Channel.of_categories(channel.name, names or ["0"]))
    if options.epsilon:
        notes.append("The categories are taken from the readings, so they are not private; declare --categories.")
    return dataclasses.replace(source, channels=tuple(channels), readings=values.__getitem__)


def _as_vectors(source: Source, length: int, weights: Floats | None, notes: list[str]) -> tuple[Source, Floats | None]:
    """The source's `length` channels as one vector or, if it has another number, each `length` rounds in a row."""
    if lengths := {channel.length for channel in source.channels} - {None}:
        if lengths != {length}:
            raise CoraError(f"the readings are vectors of {max(filter(None, lengths))} numbers, not of {length}")
        return source, weights
    values, names = source.array(), [channel.name for channel in source.channels]
    if len(names) == length:
        notes.append(f"Each vector holds the {length:,} channels, from {names[0]} to {names[-1]}.")
        return Source.of_array(values[:, :, None], source.times, source.sensors, ["value"]), weights
    runs = _runs(pd.Index(source.times), length)
    if not len(runs):
        raise CoraError(
            f"--length {length} needs that many channels, or rounds in a row; there are {len(names)} channels"
        )
    notes.append(f"Each vector holds {length:,} rounds in a row, and has the time of the first.")
    if unused := len(values) - runs.size:
        notes.append(f"{unused:,} rounds fill no whole vector, and are left out.")
    vectors = np.moveaxis(values[runs], 1, -1)
    absent = np.isnan(vectors)
    if partial := int((absent.any(axis=-1) & ~absent.all(axis=-1)).sum()):
        notes.append(f"{partial:,} vectors lack some entries, and count as missing.")
    if weights is not None:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a sensor may have none
            weights = np.nanmean(weights[runs], axis=1)
    return Source.of_array(vectors, pd.Index(source.times).take(runs[:, 0]), source.sensors, names), weights


def _runs(times: pd.Index, length: int) -> NDArray[np.intp]:
    """Vectors by entries: the number of each one's round. With dates, an entry keeps its time of day."""
    if not isinstance(times, pd.DatetimeIndex) or len(times) < 2:
        return np.arange(len(times) // length * length).reshape(-1, length)
    step, on_the_wall = times.diff().median(), times.tz_localize(None)
    span = length * step
    in_step_with_days = not span % _DAY or not _DAY % span
    start = on_the_wall[0].normalize() if in_step_with_days else on_the_wall[0]
    vector, entry = np.divmod(((on_the_wall - start) // step).to_numpy(), length)
    rounds = pd.Series(entry).groupby(vector).indices.values()
    whole = [own for own in rounds if np.array_equal(entry[own], np.arange(length))]
    return np.array(whole, dtype=np.intp).reshape(-1, length)
