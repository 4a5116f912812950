"""Centerline precision, recall and F: a pixel counts when the other side has one within the tolerance."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from boundreg_dask.geometry.windows import Window

Tolerance = float | np.ndarray  # pixels; or down and across, where they are not square on the ground


class Matches(NamedTuple):
    """The (row, column) pixels of both sides that lie in a block, and which of them have a partner."""

    truth: np.ndarray
    recalled: np.ndarray
    found: np.ndarray
    confirmed: np.ndarray

    @property
    def counts(self) -> list[int]:
        return [int(self.recalled.sum()), len(self.truth), int(self.confirmed.sum()), len(self.found)]


def pixels_of(mask: np.ndarray, window: Window) -> np.ndarray:
    return np.column_stack(np.divmod(np.flatnonzero(mask), mask.shape[1])) + window[:2]


def match(truth: np.ndarray, found: np.ndarray, block: Window, tolerance: Tolerance) -> Matches:
    """Both sets of pixels must reach `tolerance` beyond the block, where the image does."""
    own_truth, own_found = truth[block.holds(truth)], found[block.holds(found)]
    return Matches(own_truth, _near(own_truth, found, tolerance), own_found, _near(own_found, truth, tolerance))


def counts_by_threshold(
    truth: np.ndarray,
    found: np.ndarray,
    strength: np.ndarray,
    thresholds: np.ndarray,
    block: Window,
    tolerance: Tolerance,
) -> np.ndarray:
    """The counts that `match` gives for the found pixels at or above each of the rising thresholds."""
    passed = np.searchsorted(thresholds, strength, side="right")

    def best_partners(points: np.ndarray, low: int, high: int) -> np.ndarray:
        """How many thresholds each point's strongest partner passes, by bisection and in any order."""
        if low == high or not len(points):
            return np.full(len(points), low)
        middle = (low + high + 1) // 2
        above = _near(points, found[(passed >= middle) & (passed <= high)], tolerance)
        return np.append(best_partners(points[above], middle, high), best_partners(points[~above], low, middle - 1))

    owned = block.holds(found)
    recalled = best_partners(truth[block.holds(truth)], 0, len(thresholds))
    confirmed = passed[owned][_near(found[owned], truth, tolerance)]
    kinds = recalled, np.full(len(recalled), len(thresholds)), confirmed, passed[owned]
    return np.column_stack([len(one) - np.bincount(one, minlength=len(thresholds) + 1).cumsum()[:-1] for one in kinds])


def _near(points: np.ndarray, others: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    reach = tolerance + 1e-6
    tree = KDTree(others / reach, balanced_tree=False, compact_nodes=False)
    return np.isfinite(tree.query(points / reach, distance_upper_bound=1)[0])


def rates(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Precision, recall and F, from counts in the order of `Matches.counts` along the last axis."""
    recalled, truth, confirmed, found = np.moveaxis(np.asarray(counts), -1, 0)
    precision, recall = confirmed / np.maximum(found, 1), recalled / np.maximum(truth, 1)
    return precision, recall, 2 * precision * recall / np.maximum(precision + recall, 1e-12)


def best_rates(counts: np.ndarray, thresholds: np.ndarray) -> dict[str, float]:
    """The figures at the best threshold. Where several are about as good, the middle one is the safest."""
    precision, recall, f = rates(counts)
    good = np.flatnonzero(f >= f.max() - 0.001)
    best = good[(len(good) - 1) // 2]
    figures = {"f": f[best], "precision": precision[best], "recall": recall[best], "threshold": thresholds[best]}
    return {name: round(float(value), 4) for name, value in figures.items()}
