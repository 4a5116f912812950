"""Sharpening a cue's broad peaks by a cylindrical parabola (Martin, Fowlkes and Malik, section 2.3)."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from boundreg_dask.filters.lanes import LANES, load, roomy, roomy_copy, store
from boundreg_dask.filters.smoothing import trim
from boundreg_dask.jit import compiled

SMALLEST_WINDOW = 1.5  # the nine pixels that settle a parabola at any angle


class Parabola(NamedTuple):
    """The coefficients of a x^2 + b x + c, where x runs across the boundary."""

    a: np.ndarray
    b: np.ndarray
    c: np.ndarray

    def localised(self, epsilon: float) -> np.ndarray:
        """Equation 1: the height over the distance to the nearest peak, and 0 where the parabola has none."""
        a, b, c = (np.ascontiguousarray(plane, np.float32).reshape(-1) for plane in self)
        return _localised(a, b, c, np.float32(epsilon)).reshape(self.c.shape)


@compiled
def _localised(a: np.ndarray, b: np.ndarray, c: np.ndarray, epsilon: float) -> np.ndarray:
    sharp, zero = np.empty_like(c), np.float32(0)
    for x in range(len(c)):
        sharp[x] = max(c[x], zero) * max(np.float32(-2) * a[x], zero) / (abs(b[x]) + epsilon)
    return sharp


@lru_cache(maxsize=1024)
def _window(radius: float, angle: float) -> tuple[np.ndarray, np.ndarray]:
    """Each row's half width, and the factors that turn sums of f, f x and f x^2 into the coefficients."""
    down, across = np.mgrid[-int(radius) : int(radius) + 1, -int(radius) : int(radius) + 1]
    disc = np.hypot(down, across) <= radius
    squares = (across * math.sin(angle) + down * math.cos(angle))[disc] ** 2
    count, second, fourth = disc.sum(), squares.sum(), (squares**2).sum()
    determinant = count * fourth - second**2
    factors = count / determinant, second / determinant, fourth / determinant, 1 / second
    return disc.sum(axis=1) // 2, np.array(factors, np.float32)


def fit_parabola(signal: np.ndarray, radius: float, angle: float, margin: int) -> Parabola:
    """By least squares over a disc around each pixel. The result leaves off `margin` pixels a side."""
    if radius < SMALLEST_WINDOW or margin < int(radius):
        raise ValueError("the window is out of range")
    half_widths, factors = _window(radius, angle)
    held, fits = roomy_copy(trim(signal, margin - int(radius))), [roomy(trim(signal, margin).shape) for _ in range(3)]
    moments = roomy((int(radius) + 1, 3, -(-held.shape[1] // LANES) * LANES))
    _fit(held, half_widths, np.float32(math.sin(angle)), np.float32(math.cos(angle)), factors, moments, *fits)
    return Parabola(*fits)


@compiled
def _fit(
    signal: np.ndarray,
    half_widths: np.ndarray,
    east: float,
    south: float,
    factors: np.ndarray,
    moments: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    c: np.ndarray,
) -> None:
    """A disc's sums of f, f x and f x^2 are those of its upright chords, moved to its centre two at a time."""
    reach, (height, width), pitch = len(half_widths) // 2, a.shape, moments.shape[2]
    for y in range(height):
        _chords(signal, y + reach, half_widths, south, moments)
        for x in range(0, width, LANES):  # the last run spills into the next row, which is written after it
            at = 3 * reach * pitch + x + reach
            plain, first, second = load(moments, at), load(moments, at + pitch), load(moments, at + 2 * pitch)
            for away in range(1, reach + 1):
                at, shift = 3 * half_widths[reach + away] * pitch + x + reach, np.float32(away) * east
                left, right = load(moments, at - away), load(moments, at + away)
                first_left, first_right = load(moments, at + pitch - away), load(moments, at + pitch + away)
                both, rise = left + right, first_right - first_left
                plain += both
                first += first_left + first_right + (right - left) * shift
                squares = load(moments, at + 2 * pitch - away) + load(moments, at + 2 * pitch + away)
                second += squares + (rise + rise + both * shift) * shift
            store(a, y * width + x, second * factors[0] - plain * factors[1])
            store(b, y * width + x, first * factors[3])
            store(c, y * width + x, plain * factors[2] - second * factors[1])


@compiled
def _chords(signal: np.ndarray, y: int, half_widths: np.ndarray, south: float, moments: np.ndarray) -> None:
    """The three sums down each column around a row, for each half length that the disc's chords have."""
    width, pitch = signal.shape[1], moments.shape[2]
    for x in range(0, width, LANES):
        plain, half = load(signal, y * width + x), 0
        first = second = plain * np.float32(0)
        for wanted in half_widths[: len(half_widths) // 2 + 1]:
            while half < wanted:
                half += 1
                above, below = load(signal, (y - half) * width + x), load(signal, (y + half) * width + x)
                step = np.float32(half) * south
                plain, first = plain + (below + above), first + (below - above) * step
                second += (below + above) * (step * step)
            store(moments, 3 * half * pitch + x, plain)
            store(moments, (3 * half + 1) * pitch + x, first)
            store(moments, (3 * half + 2) * pitch + x, second)
