"""Filters that sum in a fixed order, so that a pixel's value does not depend on its tile.

None of them pads: a result is smaller than its input by the filter's radius on every side.
"""

import math
from functools import cache

import numpy as np

from boundreg_dask.jit import compiled


def radius(sigma: float) -> int:
    return math.ceil(2.4 * sigma)


@cache
def _half_gaussian(sigma: float) -> np.ndarray:
    taps = [math.exp(-0.5 * (step / sigma) ** 2) for step in range(radius(sigma) + 1)]
    return (np.array(taps) / (2 * sum(taps) - taps[0])).astype(np.float32)


def trim(plane: np.ndarray, margin: int) -> np.ndarray:
    return plane[..., margin : plane.shape[-2] - margin, margin : plane.shape[-1] - margin]


def blur(plane: np.ndarray, sigma: float, margin: int | None = None) -> np.ndarray:
    """A Gaussian blur that leaves off `margin` pixels on every side, by default its own radius."""
    margin = radius(sigma) if margin is None else margin
    if margin < radius(sigma):
        raise ValueError(f"a blur of sigma {sigma} needs a margin of {radius(sigma)}")
    blurred = np.empty(trim(plane, margin).shape, np.float32)
    _blur(np.ascontiguousarray(plane, np.float32), _half_gaussian(sigma), margin, blurred)
    return blurred


@compiled
def _blur(plane: np.ndarray, taps: np.ndarray, margin: int, blurred: np.ndarray) -> None:
    height, width = blurred.shape
    line = np.empty(plane.shape[1], np.float32)
    for y in range(height):
        centre, tap = plane[y + margin], taps[0]
        for x in range(len(line)):
            line[x] = centre[x] * tap
        for step in range(1, len(taps)):
            above, below, tap = plane[y + margin - step], plane[y + margin + step], taps[step]
            for x in range(len(line)):
                line[x] += (above[x] + below[x]) * tap
        row, centre, tap = blurred[y], line[margin:], taps[0]
        for x in range(width):
            row[x] = centre[x] * tap
        for step in range(1, len(taps)):
            before, after, tap = line[margin - step :], line[margin + step :], taps[step]
            for x in range(width):
                row[x] += (before[x] + after[x]) * tap


def to_bytes(plane: np.ndarray, low: float, high: float) -> np.ndarray:
    """Map a fixed range to 0..255, clamping what lies outside it."""
    levels = np.empty(plane.shape, np.uint8)
    _to_bytes(np.ascontiguousarray(plane, np.float32), np.float32(low), np.float32(255 / (high - low)), levels)
    return levels


@compiled
def _to_bytes(plane: np.ndarray, low: float, gain: float, levels: np.ndarray) -> None:
    for y in range(plane.shape[0]):
        for x in range(plane.shape[1]):
            level = (plane[y, x] - low) * gain + np.float32(0.5)
            levels[y, x] = np.int32(min(max(level, np.float32(0)), np.float32(255)))


def halve(plane: np.ndarray) -> np.ndarray:
    """The mean of each 2 x 2 block of bytes, in 0..1."""
    means = np.empty((len(plane) // 2, plane.shape[1] // 2), np.float32)
    _halve(np.ascontiguousarray(plane, np.uint8), means)
    return means


@compiled
def _halve(plane: np.ndarray, means: np.ndarray) -> None:
    for y in range(len(means)):
        upper, lower, row = plane[2 * y], plane[2 * y + 1], means[y]
        for x in range(len(row)):
            total = np.int32(upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1])
            row[x] = np.float32(total) * np.float32(1 / (4 * 255))
