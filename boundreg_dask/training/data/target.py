"""The function that is regressed: equations 1 and 4 of Sironi et al., scaled to 0..1."""

import math

import numpy as np

from boundreg_dask.geometry.windows import Window
from boundreg_dask.jit import compiled
from boundreg_dask.labels.labels import UNLABELLED
from boundreg_dask.training.settings import Settings

_WIDEST = 3  # a wide line stretches dM by at most this
_RADIUS_WEIGHT = 1.8  # in scale space, a radius that is off by a factor of e is this many dM away
_ON_THE_LINE = 1.3  # base pixels: for classification, a working pixel this near is a positive


def truth_window(window: Window, settings: Settings, factor: float = 1, stretch: float = 1) -> Window:
    """The base pixels whose lines reach a window of a grid with pixels of `factor` working pixels."""
    return window.scale(2 * factor).grow(math.ceil(settings.target_reach * max(stretch, _WIDEST)) + 1)


def distance_target(
    truths: np.ndarray,
    held: Window,
    window: Window,
    settings: Settings,
    factor: float = 1,
    radius: float = 0,
    stretch: float = 1,
) -> np.ndarray:
    """d = (exp(a (1 - D / dM)) - 1) / (exp(a) - 1) on a window, from each person's truth raster on `held`.

    With a `radius`, D is measured in scale space, and dM is `stretch` times as long. Without, a line that is wider
    than dM takes its own width for it, so that all of its surface counts.
    """
    nearness = np.zeros((len(truths), *window.shape), np.float32)
    for truth, near in zip(truths, nearness, strict=True):
        rows, columns = np.divmod(np.flatnonzero((truth > 0) & (truth != UNLABELLED)), truth.shape[1])
        widths, reach = truth[rows, columns].astype(float), settings.target_reach
        reaches = np.full(len(rows), reach * stretch) if radius else np.clip(widths, reach, _WIDEST * reach)
        depths = _RADIUS_WEIGHT * np.log(widths / 2 / radius) * (widths > 1) if radius else np.zeros(len(rows))
        if settings.classifies:
            reaches, depths = np.full(len(rows), _ON_THE_LINE * stretch), np.abs(depths) // 0.2
        centres = [
            (along + first + 0.5) / (2 * factor) - 0.5 - corner
            for along, first, corner in zip((rows, columns), held, window, strict=False)
        ]
        _stamp(*centres, reaches / (2 * factor), depths, near)
    nearness = nearness.max(axis=0, keepdims=True) if settings.people == "merged" or settings.classifies else nearness
    if settings.classifies:
        return (nearness[0] > 0).astype(np.float32)
    return (np.expm1(np.float32(settings.sharpness) * nearness) / np.float32(np.expm1(settings.sharpness))).mean(axis=0)


@compiled
def _stamp(rows: np.ndarray, columns: np.ndarray, spans: np.ndarray, depths: np.ndarray, nearness: np.ndarray) -> None:
    """Lines are sparse, so a cone around each of their pixels is far cheaper than a distance transform."""
    for index in range(len(rows)):
        row, column, span = rows[index], columns[index], spans[index]
        for y in range(max(0, int(row - span)), min(nearness.shape[0], int(row + span) + 1)):
            for x in range(max(0, int(column - span)), min(nearness.shape[1], int(column + span) + 1)):
                distance = np.sqrt(((y - row) ** 2 + (x - column) ** 2) / span**2 + depths[index] ** 2)
                nearness[y, x] = max(nearness[y, x], 1 - distance)
