import numpy as np
import pytest

from cora.nodes.attacks import Offset
from cora.nodes.fields import Field, PowerExponential


def sample(field, rounds):
    return np.array([field.readings(index) for index in range(rounds)])


def test_a_constant_field_has_the_given_moments():
    values = sample(Field(5, correlation=0.6, mean=3, sigma=2), 6000)
    assert values.mean() == pytest.approx(3, abs=0.1)
    assert np.cov(values.T) == pytest.approx(4 * (0.6 + 0.4 * np.eye(5)), abs=0.25)


@pytest.mark.parametrize("nodes", [8, 3000])
def test_correlation_falls_with_distance(nodes):
    field = Field(nodes, PowerExponential(scale=0.5))
    distances = np.linalg.norm(field.positions[:8, None] - field.positions[:8], axis=-1)
    assert np.corrcoef(sample(field, 2500)[:, :8].T) == pytest.approx(np.exp(-distances / 0.5), abs=0.08)


def test_the_daily_cycle_moves_the_mean():
    assert sample(Field(3, sigma=1e-9, cycle=5, period=4), 4)[:, 0] == pytest.approx([0, 5, 0, -5], abs=1e-6)


def test_attack_shapes():
    def strengths(shape):
        return [Offset(victims=1, offset=1, start=20, shape=shape).strength(index, 100) for index in range(100)]

    assert strengths("sustained") == [0] * 20 + [1] * 80
    assert strengths("bursts") == [0] * 20 + ([1] * 10 + [0] * 30) * 2
    assert strengths("ramp")[19:] == pytest.approx(np.linspace(0, 1, 81))
