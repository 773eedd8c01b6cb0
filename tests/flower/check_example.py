"""The example, on the real Flower. It takes minutes, so its name keeps it out of the suite, and .ci/run runs it."""

import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "flower"
model = SimpleNamespace(**runpy.run_path(EXAMPLE / "model.py"))


def accuracies_in_the_clear(max_norm):
    weights = np.zeros(model.FEATURES)
    for _ in range(model.ROUNDS):
        updates, samples = zip(*(model.local_update(weights, each) for each in range(model.CLIENTS)), strict=True)
        bounded = [each * min(1, max_norm / np.linalg.norm(each)) for each in updates]
        weights = weights + np.average(bounded, axis=0, weights=samples)
        yield 100 * model.accuracy(weights)


def test_the_model_is_that_of_bounded_weighted_averaging_and_survives_the_poison():
    said = subprocess.check_output([sys.executable, EXAMPLE / "run.py"], text=True, timeout=900)
    accuracies = list(map(float, re.findall(r"accuracy ([\d.]+)%", said)))
    assert accuracies == pytest.approx(list(accuracies_in_the_clear(model.MAX_NORM)), abs=0.11)
    with np.errstate(over="ignore"):
        assert accuracies[-1] > 90 > 50 > max(accuracies_in_the_clear(np.inf))
