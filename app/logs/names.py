"""Step 5: each series gets its sensor and its channel. Only what is shown to be one fleet shares a channel."""

import glob
import re
import shlex
from collections import Counter, defaultdict

import numpy as np
from natsort import natsort_key

from cora.aggregation.task import MAX_CHANNELS
from cora.logs import words
from cora.logs.hints import FLEET, LogError, Wishes, check_size, matches
from cora.logs.notes import Notes, listed
from cora.logs.readings import Trace
from cora.logs.words import Name, best_grid, split_labels, take_apart

DOUBTED = "what is not surely of the fleet"
_ANONYMOUS = "value"
_CLOSE, _LOOSE = 4, 20  # the ratios of sizes in a fleet, with and without a reason for doubt
_SAME_SIZE, _SAME_SWAY = 1.5, 8  # ratios too
_LIVELY = 0.2  # a sway
_FURTHER_WORD = re.compile(r"[\W_]+(?=[^\W\d_])")
_SYMBOL = re.compile(r"[A-Z]{1,4}")
_SORTED_CHARACTERS = 1000  # Python reads no integer of over 4,300 digits
_ADVICE = (
    "Name one quantity's columns with --value, or its sensors with --channel NAME=PATTERN{}; "
    "or average all that --ignore leaves with --channel 'value=*'"
)

type Names = dict[Trace, Name]


def find_fleet(series: list[Trace], hints: Wishes, notes: Notes) -> tuple[list[str], list[str], Names]:
    """The sensors, the channels, and the series that are kept. Channels keep the columns' order, but not the rows'."""
    wanted = [wish for wish in hints.channel if "=" not in wish[1:]]
    names, long = {}, len({each.column for each in series}) == 1
    if wanted or not hints.gathered:
        labels = _labels(series, long)
        names = _keep_wanted(_with_details(_from_labels(labels, hints) if labels else _from_tags(series)), wanted)
        if not (hints.sensor if long else hints.value):
            names = _without_parts(names, hints, notes)
            names = _keep_fleets(names, labels, hints, notes) if labels else names
    for channel, pattern in hints.gathered:
        names |= _gather(series, channel, pattern)
    names = _tell_twins_apart(names)
    sizes = Counter(name.channel for name in set(names.values()))
    if fleet := {name.sensor for name in names.values() if sizes[name.channel] >= 2 * hints.min_half}:
        strays = [each for each, name in names.items() if name.sensor not in fleet]  # such as a logger's battery
        notes.left_out["quantities that too few sensors share"] += [(long and each.tag) or each.name for each in strays]
        names = {each: name for each, name in names.items() if name.sensor in fleet}
    elif sizes.total() >= 2 * hints.min_half:
        notes.remarks.append("If some of the channels are sensors, --channel NAME=PATTERN gathers them into one.")
    channels = list(dict.fromkeys(name.channel for name in names.values()))
    if long or len({each.kind for each in series}) > 1:
        channels.sort(key=_naturally)
    check_size(len(channels), MAX_CHANNELS, "channels (--channel picks some)")
    return sorted({name.sensor for name in names.values()}, key=_naturally), channels, names


def _naturally(name: str) -> tuple[object, str]:
    return natsort_key(name.casefold()[:_SORTED_CHARACTERS]), name


def _gather(series: list[Trace], channel: str, pattern: str) -> Names:
    found = [each for each in series if any(matches(label, pattern) for label in (each.tag, each.kind, each.name))]
    if not found:
        raise LogError(f"--channel {channel}={pattern} matches no column, sensor or quantity")
    if len({each.column for each in found}) == 1:
        return {each: Name(each.tag or each.kind or each.name, channel) for each in found}
    return {each: Name(f"{each.tag or each.kind} {each.name}".strip(), channel) for each in found}


def _tell_twins_apart(names: Names) -> Names:
    """Two columns, or two tags, are two sensors even if their names come to the same."""
    spellings: dict[str, str] = {}
    origins: dict[Name, dict[tuple[int, str], int]] = defaultdict(dict)
    for each, name in names.items():
        name = Name(spellings.setdefault(name.sensor.casefold(), name.sensor) or "unnamed", name.channel)
        twin = origins[name].setdefault((each.column, each.tag), len(origins[name]) + 1)
        names[each] = Name(f"{name.sensor} #{twin}", name.channel) if twin > 1 else name
    return names


