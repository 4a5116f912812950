"""The vector kernel on features that need no gathering: planes read at fixed offsets, and tables of samples."""

from collections.abc import Sequence

import numpy as np

from boundreg_dask.forest.simd import LANES, row_scorer
from boundreg_dask.forest.tables import UNIT, Forest
from boundreg_dask.jit import compiled


class RowStack:
    """Byte planes one after another. With offsets fixed to the axes, 64 neighbours' feature is one plain load."""

    def __init__(self, count: int, shape: tuple[int, int]) -> None:
        if count * shape[0] * shape[1] >= 2**32:
            raise MemoryError("a tile's planes must stay under 4 GB")
        self.count, self.shape = count, shape
        self._bytes = np.zeros(count * shape[0] * shape[1] + LANES, np.uint8)  # the last load may run over
        self.planes = self._bytes[:-LANES].reshape(count, *shape)

    def put(self, first: int, planes: Sequence[np.ndarray], top: int = 0, left: int = 0) -> None:
        for index, plane in enumerate(planes, first):
            self.planes[index, top : top + plane.shape[0], left : left + plane.shape[1]] = plane

    def _offsets(self, probes: np.ndarray, shape: tuple[int, ...], top: int, left: int) -> np.ndarray:
        """Where the window's first pixel finds each (plane, row offset, column offset)."""
        firsts = probes.astype(np.int64) + np.array([0, top, left])
        if (firsts < 0).any() or (firsts + np.array([1, *shape]) > [self.count, *self.shape]).any():
            raise ValueError("a feature lies beyond the planes")
        return firsts @ np.array(self.planes.strides)

    def gather(self, chosen: np.ndarray, top: int, left: int, probes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The chosen pixels' flat indices in their window, and their features as a (pixel, feature) matrix."""
        indices, offsets = np.flatnonzero(chosen), self._offsets(probes, chosen.shape, top, left)
        rows, columns = np.divmod(indices, chosen.shape[1])
        matrix = np.empty((len(indices), len(probes)), np.uint8)
        _pick(self._bytes, rows * self.shape[1] + columns, offsets, matrix)
        return indices, matrix

    def predict(self, chosen: np.ndarray, top: int, left: int, probes: np.ndarray, forest: Forest) -> np.ndarray:
        """The forest's prediction at the chosen pixels, and 0 at the others."""
        height, width = chosen.shape
        trees = forest.packed(self._offsets(probes, chosen.shape, top, left)[forest.features])
        # Going down a column of runs keeps the rows under the stencil in cache.
        runs, rows = np.nonzero(np.logical_or.reduceat(chosen, np.arange(0, width, LANES), axis=1).T)
        sums = np.empty((len(runs), LANES), np.int32)
        row_scorer(forest.depth)(self._bytes.ctypes.data + rows * self.shape[1] + runs * LANES, trees, sums.reshape(-1))
        prediction = np.zeros((height, -(-width // LANES), LANES), np.float32)
        prediction[rows, runs] = (sums + forest.bias) * UNIT
        return prediction.reshape(height, -1)[:, :width] * chosen


def predict_samples(matrix: np.ndarray, forest: Forest) -> np.ndarray:
    """The prediction for each row of a (sample, feature) matrix."""
    if not len(matrix):
        return np.zeros(0, np.float32)
    stack = RowStack(matrix.shape[1], (1, len(matrix)))
    stack.planes[:, 0] = matrix.T
    probes = np.arange(matrix.shape[1])[:, None] * np.array([1, 0, 0])
    return stack.predict(np.ones(stack.shape, bool), 0, 0, probes, forest)[0]


@compiled
def _pick(planes: np.ndarray, places: np.ndarray, offsets: np.ndarray, matrix: np.ndarray) -> None:
    for pixel in range(len(places)):
        for feature in range(len(offsets)):
            matrix[pixel, feature] = planes[np.uint64(places[pixel] + offsets[feature])]
