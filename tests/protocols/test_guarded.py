import numpy as np
import pytest

from cora.nodes.attacks import Offset
from cora.replay.options import Options
from cora.replay.run import replay
from cora.sources import Source, spread


def field(rounds=160, nodes=20, seed=0):
    """A daily cycle, fixed offsets and bounded noise. The spread is about 1."""
    random = np.random.default_rng(seed)
    cycle = 20 + 3 * np.sin(np.arange(rounds) / 10)[:, None]
    return cycle + np.linspace(-1.4, 1.4, nodes) + random.uniform(-0.8, 0.8, (rounds, nodes))


def run(values, attack=None, calibration=60, protocol="guarded"):
    source = Source.of_array(values[:, :, None], range(len(values)), range(values.shape[1]), ["value"])
    return replay(source, Options(protocol=protocol, engine="plain", calibration=calibration, seed=1), [attack])


def errors(done, clean):
    return np.abs(done.table["estimate"].to_numpy() - np.nanmean(clean, axis=1))


def test_central_readings_give_exactly_the_plain_mean_even_with_gaps():
    values = field()
    values[::7, 3] = np.nan
    done = run(values)
    assert set(done.table["status"][60:]) == {"ok"}
    assert errors(done, values).max() < 1e-9


@pytest.mark.parametrize(("shape", "offset"), [("sustained", 32), ("bursts", -128), ("ramp", 40), ("sustained", 1000)])
def test_an_attack_is_filtered_and_its_victims_know(shape, offset):
    values, attack = field(300), Offset(victims=4, start=80, offset=offset, shape=shape)
    done = run(values, attack)
    assert np.sqrt(np.mean(errors(done, values)[80:] ** 2)) < 0.3
    assert {sensor for sensor, _, _ in done.most_filtered()} == set(attack.choose(20))
    assert done.table["alarm"][done.attacked].mean() > (0.8 if shape == "ramp" else 0.99)
    shown, real = (means - values.mean(axis=1) for means in (done.table["mean"], done.plain_means[:, 0]))
    assert 0.5 < shown.sum() / real.sum() < 1.5


@pytest.mark.parametrize("jump", [-20, 7, 13, 20, 26, 300])
def test_a_real_jump_is_followed_in_the_same_round(jump):
    values = field(nodes=12)
    values[100:] += jump * spread(values)
    assert errors(run(values), values).max() < spread(values)
