"""Curves as pixels."""

import numpy as np

from boundreg_dask.crests.thinning import thin
from boundreg_dask.jit import compiled

_MARGIN = 4


def draw(points: np.ndarray, starts: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Thin lines through (row, column) points, of which line i is `points[starts[i]:starts[i + 1]]`.

    Pixel (0, 0) spans 0 to 1. Lines may leave the picture.
    """
    canvas = np.zeros((shape[0] + 2 * _MARGIN, shape[1] + 2 * _MARGIN), bool)
    _draw(np.floor(points).astype(np.int64, order="C") + _MARGIN, starts.astype(np.int64), canvas)
    return thin(canvas, 1)[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]


@compiled
def _draw(pixels: np.ndarray, starts: np.ndarray, canvas: np.ndarray) -> None:
    for line in range(len(starts) - 1):
        for index in range(starts[line], starts[line + 1] - 1):
            row, column = pixels[index, 0], pixels[index, 1]
            down, east = pixels[index + 1, 0] - row, pixels[index + 1, 1] - column
            count = max(abs(down), abs(east), 1)
            for step in range(count + 1):
                y = row + (2 * step * down + count) // (2 * count)
                x = column + (2 * step * east + count) // (2 * count)
                if 0 <= y < canvas.shape[0] and 0 <= x < canvas.shape[1]:
                    canvas[y, x] = True


def draw_discs(centres: np.ndarray, radii: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """The pixels within (row, column) `radii` of any centre. Pixel (0, 0) spans 0 to 1."""
    canvas = np.zeros(shape, bool)
    _draw_discs(np.ascontiguousarray(centres - 0.5), np.ascontiguousarray(radii, float), canvas)
    return canvas


@compiled
def _draw_discs(centres: np.ndarray, radii: np.ndarray, canvas: np.ndarray) -> None:
    for index in range(len(centres)):
        row, column, high, wide = centres[index, 0], centres[index, 1], radii[index, 0], radii[index, 1]
        for y in range(max(0, int(np.ceil(row - high))), min(canvas.shape[0], int(np.floor(row + high)) + 1)):
            half = wide * np.sqrt(max(0.0, 1 - ((y - row) / high) ** 2))
            for x in range(max(0, int(np.ceil(column - half))), min(canvas.shape[1], int(np.floor(column + half)) + 1)):
                canvas[y, x] = True
