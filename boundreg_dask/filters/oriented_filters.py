"""Elongated quadrature pairs, and the oriented energy of Martin, Fowlkes and Malik (section 2.1).

An angle is that of the boundary, anticlockwise from the x axis as the image is seen. Sums run in a fixed order.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.special import dawsn

from boundreg_dask.filters.lanes import LANES, load, roomy, roomy_copy, store
from boundreg_dask.filters.resampling import keys_cubic
from boundreg_dask.filters.smoothing import trim
from boundreg_dask.jit import compiled

ORIENTATIONS = 12
ANGLES = tuple(math.pi * step / ORIENTATIONS for step in range(ORIENTATIONS))
ELONGATION = 3
_ALONG, _ACROSS = 2.5, 4.2  # where the profiles are cut off, in their own sigmas
_FINE = 0.125  # pixels between the samples of a profile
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
    (smooth,) = _correlate(roomy_copy(trim(plane, margin - pair_reach(scale))), along)
    even, odd = _correlate(smooth, even, odd)
    return even, odd


def oriented_energy(plane: np.ndarray, scale: float, angle: float, margin: int) -> np.ndarray:
    even, odd = quadrature_pair(plane, scale, angle, margin)
    return even * even + odd * odd


def _correlate(plane: np.ndarray, *kernels: np.ndarray) -> list[np.ndarray]:
    """A `roomy` plane with a kernel that is the same when turned round, and perhaps a second that changes its sign."""
    side = len(kernels[0])
    weights = np.reshape(kernels, (len(kernels), -1))[:, : side**2 // 2 + 1].astype(np.float32)
    weights[:, -1] /= 2  # the centre is its own opposite
    rows, columns = np.divmod(taps := np.flatnonzero(weights.any(axis=0)), side)
    sums = [roomy(trim(plane, side // 2).shape) for _ in kernels]
    offsets = (rows - side // 2) * plane.shape[1] + columns - side // 2
    _add_taps(plane, side // 2, offsets, np.ascontiguousarray(weights[:, taps]), sums[0], sums[-1])
    return sums


@compiled
def _add_taps(
    plane: np.ndarray, reach: int, offsets: np.ndarray, weights: np.ndarray, evens: np.ndarray, odds: np.ndarray
) -> None:
    """A row's last run spills into the next row, which is written after it."""
    height, width = evens.shape
    for y in range(height):
        for x in range(0, width, LANES):
            centre = (y + reach) * plane.shape[1] + x + reach
            even = odd = load(plane, centre) * np.float32(0)
            for tap in range(len(offsets)):
                one, opposite = load(plane, centre + offsets[tap]), load(plane, centre - offsets[tap])
                even += (one + opposite) * weights[0, tap]
                if len(weights) > 1:
                    odd += (one - opposite) * weights[1, tap]
            store(odds, y * width + x, odd)
            store(evens, y * width + x, even)
