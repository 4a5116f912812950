"""The safe interface of the vector kernel: gather features at chosen pixels, and score them with a forest.

Training samples and scores come from the same gathering code, so that the two cannot drift apart.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boundreg_dask.forest.simd import GROUP, LANES, fill_rows, tree_scorer
from boundreg_dask.forest.tables import UNIT, Forest
from boundreg_dask.jit import compiled

_STRIP = 256  # pixels are visited in strips this wide, so that the rows under the stencil stay in cache
_ROWS = 32  # of planes that are interleaved at once
_ROW = 2**24 - 1


class PlaneStack:
    """Byte planes interleaved in groups of 16, so that one load reads one or two whole groups at a stencil point."""

    def __init__(self, count: int, shape: tuple[int, int]) -> None:
        self.count, self.shape = count, shape
        self.groups = np.zeros((*shape, -(-count // GROUP) * GROUP), np.uint8)

    def put(self, first: int, planes: Sequence[np.ndarray], top: int = 0, left: int = 0) -> None:
        """Write planes number `first` and on, with their corner at (top, left)."""
        height, width = planes[0].shape
        fits = 0 <= top <= self.shape[0] - height and 0 <= left <= self.shape[1] - width
        if not fits or not 0 <= first <= self.count - len(planes) or any(one.dtype != np.uint8 for one in planes):
            raise ValueError("the planes do not fit the stack")
        for row in range(0, height, _ROWS):
            strip = np.array([plane[row : row + _ROWS] for plane in planes], order="C")
            _interleave(strip, first, top + row, left, self.groups.view("<u8"))


class Pixels(NamedTuple):
    """Which pixels to visit, and the stencil's pose at each, for a window with its corner at (top, left).

    The window's pixels lie `spacing` apart in the planes.
    """

    chosen: np.ndarray
    poses: np.ndarray
    top: int
    left: int
    spacing: int = 1


def gather(stack: PlaneStack, pixels: Pixels, stencil: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The chosen pixels' flat indices in their window, and their features as a (pixel, feature) matrix.

    `stencil` holds (row, column) offsets by point and pose; `table` is a `FeatureSet`'s.
    """
    indices, places, poses = _visits(stack, pixels, stencil)
    offsets, pairs, feature_rows, scratch = _layout(stack, stencil, table)
    rows = scratch[2 * LANES :].view(np.uint8).reshape(-1, LANES)
    matrix = np.empty((len(places), len(table)), np.uint8)
    for start in range(0, len(places), LANES):
        fill_rows(stack.groups.ctypes.data, places[start:], poses[start:], offsets, pairs, scratch)
        matrix[start : start + LANES] = rows[feature_rows].T
    return indices, matrix[: len(indices)]


def predict(stack: PlaneStack, pixels: Pixels, stencil: np.ndarray, table: np.ndarray, forest: Forest) -> np.ndarray:
    """The forest's prediction at the chosen pixels, and 0 at the others."""
    used, features = np.unique(forest.features, return_inverse=True)
    indices, places, poses = _visits(stack, pixels, stencil)
    offsets, pairs, feature_rows, scratch = _layout(stack, stencil, table[used])
    trees = forest.packed(feature_rows[features] * LANES)
    sums = np.empty(len(places), np.int32)
    # The rows that the stencil will soon reach are fetched early, since no processor would foresee them.
    ahead = (np.abs(stencil).max() + np.arange(pixels.spacing)) * stack.groups.strides[0]
    scorer = tree_scorer(forest.depth)
    scorer(stack.groups.ctypes.data, places, poses, offsets, pairs, scratch, trees, sums, ahead)
    prediction = np.zeros(pixels.chosen.shape, np.float32)
    _scatter(sums, forest.bias, indices, prediction.reshape(-1))
    return prediction


