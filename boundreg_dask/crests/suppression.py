"""Non-maximum suppression across the line."""

import numpy as np

from boundreg_dask.jit import compiled

_STEP = 3  # pixels between the samples that give the curvature
_SLACK = 1.003


def local_maxima(score: np.ndarray, smooth: np.ndarray, least: float) -> np.ndarray:
    """Pixels that no neighbour exceeds in the direction in which `smooth` bends down most."""
    maxima = np.zeros(score.shape, bool)
    _suppress(np.ascontiguousarray(score), np.ascontiguousarray(smooth), least, maxima)
    return maxima


@compiled
def _suppress(score: np.ndarray, smooth: np.ndarray, least: float, maxima: np.ndarray) -> None:
    for y in range(_STEP, score.shape[0] - _STEP):
        for x in range(_STEP, score.shape[1] - _STEP):
            if score[y, x] < least:
                continue
            up, low, left, right = y - _STEP, y + _STEP, x - _STEP, x + _STEP
            xx, yy = smooth[y, left] + smooth[y, right], smooth[up, x] + smooth[low, x]
            xy = (smooth[low, right] + smooth[up, left] - smooth[up, right] - smooth[low, left]) / 4
            half, root = (xx - yy) / 2, np.sqrt((xx - yy) ** 2 / 4 + xy * xy)
            east, down = (-xy, half + root) if half > 0 else (root - half, -xy)  # the Hessian's lesser eigenvector
            norm = max(np.sqrt(east * east + down * down), 1e-12)
            highest = 0.0
            for side in (-1.5, 1.5):
                row, column = y + side * down / norm, x + side * east / norm
                top, first = int(row), int(column)
                upper = score[top, first] + (column - first) * (score[top, first + 1] - score[top, first])
                lower = score[top + 1, first] + (column - first) * (score[top + 1, first + 1] - score[top + 1, first])
                highest = max(highest, upper + (row - top) * (lower - upper))
            maxima[y, x] = score[y, x] * _SLACK >= highest
