"""A boundary model's lines and regions against numbered fields, beside Canny tuned on those very images.

python -m benchmarks.fields OUT IMAGES LABELS [--no-canny]
"""

import itertools
import sys
from pathlib import Path

import geopandas
import numpy as np
import rasterio.features
from scipy import ndimage
from skimage.feature import canny
from skimage.morphology import skeletonize
from skimage.segmentation import find_boundaries

from benchmarks.widths import read
from boundreg_dask.evaluation.matching import match, rates
from boundreg_dask.geometry.windows import Window


def f_measure(found, numbers):
    counts = [
        match(
            np.argwhere(skeletonize(find_boundaries(own))),
            np.argwhere(skeletonize(lines)),
            Window.of_shape(own.shape),
            3,
        ).counts
        for lines, own in zip(found, numbers, strict=True)
    ]
    return round(float(rates(np.sum(counts, axis=0))[2]), 4)


def burnt(path, shape):
    """Each feature's number, from 1."""
    shapes = geopandas.read_file(path, layer=path.stem).geometry
    return (
        rasterio.features.rasterize(zip(shapes, itertools.count(1)), shape, dtype="int32")
        if len(shapes)
        else np.zeros(shape, int)
    )


def matched_fields(regions, numbers):
    """How many fields have a region with an IoU of 0.5, how many there are, and how many regions."""
    joint = np.zeros((numbers.max() + 1, regions.max() + 1))
    np.add.at(joint, (numbers, regions), 1)
    iou = joint / np.maximum(joint.sum(axis=0) + joint.sum(axis=1)[:, None] - joint, 1)
    return (iou[1:, 1:] >= 0.5).sum(), joint[1:].any(axis=1).sum(), regions.max()


def best_canny(images, numbers):
    tried = {}
    for sigma in (2, 3, 5, 8):
        slopes = [ndimage.gaussian_gradient_magnitude(grey, sigma) for grey in images]
        for quantile in (0.85, 0.92, 0.96):
            high = 8 * np.quantile(slopes, quantile)  # Canny's Sobel filter has a gain of 8
            tried[sigma, quantile] = f_measure([canny(grey, sigma, 0.6 * high, high) for grey in images], numbers)
    return max(tried.items(), key=lambda pair: pair[1])


def main(out, images, labels, *options):
    folders = sorted(Path(out).glob("*/"))
    numbers = [read(Path(labels) / f"{folder.name}.png").astype(int) for folder in folders]
    lines = [burnt(folder / "lines.gpkg", own.shape) > 0 for folder, own in zip(folders, numbers, strict=True)]
    matched, fields, regions = np.sum(
        [
            matched_fields(burnt(folder / "regions.gpkg", own.shape), own)
            for folder, own in zip(folders, numbers, strict=True)
        ],
        axis=0,
    )
    print(
        f"lines: F {f_measure(lines, numbers)}; "
        f"{matched} of {fields} fields ({matched / fields:.1%}) matched by {regions} regions"
    )
    if "--no-canny" not in options:
        greys = [
            rasterio.open(Path(images) / f"{folder.name}.png").read([1, 2, 3]).mean(axis=0) / 255 for folder in folders
        ]
        print("Canny at its best (sigma, quantile), F:", best_canny(greys, numbers))


if __name__ == "__main__":
    main(*sys.argv[1:])
