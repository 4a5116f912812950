"""Closed regions from a boundary score: watershed basins, merged across their weakest borders."""

import heapq
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

_STEPS = 25  # a pit must be about one such step of the score deep to hold a basin


def find_basins(score: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Numbers from 1 for the basins that cover the valid pixels, and 0 elsewhere."""
    from scipy import ndimage  # both are slow to import, and roads do without
    from skimage.segmentation import watershed

    coarse = np.where(valid, (score * _STEPS).astype(np.uint8), np.uint8(255))
    seeds = ndimage.label(
        valid & (coarse == ndimage.minimum_filter(coarse, 7)) & (ndimage.maximum_filter(coarse, 3) <= coarse + 1)
    )[0]
    basins = watershed(score, seeds, mask=valid)
    unreached, _ = ndimage.label(valid & (basins == 0))
    return np.where(unreached > 0, unreached + basins.max(), basins).astype(np.int32)


def borders(one: np.ndarray, other: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """Rows of (basin, basin, summed strength, length), from facing pixels' basins and the score between them."""
    between = (one != other) & (one > 0) & (other > 0)
    one, other = one[between].astype(np.int64), other[between].astype(np.int64)
    pairs, which = np.unique(np.minimum(one, other) << 32 | np.maximum(one, other), return_inverse=True)
    return np.column_stack([pairs >> 32, pairs & 0xFFFFFFFF, np.bincount(which, strength[between]), np.bincount(which)])


def inner_borders(basins: np.ndarray, score: np.ndarray) -> np.ndarray:
    across = borders(basins[:, :-1], basins[:, 1:], np.maximum(score[:, :-1], score[:, 1:]))
    return np.vstack([across, borders(basins[:-1], basins[1:], np.maximum(score[:-1], score[1:]))])


def merge_basins(rows: np.ndarray, areas: np.ndarray, threshold: float, smallest: float = 0) -> np.ndarray:
    """Each basin's region. The weakest border goes first, until all have a mean strength of `threshold`.

    A region with less than the `smallest` area loses its weakest border whatever its strength.
    """
    return merge_within(rows, areas, threshold, smallest, ())[0]


def merge_within(
    rows: np.ndarray, areas: np.ndarray, threshold: float, smallest: float, on_rim: Iterable[int]
) -> tuple[np.ndarray, np.ndarray]:
    """The same in a part of a scene, and which regions are unsettled. The others are those of the whole scene.

    A basin on the rim may yet grow, so it waits, and so does whatever would merge with one that waits (Lu, Zlateski
    and Seung, 2021). A border's mean never falls below those of its parts, so nothing else can be affected.
    """
    waiting = set(on_rim)
    areas, parent = areas.astype(float), np.arange(len(areas))
    neighbours: dict[int, dict[int, list[float]]] = defaultdict(dict)

    def add(one: int, other: int, total: float, length: float) -> None:
        border = neighbours[other][one] = neighbours[one].setdefault(other, [0.0, 0.0])
        border[0], border[1] = border[0] + total, border[1] + length

    for one, other, total, length in rows.tolist():
        add(int(one), int(other), total, length)
    queue = [
        (total / length, one, other)
        for one, own in neighbours.items()
        for other, (total, length) in own.items()
        if one < other
    ]
    heapq.heapify(queue)
    while queue:
        mean, one, other = heapq.heappop(queue)
        border = neighbours[one].get(other)
        if (
            border is None
            or border[0] / border[1] != mean
            or (mean >= threshold and min(areas[one], areas[other]) >= smallest)
        ):
            continue
        if one in waiting or other in waiting:
            waiting.update((one, other))
            continue
        kept, gone = (one, other) if len(neighbours[one]) >= len(neighbours[other]) else (other, one)
        parent[gone], areas[kept] = kept, areas[kept] + areas[gone]
        for third, (total, length) in neighbours.pop(gone).items():
            del neighbours[third][gone]
            if third != kept:
                add(kept, third, total, length)
                total, length = neighbours[kept][third]
                heapq.heappush(queue, (total / length, kept, third))
    while (parent != parent[parent]).any():
        parent = parent[parent]
    roots, region_of = np.unique(parent, return_inverse=True)
    return region_of, np.isin(roots, list(waiting))
