"""TOPO, Biagioni and Eriksson's holes and marbles: from the same start, do both networks reach the same places?"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import KDTree

from boundreg_dask.evaluation.matching import rates
from boundreg_dask.evaluation.road_graph import Places, RoadGraph, batches, ranks

HOLE = 4.0
_START_SPACING = 50.0


class Topo(NamedTuple):
    f: float
    precision: float
    recall: float


def topo(
    truth: RoadGraph,
    proposal: RoadGraph,
    tolerance: float = HOLE,
    *,
    spacing: float = 5.0,
    radius: float = 300.0,
    max_starts: int = 300,
) -> Topo:
    """Holes lie on the truth and marbles on the proposal, at every `spacing` of travel up to `radius` from a start."""
    if not (truth.length and proposal.length):
        return Topo(0.0, 0.0, 0.0)
    starts = truth.spread(_START_SPACING, max_starts)
    snapped = proposal.counterparts(truth, starts, tolerance)
    counts = np.zeros(4, int)
    for batch in batches(starts.size, max(len(truth.ends), len(proposal.ends))):
        holes = _drop(truth, starts.select(batch), spacing, radius)
        marbles = _drop(proposal, snapped.select(batch), spacing, radius)
        filled = _filled(holes, marbles, tolerance)
        counts += filled, len(holes), filled, len(marbles)
    precision, recall, f = map(float, rates(counts))
    return Topo(f, precision, recall)


def _drop(graph: RoadGraph, starts: Places, spacing: float, radius: float) -> np.ndarray:
    """Rows of (x, y, start's number) for the starts, and for each place a whole number of steps away from one."""
    numbers, starts = np.flatnonzero(starts.found), starts.select(starts.found)
    if not starts.size:
        return np.empty((0, 3))
    travel = graph.to_nodes(starts, radius)
    reached, own = np.isfinite(travel)[:, graph.ends].any(axis=2), np.arange(starts.size)
    reached[own, starts.edges] = False
    rows, edges = np.nonzero(reached)

    # Stretches of edge, with the offset and the travel at both ends. A start cuts its own edge in two.
    rows, edges = np.r_[own, own, rows], np.r_[starts.edges, starts.edges, edges]
    offsets = np.column_stack([np.zeros(len(edges)), graph.lengths[edges]])
    entries = travel[rows[:, None], graph.ends[edges]]
    for cut in ((own, 1), (own + starts.size, 0)):
        offsets[cut], entries[cut] = starts.offsets, 0

    # A stretch is walked from each end, as far as where the two walks meet.
    spans = np.diff(offsets, axis=1)
    farthest = np.minimum(np.minimum(entries + spans, (entries.sum(axis=1, keepdims=True) + spans) / 2), radius)
    stretches, sides = np.nonzero(farthest > entries)
    entry, farthest = entries[stretches, sides], farthest[stretches, sides]
    before, last = (np.floor(distance / spacing + 1e-6).astype(int) for distance in (entry, farthest))
    walks, steps = ranks(last - before)
    walked = (before[walks] + steps + 1) * spacing - entry[walks]
    stretches, sides = stretches[walks], sides[walks]
    places = Places(
        np.r_[starts.edges, edges[stretches]],
        np.r_[starts.offsets, offsets[stretches, sides] + np.where(sides, -walked, walked)],
    )
    return np.column_stack([graph.coordinates(places), numbers[np.r_[own, rows[stretches]]]])


def _filled(holes: np.ndarray, marbles: np.ndarray, tolerance: float) -> int:
    """The most holes that can each take a marble of their own."""
    apart = [1, 1, 2 * tolerance + 1000]  # each start on a level of its own, so that one search serves all
    trees = [KDTree(points * apart, balanced_tree=False, compact_nodes=False) for points in (holes, marbles)]
    near = trees[0].sparse_distance_matrix(trees[1], tolerance + 1e-6, output_type="ndarray")
    if not len(near):
        return 0
    pairs = near["i"].astype(np.int32), near["j"].astype(np.int32)
    fits = csr_array((np.ones(len(near), bool), pairs), shape=(len(holes), len(marbles)))
    return int((maximum_bipartite_matching(fits) >= 0).sum())
