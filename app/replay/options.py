"""The options of a replay, for `cora.run` and the command line alike."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Literal

from cora import protocols
from cora.aggregation.settings import Judging, Settings, default_calibration
from cora.aggregation.task import Rules
from cora.common.errors import CoraError
from cora.common.options import check_types, names, option
from cora.common.plugins import Registry

if TYPE_CHECKING:  # not lazy imports, which reading these fields' types would set off
    from numpy.typing import ArrayLike

    from cora.aggregation.protocol import Protocol
    from cora.nodes.attacks import Attack

DEFAULT_SPREADS = 32  # the size of an offset
ATTACKS = Registry(
    "attack",
    {
        "offset": "cora.nodes.attacks:Offset",
        "stuck": "cora.nodes.attacks:Stuck",
        "replay": "cora.nodes.attacks:Replay",
        "knockout": "cora.nodes.attacks:Knockout",
        "insider": "cora.nodes.attacks:Insider",
        "sophisticated": "cora.nodes.attacks:Sophisticated",
        "overwrite": "cora.nodes.attacks:Overwrite",
        "lie": "cora.nodes.lying:Lie",
        "forge": "cora.nodes.dishonest:Forge",
        "aggregator": "cora.nodes.dishonest:CheatingRoot",
    },
)


@dataclass(frozen=True, kw_only=True)
class Options(Judging, Rules):
    protocol: str | Protocol | None = option(
        None, f"{protocols.HELP}  [default: {protocols.DEFAULT}, or what the options below call for]", metavar="NAME"
    )
    engine: Literal["fast", "phe", "plain"] = option("fast", "The encryption; plain skips it.")
    key_bits: int = option(2048, "Size of the run's throwaway key.")
    calibration: int | None = option(None, "Rounds to learn from.  [default: as in a live task, but at most a fifth]")
    cohorts: bool = option(False, "Count whole cohorts only, and blur the halves, as a live task does.")
    proofs: bool = option(False, "Prove every report and audit every total, as a live task does.")
    grain: float = option(0.0, "The narrowest bin to count readings in.  [default: ten steps]", show_default=False)
    range: tuple[float, float] | None = option(
        None,
        "Readings saturate outside it.  [default: far wider than the readings; with --epsilon, just as wide]",
        type=(float, float),
        metavar="LOW HIGH",
    )
    resolution: float | None = option(None, "Readings are rounded to this step.  [default: finer than the readings]")
    length: int | None = option(None, "Make vectors of this many numbers: of the channels, or else of rounds in a row.")
    max_norm: float | Mapping[str, float] | None = option(
        None, "Scale each vector down to this Euclidean length.", type=float, metavar="LENGTH"
    )
    weight: str | Mapping[str, float] | ArrayLike | None = option(
        (),
        "Weigh the sensors by a channel, or each by a number; may be repeated.",
        multiple=True,
        metavar="CHANNEL|SENSOR=NUMBER",
    )
    categories: str | Sequence[object] = option("", "Count the sensors that read each of these.", metavar="A,B,...")
    group: str | Sequence[str] | Mapping[str, str] = option(
        (), "Also give rows for the sensors whose names match; may be repeated.", multiple=True, metavar="NAME=PATTERN"
    )
    fanout: int = option(1000, "Most nodes or children per aggregator.")
    seed: int | None = option(None, "Fixes simulated readings, attacks and splits; never keys.")
    workers: int | None = option(None, "Local processes to use.  [default: all cores]")
    scheduler: str | None = option(None, "Use this Dask cluster instead.", metavar="ADDRESS")

    def __post_init__(self) -> None:
        Rules.__post_init__(self)
        Judging.__post_init__(self)
        if self.fanout < 2 or (self.workers is not None and self.workers < 1):
            raise CoraError("fanout must be at least 2, and workers at least 1")
        if self.length is not None and self.length < 1:
            raise CoraError(f"a vector has at least one entry, not {self.length}")
        if self.resolution is not None and not 0 < self.resolution < math.inf:
            raise CoraError(f"the resolution must be positive, not {self.resolution}")

    def category_names(self) -> list[str]:
        given = self.categories.split(",") if isinstance(self.categories, str) else self.categories
        return [name for each in given if (name := str(each).strip())]

    def group_patterns(self) -> dict[str, list[str]]:
        """Each group's patterns, in lower case."""
        given = [self.group] if isinstance(self.group, str) else self.group
        pairs = given.items() if isinstance(given, Mapping) else (each.partition("=")[::2] for each in given)
        patterns: dict[str, list[str]] = {}
        for name, pattern in pairs:
            if not (name and pattern and isinstance(pattern, str)):
                raise CoraError(f"a group is NAME=PATTERN, such as north=n*; not {name}={pattern}")
            patterns.setdefault(name, []).append(pattern.casefold())
        return patterns

    def groups_of(self, sensors: Sequence[object]) -> list[str]:
        """Each sensor's group, or nothing if there are no groups."""
        patterns = self.group_patterns()
        names = [str(sensor).casefold() for sensor in sensors] if patterns else []
        found = [""] * len(names)
        for group, own in patterns.items():
            for index, name in enumerate(names):
                if name in own or any(fnmatchcase(name, pattern) for pattern in own):
                    if found[index]:
                        raise CoraError(f"sensor {str(sensors[index])!r} matches both {found[index]!r} and {group!r}")
                    found[index] = group
            if group not in found:
                raise CoraError(f"no sensor matches the group {group!r}; the first is named {str(sensors[0])!r}")
        return found

    def settings(self, rounds: int) -> Settings:
        calibration = default_calibration(rounds) if self.calibration is None else self.calibration
        return Settings(calibration=calibration, **{name: getattr(self, name) for name in names(Judging)})


@dataclass(frozen=True, kw_only=True)
class AttackOptions:
    """Any one of them turns the attack on."""

    attack: str | Attack | type[Attack] | None = option(
        None, f"{', '.join(ATTACKS.built_in)}, an installed one, or MODULE:OBJECT.", metavar="NAME"
    )
    attacked: int | None = option(None, "How many sensors.  [default: a fifth]")
    offset: float | None = option(
        None, f"In the readings' unit.  [default: {DEFAULT_SPREADS} times the deviation between sensors]"
    )
    offset_sd: float | None = option(None, "Standard deviation of the offsets.  [default: 0]")
    attack_from: int | None = option(None, "First attacked round, from 0.  [default: half way]")
    attack_shape: Literal["sustained", "bursts", "ramp"] | None = option(None, "[default: sustained]")

    def __post_init__(self) -> None:
        check_types(self)
