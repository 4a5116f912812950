"""The points that a pixel's features are read at, turned to the local direction of the line."""

from dataclasses import dataclass

import numpy as np

ORIENTATIONS = 16  # steps in half a turn
POSES = 4 * ORIENTATIONS  # each orientation forwards and backwards, plain and mirrored
MEAN, DIFFERENCE, LEAST, MOST, GAP = range(5)  # of a and b: (a + b) / 2, (a - b) / 2 + 128, min, max and |a - b|
MAX_POINTS = 16


def _symmetric(along: list[int], across: list[int], corners: list[tuple[int, int]]) -> np.ndarray:
    quadrant = [(0, 0), *((step, 0) for step in along), *((0, step) for step in across), *corners]
    points = [(a * s, b * t) for a, b in quadrant for s in (1, -1) for t in (1, -1)]
    return np.array(list(dict.fromkeys(points)), np.int16)


STENCILS = {
    25: _symmetric([3, 7, 13, 24], [1, 2, 4, 8], [(6, 3), (14, 4)]),
    41: _symmetric([2, 5, 9, 14, 21, 30], [1, 2, 3, 5, 8, 13], [(5, 2), (5, 4), (12, 2), (12, 5)]),
    529: _symmetric([], [], [(a, b) for a in range(14) for b in range(14) if a * a + b * b <= 13**2]),
}


def turned(points: np.ndarray) -> np.ndarray:
    """(along, across) points as whole (row, column) offsets in every pose: an array (point, pose, 2)."""
    pose = np.arange(POSES)
    angle = pose * np.pi / ORIENTATIONS
    along, across = points[:, :1], points[:, 1:] * np.where(pose < POSES // 2, 1, -1)
    rows = along * np.sin(angle) + across * np.cos(angle)
    columns = along * np.cos(angle) - across * np.sin(angle)
    return np.rint(np.stack([rows, columns], axis=-1)).astype(np.int64)


def reach_of(points: np.ndarray) -> int:
    return int(np.abs(turned(points)).max())


def poses(orientation: np.ndarray, top: int, left: int) -> np.ndarray:
    """Give the pixels of each 2 x 2 block the four poses that their orientation allows.

    A line has no front and no left. Blurring the score then averages the four answers, at no extra cost.
    """
    rows = ((np.arange(orientation.shape[0]) + top) % 2 * 2 * ORIENTATIONS).astype(np.uint8)
    columns = ((np.arange(orientation.shape[1]) + left) % 2 * ORIENTATIONS).astype(np.uint8)
    return orientation + rows[:, None] + columns


@dataclass(frozen=True)
class FeatureSet:
    """Each row of `table` is a plane, n points and n - 1 operations, where n is 2, 4, 8 or 16.

    The first n / 2 operations join the points two by two, the next n / 4 join those results, and so on. The mean of
    a value and itself is that value, which is how a row holds fewer points.
    """

    points: np.ndarray
    table: np.ndarray

    def __post_init__(self) -> None:
        shapes = self.points.shape[1:] == (2,) and self.table.shape[1:] in ((4,), (8,), (16,), (2 * MAX_POINTS,))
        if not shapes or self.points.dtype != np.int16 or self.table.dtype != np.int16 or not len(self.points):
            raise ValueError("the feature tables have the wrong shape or type")
        _, read, operations = np.split(self.table, [1, 1 + self.table.shape[1] // 2], axis=1)
        if (self.table < 0).any() or (read >= len(self.points)).any() or (operations > GAP).any():
            raise ValueError("a feature names a point that the stencil lacks")

    @property
    def plain(self) -> bool:
        _, read, operations = np.split(self.table, [1, 1 + self.table.shape[1] // 2], axis=1)
        return bool((read == read[:, :1]).all() and not operations.any())

    @property
    def reach(self) -> int:
        return reach_of(self.points)