def _labels(series: list[Trace], long: bool) -> dict[Trace, str]:
    """Each series' label, if one label must tell both its sensor and its quantity."""
    tags, name = {each.tag: each.size for each in series}, series[0].name
    if len(tags) == 1:
        return {each: (long and each.kind) or each.name for each in series}
    if not long or any(each.kind for each in series):
        return {}
    anonymous = words.means(name, words.VALUE, words.NAMELESS)
    several = len({take_apart(re.sub(r"\d{3,}", "0", tag)).channel for tag in tags} - {""}) > 1  # cached across ids
    in_tags = anonymous or several or (not take_apart(name).channel and best_grid(tags))
    return {each: each.tag for each in series} if in_tags else {}


def _from_labels(labels: dict[Trace, str], hints: Wishes) -> Names:
    parts = split_labels({label: each.size for each, label in labels.items()})
    copies, ranks = Counter({each.column: each.name for each in labels}.values()), Counter[tuple[str, str]]()
    if len(copies) > 1 and all(1 < count < FLEET for count in copies.values()):
        raise LogError(f"each name comes in several columns, which may hold several quantities. {_ADVICE.format('')}")
    names, in_order = {}, max(copies.values()) >= FLEET  # a name that a fleet of columns shares is their quantity
    several = in_order or len({name.channel for name in parts.values()}) > 1
    for each, label in labels.items():
        ranks[each.kind, label] += 1
        name = Name(str(ranks[each.kind, label]), label) if in_order else parts[label]
        if hints.states(label) and not hints.states(name.sensor):
            name = take_apart(label)._replace(sensor=label, variant="")
        if each.kind and each.kind != label:
            name = name._replace(channel=f"{each.kind} {name.channel if several else ''}".strip())
        names[each] = name
    return names


def _from_tags(series: list[Trace]) -> Names:
    """The rows name the sensors and the columns the quantities, unless the columns are a few loggers' probes."""
    columns, kinds = {each.name for each in series}, {each.kind for each in series}
    probes = {column: take_apart(column) for column in columns if words.is_probe(column)}
    if len(probes) < 2 or len({each.tag for each in series}) >= FLEET:
        probes = {}
    names = {}
    for each in series:
        element = words.array_element(each.name) or probes.get(each.name) or Name("", each.name)
        both = f"{each.kind} {element.channel}".strip() if len(kinds) > 1 else element.channel
        channel = each.kind if each.kind and len(columns) == 1 else both
        names[each] = element._replace(sensor=f"{each.tag} {element.sensor}".strip(), channel=channel)
    return names


def _with_details(names: Names) -> Names:
    """One spelling for each channel, and a channel of its own for each unit and each variant of a quantity."""
    units, variants = defaultdict(set), defaultdict(set)
    for each, name in names.items():
        units[name.channel.casefold()].add(words.unit_key(name.unit or each.unit))
        variants[name.channel.casefold()].add(name.variant)
    spellings: dict[tuple[str, str], str] = {}
    for each, name in names.items():
        channel, key = name.channel or _ANONYMOUS, name.channel.casefold()
        is_needed = len(units[key] - {""}) > 1 or (name.variant and len(variants[key]) > 1)
        detail = f"{name.variant} {name.unit or each.unit.strip('()[]')}".strip() if is_needed else ""
        spelt = f"{channel} ({detail})" if detail else channel
        names[each] = Name(name.sensor, spellings.setdefault((channel.casefold(), words.unit_key(detail)), spelt))
    return names


def _keep_wanted(names: Names, wanted: list[str]) -> Names:
    channels = list(dict.fromkeys(name.channel for name in names.values()))
    if channels == [_ANONYMOUS] and len(wanted) == 1:
        return {each: Name(name.sensor, wanted[0]) for each, name in names.items()}
    kept = set() if wanted else set(channels)
    for wish in wanted:
        quantity = not take_apart(wish).sensor and take_apart(wish).channel
        exact = [channel for channel in channels if matches(channel, wish)]
        if not (found := exact or [each for each in channels if quantity and take_apart(each).channel == quantity]):
            raise LogError(f"the log has no channel {wish!r}; it has {listed(channels, 40)}")
        kept.update(found)
    return {each: name for each, name in names.items() if name.channel in kept}


def _without_parts(names: Names, hints: Wishes, notes: Notes) -> Names:
    """Beside `Quay`, a `Quay to town` would count twice. Only if half of all are named so is that no chance."""
    known, parts = set(names.values()), {}
    for each, name in names.items():
        for at in _FURTHER_WORD.finditer(name.sensor):
            if Name(name.sensor[: at.start()], name.channel) in known and not hints.states(name.sensor):
                parts[each] = name.sensor
    if 2 * len(parts) < len(names):
        return names
    notes.left_out[DOUBTED] += parts.values()
    return {each: name for each, name in names.items() if each not in parts}


