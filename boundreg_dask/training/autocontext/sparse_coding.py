"""Learning filters by convolutional sparse coding, and approximating them by shared separable filters."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

SIZE = 11  # taps along a filter's side
_STEPS, _BATCH, _INFERENCE, _SPARSITY = 100, 5, 16, 2.5
_LOCAL, _PER_MEAN = 4.0, 10  # a sigma; filters for each local mean


def learn_filters(patches: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Filters f that minimise |x - sum_j f_j * m_j|^2 / 2 + lambda sum_j |m_j| over patches x and sparse maps m.

    The first few are Gaussians. They stand for the local mean, which is taken off the patches so that the others
    learn edges and lines.
    """
    steps = np.arange(SIZE) - SIZE // 2
    means = np.exp(
        -np.add.outer(steps**2, steps**2).ravel() / (2 * np.geomspace(5, 0.6, 1 + count // _PER_MEAN)[:, None] ** 2)
    )
    patches = patches - ndimage.gaussian_filter(patches, (0, _LOCAL, _LOCAL))
    spread = patches.std(axis=(1, 2), keepdims=True)
    patches = (patches / (spread + 0.3 * spread.mean() + 1e-9)).astype(np.float32)
    # Starting from strong structure in the middle of the window keeps the filters from drifting to its rim.
    starts = (
        _windows(patches[random.integers(len(patches), size=count)])[::3]
        * np.exp(-np.add.outer(steps**2, steps**2) / 32).ravel()
    )
    odds = (starts**2).sum(axis=1) ** 2 + 1e-9
    filters = starts[random.choice(len(starts), count - len(means), p=odds / odds.sum())]
    filters = _normalised(filters + random.normal(0, 0.05, filters.shape))
    for step in range(_STEPS):
        batch = patches[random.integers(len(patches), size=_BATCH)]
        maps = _sparse_maps(batch, filters)
        residual = _residual(batch, maps, filters)
        # Each filter moves by its own share of the error, so that rarely used ones learn too.
        rate = np.float32(0.5 * (1 - step / _STEPS) + 0.05) / ((maps**2).sum(axis=0) + 1)
        filters = _normalised(filters + _limited((maps.T @ residual) * rate[:, None]))
    return np.vstack([means / np.linalg.norm(means, axis=1, keepdims=True), filters]).reshape(count, SIZE, SIZE)


def _normalised(filters: np.ndarray) -> np.ndarray:
    filters = filters - filters.mean(axis=1, keepdims=True)
    return (filters / np.linalg.norm(filters, axis=1, keepdims=True)).astype(np.float32)


def _limited(change: np.ndarray) -> np.ndarray:
    return change / np.maximum(np.linalg.norm(change, axis=1, keepdims=True) / 0.3, 1)


def _windows(patches: np.ndarray) -> np.ndarray:
    """Every filter-sized window as a row, so that a matrix product correlates."""
    return sliding_window_view(patches, (SIZE, SIZE), axis=(1, 2)).reshape(-1, SIZE**2)


def _overlaid(windows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The adjoint of `_windows`: each row added back where it came from."""
    side, patches = shape[1] - SIZE + 1, np.zeros(shape, np.float32)
    stamps = windows.T.reshape(SIZE, SIZE, shape[0], side, side)
    for row, column in np.ndindex(SIZE, SIZE):
        patches[:, row : row + side, column : column + side] += stamps[row, column]
    return patches


def _residual(patches: np.ndarray, maps: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """The windows of what the maps leave unexplained. A patch's rim does not count: too few windows cover it."""
    residual, inner = np.zeros_like(patches), np.s_[:, SIZE - 1 : 1 - SIZE, SIZE - 1 : 1 - SIZE]
    residual[inner] = (patches - _overlaid(maps @ filters, patches.shape))[inner]
    return _windows(residual)


def _sparse_maps(patches: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """A few steps of FISTA (Beck and Teboulle, 2009)."""
    spectrum = np.abs(np.fft.rfft2(filters.reshape(-1, SIZE, SIZE), patches.shape[1:])) ** 2
    step = np.float32(1 / spectrum.sum(axis=0).max())
    maps = ahead = np.zeros((len(_windows(patches)), len(filters)), np.float32)
    for turn in range(_INFERENCE):
        moved = ahead + step * (_residual(patches, ahead, filters) @ filters.T)
        shrunk = moved - np.clip(moved, -_SPARSITY * step, _SPARSITY * step)
        maps, ahead = shrunk, shrunk + np.float32(turn / (turn + 3)) * (shrunk - maps)
    return maps


def separate(filters: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(down, across, mix) such that filter j is near the sum over k of mix[j, k] outer(down[k], across[k]).

    That is a CP decomposition of the stack of filters, found by alternating least squares.
    """
    rank = math.ceil(3 * math.sqrt(len(filters)))
    factors = [random.normal(size=(length, rank)) for length in filters.shape]
    for _ in range(150):
        for axis in (2, 1, 0):
            first, second = (factor for other, factor in enumerate(factors) if other != axis)
            products = (first[:, None] * second).reshape(-1, rank)
            gram = products.T @ products + 1e-3 * np.eye(rank)
            factors[axis] = np.linalg.solve(
                gram, products.T @ np.moveaxis(filters, axis, -1).reshape(-1, filters.shape[axis])
            ).T
            if axis:
                factors[axis] /= np.linalg.norm(factors[axis], axis=0)
    return factors[1].T, factors[2].T, factors[0]
