"""The task: the public terms that all parties of one deployment share."""

import math

import msgspec

from cora.common.errors import CoraError
from cora.crypto.engines import ENGINES
from cora.crypto.paillier import check_key_bits

MAX_CHANNELS = 256
MAX_NODES = 1_000_000_000
MAX_MAGNITUDE = 1e100  # squares of readings must stay finite


def _make_floats(terms: msgspec.Struct, *names: str) -> None:
    """A task's id is a hash of its terms, which must not depend on whether a party wrote 5 or 5.0."""
    for name in names:
        msgspec.structs.force_setattr(terms, name, float(getattr(terms, name)))


class Channel(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One quantity. Readings are rounded to `resolution`, and saturate at `low` and `high`.

    `min_width` is the narrowest band that a protocol may count readings in; it is at least four steps.
    """

    name: str
    low: float
    high: float
    resolution: float
    min_width: float = 0.0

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


class Task(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    channels: tuple[Channel, ...]
    station: bytes  # the public key that signs announcements
    max_nodes: int  # the largest roster; slot widths follow from it
    protocol: str = "guarded"
    engine: str = "fast"
    key_bits: int = 3072
    min_half: int = 3
    min_interval: float = 0.0  # seconds between rounds
    groups: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _make_floats(self, "min_interval")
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
