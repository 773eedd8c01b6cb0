"""Makes the attackers that options describe, sized for the readings at hand."""

import dataclasses
from typing import Any

import numpy as np

from cora.aggregation.settings import default_calibration
from cora.common.errors import CoraError
from cora.common.options import names
from cora.nodes.attacks import Attack
from cora.replay.options import ATTACKS, DEFAULT_SPREADS, AttackOptions
from cora.sources import Source, spread

_SAMPLED_SENSORS = 1000


def build_attacks(options: AttackOptions, source: Source, seed: int) -> list[Attack]:
    """One attacker for each channel, or none at all."""
    if options == AttackOptions() or options.attacked == 0:
        return []
    rounds = len(source.times)
    if options.attack_from is not None and options.attack_from >= rounds:
        raise CoraError(f"--attack-from {options.attack_from} is past the last of {rounds} rounds")
    given = {
        "victims": options.attacked,
        "start": options.attack_from,
        "shape": options.attack_shape,
        "offset": options.offset,
        "offset_sd": options.offset_sd,
    }
    chosen = {name: value for name, value in given.items() if value is not None}
    kind = find_attack(options.attack or "offset")
    if isinstance(kind, Attack):
        chosen["seed"] = seed if kind.seed is None else kind.seed
        return [make_attack(kind, chosen) for _ in source.channels]
    usual = {"victims": max(1, round(len(source.sensors) / 5)), "start": rounds // 2, "seed": seed}
    return [
        make_attack(kind, {**usual, "spread": unit, "offset": DEFAULT_SPREADS * unit, **chosen})
        for unit in _spreads(source)
    ]


def find_attack(given: str | Attack | type[Attack]) -> Attack | type[Attack]:
    found = ATTACKS.find(given) if isinstance(given, str) else given
    if isinstance(found, Attack) or (isinstance(found, type) and issubclass(found, Attack)):
        return found
    raise CoraError(f"{given!r} is no cora.nodes.attacks.Attack, and no class of them")


def make_attack(kind: Attack | type[Attack], offered: dict[str, Any]) -> Attack:
    """A new attacker, with those of the `offered` fields that its class has."""
    fields = {name: offered[name] for name in names(kind) if name in offered}
    try:
        return dataclasses.replace(kind, **fields) if isinstance(kind, Attack) else kind(**fields)
    except TypeError as error:
        raise CoraError(f"cannot make the attacker: {error}") from None


def _spreads(source: Source) -> list[float]:
    rounds = range(min(len(source.times), default_calibration(len(source.times))))
    early = np.array([source.readings(index)[:_SAMPLED_SENSORS] for index in rounds])
    found = [spread(early[:, :, channel].reshape(len(early), -1)) for channel in range(len(source.channels))]
    return [each if each > 0 else 1.0 for each in found]
