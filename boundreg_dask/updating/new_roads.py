"""Which candidates are new roads: those that are clear in the imagery, and hang on to the old network."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from scipy.special import expit

from boundreg_dask.updating.candidates import BESIDE, Candidates

# Lengths are in base pixels.
_GAP = 12  # a dead end this near an old line joins it
_SEAM = 12  # and so do ends from two images this near each other
_WOBBLE = 8  # what never strays further from the old lines is only their own noise
_DISTRICT = 1000  # so much connected road speaks for itself
_USUAL, _PRESUMED = 0.65, 500  # a known road's score, presumed as if so many points had shown it
# The log odds that a road is real
_ODDS = {"always": -11.0, "confidence": 3.2, "score": 7.3, "through": 1.5, "joined": 1.6}


class NewRoads(NamedTuple):
    """A row for each candidate, and in `junctions` and `points` for each node."""

    nodes: np.ndarray  # at its two ends
    roads: np.ndarray  # the number of the road that it is part of, or -1
    support: np.ndarray
    groups: np.ndarray  # the number of the connected piece of new network that it is in
    junctions: np.ndarray  # the old feature and the place on it, with -1 for none
    points: np.ndarray


def choose_roads(found: Sequence[Candidates], images: Sequence[int], pixel: float, least: float) -> NewRoads:
    """`images` holds the image of each of `found`, and `pixel` is a base pixel in the old layer's units."""
    rows = np.concatenate([one.rows for one in found])
    rows["score"] /= np.repeat(_usual_scores(found, images), [len(one.rows) for one in found])
    of_image = np.repeat(images, [2 * len(one.rows) for one in found]).astype(np.int64)
    ends = rows["ends"].ravel()
    keys = np.where(ends["node"] < 0, -1 - np.arange(len(ends)), ends["node"] * (max(images) + 1) + of_image)
    mapped = np.concatenate(
        [one.mapped_nodes * (max(images) + 1) + image for one, image in zip(found, images, strict=True)]
    )
    nodes = _across_seams(np.unique(keys, return_inverse=True)[1], ends, of_image, _SEAM * pixel)
    alone = np.bincount(nodes)[nodes] == 1
    joins = ends["cut"] | (np.isin(keys, mapped) & (ends["distance"] <= BESIDE)) | (alone & (ends["distance"] <= _GAP))
    count = nodes.max(initial=-1) + 1
    junctions, points = np.full((count, 2), -1.0), np.zeros((count, 2))
    junctions[nodes[joins]], points[nodes] = np.column_stack([ends["feature"], ends["place"]])[joins], ends["point"]
    outer = np.bincount(nodes, ends["outer"] & alone, count) > 0

    nodes, kept, support = nodes.reshape(-1, 2), np.ones(len(rows), bool), np.zeros(len(rows))
    for bar in np.linspace(0, least, 4):  # the weakest go first: a road may be better off without a false branch
        while True:  # and dropping one may leave others hanging
            traits, roads, groups = _traits(rows[kept], nodes[kept], junctions[:, 0] >= 0, outer)
            support[kept] = expit(sum(_ODDS[name] * traits[name] for name in _ODDS))
            weak = (support[kept] < bar) | (traits["furthest"] < _WOBBLE)
            if not weak.any():
                break
            kept[kept] = ~weak
    numbers = np.full((2, len(rows)), -1)
    numbers[:, kept] = roads, groups
    junctions[np.setdiff1d(np.arange(count), nodes[kept])] = -1
    return NewRoads(nodes, numbers[0], support.round(3), numbers[1], junctions, points)


def _usual_scores(found: Sequence[Candidates], images: Sequence[int]) -> np.ndarray:
    """How the model scores the known roads of each one's image, which is lower where it is far from home."""
    sums, counts = (np.bincount(images, column) for column in zip(*(one.mapped_score for one in found), strict=True))
    return ((sums + _PRESUMED * _USUAL) / (counts + _PRESUMED))[images]


def _across_seams(nodes: np.ndarray, ends: np.ndarray, images: np.ndarray, reach: float) -> np.ndarray:
    outer = np.flatnonzero(ends["outer"])
    pairs = outer[KDTree(ends["point"][outer]).query_pairs(reach, output_type="ndarray")]
    return _components(nodes[pairs[images[pairs[:, 0]] != images[pairs[:, 1]]]], len(nodes))[nodes]


def _components(pairs: np.ndarray, count: int) -> np.ndarray:
    links = sparse.coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), (count, count))
    return sparse.csgraph.connected_components(links, directed=False)[1]


def _traits(
    rows: np.ndarray, nodes: np.ndarray, joined: np.ndarray, outer: np.ndarray
) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """What speaks for each candidate's road, which runs from junction to junction; that road; and its group."""
    count, degrees = len(rows), np.bincount(nodes.ravel(), minlength=len(joined))
    links = np.column_stack([np.repeat(np.arange(count), 2), count + nodes.ravel()])
    passing = ((degrees == 2) & ~joined)[nodes.ravel()]
    roads, groups = (_components(own, count + len(joined))[:count] for own in (links[passing], links))
    lengths = np.bincount(roads, rows["length"])[roads]

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(roads, rows["length"] * values)[roads] / lengths

    furthest = np.zeros(count + len(joined))
    np.maximum.at(furthest, groups, rows["furthest"])
    touches = joined[nodes].sum(axis=1)
    hangs_on, district = (
        np.bincount(groups, touches)[groups] > 0,
        np.bincount(groups, rows["length"])[groups] > _DISTRICT,
    )
    traits = {
        "always": np.ones(count),
        "confidence": mean(rows["confidence"]),
        "score": mean(rows["score"]),
        "through": _through(nodes, joined | outer) & (hangs_on | district),
        "joined": np.maximum(np.bincount(roads, touches)[roads] > 0, 0.5 * district),
        "furthest": furthest[groups],
    }
    return traits, roads, groups


def _through(nodes: np.ndarray, held: np.ndarray) -> np.ndarray:
    """Which edges are left when dead ends are peeled off, but for those that end at a held node."""
    left = np.arange(len(nodes))
    while (
        dead := ((np.bincount(nodes[left].ravel(), minlength=len(held)) == 1) & ~held)[nodes[left]].any(axis=1)
    ).any():
        left = left[~dead]
    return np.isin(np.arange(len(nodes)), left)