def _keep_fleets(names: Names, labels: dict[Trace, str], hints: Wishes, notes: Notes) -> Names:
    """Of each channel, the series that belong together. A channel in doubt is refused, unless another has a fleet."""
    channels: dict[str, dict[object, Names]] = defaultdict(lambda: defaultdict(dict))
    for each, name in names.items():  # a family's names differ only in numbers
        family = each if words.means(name.sensor, words.UNTOLD) else words.stem(name.sensor)
        channels[name.channel][family][each] = name
    is_mixed = sum(count < FLEET for count in Counter(name.channel for name in names.values()).values()) > 1
    kept, doubted = Counter[Trace](), []
    for channel in channels.values():
        families = sorted(channel.values(), key=len, reverse=True)
        found = _fleet(families, is_mixed)
        found += [each for own in families if any(hints.states(name.sensor) for name in own.values()) for each in own]
        kept.update(dict.fromkeys(found, len(set(found))))
        doubted += [] if found else [families]
    if doubted and max(kept.values(), default=0) < FLEET:
        families = max(doubted, key=len)
        patterns = {re.sub(r"\d", "[0-9]", glob.escape(labels[each])): None for each in families[0]}
        options = shlex.join(word for pattern in patterns for word in ("--channel", f"{_ANONYMOUS}={pattern}"))
        series = listed(labels[each] for family in families for each in family)
        advice = _ADVICE.format(f", as in {options}" if len(families[0]) > 1 else "")
        raise LogError(f"nothing shows that {series} are one quantity. {advice}")
    notes.left_out[DOUBTED] += [labels[each] for each in names if each not in kept]
    return {each: name for each, name in names.items() if each in kept}


def _fleet(families: list[Names], is_mixed: bool) -> list[Trace]:
    """All of a channel's series, its largest family, or none. `is_mixed` says that the log looks like one device's."""
    everyone = [each for family in families for each in family]
    sensors = [name.sensor for family in families for name in family.values()]
    largest, in_columns = families[0], len({each.column for each in everyone}) > 1
    if len(families) == 1:
        return everyone
    if len(largest) >= FLEET:
        is_by_chance = 4 * len(largest) < len(everyone) or all(re.search(r"\d{3}", sensor) for sensor in sensors)
        if (is_by_chance or not in_columns) and not _differ_in_kind(sensors) and _read_alike(everyone, _LOOSE):
            return everyone
        return list(largest) if len(families[1]) < FLEET else []
    is_checked = in_columns and len(everyone) >= FLEET
    is_grid = is_checked and any(3 * len(grid) > 2 * len(sensors) for grid in words.find_grids(sensors, words.FEW))
    if is_grid or (len(everyone) >= FLEET and _differ_in_kind(sensors)):
        return []  # a_left, a_right, b_left and b_right may be two sensors or four
    are_symbols = len(everyone) < 2 * FLEET and all(_SYMBOL.fullmatch(each.name) for each in everyone)
    has_family = 2 * len(largest) >= FLEET
    if (is_checked and (is_mixed or are_symbols or has_family)) or words.means(sensors[0], words.NAMELESS):
        return everyone if _read_alike(everyone, _CLOSE) else []
    return everyone if take_apart(largest[everyone[0]].channel).channel or _read_alike(everyone, _LOOSE) else []


def _differ_in_kind(sensors: list[str]) -> bool:
    """As `Grid`, `Load` and `PV` do."""
    return len(sensors) - max(Counter(map(words.aspects, sensors)).values()) >= max(2, len(sensors) / 5)


def _read_alike(series: list[Trace], limit: float) -> bool:
    """Most are within `limit` in size, none stands apart, and those of different sizes sway alike."""
    sizes, sways = np.sort([each.size for each in series if each.size > 0]), [each.sway for each in series]
    if len(sizes) < 2:
        return True
    spread, steps = _spread(sizes.tolist()), sizes[1:] / sizes[:-1]
    if limit == _LOOSE and all(each > _LIVELY for each in sways):  # use and counts: one may be idle, or much larger
        stands_apart = steps[len(steps) // 2 :].max() > limit
    else:
        stands_apart = steps.max() > limit or steps[len(steps) // 2 :].max() > max(_CLOSE, spread**3)
    sway_alike = spread <= _SAME_SIZE or _spread([each for each in sways if each > 0] or [1]) <= _SAME_SWAY
    return bool(spread <= limit and sway_alike and not stands_apart)


def _spread(numbers: list[float]) -> float:
    return float(np.exp(np.ptp(np.quantile(np.log(numbers), [0.2, 0.8]))))
