"""Sums over a grid, for many trials at once."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cora.basestation.bayes.model import SensorModel
from cora.common.errors import CoraError
from cora.common.floats import Floats

Bools = NDArray[np.bool_]

_CELLS_PER_BATCH = 200_000  # stays in the processor's cache


class Inference(NamedTuple):
    log_density: Floats
    estimate: Floats  # the posterior mean
    cost: Floats  # the posterior variance, summed over dimensions


def moments(log_weights: Floats, grid: Floats) -> Inference:
    """Over the last axis."""
    peak = log_weights.max(axis=-1, keepdims=True)
    weights = np.exp(np.maximum(log_weights - peak, -100))  # denormal numbers are slow
    total, centre = weights.sum(axis=-1), grid.mean(axis=0)
    points = (grid - centre).reshape(len(grid), -1)
    mean = weights @ points / total[..., None]
    variance = weights @ np.square(points).sum(axis=1) / total - np.square(mean).sum(axis=-1)
    estimate = (mean[..., 0] if grid.ndim == 1 else mean) + centre
    return Inference(peak[..., 0] + np.log(total), estimate, variance.clip(min=0))


def over_trials(
    model: SensorModel, measured: ArrayLike, work: Callable[..., Sequence[Any]], *alongside: Any, rows: int = 0
) -> list[Any]:
    """Call `work(log normal, log anomalous, *alongside)` on batches of trials, and join its results.

    `measured` is trials by sensors by measurements, or one trial without that axis, as the results then are.
    """
    values, shape = np.asarray(measured, dtype=float), (len(model.sensors), model.measurements)
    if values.shape[-2:] != shape or values.ndim > 3 or not values.size or not np.isfinite(values).all():
        raise CoraError(f"expected finite measurements of shape {shape}, or trials of them, not {values.shape}")
    trials = values.reshape(-1, *shape)
    alongside = alongside if values.ndim == 3 else tuple(np.asarray(each)[None] for each in alongside)
    step = max(1, _CELLS_PER_BATCH // (max(rows, shape[0]) * len(model.grid)))
    parts = [
        work(*model.log_likelihoods(trials[start : start + step]), *(each[start : start + step] for each in alongside))
        for start in range(0, len(trials), step)
    ]
    return [np.concatenate(column) if values.ndim == 3 else column[0][0] for column in zip(*parts, strict=True)]


def symmetric_prefixes(log_terms: Floats, degree: int) -> Any:
    """Yield, for j = 0..degree, ln of the elementary symmetric polynomial E_j of each prefix along axis 1."""
    table = np.zeros((len(log_terms), log_terms.shape[1] + 1, *log_terms.shape[2:]))
    yield table
    for _ in range(degree):
        products, table = log_terms + table[:, :-1], np.full_like(table, -np.inf)
        np.logaddexp.accumulate(products, axis=1, out=table[:, 1:])
        yield table


def nonempty_sets(log_terms: Floats, most: int) -> Floats:
    """ln of the sum, over all sets of 1 to `most` terms, of their product."""
    if most >= log_terms.shape[1]:
        everything = np.logaddexp(0, log_terms).sum(axis=1)
        return np.asarray(everything + np.log(-np.expm1(-np.maximum(everything, 1e-300))))
    return np.asarray(np.logaddexp.reduce([t[:, -1].copy() for t in symmetric_prefixes(log_terms, most)][1:]))


def sets_with_each(log_terms: Floats, most: int) -> Floats:
    """The same sum over only the sets that hold term i, for each i."""
    if most >= log_terms.shape[1]:
        either = np.logaddexp(0, log_terms)
        return np.asarray(either.sum(axis=1, keepdims=True) - either + log_terms)
    after = np.logaddexp.accumulate(list(symmetric_prefixes(log_terms[:, ::-1], most - 1)))[:, :, -2::-1]
    others = np.full_like(log_terms, -np.inf)
    for before, up_to in zip(symmetric_prefixes(log_terms, most - 1), after[::-1], strict=True):
        others = np.logaddexp(others, before[:, :-1] + up_to)
    return log_terms + others
