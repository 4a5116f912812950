"""The second baseline: the same model and the same job, with the compiled loops swapped for library calls.

python -m benchmarks.plain IMAGE OUT [MODEL]
"""

import sys
from unittest.mock import patch

import lightgbm
import numpy as np
import skimage.filters
import skimage.morphology

from boundreg_dask import load
from boundreg_dask.forest.tables import UNIT
from tests.support.plain_forest import plain_features

BATCH = 20_000


def booster_of(forest, features):
    """The forest in LightGBM's text format, whose nodes count from 0 and whose leaf n is written ~n."""
    leaves = 2**forest.depth
    names = " ".join(f"f{number}" for number in range(features))
    text = ["tree", "version=v4", "num_class=1", "num_tree_per_iteration=1", "label_index=0"]
    text += [f"max_feature_idx={features - 1}", "objective=regression", f"feature_names={names}"]
    text += ["feature_infos=" + " ".join(["[0:255]"] * features), ""]
    children = np.arange(2, 2 * leaves)
    children = np.where(children < leaves, children - 1, ~(children - leaves))
    for tree, step in enumerate(forest.steps.tolist()):
        rows = {
            "split_feature": forest.features[tree, 1:],
            "threshold": forest.thresholds[tree, 1:] + 0.5,
            "decision_type": np.zeros(leaves - 1, int),
            "left_child": children[::2],
            "right_child": children[1::2],
            "leaf_value": forest.leaves[tree].astype(float) * step * UNIT,
        }
        text += [f"Tree={tree}", f"num_leaves={leaves}", "num_cat=0"]
        text += [f"{name}={' '.join(map(str, row.tolist()))}" for name, row in rows.items()] + ["shrinkage=1", ""]
    return lightgbm.Booster(model_str="\n".join([*text, "end of trees", ""]))


def predict(stack, pixels, stencil, table, forest):
    planes = np.moveaxis(stack.groups, -1, 0)
    booster, prediction = booster_of(forest, len(table)), np.zeros(pixels.chosen.shape, np.float32)
    chosen = np.argwhere(pixels.chosen)
    for first in range(0, len(chosen), BATCH):
        rows, columns = chosen[first : first + BATCH].T
        places = pixels.top + pixels.spacing * rows, pixels.left + pixels.spacing * columns
        matrix = plain_features(planes, *places, pixels.poses[rows, columns], stencil, table)
        prediction[rows, columns] = booster.predict(matrix.astype(np.float32), num_threads=1) + forest.bias * UNIT
    return prediction


def blur(plane, taps, margin, _line, blurred):
    sigma = np.sqrt(-0.5 / np.log(taps[1] / taps[0]))
    whole = skimage.filters.gaussian(plane, sigma, truncate=(len(taps) - 1) / sigma, preserve_range=True)
    blurred[...] = whole[margin : margin + blurred.shape[0], margin : margin + blurred.shape[1]]


def peel(words, stride, passes):
    packed = words.view(np.uint8).reshape(-1, 8 * stride)
    thinned = skimage.morphology.thin(np.unpackbits(packed, axis=1, bitorder="little"), passes)
    packed[...] = np.packbits(thinned, axis=1, bitorder="little")


def main(image, out, model="roads"):
    with (
        patch("boundreg_dask.forest.kernel.predict", predict),
        patch("boundreg_dask.filters.smoothing._blur", blur),
        patch("boundreg_dask.crests.thinning._peel", peel),
    ):
        load(model).set_params(workers=1, progress=False).run(image, out)


if __name__ == "__main__":
    main(*sys.argv[1:])
