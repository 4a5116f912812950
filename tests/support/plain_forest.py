"""A plain reference for the vector kernel."""

import numpy as np

from boundreg_dask.forest.tables import UNIT


def plain_features(planes, rows, columns, poses, stencil, table):
    def probe(point):
        offsets = stencil[point][:, poses]
        return planes[table[:, :1], rows + offsets[..., 0], columns + offsets[..., 1]].astype(int).T

    read = table.shape[1] // 2
    values = [probe(point) for point in table[:, 1 : 1 + read].T]
    for operation in table[:, 1 + read :].T:
        a, b, *values = values
        values.append(
            np.choose(operation, [(a + b + 1) // 2, (a - b + 256) // 2, np.minimum(a, b), np.maximum(a, b), abs(a - b)])
        )
    return values[0]


def plain_prediction(features, forest):
    trees = np.arange(len(forest.steps))
    node = np.ones((len(features), len(trees)), int)
    for _ in range(forest.depth):
        node = 2 * node + (
            np.take_along_axis(features, forest.features[trees, node], 1) > forest.thresholds[trees, node]
        )
    return (forest.leaves[trees, node - 2**forest.depth].astype(int) @ forest.steps + forest.bias) * UNIT
