"""Makes the attackers that options describe, sized for the readings at hand, and lets them act on a round."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cora.aggregation.protocol import Statistic, Values
from cora.aggregation.settings import default_calibration
from cora.common.errors import CoraError
from cora.common.floats import Floats
from cora.common.options import names
from cora.nodes.attacks import Attack, Scene
from cora.nodes.dishonest import CheatingRoot
from cora.replay.leaf import Mischief, by_node
from cora.replay.network import Network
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
    raise CoraError(f"the attack {given!r} is no cora.nodes.attacks.Attack, and no class of them")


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


class Target(NamedTuple):
    channel: int
    attack: Attack
    victims: np.ndarray


def tamper(network: Network, targets: list[Target], readings: Floats, index: int, rounds: int) -> Mischief:
    """Tamper with `readings` in place, and return what the dishonest parties do."""
    question = network.plan.read(network.announce().announcement)
    lies: dict[int, dict[int, Values]] = {}
    passed_off: dict[int, Values] = {}
    for target in targets:
        channel, attack, victims = target
        estimator = network.station.estimators[channel]
        estimator.announced = question.channels[channel].parameters
        honest = functools.partial(_honest_values, network, target, readings)
        scene = Scene(index, rounds, len(readings), estimator.announced, estimator, honest)
        readings[victims, channel] = attack.tamper(readings[victims, channel], scene)
        if (reports := attack.reports(scene)) is not None:
            for victim, values in zip(victims.tolist(), reports, strict=True):
                lies.setdefault(victim, {})[channel] = values
        if isinstance(attack, CheatingRoot) and (repeated := attack.passed_off(scene)):
            passed_off[channel] = repeated
    return Mischief(lies, passed_off)


def _honest_values(network: Network, target: Target, readings: Floats) -> list[Values]:
    estimator, victims = network.station.estimators[target.channel], set(target.victims.tolist())
    statistic, found = estimator.statistic, []
    for sensor, (node, memory) in enumerate(zip(by_node(readings, network.plan), network.memories(), strict=True)):
        if sensor not in victims and (taken := admitted(node, target.channel, statistic)):
            values, _ = statistic.encode(taken[0], estimator.announced, memory[target.channel] if memory else None)
            found.append(values)
    return found


def admitted(node: Sequence[Any], channel: int, statistic: Statistic) -> tuple[Any, bool] | None:
    """What a statistic makes of one node's readings."""
    return statistic.admit(node[channel] if statistic.partner is None else (node[channel], node[statistic.partner]))
