"""The chi-squared distance between the histograms of two half discs (Martin, Fowlkes and Malik, section 2.2)."""

from functools import lru_cache

import numpy as np

from boundreg_dask.filters.oriented_filters import ORIENTATIONS
from boundreg_dask.filters.smoothing import trim
from boundreg_dask.jit import compiled

MAX_RADIUS = 100  # a disc's count must fit in 16 bits
_STRIP = 192  # columns whose histograms slide down together, and stay in cache


def half_discs(radius: float) -> np.ndarray:
    """One half for each orientation. The other is its reflection through the centre, which is in neither."""
    down, across = np.mgrid[-int(radius) : int(radius) + 1, -int(radius) : int(radius) + 1]
    wedge = np.floor(np.arctan2(-down, across) * ORIENTATIONS / np.pi + 1e-9)
    disc = (np.hypot(down, across) <= radius) & ((down != 0) | (across != 0))
    return np.array([disc & ((wedge - step) % (2 * ORIENTATIONS) < ORIENTATIONS) for step in range(ORIENTATIONS)])


@lru_cache(maxsize=64)
def _runs(radius: float) -> np.ndarray:
    """The vertical runs of each half and, last, of the whole disc, as (shape, column, first row, row past the end)."""
    halves = half_discs(radius)
    shapes = np.concatenate([halves, halves.any(axis=0, keepdims=True) | halves[:1, ::-1, ::-1]])
    steps = np.diff(shapes.swapaxes(1, 2).astype(np.int8), prepend=0, append=0)
    return np.column_stack([np.argwhere(steps > 0), np.argwhere(steps < 0)[:, 2]])


def half_disc_gradient(labels: np.ndarray, bins: int, radius: float, margin: int, leak: float = 0) -> np.ndarray:
    """From 0 to 1, as (orientation, row, column) less `margin` pixels a side. `labels` are bytes below `bins`.

    Where neighbouring bins are alike, as those of a colour are, a pixel also counts `leak` in each of them.
    """
    if not 1 <= radius <= MAX_RADIUS or margin < int(radius) or labels.max() >= bins:
        raise ValueError("the disc or the labels are out of range")
    runs, gradient = _runs(radius), np.zeros((ORIENTATIONS, *trim(labels, margin).shape), np.float32)
    whole = runs[runs[:, 0] == ORIENTATIONS]
    unit = 1 / ((whole[:, 3] - whole[:, 2]).sum() * (1 + 2 * leak))
    cells = (trim(labels, margin - int(radius)).astype(np.uint32) + 1) * np.uint32(_STRIP)
    _slide(np.ascontiguousarray(cells), bins, runs, np.float32(leak), np.float32(unit), gradient)
    return gradient


@compiled
def _slide(cells: np.ndarray, bins: int, runs: np.ndarray, leak: float, unit: float, gradient: np.ndarray) -> None:
    """A step down takes one pixel off each run and adds one, so the work grows with the radius and not the area."""
    for left in range(0, gradient.shape[2], _STRIP):
        width = min(_STRIP, gradient.shape[2] - left)
        counts = np.zeros((ORIENTATIONS + 1, (bins + 2) * _STRIP), np.int16)  # with an empty bin at either end
        for y in range(gradient.shape[1]):
            for run in range(len(runs)):
                own, column, first, end = counts[runs[run, 0]], left + runs[run, 1], runs[run, 2], runs[run, 3]
                if y:
                    entering, leaving = cells[y + end - 1][column:], cells[y + first - 1][column:]
                    for x in range(width):
                        own[entering[x] + np.uint64(x)] += 1
                        own[leaving[x] + np.uint64(x)] -= 1
                else:
                    for row in range(first, end):
                        for x in range(width):
                            own[cells[row, column + x] + np.uint64(x)] += 1
            _compare(counts, bins, leak, unit, gradient, y, left, width)


@compiled
def _compare(
    counts: np.ndarray, bins: int, leak: float, unit: float, gradient: np.ndarray, y: int, left: int, width: int
) -> None:
    """With the whole disc's count t = g + h, a bin adds (2g - t)^2 / t."""
    total, share = np.empty(_STRIP, np.float32), np.empty(_STRIP, np.float32)
    sums = np.zeros((ORIENTATIONS, _STRIP), np.float32)
    for index in range(bins):
        disc, present = counts[ORIENTATIONS][index * _STRIP :], 0
        for x in range(_STRIP):
            total[x] = np.float32(disc[x + _STRIP]) + leak * (np.float32(disc[x]) + np.float32(disc[x + 2 * _STRIP]))
            share[x] = unit / max(total[x], np.float32(1e-3))
            present |= total[x] > 0
        for step in range(ORIENTATIONS if present else 0):
            half, row = counts[step][index * _STRIP :], sums[step]
            for x in range(_STRIP):
                own = np.float32(half[x + _STRIP]) + leak * (np.float32(half[x]) + np.float32(half[x + 2 * _STRIP]))
                difference = own + own - total[x]
                row[x] += difference * difference * share[x]
    for step in range(ORIENTATIONS):
        target, row = gradient[step, y][left:], sums[step]
        for x in range(width):
            target[x] = row[x]
