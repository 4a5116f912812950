"""Which candidates are new roads: those that are clear in the imagery, and hang on to the old network."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from scipy.special import expit

from boundreg_dask.updating.candidates import Candidates
from boundreg_dask.updating.nearest import BESIDE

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


class _Network(NamedTuple):
    """Of all the candidates, in the same terms."""

    nodes: np.ndarray
    junctions: np.ndarray
    points: np.ndarray
    outer: np.ndarray  # which nodes are dead ends only because the imagery ends


def choose_roads(found: Sequence[Candidates], images: Sequence[int], pixel: float, least: float) -> NewRoads:
    """`images` holds the image of each of `found`, and `pixel` is a base pixel in the old layer's units."""
    rows = np.concatenate([one.rows for one in found])
    rows["score"] /= np.repeat(_usual_scores(found, images), [len(one.rows) for one in found])
    nodes, junctions, points, outer = _network(found, images, _SEAM * pixel)
    joined, support = junctions[:, 0] >= 0, np.zeros(len(rows))
    kept = ~_out_and_back(rows, joined[nodes])
    for bar in np.linspace(0, least, 4):  # the weakest go first: a road may be better off without a false branch
        while True:  # and dropping one may leave others hanging
            traits, roads, groups = _traits(rows[kept], nodes[kept], joined, outer)
            support[kept] = expit(sum(_ODDS[name] * traits[name] for name in _ODDS))
            weak = (support[kept] < bar) | (traits["furthest"] < _WOBBLE)
            if not weak.any():
                break
            kept[kept] = ~weak
    numbers = np.full((2, len(rows)), -1)
    numbers[:, kept] = roads, groups
    junctions[np.setdiff1d(np.arange(len(junctions)), nodes[kept])] = -1
    return NewRoads(nodes, numbers[0], support.round(3), numbers[1], junctions, points)


def _network(found: Sequence[Candidates], images: Sequence[int], seam: float) -> _Network:
    ends = np.concatenate([one.rows["ends"].ravel() for one in found])
    of_image = np.repeat(images, [2 * len(one.rows) for one in found]).astype(np.int64)
    stride = max(images) + 1  # each image numbers its own nodes
    keys = np.where(ends["node"] < 0, -1 - np.arange(len(ends)), ends["node"] * stride + of_image)
    mapped = np.concatenate([one.mapped_nodes * stride + image for one, image in zip(found, images, strict=True)])
    nodes = _across_seams(np.unique(keys, return_inverse=True)[1], ends, of_image, seam)

    count, alone = nodes.max(initial=-1) + 1, np.bincount(nodes)[nodes] == 1
    on_far_side = np.isin(keys, mapped) & (ends["distance"] <= BESIDE)
    joins = ends["cut"] | on_far_side | (alone & (ends["distance"] <= _GAP))
    junctions, points = np.full((count, 2), -1.0), np.zeros((count, 2))
    junctions[nodes[joins]] = np.column_stack([ends["feature"], ends["place"]])[joins]
    points[nodes] = ends["point"]
    return _Network(nodes.reshape(-1, 2), junctions, points, np.bincount(nodes, ends["outer"] & alone, count) > 0)


def _out_and_back(rows: np.ndarray, joined: np.ndarray) -> np.ndarray:
    """Which are stubs whose far end would be joined to the old line that they have just left."""
    turns_at_end = rows["ends"]["distance"].max(axis=1) >= rows["furthest"] - 1
    return joined.all(axis=1) & turns_at_end & (rows["length"] <= BESIDE)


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
    hangs_on = np.bincount(groups, touches)[groups] > 0
    district = np.bincount(groups, rows["length"])[groups] > _DISTRICT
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
    while True:
        tips = (np.bincount(nodes[left].ravel(), minlength=len(held)) == 1) & ~held
        dead = tips[nodes[left]].any(axis=1)
        if not dead.any():
            return np.isin(np.arange(len(nodes)), left)
        left = left[~dead]
