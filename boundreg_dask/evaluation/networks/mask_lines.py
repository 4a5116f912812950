"""The centerlines of labels that have only pixels."""

import numpy as np
import shapely

from boundreg_dask.crests.chains import pruned_chains
from boundreg_dask.crests.curves import fit_curves
from boundreg_dask.evaluation.noding import graph_from_lines
from boundreg_dask.evaluation.road_graph import RoadGraph
from boundreg_dask.geometry.windows import Window
from boundreg_dask.labels.labels import UNLABELLED

HALO = 64  # pixels beyond a block that decide its lines
_SPUR, _SPECK, _SIMPLIFY = 8, 5, 0.25  # pixels


def graph_from_truth(truth: np.ndarray, pixel_metres: tuple[float, float] = (1.0, 1.0)) -> RoadGraph:
    """From what `Labels.truth` gives, or any thin boolean image, with a pixel's height and width."""
    whole = Window.of_shape(truth.shape)
    lines = block_lines(truth, whole, whole)
    return graph_from_lines(shapely.transform(lines, lambda points: points * pixel_metres[::-1]))


def block_lines(truth: np.ndarray, around: Window, block: Window) -> np.ndarray:
    """A block's share of the lines in `truth`, which covers `around`, in (x, y) pixels. Blocks share end points.

    The chains are smoothed, since a staircase of pixels is up to 8% longer than the road that it follows.
    """
    chains = pruned_chains((truth != 0) & (truth != UNLABELLED), _SPUR, _SPECK)
    if not len(chains.pixels):
        return np.empty(0, object)
    curves = fit_curves(chains, np.zeros((2, 2), np.float32))  # a flat score pulls no line aside
    pixels, points = curves.chains.pixels + around[:2], (curves.points + around[:2] + 0.5)[:, ::-1]
    corners = np.minimum(pixels[:-1], pixels[1:])  # the same whichever way a block walks the step
    owned = block.holds(corners)
    owned[curves.chains.starts[1:-1] - 1] = False
    runs = np.flatnonzero(np.diff(owned, prepend=False, append=False)).reshape(-1, 2)
    lines = np.array([shapely.LineString(points[first : last + 1]) for first, last in runs], object)
    return shapely.simplify(lines, _SIMPLIFY)
