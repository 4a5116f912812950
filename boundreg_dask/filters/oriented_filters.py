"""Elongated quadrature pairs, and the oriented energy of Martin, Fowlkes and Malik (section 2.1).

An angle is that of the boundary, anticlockwise from the x axis as the image is seen. Sums run in a fixed order.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.special import dawsn

from boundreg_dask.filters.resampling import keys_cubic
from boundreg_dask.filters.smoothing import trim
from boundreg_dask.jit import compiled

ORIENTATIONS = 12
ANGLES = tuple(math.pi * step / ORIENTATIONS for step in range(ORIENTATIONS))
ELONGATION = 3
_ALONG, _ACROSS = 2.5, 4.2  # where the profiles are cut off, in their own sigmas
_FINE = 0.125  # pixels between the samples of a profile
_AT_ONCE = 4  # taps that one pass over a row adds
_PEN = 0.65  # a sigma, in pixels
Curve = Callable[[np.ndarray], np.ndarray]


def _gaussian(x: np.ndarray) -> np.ndarray:
    return np.exp(-(x**2) / 2)


def _even(x: np.ndarray) -> np.ndarray:
    """The Gaussian's second derivative, scaled so that its magnitude integrates to 1."""
    return (x**2 - 1) * _gaussian(x) * math.sqrt(math.e) / 4


def _odd(x: np.ndarray) -> np.ndarray:
    """The Hilbert transform of `_even`. That of a Gaussian is Dawson's integral."""
    return ((x**2 - 1) * dawsn(x / math.sqrt(2)) - x / math.sqrt(2)) * math.sqrt(math.e / math.pi) / 2


def _line_radius(length: float) -> int:
    return math.ceil(length) + 1


def _line_kernel(profile: Curve, sigma: float, length: float, angle: float, pen: Curve) -> np.ndarray:
    """A profile drawn out to `length` on either side of the centre, each point shared among pixels by `pen`."""
    steps, radius = int(length / _FINE), _line_radius(length)
    places, pixels = np.arange(-steps, steps + 1) * _FINE, np.arange(-radius, radius + 1)[:, None]
    rows, columns = pen(pixels + places * math.sin(angle)), pen(pixels - places * math.cos(angle))
    kernel = np.einsum("yt,xt,t->yx", rows, columns, profile(places / sigma) * _FINE / sigma)
    return np.where(np.abs(kernel) > 0.002 * np.abs(kernel).max(), kernel, 0)


@lru_cache(maxsize=512)
def _kernels(scale: float, angle: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pair is separable along the turned axes, which takes a fifth of the products.

    A slanting line of pixels lets a chequerboard through. So the first pass is drawn with a Gaussian pen, and both
    profiles are narrowed by as much as that widens them.
    """
    width = scale / ELONGATION
    pen = min(_PEN, 0.8 * width)
    long, narrow = math.sqrt(scale**2 - pen**2), math.sqrt(width**2 - pen**2)
    along = _line_kernel(_gaussian, long, _ALONG * scale, angle, lambda away: _gaussian(away / pen))
    even, odd = (
        _line_kernel(profile, narrow, _ACROSS * width, angle + math.pi / 2, keys_cubic) * (width / narrow) ** 2
        for profile in (_even, _odd)
    )
    even -= np.abs(even) * even.sum() / np.abs(even).sum()  # so that flat ground gives nothing
    return along / along.sum(), even, odd


def pair_reach(scale: float) -> int:
    return _line_radius(_ALONG * scale) + _line_radius(_ACROSS * (scale / ELONGATION))


def quadrature_pair(plane: np.ndarray, scale: float, angle: float, margin: int) -> tuple[np.ndarray, np.ndarray]:
    """The even and odd responses, less `margin` pixels a side. `scale` is the sigma along the boundary."""
    along, even, odd = _kernels(scale, angle)
    smooth = _correlate(trim(plane, margin - pair_reach(scale)), along)
    return _correlate(smooth, even), _correlate(smooth, odd)


def oriented_energy(plane: np.ndarray, scale: float, angle: float, margin: int) -> np.ndarray:
    even, odd = quadrature_pair(plane, scale, angle, margin)
    return even * even + odd * odd


def _correlate(plane: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    rows, columns = np.nonzero(kernel)
    spare = (0, -len(rows) % _AT_ONCE)
    sums = np.zeros(trim(plane, len(kernel) // 2).shape, np.float32)
    offsets, weights = np.pad(rows * plane.shape[1] + columns, spare), np.pad(kernel[rows, columns], spare)
    _add_taps(np.ascontiguousarray(plane, np.float32), offsets, weights.astype(np.float32), sums)
    return sums


@compiled
def _add_taps(plane: np.ndarray, offsets: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    pixels = plane.reshape(-1)
    for y in range(len(sums)):
        row, start = sums[y], y * plane.shape[1]
        for tap in range(0, len(offsets), _AT_ONCE):
            a, b = pixels[start + offsets[tap] :], pixels[start + offsets[tap + 1] :]
            c, d = pixels[start + offsets[tap + 2] :], pixels[start + offsets[tap + 3] :]
            of_a, of_b, of_c, of_d = weights[tap], weights[tap + 1], weights[tap + 2], weights[tap + 3]
            for x in range(len(row)):
                row[x] += (a[x] * of_a + b[x] * of_b) + (c[x] * of_c + d[x] * of_d)
