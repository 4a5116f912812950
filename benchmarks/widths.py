"""A multiscale model's widths and masks against road-surface masks, beside the best constant width.

python -m benchmarks.widths OUT LABELS
"""

import sys
from pathlib import Path

import numpy as np
import rasterio
from scipy import ndimage
from skimage.morphology import skeletonize

CONSTANTS = np.arange(6, 50)


def read(path):
    with rasterio.open(path) as file:
        return file.read(1)


def width_figures(out, labels):
    """Wherever a crest of the mask lies on a true road, its width is set against that at the nearest centerline."""
    found, true, overlaps = [], [], np.zeros((1 + len(CONSTANTS), 2))
    for folder in sorted(path.parent for path in Path(out).glob("*/mask.tif")):
        label = read(next(Path(labels).glob(f"{folder.name}.*")))
        road, radius, mask = label > label.max() / 2, read(folder / "radius.tif"), read(folder / "mask.tif") > 0
        crest, padded = (radius > 0) & mask, np.pad(road, 40, "edge")
        nearest = ndimage.distance_transform_edt(~skeletonize(padded), return_distances=False, return_indices=True)
        widths = (2 * ndimage.distance_transform_edt(padded) - 0.5)[tuple(nearest)][40:-40, 40:-40]
        found.append(2 * radius[crest & road])
        true.append(widths[crest & road])
        distance = ndimage.distance_transform_edt(~crest) if crest.any() else np.full(crest.shape, np.inf)
        for row, guess in zip(overlaps, [mask, *(distance <= width / 2 for width in CONSTANTS)], strict=True):
            row += (guess & road).sum(), (guess | road).sum()
    found, true, iou = np.concatenate(found), np.concatenate(true), overlaps[:, 0] / overlaps[:, 1]
    figures = {
        "median width error": np.median(np.abs(found / true - 1)),
        "best constant's median error": min(np.median(np.abs(width / true - 1)) for width in CONSTANTS),
        "mean width error": np.mean(np.abs(found / true - 1)),
        "best constant's mean error": min(np.mean(np.abs(width / true - 1)) for width in CONSTANTS),
        "mask IoU": iou[0],
        "best constant's IoU": iou[1:].max(),
    }
    return {name: round(float(value), 3) for name, value in figures.items()}


if __name__ == "__main__":
    print(width_figures(*sys.argv[1:]))
