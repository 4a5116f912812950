"""Closed regions from a boundary score: watershed basins, merged across their weakest borders."""

import heapq
from collections.abc import Callable

import numpy as np

from boundreg_dask.jit import compiled

_STEPS = 25  # a pit must be about one such step of the score deep to hold a basin
_LEVELS = 2048  # of the flood


def find_basins(score: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Numbers from 1 for the basins that cover the valid pixels, and 0 elsewhere."""
    from scipy import ndimage  # it is slow to import, and roads do without

    coarse = np.where(valid, (score * _STEPS).astype(np.uint8), np.uint8(255))
    pits = valid & (coarse == _extreme(coarse, 3, np.minimum)) & (_extreme(coarse, 1, np.maximum) <= coarse + 1)
    seeds, count = ndimage.label(pits)
    seeds[~valid] = -1
    flooded = np.pad(seeds, 1, constant_values=-1)
    _flood(flooded.ravel(), np.pad((score * (_LEVELS - 1)).astype(np.uint16), 1).ravel(), flooded.shape[1])
    basins = flooded[1:-1, 1:-1]
    if not basins.all():
        basins = np.where(basins, basins, ndimage.label(basins == 0)[0] + count)
    return np.maximum(basins, 0)


def _extreme(values: np.ndarray, reach: int, choose: Callable[..., np.ndarray]) -> np.ndarray:
    """Over a square. On bytes, this is many times quicker than SciPy's filters."""
    values = np.pad(values, reach, "edge")
    for _ in range(2 * reach):
        values = choose(values[1:], values[:-1])
        values = choose(values[:, 1:], values[:, :-1])
    return values


@compiled
def _flood(basins: np.ndarray, levels: np.ndarray, width: int) -> None:
    """Meyer's flooding of the pixels that are 0, with a queue for each level. scikit-image's has one slow heap."""
    size = len(basins)
    following = np.full(size + _LEVELS, -1, np.int32)  # each queue is a list, whose head comes after the pixels
    tails = np.arange(size, size + _LEVELS)
    for pixel in range(width, size - width):
        if basins[pixel] > 0 and not (
            basins[pixel - width] and basins[pixel - 1] and basins[pixel + 1] and basins[pixel + width]
        ):
            following[tails[levels[pixel]]] = tails[levels[pixel]] = pixel
    for level in range(_LEVELS):
        pixel = following[size + level]
        while pixel >= 0:
            for beside in (pixel - width, pixel - 1, pixel + 1, pixel + width):
                if basins[beside] == 0:
                    basins[beside], queue = basins[pixel], max(level, levels[beside])
                    following[tails[queue]] = tails[queue] = beside
            pixel = following[pixel]


def summed_borders(pairs: np.ndarray, strength: np.ndarray, length: np.ndarray) -> np.ndarray:
    """One row of (basin, basin, summed strength, length) for each pair of different basins, neither of them 0."""
    low, high = np.minimum(*pairs.T).astype(np.int64), np.maximum(*pairs.T).astype(np.int64)
    between = (low != high) & (low > 0)
    keys, which = np.unique((low << 32 | high)[between], return_inverse=True)
    sums = (np.bincount(which, column[between]) for column in (strength, length))
    return np.column_stack([keys >> 32, keys & 0xFFFFFFFF, *sums]).astype(float)


def inner_borders(basins: np.ndarray, score: np.ndarray) -> np.ndarray:
    """Rows as those of `summed_borders`, but a pair may have several."""
    return _border_runs(basins, np.ascontiguousarray(score), basins.max() + 1)


@compiled
def _border_runs(basins: np.ndarray, score: np.ndarray, count: int) -> np.ndarray:
    """A basin's last few neighbours are remembered, which sums nearly every border into one row."""
    height, width = basins.shape
    rows, used = np.empty((2 * basins.size, 4)), 0
    recent = np.full((count, 8), -1, np.int32)
    for y in range(height):
        for x in range(width):
            for v, u in ((y, min(x + 1, width - 1)), (min(y + 1, height - 1), x)):
                if basins[y, x] == basins[v, u]:
                    continue
                low, high = min(basins[y, x], basins[v, u]), max(basins[y, x], basins[v, u])
                if low == 0:
                    continue
                row = recent[high, low % 8]
                if row < 0 or rows[row, 0] != low:
                    row = recent[high, low % 8] = used
                    rows[row, 0], rows[row, 1], rows[row, 2], rows[row, 3] = low, high, 0, 0
                    used += 1
                rows[row, 2] += max(score[y, x], score[v, u])
                rows[row, 3] += 1
    return rows[:used].copy()


@compiled
def basin_sums(basins: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """Each basin's area, and its sum of `values`. Runs of pixels are added at once, which `bincount` cannot do."""
    sums = np.zeros((2, count))
    for y in range(len(basins)):
        start, total, row = 0, 0, basins[y]
        for x in range(len(row)):
            total += values[y, x]
            if x + 1 == len(row) or row[x + 1] != row[x]:
                sums[0, row[x]] += x + 1 - start
                sums[1, row[x]] += total
                start, total = x + 1, 0
    return sums


def merge_basins(
    rows: np.ndarray, areas: np.ndarray, threshold: float, smallest: float = 0, on_rim: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each basin's region, and which regions are unsettled. The others are those of the whole scene.

    The weakest border goes first, until all have a mean strength of `threshold`. A region with less than the
    `smallest` area loses its weakest border whatever its strength.

    A basin on the rim may yet grow, so it waits, and so does whatever would merge with one that waits (Lu, Zlateski
    and Seung, 2021). A border's mean never falls below those of its parts, so nothing else can be affected.
    """
    rows = summed_borders(rows[:, :2], rows[:, 2], rows[:, 3])
    waiting = np.isin(np.arange(len(areas)), [] if on_rim is None else on_rim)
    ends, parent = rows[:, :2].astype(np.int64).ravel(), np.arange(len(areas))
    _merge(
        ends,
        rows[:, 2].copy(),
        rows[:, 3].copy(),
        areas.astype(float),
        float(threshold),
        float(smallest),
        waiting,
        parent,
    )
    while (parent != parent[parent]).any():
        parent = parent[parent]
    roots, region_of = np.unique(parent, return_inverse=True)
    return region_of, waiting[roots]


@compiled
def _merge(
    ends: np.ndarray,
    totals: np.ndarray,
    lengths: np.ndarray,
    areas: np.ndarray,
    threshold: float,
    smallest: float,
    waiting: np.ndarray,
    parent: np.ndarray,
) -> None:
    """Border b has the ends 2b and 2b + 1, each in a list of its basin's. One that is gone has no length."""
    first, following, listed = np.full(len(areas), -1), np.full(len(ends), -1), np.full(len(areas), 0)
    for end in range(len(ends)):
        following[end], first[ends[end]] = first[ends[end]], end
        listed[ends[end]] += 1
    between = {ends[2 * border] << 32 | ends[2 * border + 1]: border for border in range(len(totals))}
    queue = [(totals[border] / lengths[border], border) for border in range(len(totals))]
    heapq.heapify(queue)
    while queue:
        mean, border = heapq.heappop(queue)
        one, other = ends[2 * border], ends[2 * border + 1]
        outdated = not lengths[border] or totals[border] / lengths[border] != mean
        if outdated or (mean >= threshold and min(areas[one], areas[other]) >= smallest):
            continue
        if waiting[one] or waiting[other]:
            waiting[one] = waiting[other] = True
            continue
        kept, gone = (one, other) if listed[one] >= listed[other] else (other, one)
        parent[gone], areas[kept], lengths[border] = kept, areas[kept] + areas[gone], 0
        while first[gone] >= 0:
            end = first[gone]
            first[gone], border, third = following[end], end // 2, ends[end ^ 1]
            if not lengths[border]:
                continue
            joined = between.setdefault(min(kept, third) << 32 | max(kept, third), border)
            if joined == border:
                ends[end], following[end], first[kept], listed[kept] = kept, first[kept], end, listed[kept] + 1
            else:
                totals[joined] += totals[border]
                lengths[joined] += lengths[border]
                lengths[border] = 0
                heapq.heappush(queue, (totals[joined] / lengths[joined], joined))
