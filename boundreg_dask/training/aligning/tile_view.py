"""A training tile as alignment sees it: points on its labelled lines, and planes that look the same in every direction.

From such planes nothing can learn to point to the side, as trees do when their labels are off.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from boundreg_dask.alignment.line_points import LinePoints, Plane
from boundreg_dask.filters.smoothing import blur, halve, radius, trim
from boundreg_dask.geometry.windows import Window
from boundreg_dask.labels.labels import UNLABELLED
from boundreg_dask.training.data.examples import Example

_SCALES = (0.7, 1.5, 3.0, 7.0)  # sigmas, in working pixels
_MARGIN = radius(_SCALES[-1]) + 2  # working pixels that the planes lose on every side
_STEP = 4  # of a line's pixels, one in so many is used


@dataclass(frozen=True, eq=False)
class TileView:
    example: Example
    window: Window  # on the working grid

    @cached_property
    def valid(self) -> np.ndarray:
        """Less the edge of the mask, which looks like a line."""
        valid = self.example.image.mirrored(self.window.grow(radius(3)).scale(2))[1][::2, ::2]
        return blur(~valid, 3) < 0.02

    @cached_property
    def planes(self) -> np.ndarray:
        return _planes(self.example.image.mirrored(self.window.grow(_MARGIN).scale(2))[0])

    @cached_property
    def lines(self) -> LinePoints:
        """A line's place and direction at a pixel are those of the nine nearest."""
        truth = self.example.read("truth", self.window.scale(2))[0]
        pixels = np.argwhere((truth > 0) & (truth != UNLABELLED))
        pixels = (pixels[self.valid[tuple((pixels // 2).T)]] + self.window.scale(2)[:2] + 0.5)[:, ::-1]
        if len(pixels) < 9 * _STEP:
            return LinePoints(np.empty((0, 2)), np.empty((0, 2)), np.empty(0))
        chosen = np.random.default_rng(0).choice(pixels, len(pixels) // _STEP, replace=False)
        around = pixels[KDTree(pixels).query(chosen, 9)[1]]
        middles = around.mean(axis=1)
        angles = np.angle((((around - middles[:, None]) @ (1, 1j)) ** 2).sum(axis=1)) / 2
        return LinePoints(
            middles, np.column_stack([-np.sin(angles), np.cos(angles)]), np.full(len(chosen), 1.1 * _STEP)
        )

    def as_score(self, values: np.ndarray) -> Plane:
        return Plane(np.where(self.valid, blur(np.pad(values, 2, "edge"), 0.8), np.float32(np.nan)), self.window)

    def planes_at(self, points: np.ndarray) -> np.ndarray:
        """A row for each of the (x, y) base pixels that is valid."""
        pixels = (points[self.window.holds(points[:, ::-1] / 2), ::-1] // 2 - self.window[:2]).astype(int)
        rows, columns = pixels[self.valid[tuple(pixels.T)]].T
        return self.planes[:, rows, columns].T.astype(np.float32)


def _planes(bands: np.ndarray) -> np.ndarray:
    """On the working grid: each band, alone and against its surroundings, and the ridges, edges and colourfulness."""
    bands = np.stack([halve(band) for band in bands])
    grey = bands.mean(axis=0)
    channels = [*bands, bands.std(axis=0)] if len(bands) > 1 else [grey]
    blurred = np.array([[blur(channel, sigma, _MARGIN - 1) for channel in channels] for sigma in _SCALES])
    planes = [*trim(blurred[0, : len(bands)], 1), *np.concatenate(trim(blurred[:-1] - blurred[1:], 1))]
    for level in blurred[:-1, : len(bands)].mean(axis=1):
        middle, left, right, above, below = (
            trim(level, 1),
            level[1:-1, :-2],
            level[1:-1, 2:],
            level[:-2, 1:-1],
            level[2:, 1:-1],
        )
        twist = (level[2:, 2:] + level[:-2, :-2] - level[2:, :-2] - level[:-2, 2:]) / 2
        mean, spread = left + right + above + below - 4 * middle, np.hypot(left + right - above - below, twist)
        ridge = np.minimum(np.abs(mean), spread)  # 0 on a blob and on a saddle
        planes += [
            np.sqrt(ridge * (mean < 0)),
            np.sqrt(ridge * (mean > 0)),
            np.sqrt(np.hypot(right - left, below - above)),
        ]
    return np.array(planes, np.float16)
