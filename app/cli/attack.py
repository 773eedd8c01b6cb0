"""The options that describe an attack."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from cora.cli.options import together

if TYPE_CHECKING:
    from cora.nodes.attacks import Attack

_KINDS = ["offset", "stuck", "replay", "knockout", "insider", "sophisticated", "overwrite"]
_NAMES = ("attack", "attacked", "offset", "offset_sd", "attack_from", "attack_shape")
_DEFAULT_SPREADS = 32

options = together(
    click.option("--attack", type=click.Choice(_KINDS), help="Tamper with some sensors.  [default: offset, if any]"),
    click.option("--attacked", type=int, help="How many sensors.  [default: a fifth]"),
    click.option("--offset", type=float, help=f"In the readings' unit.  [default: {_DEFAULT_SPREADS} spreads]"),
    click.option("--offset-sd", type=float, help="Standard deviation of the offsets.  [default: 0]"),
    click.option("--attack-from", type=int, help="First attacked round, from 0.  [default: half way]"),
    click.option("--attack-shape", type=click.Choice(["sustained", "bursts", "ramp"]), help="[default: sustained]"),
)


def take_attacks(given: dict[str, Any], source: Any, seed: int) -> list["Attack"]:
    """Remove the attack's options from `given`, and return one attack per channel, or none."""
    import numpy as np

    from cora.basestation.estimator import default_calibration
    from cora.nodes import attacks
    from cora.nodes.sophisticated import Sophisticated
    from cora.sources import spread

    chosen = [given.pop(name) for name in _NAMES]
    kind, victims, offset, offset_sd, start, shape = chosen
    if victims == 0 or all(value is None for value in chosen):
        return []
    rounds, nodes = len(source.times), len(source.sensors)
    if start is not None and start >= rounds:
        raise click.UsageError(f"--attack-from {start} is past the last of {rounds} rounds")
    common: dict[str, Any] = {
        "victims": max(1, round(nodes / 5)) if victims is None else victims,
        "start": rounds // 2 if start is None else start,
        "shape": shape or "sustained",
        "seed": seed,
    }
    early = np.array([source.readings(index)[:1000] for index in range(min(rounds, default_calibration(rounds)))])

    def build(unit: float) -> attacks.Attack:
        size = _DEFAULT_SPREADS * unit if offset is None else offset
        if kind in ("sophisticated", "overwrite"):
            return Sophisticated(**common, offset=size, overwrite=kind == "overwrite")
        if kind == "insider":
            return attacks.Insider(**common, spread=unit)
        if kind in (None, "offset"):
            return attacks.Offset(**common, offset=size, offset_sd=offset_sd or 0.0)
        plain: dict[str, Callable[..., attacks.Attack]] = {"stuck": attacks.Stuck, "replay": attacks.Replay}
        return plain.get(kind, attacks.Knockout)(**common)

    units = [spread(early[:, :, channel].reshape(len(early), -1)) for channel in range(len(source.channels))]
    return [build(unit if unit > 0 else 1.0) for unit in units]
