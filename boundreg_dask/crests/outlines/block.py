"""The polygons of one block. They depend on nothing beyond it but the score along its frame."""

from typing import NamedTuple

import numpy as np
import shapely

from boundreg_dask.crests.outlines.arcs import Arcs, find_arcs
from boundreg_dask.crests.outlines.corners import TOLERANCE, squared, vertices
from boundreg_dask.crests.outlines.coverage import safest

_GRAIN = 256  # places to a pixel; such coordinates stay exact when they are shifted or compared
_ALONG_THE_FRAME = 4  # pixels that a node may move to meet the next block's


class Outlines(NamedTuple):
    polygons: np.ndarray
    numbers: np.ndarray  # of each polygon's pixels
    joints: np.ndarray  # (x, y) of the vertices on the frame


def outlines(numbers: np.ndarray, score: np.ndarray, corner: tuple[int, int], simplify: float = 0) -> Outlines:
    """A polygon for each connected set of pixels of one number, and together they tile the block.

    `score` has a margin of one pixel, and is NaN where masked. `corner` is the block's (x, y).
    """
    from skimage.measure import label  # it is slow to import, and roads do without

    faces = label(numbers, background=numbers.min() - 1, connectivity=1)
    arcs = find_arcs(faces, score)
    framed, kept = _frame_places(arcs, score), vertices(arcs.points, arcs.starts, TOLERANCE)
    moved, needed = squared(arcs, kept, framed)
    arcs, polygons = safest(arcs._replace(points=_grained(arcs.points)), _grained(moved), [needed, kept])
    if simplify:
        forms = [vertices(arcs.points, arcs.starts, simplify / 2**halvings) for halvings in range(4)]
        arcs, polygons = safest(arcs, arcs.points, forms)
    number_of = np.empty(len(polygons) + 1, numbers.dtype)
    number_of[faces] = numbers
    joints = np.unique(arcs.points[arcs.tips[arcs.on_frame]].reshape(-1, 2), axis=0)
    return Outlines(shapely.transform(polygons, lambda points: points + corner), number_of[1:], joints + corner)


def _grained(points: np.ndarray) -> np.ndarray:
    return np.rint(points * _GRAIN) / _GRAIN


def _frame_places(arcs: Arcs, score: np.ndarray) -> np.ndarray:
    """Each node's place, or NaN off the frame. A border meets the frame on a crest, which both blocks see alike."""
    places = np.full((arcs.nodes.max() + 1, 2), np.nan)
    places[arcs.nodes[arcs.on_frame]] = arcs.points[arcs.tips[arcs.on_frame]]
    for along, rows in enumerate((score, score.T)):
        for level, profile in ((0, rows[0] + rows[1]), (len(rows) - 2, rows[-2] + rows[-1])):
            rise, fall = np.diff(profile[:-1]), -np.diff(profile[1:])
            peaks = np.flatnonzero((rise > 0) & (fall >= 0))
            crests = peaks + rise[peaks] / (rise[peaks] + fall[peaks])
            nodes = np.flatnonzero(places[:, 1 - along] == level)
            if not len(crests):
                continue
            apart = np.abs(places[nodes, along, None] - crests)
            nearest, inner = apart.argmin(axis=1), places[nodes, along] % (len(profile) - 2) > 0
            mutual = inner & (apart.argmin(axis=0)[nearest] == np.arange(len(nodes)))
            mutual &= apart.min(axis=1) <= _ALONG_THE_FRAME
            places[nodes[mutual], along] = crests[nearest[mutual]]
    return places
