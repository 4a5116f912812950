"""Oriented labels: whether a marked boundary is near in both place and direction (the paper's section 3)."""

import math

import numpy as np

from boundreg_dask.filters.oriented_filters import ANGLES

TURN = math.radians(30)
_TANGENT_REACH = 8  # base pixels of boundary around a mark, which give its direction


def label_margin(reach: float) -> int:
    """How many working pixels away a mark can still change a label."""
    return math.ceil(reach) + _TANGENT_REACH // 2 + 1


def oriented_labels(people: np.ndarray, reach: float) -> np.ndarray:
    """(orientation, row, column) on the working grid, from each person's thin lines on the base grid.

    Any one person's mark is enough. `reach` is in working pixels.
    """
    fitting = np.zeros(people.shape[1:], np.uint16)  # a bit for each orientation that fits a mark here
    for lines in people:
        turns = (_directions(lines)[:, None] - ANGLES + math.pi / 2) % math.pi - math.pi / 2
        fitting[lines] |= ((np.abs(turns) <= TURN + 1e-9) @ 2 ** np.arange(len(ANGLES))).astype(np.uint16)
    margin, (_, height, width) = math.ceil(2 * reach), people.shape
    fitting, near = np.pad(fitting, margin), np.zeros((height // 2, width // 2), np.uint16)
    for top, left in np.ndindex(2 * margin + 2, 2 * margin + 2):
        if math.hypot(top - margin - 0.5, left - margin - 0.5) <= 2 * reach:
            near |= fitting[top::2, left::2][: height // 2, : width // 2]
    return np.stack([near & (1 << step) > 0 for step in range(len(ANGLES))])


def _directions(lines: np.ndarray) -> np.ndarray:
    """For each marked pixel in reading order, the long axis of the marks around it."""
    down, across = np.mgrid[-_TANGENT_REACH : _TANGENT_REACH + 1, -_TANGENT_REACH : _TANGENT_REACH + 1]
    disc = np.hypot(down, across) <= _TANGENT_REACH
    around = np.lib.stride_tricks.sliding_window_view(np.pad(lines, _TANGENT_REACH), disc.shape)[lines][:, disc]
    places = (across - 1j * down)[disc]  # squaring a place doubles its angle, so opposite sides agree
    return np.angle(around @ places**2 - (around @ places) ** 2 / around.sum(axis=1)) / 2