def _visits(stack: PlaneStack, pixels: Pixels, stencil: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Indices in the window; then byte offsets in the stack and poses, both padded to whole vectors."""
    chosen, poses, top, left, spacing = pixels
    reach, (height, width) = int(np.abs(stencil).max()), (spacing * (length - 1) + 1 for length in chosen.shape)
    if min(top, left, stack.shape[0] - top - height, stack.shape[1] - left - width) < reach or spacing < 1:
        raise ValueError("the stencil reaches beyond the planes")
    if poses.shape != chosen.shape or poses.dtype != np.uint8 or poses.max(initial=0) >= stencil.shape[1]:
        raise ValueError("the poses do not match the window or the stencil")
    count = int(np.count_nonzero(chosen))
    padded, corner = -(-count // LANES) * LANES, int(np.dot((top, left), stack.groups.strides[:2]))
    indices, places, turns = np.empty(count, np.uint32), np.full(padded, corner, np.int64), np.zeros(padded, np.uint8)
    chosen, poses = np.ascontiguousarray(chosen, bool), np.ascontiguousarray(poses)
    _list_chosen(chosen, poses, corner, *stack.groups.strides[:2], spacing, indices, places, turns)
    return indices, places, turns


def _layout(
    stack: PlaneStack, stencil: np.ndarray, table: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Byte offsets of the probes, the pairs of rows to combine, each feature's row, and scratch space for the rows."""
    plane, points, operations = np.split(table.astype(np.int64), [1, 1 + table.shape[1] // 2], axis=1)
    if table.min() < 0 or plane.max() >= stack.count or points.max() >= len(stencil):
        raise ValueError("a feature names a plane or a point that does not exist")
    probes, probe_of = np.unique(plane // (2 * GROUP) * len(stencil) + points, return_inverse=True)
    (couple, point), within, sizes = np.divmod(probes, len(stencil)), plane % (2 * GROUP), np.ones_like(probes)
    sizes[probe_of[within[:, 0] >= GROUP]] = 2
    offsets = np.column_stack(
        [stencil[point] @ np.array(stack.groups.strides[:2]) + 2 * GROUP * couple[:, None], sizes]
    )
    gathered = GROUP * int(sizes.sum())
    rows, pairs = GROUP * (np.cumsum(sizes) - sizes)[probe_of] + within, np.empty((0, 3), np.int64)
    while rows.shape[1] > 1:
        first, second = rows[:, ::2], rows[:, 1::2]
        operation, operations = np.split(operations, [first.shape[1]], axis=1)
        needed = (first != second) | (operation != 0)
        # Features share the steps that they have in common. Sorting by operation keeps the branches predictable.
        steps, step_of = np.unique((operation << 48 | first << 24 | second)[needed], return_inverse=True)
        rows = first.copy()
        rows[needed] = gathered + len(pairs) + step_of
        pairs = np.vstack([pairs, np.column_stack([steps >> 24 & _ROW, steps & _ROW, steps >> 48]) * [LANES, LANES, 1]])
    words = 2 * LANES + (gathered + len(pairs)) * LANES // 8
    spare = np.empty(words + LANES // 8, np.int64)
    aligned = -spare.ctypes.data % LANES // 8
    return np.ascontiguousarray(offsets), np.ascontiguousarray(pairs), rows[:, 0], spare[aligned : aligned + words]


@compiled
def _interleave(planes: np.ndarray, first: int, top: int, left: int, words: np.ndarray) -> None:
    """Eight planes are put together as whole words, which takes far fewer stores than bytes would."""
    count, height, width = planes.shape
    line = np.empty(width, np.uint64)
    for y in range(height):
        for word in range(first // 8, (first + count + 7) // 8):
            line[:], kept = 0, ~np.uint64(0)
            for plane in range(max(first, 8 * word), min(first + count, 8 * word + 8)):
                source, shift = planes[plane - first, y], np.uint64(plane % 8 * 8)
                kept ^= np.uint64(255) << shift
                for x in range(width):
                    line[x] |= np.uint64(source[x]) << shift
            target = words[top + y, left:, word]
            for x in range(width):
                target[x] = target[x] & kept | line[x]


@compiled
def _list_chosen(
    chosen: np.ndarray,
    poses: np.ndarray,
    corner: int,
    down: int,
    east: int,
    spacing: int,
    indices: np.ndarray,
    places: np.ndarray,
    turns: np.ndarray,
) -> None:
    height, width = chosen.shape
    count, across = np.uint64(0), _STRIP // spacing
    for strip in range(0, width, across):
        for y in range(height):
            wanted, turn = chosen[y][strip : strip + across], poses[y][strip:]
            for x in range(len(wanted)):
                if wanted[x]:
                    indices[count], turns[count] = y * width + strip + x, turn[x]
                    places[count] = corner + spacing * (y * down + (strip + x) * east)
                    count += np.uint64(1)


@compiled
def _scatter(sums: np.ndarray, bias: int, indices: np.ndarray, prediction: np.ndarray) -> None:
    for pixel in range(len(indices)):
        prediction[indices[pixel]] = (sums[pixel] + bias) * UNIT
