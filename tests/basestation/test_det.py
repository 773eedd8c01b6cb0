import numpy as np
import pytest

from cora.aggregation.settings import Settings
from cora.basestation.det import Det, Split, extrapolate
from support import TEMPERATURE


def splits(count, noise, seed):
    random = np.random.default_rng(seed)
    for _ in range(count):
        first, second = random.integers(3, 12, size=2)
        readings = 20 + 2 * random.normal() + noise(random, first + second)
        yield Split(readings[:first].mean(), readings[first:].mean(), first, second)


@pytest.mark.parametrize(
    ("kind", "noise"),
    [
        ("gaussian", lambda random, size: random.normal(size=size)),
        ("empirical", lambda random, size: random.normal(size=size)),
        ("empirical", lambda random, size: random.standard_t(2.5, size=size)),
    ],
)
def test_false_alarms_match_alpha_with_unequal_halves(kind, noise):
    dets = [Det.fit(list(splits(2000, noise, seed)), Settings(alpha=0.05, det=kind), 0.01) for seed in range(5)]
    alarms = [det.alarms(split) for split in splits(8000, noise, 5) for det in dets]
    assert np.mean(alarms) == pytest.approx(0.05, abs=0.01)
    assert all(det.alarms(Split(20, 26, 5, 6)) for det in dets)


def test_a_gross_fault_in_calibration_does_not_blind_det():
    rounds = [*splits(100, lambda random, size: random.normal(size=size), 1), Split(20, -2000, 5, 5)]
    assert Det.fit(rounds, Settings(), 0.01).alarms(Split(20, 24, 5, 5))


def test_extrapolation():
    accepted = [(1, 10.0), (2, 12.0), (4, 16.0)]
    assert extrapolate([], 1, "last", TEMPERATURE) is None
    assert extrapolate(accepted, 6, "last", TEMPERATURE) == 16
    assert extrapolate(accepted, 6, "trend", TEMPERATURE) == pytest.approx(20)
    assert extrapolate(accepted, 600, "trend", TEMPERATURE) == pytest.approx(22)
