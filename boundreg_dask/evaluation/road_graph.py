"""A network in ground metres: places on it, and the shortest routes between them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import shapely
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

_CELLS = 2**21  # in one table of route lengths


class Places(NamedTuple):
    """Points on a graph: an edge, or -1 for nowhere, and the metres along it."""

    edges: np.ndarray
    offsets: np.ndarray

    @property
    def found(self) -> np.ndarray:
        return self.edges >= 0

    @property
    def size(self) -> int:
        return len(self.edges)

    def select(self, wanted: np.ndarray | slice) -> Places:
        return Places(self.edges[wanted], self.offsets[wanted])


@dataclass(frozen=True, eq=False)
class RoadGraph:
    """Edge i runs through `points[starts[i]:starts[i + 1]]`, from node `ends[i, 0]` to node `ends[i, 1]`.

    Nodes are junctions and dead ends, and one point of each lone ring. Indexes are built on first use and kept,
    so a truth is best made once for all the proposals that it judges.
    """

    nodes: np.ndarray
    ends: np.ndarray
    points: np.ndarray
    starts: np.ndarray

    @cached_property
    def _mileage(self) -> np.ndarray:
        """The length of line up to each point, with the edges laid end to end."""
        steps = np.hypot(*np.diff(self.points, axis=0, prepend=self.points[:1]).T)
        steps[self.starts[:-1]] = 0
        return np.cumsum(steps)

    @cached_property
    def lengths(self) -> np.ndarray:
        return self._mileage[self.starts[1:] - 1] - self._mileage[self.starts[:-1]]

    @property
    def length(self) -> float:
        return float(self.lengths.sum())

    @cached_property
    def _edge_of_point(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.ends)), np.diff(self.starts))

    def lines(self) -> np.ndarray:
        return shapely.linestrings(self.points, indices=self._edge_of_point) if self.length else np.empty(0, object)

    def meetings(self) -> tuple[int, int, int]:
        """How many junctions there are, how many of them are crossroads, and how often edges cross without one."""
        segments = self._segments[1]
        crossings = segments.query(segments.geometries, "crosses").shape[1] // 2
        degrees = np.bincount(self.ends.ravel())
        return int((degrees > 2).sum()), int((degrees > 3).sum()), crossings

    @cached_property
    def _segments(self) -> tuple[np.ndarray, shapely.STRtree]:
        """The first point of each straight segment, and an index of them."""
        firsts = np.flatnonzero(np.diff(self._edge_of_point) == 0)
        return firsts, shapely.STRtree(shapely.linestrings(self.points[np.column_stack([firsts, firsts + 1])]))

    def _headings(self, firsts: np.ndarray) -> np.ndarray:
        steps = self.points[firsts + 1] - self.points[firsts]
        return steps / np.hypot(*steps.T)[:, None]

    def _on_segments(self, places: Places) -> tuple[np.ndarray, np.ndarray]:
        first, last = self.starts[places.edges], self.starts[places.edges + 1] - 2
        mileage = self._mileage[first] + places.offsets
        firsts = (np.searchsorted(self._mileage, mileage) - 1).clip(first, last)
        return firsts, mileage - self._mileage[firsts]

    def coordinates(self, places: Places) -> np.ndarray:
        firsts, beyond = self._on_segments(places)
        return self.points[firsts] + beyond[:, None] * self._headings(firsts)

    def node_places(self) -> Places:
        edges, sides = np.divmod(np.unique(self.ends, return_index=True)[1], 2)
        return Places(edges, sides * self.lengths[edges])

    def spread(self, spacing: float, most: int) -> Places:
        """Places at equal steps along all the edges: `spacing` apart, or wider if that would make too many."""
        count = min(int(np.ceil(self.length / spacing)), most)
        mileage, begins = (np.arange(count) + 0.5) * self.length / max(count, 1), self._mileage[self.starts[:-1]]
        edges = np.searchsorted(begins, mileage, side="right") - 1
        return Places(edges, mileage - begins[edges])

    def counterparts(self, other: RoadGraph, places: Places, tolerance: float) -> Places:
        """The nearest place on this graph to each of another's, where there is one within `tolerance`."""
        return self.nearest(other.coordinates(places), tolerance, other._headings(other._on_segments(places)[0]))

    def nearest(self, points: np.ndarray, tolerance: float, headings: np.ndarray | None = None) -> Places:
        """Headings settle ties, so that a point on a bridge does not land on the road beneath."""
        segments, index = self._segments
        reach = tolerance + 1e-6
        asked, hits = index.query(shapely.box(*(points - reach).T, *(points + reach).T))
        firsts = segments[hits]
        along, relative = self._headings(firsts), points[asked] - self.points[firsts]
        beyond = (relative * along).sum(axis=1).clip(0, self._mileage[firsts + 1] - self._mileage[firsts])
        distances = np.hypot(*(relative - beyond[:, None] * along).T)
        parallel = 0 if headings is None else np.abs((along * headings[asked]).sum(axis=1))
        order = np.lexsort((distances - 1e-4 * parallel, asked))
        order = order[distances[order] <= reach]
        best = order[np.unique(asked[order], return_index=True)[1]]
        edges = self._edge_of_point[firsts[best]]
        places = Places(np.full(len(points), -1), np.zeros(len(points)))
        places.edges[asked[best]] = edges
        places.offsets[asked[best]] = self._mileage[firsts[best]] - self._mileage[self.starts[edges]] + beyond[best]
        return places

    @cached_property
    def _adjacency(self) -> csr_array:
        """Only the shortest of the edges between two nodes: a sparse matrix would add them up."""
        order = np.argsort(self.lengths)
        pairs, first = np.unique(np.sort(self.ends[order], axis=1), axis=0, return_index=True)
        both_ways = np.concatenate([pairs, pairs[:, ::-1]]).astype(np.int32)
        return csr_array((np.tile(self.lengths[order[first]], 2), tuple(both_ways.T)), shape=(len(self.nodes),) * 2)

    def from_nodes(self, nodes: np.ndarray | int, limit: float = np.inf) -> np.ndarray:
        """Route lengths from some nodes to all; infinite where there is no route within `limit`."""
        return dijkstra(self._adjacency, indices=nodes, limit=limit)

    def to_nodes(self, sources: Places, limit: float = np.inf) -> np.ndarray:
        """Route lengths as (source, node). Only junctions are searched, however many places lie between them."""
        exits, rows = np.unique(self.ends[sources.edges], return_inverse=True)
        table, rows = self.from_nodes(exits, limit), rows.reshape(-1, 2)
        back, ahead = sources.offsets[:, None], (self.lengths[sources.edges] - sources.offsets)[:, None]
        routes = np.minimum(table[rows[:, 0]] + back, table[rows[:, 1]] + ahead)
        routes[routes > limit] = np.inf
        return routes

    def between(self, sources: Places, targets: Places) -> np.ndarray:
        """Route lengths as (source, target); infinite where either is nowhere, or no route joins them."""
        to_nodes, (first, last) = self.to_nodes(sources), self.ends[targets.edges].T
        routes = np.minimum(
            to_nodes[:, first] + targets.offsets, to_nodes[:, last] + (self.lengths[targets.edges] - targets.offsets)
        )
        rows, columns = np.nonzero(sources.edges[:, None] == targets.edges)
        direct = np.abs(sources.offsets[rows] - targets.offsets[columns])
        routes[rows, columns] = np.minimum(routes[rows, columns], direct)
        routes[~sources.found] = routes[:, ~targets.found] = np.inf
        return routes


def batches(count: int, width: int) -> list[slice]:
    """Runs of `count` rows, few enough that a table of `width` columns stays small."""
    rows = max(1, _CELLS // max(width, 1))
    return [slice(start, start + rows) for start in range(0, count, rows)]


def ranks(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For groups of these sizes: each member's group, and its number in that group from 0."""
    groups = np.repeat(np.arange(len(counts)), counts)
    return groups, np.arange(len(groups)) - (np.cumsum(counts) - counts)[groups]
