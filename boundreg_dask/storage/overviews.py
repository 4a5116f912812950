"""A raster's overviews, made block by block. GDAL would average all the empty ground too."""

import numpy as np

from boundreg_dask.jit import compiled


def halved(values: np.ndarray, valid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the valid pixels of each 2 x 2, and where there are any. Masked values must be 0."""
    if any(odd := [length % 2 for length in valid.shape]):
        values, valid = (np.pad(one, [(0, odd[0]), (0, odd[1])]) for one in (values, valid))
    means, known = (np.empty((len(valid) // 2, valid.shape[1] // 2), one.dtype) for one in (values, valid))
    rounding = np.float32(0.5 * (values.dtype.kind != "f"))
    _halve(np.ascontiguousarray(values), np.ascontiguousarray(valid).view(np.uint8), rounding, means, known)
    return means, known


@compiled
def _halve(values: np.ndarray, valid: np.ndarray, rounding: np.float32, means: np.ndarray, known: np.ndarray) -> None:
    counts = np.empty(means.shape[1], np.uint8)
    for y in range(len(means)):
        upper, lower, some = valid[2 * y], valid[2 * y + 1], known[y]
        for x in range(len(counts)):
            counts[x] = upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1]
            some[x] = counts[x] > 0
        above, below, row = values[2 * y], values[2 * y + 1], means[y]
        for x in range(len(row)):
            total = np.float32(above[2 * x] + above[2 * x + 1] + below[2 * x] + below[2 * x + 1])
            row[x] = total / max(np.float32(counts[x]), np.float32(1)) + rounding
