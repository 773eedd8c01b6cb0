"""CORA's sophisticated attacker, who sees its victims' readings and knows Det."""

from dataclasses import dataclass

import numpy as np

from cora.common.errors import CoraError
from cora.common.floats import Floats
from cora.nodes.attacks import Alarms, Offset, Scene

MAX_VICTIMS = 10  # it weighs 4^victims cases


def best_attack(seen: Floats, offset: float, nodes: int, alarms: Alarms, overwrite: bool = False) -> Floats:
    """The changes to trials by victims that promise the most distortion that Det misses.

    It adds `offset` to the best subset or, with `overwrite`, sets that subset to `offset`.
    """
    victims = seen.shape[1]
    if victims > min(MAX_VICTIMS, nodes // 2):
        raise CoraError(f"the sophisticated attacker takes at most half of the sensors, and at most {MAX_VICTIMS}")
    first_size, second_size = nodes // 2, nodes - nodes // 2
    subsets = (np.arange(1 << victims)[:, None] >> np.arange(victims) & 1).astype(float)
    changes = subsets[1:] * (offset - seen if overwrite else np.full_like(seen, offset))[:, None]
    filled = seen.mean(axis=1)[:, None, None]  # stands in for every unseen reading
    excess = seen[:, None] + changes - filled
    first, second = filled + excess @ subsets.T / first_size, filled + excess @ (1 - subsets).T / second_size
    unnoticed = 1 - np.broadcast_to(alarms(first, second, first_size, second_size), first.shape).mean(axis=2)
    return np.asarray(changes[np.arange(len(seen)), (changes.sum(axis=2) ** 2 * unnoticed).argmax(axis=1)])


@dataclass(frozen=True, kw_only=True)
class Sophisticated(Offset):
    overwrite: bool = False

    def tamper(self, readings: Floats, scene: Scene) -> Floats:
        if readings.ndim > 1:
            raise CoraError("the sophisticated attacker needs one reading per sensor")
        strength, present = self.strength(scene.round, scene.rounds), np.isfinite(readings)
        changes = np.zeros_like(readings)
        if strength and present.any():
            offset = strength * self.offset
            (best,) = best_attack(readings[None, present], offset, scene.nodes, scene.alarms, self.overwrite)
            changes[present] = best
        return readings + changes


@dataclass(frozen=True, kw_only=True)
class Overwrite(Sophisticated):
    overwrite: bool = True
