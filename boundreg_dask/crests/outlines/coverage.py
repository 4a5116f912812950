"""Polygons from arcs. Each arc takes the simplest of its forms with which the faces still tile their frame."""

from collections.abc import Sequence

import numpy as np
import shapely

from boundreg_dask.crests.outlines.arcs import Arcs
from boundreg_dask.jit import compiled

_CLEARANCE = 0.04  # pixels from a vertex to any other segment, so that rounding and reprojection cannot join them


def safest(arcs: Arcs, moved: np.ndarray, forms: Sequence[np.ndarray]) -> tuple[Arcs, np.ndarray]:
    """The new arcs, and the polygons of the faces from 1. The arcs that are given must not cross.

    Each form says which points it keeps. The first has them at their `moved` places, and after the last come all.
    """
    rings, owners, tips = _Rings(arcs), arcs.owners, arcs.tips
    keeps, form = np.stack([*forms, np.ones(len(owners), bool)]), np.zeros(len(tips), int)
    while True:
        stays = form[owners] > 0
        stays[tips] = np.isin(arcs.nodes, arcs.nodes[form > 0])
        tried = arcs.through(np.where(stays[:, None], arcs.points, moved), keeps[form[owners], np.arange(len(owners))])
        can_yield = (form < len(forms)) & ~arcs.on_frame
        blamed = (_clashing(tried) | rings.turned_over(tried)) & can_yield
        if not blamed.any():
            polygons = rings.polygons(tried)  # a side may still have swept past an island
            blamed = np.append(False, ~shapely.is_valid(polygons))[arcs.faces].any(axis=1) & can_yield
            if not blamed.any():
                return tried, polygons
        form += blamed


def _segments(arcs: Arcs) -> tuple[np.ndarray, np.ndarray]:
    """Rows of (x, y, x, y) for those that have a length, and their arcs."""
    owners, pairs = arcs.owners, np.hstack([arcs.points[:-1], arcs.points[1:]])
    real = (owners[:-1] == owners[1:]) & ((pairs[:, 0] != pairs[:, 2]) | (pairs[:, 1] != pairs[:, 3]))
    return pairs[real], owners[1:][real]


class _Rings:
    """Arc a is in two rings: as side 2a in one of its left face, and backwards as side 2a + 1 in one of its right."""

    def __init__(self, arcs: Arcs) -> None:
        faces, following = arcs.faces.ravel(), np.empty(arcs.faces.size, np.int64)
        following[np.lexsort((arcs.nodes[:, ::-1].ravel(), faces))] = np.lexsort((arcs.nodes.ravel(), faces))
        self._ring_of, places = _cycles(following)
        self._shells = self._areas(arcs) > 0
        sides = np.lexsort((places, ~self._shells[self._ring_of], faces))
        self._sides = sides[faces[sides] > 0]
        opens = np.append(True, np.diff(self._ring_of[self._sides]) != 0)
        self._numbers, self._faces = np.cumsum(opens) - 1, faces[self._sides][opens] - 1

    def _areas(self, arcs: Arcs) -> np.ndarray:
        (x, y), (u, v), owners = arcs.points[:-1].T, arcs.points[1:].T, arcs.owners
        swept = np.bincount(owners[1:], (u * y - x * v) * (owners[:-1] == owners[1:])) / 2
        return np.bincount(self._ring_of, np.outer(swept, [1, -1]).ravel())

    def turned_over(self, arcs: Arcs) -> np.ndarray:
        """The arcs of the rings that have lost their area."""
        return (
            (self._areas(arcs) * np.where(self._shells, 1, -1) < _CLEARANCE)[self._ring_of].reshape(-1, 2).any(axis=1)
        )

    def polygons(self, arcs: Arcs) -> np.ndarray:
        segments, owners = _segments(arcs)
        bounds, (own, backwards) = np.searchsorted(owners, np.arange(len(arcs.nodes) + 1)), np.divmod(self._sides, 2)
        counts = np.diff(bounds)[own]
        steps = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        own, backwards = own.repeat(counts), backwards.repeat(counts)
        which = np.where(backwards, bounds[own + 1] - 1 - steps, bounds[own] + steps)
        rings = shapely.linearrings(segments.reshape(-1, 2, 2)[which, backwards], indices=self._numbers.repeat(counts))
        return shapely.polygons(rings, indices=self._faces)


@compiled
def _cycles(following: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each item's cycle, and its place in a walk around them all."""
    cycles, places, count, walked = np.full(len(following), -1), np.full(len(following), -1), 0, 0
    for item in range(len(following)):
        count += cycles[item] < 0
        while cycles[item] < 0:
            cycles[item], places[item], walked = count - 1, walked, walked + 1
            item = following[item]
    return cycles, places


def _clashing(arcs: Arcs) -> np.ndarray:
    """The arcs with a segment that crosses, repeats or nearly touches another."""
    segments, owners = _segments(arcs)
    low, high = np.minimum(segments[:, :2], segments[:, 2:]), np.maximum(segments[:, :2], segments[:, 2:]) + _CLEARANCE
    order = np.argsort(low[:, 0])
    clashes = _sweep(segments[order], np.ascontiguousarray(np.hstack([low, high])[order].T))
    return np.bincount(owners[order][clashes], minlength=len(arcs.nodes)) > 0


@compiled
def _sweep(segments: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    clashes, (left, top, right, bottom) = np.zeros(len(segments), np.bool_), boxes
    for one in range(len(segments)):
        for other in range(one + 1, len(segments)):
            if left[other] > right[one]:
                break
            if (top[other] <= bottom[one]) & (top[one] <= bottom[other]):
                seen, seen_back = _seen_from(segments[one], segments[other]), _seen_from(segments[other], segments[one])
                if seen + seen_back >= 2:
                    clashes[one] = clashes[other] = True
    return clashes


@compiled
def _seen_from(one: np.ndarray, other: np.ndarray) -> int:
    """2 if the other segment is the same or ends too near, 1 if it straddles this one's line, and else 0."""
    dx, dy, sides, shared = one[2] - one[0], one[3] - one[1], 1.0, 0
    for end in (0, 2):
        x, y = other[end] - one[0], other[end + 1] - one[1]
        sides *= dx * y - dy * x
        share = min(max((x * dx + y * dy) / (dx * dx + dy * dy), 0.0), 1.0)
        if (x == 0 and y == 0) or (x == dx and y == dy):
            shared += 1
        elif (x - share * dx) ** 2 + (y - share * dy) ** 2 < _CLEARANCE**2:
            return 2
    return 2 if shared == 2 else int(sides < 0)
