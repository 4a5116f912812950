"""Filters that sum in a fixed order, so that a pixel's value does not depend on its tile.

None of them pads: a result is smaller than its input by the filter's radius on every side.
"""

import math
from functools import cache

import numpy as np

from boundreg_dask.filters.lanes import LANES, load, roomy, roomy_copy, store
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
    blurred = roomy(trim(plane, margin).shape)
    held = np.ascontiguousarray(plane, np.float32) if plane.shape[1] >= LANES else roomy_copy(plane)
    _blur(held, _half_gaussian(sigma), margin, roomy((plane.shape[1] + LANES,)), blurred)
    return blurred


@compiled
def _blur(plane: np.ndarray, taps: np.ndarray, margin: int, line: np.ndarray, blurred: np.ndarray) -> None:
    """A row's last run is read flush with the plane's edge. It spills into the next row, which is written after it."""
    (height, width), pitch = blurred.shape, plane.shape[1]
    for y in range(height):
        for start in range(margin - len(taps) + 1, pitch - margin + len(taps) - 1, LANES):
            x = max(min(start, pitch - LANES), 0)
            at = (y + margin) * pitch + x
            total = load(plane, at) * taps[0]
            for step in range(1, len(taps)):
                total += (load(plane, at - step * pitch) + load(plane, at + step * pitch)) * taps[step]
            store(line, x, total)
        for x in range(0, width, LANES):
            total = load(line, x + margin) * taps[0]
            for step in range(1, len(taps)):
                total += (load(line, x + margin - step) + load(line, x + margin + step)) * taps[step]
            store(blurred, y * width + x, total)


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
