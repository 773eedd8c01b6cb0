"""The task: the public terms that all parties of one deployment share."""

import hashlib
import math
from collections.abc import Iterable
from typing import Literal, Self

import msgspec

from cora.common.errors import CoraError
from cora.common.stored import Stored
from cora.crypto.engines import ENGINES
from cora.crypto.raw import check_key_bits

MAX_CHANNELS = 256
MAX_LENGTH = 1_000_000  # of a vector
MAX_GROUPS = 1000
MAX_CATEGORIES = 10_000
DEFAULT_GRAIN = 0.01  # of a channel's range
MAX_NODES = 1_000_000_000
MAX_MAGNITUDE = 1e100  # squares of readings must stay finite


def _make_floats(terms: msgspec.Struct, *names: str) -> None:
    """A task's id is a hash of its terms, which must not depend on whether a party wrote 5 or 5.0."""
    for name in names:
        msgspec.structs.force_setattr(terms, name, float(getattr(terms, name)))


class Channel(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One quantity. Readings are rounded to `resolution`, and saturate at `low` and `high`.

    `min_width` is the narrowest band that a protocol may count readings in; it is at least four steps.
    `grain` is the finest that anyone may learn about one named node's reading from the results: by default 1% of the
    range, and 0 for exact sums always. With a `length`, a reading is a vector. `kind` tells a live node how to get its
    reading: as it is, as a running counter's increase, or as the sum of amounts. The range is that of one round.
    A reading of a channel with `categories` is one of these names; `of_categories` makes such a channel.
    """

    name: str
    low: float
    high: float
    resolution: float
    min_width: float = 0.0
    grain: float | None = None
    length: int | None = None
    kind: Literal["level", "counter", "amount"] = "level"
    categories: tuple[str, ...] = ()

    @classmethod
    def of_categories(cls, name: str, categories: Iterable[object]) -> Self:
        names = tuple(str(each).strip() for each in categories)
        if not names or isinstance(categories, str):
            raise CoraError(f"channel {name!r} needs a list of its categories' names")
        return cls(name, 0, max(len(names) - 1, 1), 1, categories=names)

    def __post_init__(self) -> None:
        _make_floats(self, "low", "high", "resolution", "min_width")
        if not -MAX_MAGNITUDE <= self.low < self.high <= MAX_MAGNITUDE:
            raise CoraError(
                f"channel {self.name!r}: the range [{self.low}, {self.high}] needs low < high, within ±{MAX_MAGNITUDE}"
            )
        if not 1 / MAX_MAGNITUDE <= self.resolution <= self.high - self.low:
            raise CoraError(
                f"channel {self.name!r}: the resolution must be positive and within the range, not {self.resolution}"
            )
        if not 0 <= self.min_width < math.inf:
            raise CoraError(f"channel {self.name!r}: min_width must be 0 or more, not {self.min_width}")
        if self.grain is None:
            msgspec.structs.force_setattr(self, "grain", float(f"{DEFAULT_GRAIN * (self.high - self.low):.12g}"))
        elif not 0 <= self.grain <= self.high - self.low:
            raise CoraError(f"channel {self.name!r}: the grain lies between 0 and the range's width, not {self.grain}")
        _make_floats(self, "grain")
        if self.length is not None and not 1 <= self.length <= MAX_LENGTH:
            raise CoraError(f"channel {self.name!r}: a vector has 1 to {MAX_LENGTH:,} entries, not {self.length}")
        if self.kind not in ("level", "counter", "amount"):
            raise CoraError(f"channel {self.name!r}: the kind is level, counter or amount, not {self.kind!r}")
        if self.categories:
            self._check_categories()

    def _check_categories(self) -> None:
        count = len(self.categories)
        if unfit := [each for each in self.categories if not each or not each.isprintable() or "[" in each]:
            raise CoraError(f"a category's name is printable text without a [, so {unfit[0]!r} will not do")
        if count > MAX_CATEGORIES or len({each.casefold() for each in self.categories}) < count:
            raise CoraError(f"channel {self.name!r} has at most {MAX_CATEGORIES:,} categories, each with its own name")
        if (self.low, self.high, self.resolution, self.kind) != (0, max(count - 1, 1), 1, "level"):
            raise CoraError(
                f"channel {self.name!r} has categories, so it is a level from 0 to {count - 1} in steps of 1"
            )


class Task(Stored, frozen=True, kw_only=True, forbid_unknown_fields=True):
    channels: tuple[Channel, ...]
    station: bytes  # the public key that signs announcements
    max_nodes: int  # the largest roster; slot widths follow from it
    protocol: str = "guarded"
    engine: str = "fast"
    key_bits: int = 3072
    min_half: int = 3
    min_interval: float = 0.0  # seconds between rounds
    proofs: bool = True  # with every report, and the audit of every total
    groups: tuple[str, ...] = ()  # each gets results of its own
    epsilon: float = 0.0  # per round, for differential privacy; 0 is without

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "epsilon", self.epsilon or 0.0)
        _make_floats(self, "min_interval", "epsilon")
        names = {channel.name for channel in self.channels}
        if not 1 <= len(self.channels) <= MAX_CHANNELS or len(names) < len(self.channels):
            raise CoraError(f"a task has 1 to {MAX_CHANNELS} channels, each with its own name")
        if self.engine not in ENGINES:
            raise CoraError(f"unknown engine {self.engine!r}; choose from {', '.join(ENGINES)}")
        check_key_bits(self.key_bits)
        if len(self.station) != 32:
            raise CoraError("the station's public signing key has 32 bytes")
        if self.min_half < 1 or not 0 <= self.min_interval < math.inf:
            raise CoraError("min_half must be 1 or more, and min_interval 0 or more")
        if self.max_nodes < 2 * self.min_half:
            raise CoraError(
                f"{self.max_nodes} sensor(s) are too few: the minimum per half is {self.min_half}, "
                f"so a round needs {2 * self.min_half}"
            )
        if self.max_nodes > MAX_NODES:
            raise CoraError(f"a task has at most {MAX_NODES:,} nodes")
        if self.proofs and self.engine == "plain":
            raise CoraError("proofs are about ciphertexts, so they do not go with the plain engine")
        if len(self.groups) > MAX_GROUPS or len({"", *self.groups}) <= len(self.groups):
            raise CoraError(f"a task has at most {MAX_GROUPS:,} groups, each with its own name")
        if not 0 <= self.epsilon < math.inf:
            raise CoraError(f"epsilon must be positive, not {self.epsilon}")

    @property
    def id(self) -> bytes:
        """A hash of every term, also of those that a file leaves out as defaults."""
        terms = msgspec.structs.asdict(self) | {"channels": list(map(msgspec.structs.asdict, self.channels))}
        return hashlib.sha256(msgspec.json.encode(terms)).digest()[:8]
