"""Vector quantisation: the nearest of some centres, found the same way wherever a point lies in its array."""

import numpy as np

from boundreg_dask.jit import compiled

_BATCH = 512  # points that stay in cache while the centres go by


def nearest_centre(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """For (dimension, ...) points and (centre, dimension) centres."""
    if len(points) != centres.shape[1]:
        raise ValueError("the centres do not match the points")
    nearest = np.zeros(points.shape[1:], np.int32)
    flat = np.ascontiguousarray(points, np.float32).reshape(len(points), -1)
    _search(flat, np.ascontiguousarray(centres, np.float32), nearest.reshape(-1))
    return nearest


@compiled
def _search(points: np.ndarray, centres: np.ndarray, nearest: np.ndarray) -> None:
    distance, least = np.empty(_BATCH, np.float32), np.empty(_BATCH, np.float32)
    for start in range(0, len(nearest), _BATCH):
        chosen = nearest[start : start + _BATCH]
        least[:] = np.inf
        for index in range(len(centres)):
            distance[:] = 0
            for axis in range(len(points)):
                values, middle = points[axis][start:], centres[index, axis]
                for x in range(len(chosen)):
                    distance[x] += (values[x] - middle) * (values[x] - middle)
            for x in range(len(chosen)):
                chosen[x] = index if distance[x] < least[x] else chosen[x]
                least[x] = min(least[x], distance[x])
