"""The task: the public terms that all parties of one deployment share. Every term is declared here, once."""

import dataclasses
import hashlib
import math
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import msgspec
from msgspec.structs import force_setattr

from cora.common.errors import CoraError
from cora.common.options import check_type, check_types, names, option, refuse_unknown
from cora.crypto.engines import ENGINES
from cora.crypto.raw import check_key_bits

MAX_CHANNELS = 256
MAX_LENGTH = 1_000_000  # of a vector
MAX_GROUPS = 1000
MAX_CATEGORIES = 10_000
MAX_NODES = 1_000_000_000
MAX_MAGNITUDE = 1e100  # squares of readings must stay finite
MAX_WINDOW = 5000  # a leaf stores two bits for each of its rounds and nodes
SHORTEST_INTERVAL, LONGEST_INTERVAL = 0.001, 366 * 86_400  # seconds

_USUAL_BIN_STEPS, _FEWEST_BIN_STEPS = 10, 4
_KEY_BYTES = 32

Kind = Literal["level", "counter", "amount"]


class Channel(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One quantity. Readings are rounded to `resolution`, and saturate at `low` and `high`.

    `min_width`, also called `grain`, is the narrowest bin that a protocol may count readings in: ten steps by default,
    and at least four. With a `length`, a reading is a vector. A channel of the `kind` counter or amount is a *meter*:
    its readings add up over time, and its range is that of one round. A reading of a channel with `categories` is one
    of these names; `of_categories` makes such a channel. A node scales a vector down to the Euclidean length
    `max_norm`, and proves that.
    """

    name: str
    low: float
    high: float
    resolution: float
    min_width: float | None = None
    grain: float | None = None  # moves into `min_width`
    length: int | None = None
    kind: Kind = "level"
    categories: tuple[str, ...] = ()
    unit: str = ""
    max_norm: float | None = None

    @classmethod
    def of_categories(cls, name: str, categories: Iterable[object]) -> Self:
        names = tuple(str(each).strip() for each in categories)
        if not names or isinstance(categories, str):
            raise CoraError(f"channel {name!r} needs a list of its categories' names")
        return cls(name, 0, max(len(names) - 1, 1), 1, categories=names)

    def __post_init__(self) -> None:
        for name, kind in _CHANNEL_TYPES.items():
            check_type(f"a channel's {name}", getattr(self, name), kind)
        if self.grain:
            force_setattr(self, "min_width", self.grain)
        force_setattr(self, "grain", None)
        # A task's id is a hash of its terms, which must not depend on whether a party wrote 5 or 5.0.
        for name in ("low", "high", "resolution", "min_width", "max_norm"):
            if getattr(self, name) is not None:
                force_setattr(self, name, float(getattr(self, name)))
        if problem := self._problem():
            raise CoraError(f"channel {self.name!r}: {problem}")

    def _problem(self) -> str:
        if not -MAX_MAGNITUDE <= self.low < self.high <= MAX_MAGNITUDE:
            return f"the range [{self.low}, {self.high}] needs low < high, within ±{MAX_MAGNITUDE}"
        if not 1 / MAX_MAGNITUDE <= self.resolution <= self.high - self.low:
            return f"the resolution must be positive and within the range, not {self.resolution}"
        if not 0 <= (self.min_width or 0) < math.inf:
            return f"the narrowest bin (min_width, or grain) must be 0 or more, not {self.min_width}"
        if self.length is not None and not 1 <= self.length <= MAX_LENGTH:
            return f"a vector has 1 to {MAX_LENGTH:,} entries, not {self.length}"
        if self.max_norm is not None and not (self.length and self.low <= 0 <= self.high):
            return "max_norm is for a vector, with a length, whose range holds 0"
        if self.max_norm is not None and not self.resolution <= self.max_norm <= MAX_MAGNITUDE:
            return f"max_norm must be finite and at least the resolution, not {self.max_norm}"
        if self.is_meter and self.length:
            return f"a {self.kind} is one number, and no vector; give each meter a channel of its own"
        return self._problem_of_categories() if self.categories else ""

    def _problem_of_categories(self) -> str:
        count = len(self.categories)
        if unfit := [each for each in self.categories if not each or not each.isprintable() or "[" in each]:
            return f"a category's name is printable text without a [, so {unfit[0]!r} will not do"
        if count > MAX_CATEGORIES or len({each.casefold() for each in self.categories}) < count:
            return f"it has at most {MAX_CATEGORIES:,} categories, each with its own name"
        if (self.low, self.high, self.resolution, self.kind) != (0, max(count - 1, 1), 1, "level"):
            return f"it has categories, so it is a level from 0 to {count - 1} in steps of 1"
        return ""

    @property
    def is_meter(self) -> bool:
        return self.kind != "level"

    @property
    def narrowest_bin(self) -> float:
        if self.min_width is None:
            return _USUAL_BIN_STEPS * self.resolution
        return max(self.min_width, _FEWEST_BIN_STEPS * self.resolution)


_CHANNEL_TYPES = {field.name: field.type for field in msgspec.structs.fields(Channel)}


def with_max_norm(channels: tuple[Channel, ...], given: float | Mapping[str, float] | None) -> tuple[Channel, ...]:
    """`given` is for all vectors, or by channel."""
    if given is None:
        return channels
    vectors = [channel.name for channel in channels if channel.length]
    by_name = given if isinstance(given, Mapping) else dict.fromkeys(vectors, given)
    if not vectors or by_name.keys() - vectors:
        raise CoraError(f"max_norm is for channels of vectors, and those are: {', '.join(vectors) or 'none'}")
    return tuple(msgspec.structs.replace(each, max_norm=by_name.get(each.name, each.max_norm)) for each in channels)


class Dated(typing.Protocol):
    """A round, by its number and its time."""

    @property
    def round(self) -> int: ...
    @property
    def time(self) -> float: ...


@dataclass(frozen=True, kw_only=True)
class Rules:
    """The terms that a replay chooses too. Each `option` is one of the commands and of the library."""

    min_half: int = option(3, "Fewest nodes in a cohort, and fewest readings in a half that may be decrypted.")
    cohorts: bool = option(True, "Count nodes only in whole cohorts, so that no two totals differ by one node.")
    window: int = option(100, "For how long a cohort's members cannot be told apart.", metavar="ROUNDS")
    epsilon: float = option(0.0, "Add noise for differential privacy, spending this much in each round.")
    proofs: bool = option(True, "Prove every report, and audit every total.")
    key_bits: int = option(3072, "Size of the station's key.")

    def __post_init__(self) -> None:
        object.__setattr__(self, "epsilon", self.epsilon or 0.0)
        check_types(self)
        if self.min_half < 1:
            raise CoraError(f"min_half must be 1 or more, not {self.min_half}")
        if not 1 <= self.window <= MAX_WINDOW:
            raise CoraError(f"the window has 1 to {MAX_WINDOW:,} rounds, not {self.window}")
        if not 0 <= self.epsilon < math.inf:
            raise CoraError(f"epsilon must be positive, not {self.epsilon}")

    @property
    def in_cohorts(self) -> bool:
        """Differential privacy needs none."""
        return self.cohorts and not self.epsilon

    @property
    def quorum(self) -> int:
        """The fewest nodes in a total."""
        return self.min_half if self.in_cohorts else 2 * self.min_half


@dataclass(frozen=True, kw_only=True)
class Task(Rules):
    channels: tuple[Channel, ...]
    station: bytes  # the public key that signs announcements
    protocol: str = "guarded"
    engine: str = "fast"
    groups: tuple[str, ...] = ()  # each gets results of its own
    blur: bool = True  # of the halves; only a replay goes without
    max_nodes: int = option(10_000, "The most that the task will have.")  # slot widths follow from it
    interval: float | None = option(None, "Seconds from round to round.")
    min_interval: float = option(0.0, "Fewest seconds between two answers of a node; at least half the interval.")
    pace: float | None = option(None, "Seconds between the messages of the slowest device.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, kind in (("channels", tuple), ("groups", tuple), ("epsilon", float), ("min_interval", float)):
            object.__setattr__(self, name, kind(getattr(self, name)))
        for name in ("interval", "pace"):
            if (seconds := getattr(self, name)) is not None:
                if not SHORTEST_INTERVAL <= seconds <= LONGEST_INTERVAL:
                    raise CoraError(f"the {name} lies between {SHORTEST_INTERVAL} s and a year, not at {seconds:g} s")
                object.__setattr__(self, name, float(seconds))
        if not 0 <= self.min_interval <= (self.interval or LONGEST_INTERVAL):
            raise CoraError("min_interval must lie between 0 and the interval")
        self._check_sizes()
        if self.engine not in ENGINES:
            raise CoraError(f"unknown engine {self.engine!r}; choose from {', '.join(ENGINES)}")
        if self.proofs and self.engine == "plain":
            raise CoraError("proofs are about ciphertexts, so they do not go with the plain engine")
        check_key_bits(self.key_bits)
        if len(self.station) != _KEY_BYTES:
            raise CoraError(f"the station's public signing key has {_KEY_BYTES} bytes")

    def _check_sizes(self) -> None:
        if not 1 <= len(self.channels) <= MAX_CHANNELS or len(set(self.channel_names)) < len(self.channels):
            raise CoraError(f"a task has 1 to {MAX_CHANNELS} channels, each with its own name")
        if len(self.groups) > MAX_GROUPS or len({"", *self.groups}) <= len(self.groups):
            raise CoraError(f"a task has at most {MAX_GROUPS:,} groups, each with its own name")
        if self.max_nodes < self.quorum:
            raise CoraError(
                f"{self.max_nodes} sensor(s) are too few: the minimum per half is {self.min_half}, "
                f"so a round needs {self.quorum}"
            )
        if self.max_nodes > MAX_NODES:
            raise CoraError(f"a task has at most {MAX_NODES:,} nodes")

    def check_fit_to_share(self) -> None:
        """Raise for terms that only a replay may have, since there nobody else must trust them."""
        if self.engine == "plain":
            raise CoraError("these terms use the plain engine, which does not encrypt")
        if ":" in self.protocol:
            raise CoraError(f"a task holds a protocol's name, and never code to import such as {self.protocol!r}")
        # A joiner decides by these words, so they must not be able to rewrite its screen.
        words = [self.protocol, *self.groups, *self.channel_names, *(each.unit for each in self.channels)]
        if not all(word.isprintable() for word in words):
            raise CoraError("a task's names and units must be printable text")

    def check_fit_for_services(self) -> None:
        if not self.interval or not self.proofs:
            raise CoraError("a live task needs an interval, and cannot do without proofs")

    @property
    def digest(self) -> bytes:
        """A hash of every term, also of those that a file leaves out as defaults."""
        terms = {name: getattr(self, name) for name in names(self)}
        terms["channels"] = list(map(msgspec.structs.asdict, self.channels))
        return hashlib.sha256(msgspec.json.encode(terms, order="sorted")).digest()

    @property
    def id(self) -> bytes:
        return self.digest[:8]

    @property
    def channel_names(self) -> list[str]:
        return [channel.name for channel in self.channels]

    @property
    def meter_names(self) -> list[str]:
        return [channel.name for channel in self.channels if channel.is_meter]

    @property
    def shortest_pause(self) -> float:
        """Seconds between two rounds, by a party's own clock. Twice the planned pace leaves room for delays."""
        return max(self.min_interval, (self.interval or 0) / 2)

    def rounds_between(self, earlier: Dated, later: Dated) -> int:
        """Intervals in which no round was held count too."""
        by_time = round((later.time - earlier.time) / self.interval) if self.interval else 0
        return max(later.round - earlier.round, by_time)

    def revised(self, **changes: Any) -> Self:
        refuse_unknown(changes, [name for name in names(self) if name not in ("station", "engine", "key_bits")])
        return dataclasses.replace(self, **changes)

    def weaknesses(self) -> list[str]:
        """Where these terms protect a node less than the default ones."""
        usual, found = Rules(), []
        if self.min_half < usual.min_half:
            found.append(f"a cohort or a half may hold as few as {self.min_half} readings")
        if not self.cohorts and not self.epsilon:
            found.append("there are no cohorts")
        if self.in_cohorts and self.window < usual.window:
            found.append(f"the window has only {self.window} rounds, and not {usual.window}")
        if not self.proofs:
            found.append("there are no proofs and no audit")
        if not self.blur:
            found.append("the halves are not blurred")
        for channel in self.channels:
            if channel.narrowest_bin < _USUAL_BIN_STEPS * channel.resolution:
                found.append(f"the grain of {channel.name} is finer than {_USUAL_BIN_STEPS} steps")
        return found
