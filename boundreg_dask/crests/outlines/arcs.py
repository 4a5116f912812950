"""The borders in a raster of faces, each drawn once, as arcs from node to node."""

from typing import NamedTuple

import numpy as np

from boundreg_dask.jit import compiled

_CLEAR = 0.05  # pixels between a border and a pixel's centre, so that no two borders can meet there


class Arcs(NamedTuple):
    """Face 0 is all that lies outside the raster, so the arcs beside it are its frame."""

    points: np.ndarray  # (x, y); an arc's first and last are its nodes
    starts: np.ndarray  # of each arc among the points, and then their count
    nodes: np.ndarray  # (arc, first or last)
    faces: np.ndarray  # (arc, left or right), with y running down

    @property
    def tips(self) -> np.ndarray:
        """Where `nodes` are among the points."""
        return np.column_stack([self.starts[:-1], self.starts[1:] - 1])

    @property
    def owners(self) -> np.ndarray:
        """Each point's arc."""
        return np.repeat(np.arange(len(self.nodes)), np.diff(self.starts))

    @property
    def on_frame(self) -> np.ndarray:
        return self.faces.min(axis=1) == 0

    def through(self, points: np.ndarray, kept: np.ndarray) -> "Arcs":
        return self._replace(points=points[kept], starts=np.append(0, np.cumsum(kept)[self.starts[1:] - 1]))


def find_arcs(faces: np.ndarray, score: np.ndarray) -> Arcs:
    """Each face must be connected, and numbered from 1. `score` has a margin of one pixel, and is NaN where masked.

    An arc has a point between each two pixels that it parts, on the crest of the score. No two arcs cross.
    """
    padded = np.pad(faces.astype(np.int32), 1)
    flat, width = padded.ravel(), padded.shape[1]
    below_right = flat[width + 1 :]
    corners = np.flatnonzero((below_right != flat[1:-width]) | (below_right != flat[width:-1]))
    points, table = _walk(flat, score.ravel(), width, corners)
    nodes = np.unique(table[:, 1:3], return_inverse=True)[1].reshape(-1, 2)
    arcs = Arcs(points, np.append(0, table[:, 0]), nodes, table[:, 3:])
    for start, last in arcs.tips[table[:, 1] < 0]:  # an island starts where it surely has a corner
        ring = points[start:last]
        ring[:] = np.roll(ring, -np.square(ring - ring.mean(axis=0)).sum(axis=1).argmax(), axis=0)
        points[last] = ring[0]
    return arcs


@compiled
def _walk(faces: np.ndarray, score: np.ndarray, width: int, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points, and rows of (stop, first node, last node, left, right). An island's node is negative.

    A corner has the number of the pixel above and left of it. The ways from it are up, right, down and left.
    """
    around, steps = (0, 1, width + 1, width, 0), (-width, 1, width, -1)  # way w passes between around[w] and the next
    lowest = len(faces) - 2 * width
    frame_corners = (0, width - 2, lowest, lowest + width - 2)
    points, table = np.empty((6 * len(corners), 2)), np.empty((2 * len(corners), 5), np.int64)
    walked, used, count = np.zeros(len(faces), np.uint8), 0, 0

    def onward(corner: int, left: int, right: int) -> int:
        if corner not in frame_corners:
            for way in range(4):
                if faces[corner + around[way]] == left and faces[corner + around[way + 1]] == right:
                    return way
        return -1

    for islands in (False, True):
        for first in corners:
            for way in range(4):
                left, right = faces[first + around[way]], faces[first + around[way + 1]]
                if left == right or walked[first] >> way & 1 or not (islands or onward(first, right, left) < 0):
                    continue
                points[used, 1], points[used, 0] = divmod(first, width)
                corner, used = first, used + (not islands)
                while way >= 0 and not walked[corner] >> way & 1:
                    if left and right:
                        one, other = corner + around[way], corner + around[way + 1]
                        share = _crest(score, one, other)
                        points[used, 0] = one % width - 0.5 + share * ((way == 0) - (way == 2))
                        points[used, 1] = one // width - 0.5 + share * ((way == 1) - (way == 3))
                        used += 1
                    walked[corner] |= 1 << way
                    corner += steps[way]
                    walked[corner] |= 1 << (way ^ 2)
                    way = onward(corner, left, right)
                points[used, 1], points[used, 0] = divmod(corner, width)
                used, row, count = used + 1, table[count], count + 1
                row[0], row[3], row[4] = used, left, right
                row[1], row[2] = (-count, -count) if islands else (first, corner)
    return points[:used].copy(), table[:count].copy()


@compiled
def _crest(score: np.ndarray, one: int, other: int) -> float:
    """The share of the way from one pixel to the other at which the slope is 0."""
    before, after = score[other] - score[2 * one - other], score[2 * other - one] - score[one]
    return min(max(before / (before - after), _CLEAR), 1 - _CLEAR) if before > after else 0.5
