"""Sharpening a cue's broad peaks by a cylindrical parabola (Martin, Fowlkes and Malik, section 2.3)."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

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
        return np.maximum(self.c, 0) * np.maximum(-2 * self.a, 0) / (np.abs(self.b) + np.float32(epsilon))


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
    fits = np.zeros((3, *trim(signal, margin).shape), np.float32)
    held = np.ascontiguousarray(trim(signal, margin - int(radius)), np.float32)
    _fit(held, half_widths, np.float32(math.sin(angle)), np.float32(math.cos(angle)), factors, fits)
    return Parabola(*fits)


@compiled
def _fit(
    signal: np.ndarray, half_widths: np.ndarray, east: float, south: float, factors: np.ndarray, fits: np.ndarray
) -> None:
    """A row's moments are widened pixel by pixel, and handed to each disc that has a chord of that width there."""
    reach, (height, width) = len(half_widths) // 2, fits.shape[1:]
    moments = np.empty((3, width), np.float32)
    plain, first, second = moments[0], moments[1], moments[2]
    for y in range(len(signal)):
        centre = signal[y][reach:]
        for x in range(width):
            plain[x], first[x], second[x] = centre[x], 0, 0
        for half in range(reach + 1):
            if half:
                before, after, step = signal[y][reach - half :], signal[y][reach + half :], np.float32(half) * east
                _widen(before, after, step, plain, first, second)
            for chord in range(max(0, y - height + 1), min(len(half_widths), y + 1)):
                if half_widths[chord] == half:
                    row, shift = y - chord, np.float32(chord - reach) * south
                    _add_chord(plain, first, second, shift, fits[2, row], fits[1, row], fits[0, row])
        if y >= 2 * reach:
            _solve(factors, fits[0, y - 2 * reach], fits[1, y - 2 * reach], fits[2, y - 2 * reach])


@compiled
def _widen(
    before: np.ndarray, after: np.ndarray, step: float, plain: np.ndarray, first: np.ndarray, second: np.ndarray
) -> None:
    for x in range(len(plain)):
        both, rise = after[x] + before[x], after[x] - before[x]
        plain[x] += both
        first[x] += rise * step
        second[x] += both * (step * step)


@compiled
def _add_chord(
    plain: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    shift: float,
    plain_sum: np.ndarray,
    first_sum: np.ndarray,
    second_sum: np.ndarray,
) -> None:
    for x in range(len(plain)):
        level, moment, square = plain[x], first[x], second[x]
        shifted = moment + shift * level
        plain_sum[x] += level
        first_sum[x] += shifted
        second_sum[x] += square + shift * (moment + shifted)


@compiled
def _solve(factors: np.ndarray, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    """In place: the rows come in as the sums of f x^2, f x and f."""
    count, second, fourth, slope = factors[0], factors[1], factors[2], factors[3]
    for x in range(len(a)):
        a[x], b[x], c[x] = count * a[x] - second * c[x], slope * b[x], fourth * c[x] - second * a[x]
