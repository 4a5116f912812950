"""The classifiers' arithmetic on (feature, point) arrays.

BLAS and the system's exponential are avoided: their last bits depend on the array's shape and on the machine.
"""

from typing import Any

import numpy as np

from boundreg_dask.jit import compiled

_BATCH = 512  # points that stay in cache while the support vectors go by


@compiled
def _decay(x: Any) -> Any:
    """exp(-x) for x from 0, to five digits: a short series at x / 32, squared five times."""
    small, one = min(x, np.float32(30)) * np.float32(1 / 32), np.float32(1)
    value = one - small * np.float32(1 / 5)
    for divisor in (np.float32(1 / 4), np.float32(1 / 3), np.float32(1 / 2), one):
        value = one - small * divisor * value
    for _ in range(5):
        value *= value
    return value


@compiled
def sigmoid(log_odds: np.ndarray) -> np.ndarray:
    chances = np.empty(len(log_odds), np.float32)
    for x in range(len(chances)):
        odds = _decay(abs(log_odds[x]))
        chances[x] = (np.float32(1) if log_odds[x] > 0 else odds) / (np.float32(1) + odds)
    return chances


@compiled
def affine(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The last weight is the offset."""
    sums = np.full(points.shape[1], weights[-1], np.float32)
    for axis in range(len(points)):
        values, weight = points[axis], weights[axis]
        for x in range(len(sums)):
            sums[x] += values[x] * weight
    return sums


@compiled
def descend(points: np.ndarray, features: np.ndarray, thresholds: np.ndarray, children: np.ndarray) -> np.ndarray:
    """The leaf of each point. A leaf's children are 0."""
    leaves = np.empty(points.shape[1], np.int32)
    for x in range(len(leaves)):
        node = 0
        while children[node, 0]:
            node = children[node, int(points[features[node], x] > thresholds[node])]
        leaves[x] = node
    return leaves


@compiled
def gaussian_sum(points: np.ndarray, vectors: np.ndarray, weights: np.ndarray, gamma: float) -> np.ndarray:
    """The sum over the vectors of weight * exp(-gamma * squared distance)."""
    sums, squares = np.zeros(points.shape[1], np.float32), np.empty(_BATCH, np.float32)
    for start in range(0, len(sums), _BATCH):
        batch = sums[start : start + _BATCH]
        for index in range(len(vectors)):
            squares[:] = 0
            for axis in range(len(points)):
                values, own = points[axis][start:], vectors[index, axis]
                for x in range(len(batch)):
                    squares[x] += (values[x] - own) * (values[x] - own)
            weight = weights[index]
            for x in range(len(batch)):
                batch[x] += weight * _decay(gamma * squares[x])
    return sums
