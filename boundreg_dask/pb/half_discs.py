"""The chi-squared distance between the histograms of two half discs (Martin, Fowlkes and Malik, section 2.2)."""

from functools import lru_cache

import numpy as np

from boundreg_dask.filters.lanes import SHORT, floats, load_short, roomy, store
from boundreg_dask.filters.oriented_filters import ORIENTATIONS
from boundreg_dask.filters.smoothing import trim
from boundreg_dask.jit import compiled

MAX_RADIUS = 100  # a disc's count must fit in 16 bits
_STRIP = 16  # columns whose histograms slide down together, and stay in cache
_BIN = _STRIP * SHORT  # from one bin's counts to the next one's


def half_discs(radius: float) -> np.ndarray:
    """One half for each orientation. The other is its reflection through the centre, which is in neither."""
    down, across = np.mgrid[-int(radius) : int(radius) + 1, -int(radius) : int(radius) + 1]
    wedge = np.floor(np.arctan2(-down, across) * ORIENTATIONS / np.pi + 1e-9)
    disc = (np.hypot(down, across) <= radius) & ((down != 0) | (across != 0))
    return np.array([disc & ((wedge - step) % (2 * ORIENTATIONS) < ORIENTATIONS) for step in range(ORIENTATIONS)])


@lru_cache(maxsize=64)
def _changes(radius: float) -> tuple[np.ndarray, np.ndarray]:
    """The (row, column) of each pixel that counts otherwise after the disc's step down, and by how much.

    The first lanes count one half less the other at each orientation, and the next counts the whole disc.
    """
    halves = half_discs(radius).astype(np.int16)
    others = halves[:, ::-1, ::-1]
    shapes = np.pad([*halves - others, halves[0] + others[0]], [(0, SHORT - ORIENTATIONS - 1), (1, 1), (0, 0)])
    changes = np.moveaxis(shapes[:, :-1] - shapes[:, 1:], 0, -1)
    changed = changes.any(axis=-1)
    return np.argwhere(changed), np.ascontiguousarray(changes[changed])


def half_disc_gradient(labels: np.ndarray, bins: int, radius: float, margin: int, leak: float = 0) -> np.ndarray:
    """From 0 to 1, as (orientation, row, column) less `margin` pixels a side. `labels` are bytes below `bins`.

    Where neighbouring bins are alike, as those of a colour are, a pixel also counts `leak` in each of them.
    """
    if not 1 <= radius <= MAX_RADIUS or margin < int(radius) or labels.max() >= bins:
        raise ValueError("the disc or the labels are out of range")
    (places, changes), size = _changes(radius), 2 * int(half_discs(radius)[0].sum())
    # A disc starts above the image, on a spare bin. There is also an empty bin at either end.
    held = trim(labels, margin - int(radius)).astype(np.int32) + 1
    cells = np.pad(held, [(2 * int(radius) + 1, 0), (0, _STRIP)], constant_values=bins + 2) * np.int32(_BIN)
    shares = 1 / (np.maximum(np.arange(size + 1), 1) * size * (1 + 2 * leak))
    gradient = np.empty((ORIENTATIONS, *trim(labels, margin).shape), np.float32)
    counts, offsets = roomy((bins + 3, _STRIP, SHORT), np.int16), places @ [cells.shape[1], 1]
    _slide(np.ascontiguousarray(cells), offsets, changes, counts, np.float32(leak), shares.astype(np.float32), gradient)
    return gradient


@compiled
def _slide(
    cells: np.ndarray,
    offsets: np.ndarray,
    changes: np.ndarray,
    counts: np.ndarray,
    leak: float,
    shares: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """A step down changes only the pixels on the halves' rims, so the work grows with the radius and not the area."""
    flat, sums = cells.reshape(-1), np.empty((_STRIP, SHORT), np.float32)
    run_up = (len(cells) - gradient.shape[1]) // 2
    for left in range(0, gradient.shape[2], _STRIP):
        counts[:] = 0
        for y in range(-run_up, gradient.shape[1]):
            for index in range(len(offsets)):
                change, first = (
                    load_short(changes, index * SHORT),
                    (y + run_up) * cells.shape[1] + left + offsets[index],
                )
                for x in range(_STRIP):
                    at = x * SHORT + flat[np.uint64(first + x)]
                    store(counts, at, load_short(counts, at) + change)
            if y >= 0:
                _compare(counts, leak, shares, sums)
                for step in range(ORIENTATIONS):
                    for x in range(min(_STRIP, gradient.shape[2] - left)):
                        gradient[step, y, np.uint64(left + x)] = sums[x, step]


@compiled
def _compare(counts: np.ndarray, leak: float, shares: np.ndarray, sums: np.ndarray) -> None:
    """With the halves' counts g and h, a bin adds (g - h)^2 / (g + h). `shares` holds that scaled for each g + h."""
    for x in range(_STRIP):
        total = floats(load_short(counts, 0))  # of the empty bin
        for index in range(1, len(counts) - 2):
            at, whole = index * _BIN + x * SHORT, counts[index, x, ORIENTATIONS]
            gap, share = floats(load_short(counts, at)), shares[np.uint16(whole)]
            if leak:
                gap += floats(load_short(counts, at - _BIN) + load_short(counts, at + _BIN)) * leak
                beside = np.float32(counts[index - 1, x, ORIENTATIONS] + counts[index + 1, x, ORIENTATIONS])
                share = shares[1] / max(np.float32(whole) + leak * beside, np.float32(1e-3))
            total += gap * gap * share
        store(sums, x * SHORT, total)
