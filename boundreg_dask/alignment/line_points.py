"""Points along lines, and what a plane of the working grid holds at them and beside them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from boundreg_dask.geometry.windows import Window

REACH = 24  # base pixels: the furthest that a line is looked for, along either axis
# Every shift by whole working pixels within that reach, as (x, y) in base pixels
SHIFTS = np.mgrid[-REACH : REACH + 1 : 2, -REACH : REACH + 1 : 2][::-1].reshape(2, -1).T


class LinePoints(NamedTuple):
    points: np.ndarray  # (x, y) in base pixels
    normals: np.ndarray
    lengths: np.ndarray  # base pixels of line that each stands for

    def chosen(self, which: np.ndarray | slice) -> LinePoints:
        return LinePoints(*(column[which] for column in self))

    def moved(self, vectors: np.ndarray) -> LinePoints:
        return self._replace(points=self.points + vectors)


class Plane(NamedTuple):
    values: np.ndarray  # float32, and NaN where masked
    window: Window  # on the working grid

    def at(self, points: np.ndarray) -> np.ndarray:
        """Interpolated at (..., 2) points. It is NaN outside the window."""
        places = np.moveaxis(points[..., ::-1] / 2 - self.window[:2] - 0.5, -1, 0)
        return ndimage.map_coordinates(self.values, places, order=1, cval=np.nan)

    def ends_near(self, points: np.ndarray) -> np.ndarray:
        """Which points are within a few pixels of the mask or the window's edge."""
        return np.isnan(self.at(points[:, None] + 8 * np.array([(1, 0), (-1, 0), (0, 1), (0, -1)]))).any(axis=1)

    def across(self, lines: LinePoints, offsets: np.ndarray) -> np.ndarray:
        """A row for each point: the values at these distances along its normal."""
        return self.at(lines.points[:, None] + offsets[:, None] * lines.normals[:, None])

    def shifted(self, points: np.ndarray) -> np.ndarray:
        """A row for each point inside the window: the values at each of `SHIFTS`, with 0 for none."""
        squares = sliding_window_view(np.pad(np.nan_to_num(self.values), REACH // 2), (REACH + 1, REACH + 1))
        rows, columns = (points[:, ::-1] // 2 - self.window[:2]).astype(int).T
        return squares[rows, columns].reshape(len(points), len(SHIFTS))
