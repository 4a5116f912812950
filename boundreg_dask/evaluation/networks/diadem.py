"""DIADEM: are a tree's forks and tips found, and joined as they should be? Each counts for the tips beyond it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from boundreg_dask.evaluation.networks.route_tree import ROOT, RouteTree, route_tree
from boundreg_dask.evaluation.road_graph import RoadGraph

NEAR = 8.0
_ROOT_SPACING = 50.0
_LENGTH_ERROR = 0.05
_OVERREACH = 1.2  # trees grow beyond the radius, so that a node just inside it finds a partner just outside
_CACHED_CELLS = 2**22


class Diadem(NamedTuple):
    diadem: float
    missed: float  # the shares of all the weight; the three add up to 1
    excess: float


def diadem(
    truth: RoadGraph,
    proposal: RoadGraph,
    tolerance: float = NEAR,
    *,
    radius: float = 500.0,
    max_roots: int = 64,
    root: tuple[float, float] | None = None,
) -> Diadem:
    """Weights are summed over trees from roots spread along the truth.

    For two trees in the usual sense, give their `root` and an infinite `radius`.
    """
    if not (truth.length and proposal.length):
        return Diadem(0.0, 1.0, 0.0)
    roots = truth.spread(_ROOT_SPACING, max_roots) if root is None else truth.nearest(np.array([root]), tolerance)
    if not roots.found.all():
        raise ValueError(f"The root {root} is not within {tolerance:g} m of the truth.")
    snapped, reach = proposal.counterparts(truth, roots, tolerance), _OVERREACH * radius
    true_routes, proposed_routes = (
        lru_cache(max(16, _CACHED_CELLS // len(graph.nodes)))(partial(graph.from_nodes, limit=reach))
        for graph in (truth, proposal)
    )
    found = total = excess = 0
    for index in range(roots.size):
        true = _Side(route_tree(truth, roots.select(slice(index, index + 1)), reach, tolerance), true_routes, tolerance)
        weights = true.tree.leaves_below(radius)
        total += sum(weights[1:])
        if snapped.found[index]:
            tree = route_tree(proposal, snapped.select(slice(index, index + 1)), reach, tolerance)
            proposed = _Side(tree, proposed_routes, tolerance)
            _register(true, proposed)
            found += sum(
                weight
                for node, weight in enumerate(weights)
                if node != ROOT and weight and (node in true.partners or true.passes_through(node, proposed))
            )
            excess += _excess(proposed, true, radius)
    if not total:  # nothing forks or ends within the radius, so all that can be missed is the road at the roots
        found, total = int(snapped.found.sum()), roots.size
    whole = total + excess
    return Diadem(found / whole, (total - found) / whole, excess / whole)


@dataclass
class _Side:
    """One of the two trees, and what is known of its nodes' counterparts in the other."""

    tree: RouteTree
    routes_from: Callable[[int], np.ndarray]
    tolerance: float
    near: list[list[int]] = field(default_factory=list)  # nearest first
    partners: dict[int, int] = field(default_factory=lambda: {ROOT: ROOT})

    def look_at(self, other: _Side) -> None:
        own, theirs = (np.array(side.tree.points).view(float).reshape(-1, 2) for side in (self, other))
        self.near = [[ROOT]]
        for point, found in zip(
            self.tree.points[1:], KDTree(theirs).query_ball_point(own[1:], self.tolerance + 1e-6), strict=True
        ):
            ranked = sorted((abs(other.tree.points[node] - point), node) for node in found if node != ROOT)
            self.near.append([node for _, node in ranked])

    def free_near(self, node: int, other: _Side) -> list[int]:
        return [candidate for candidate in self.near[node] if candidate not in other.partners]

    def route(self, upper: int, lower: int) -> float:
        """Through the whole network: of two ways round a block that are about as long, either tree may take either."""
        if upper == ROOT:
            return self.tree.travel[lower]
        if self.tree.travel[upper] > self.tree.travel[lower] + self.tolerance:
            return np.inf
        return float(self.routes_from(self.tree.nodes[upper])[self.tree.nodes[lower]])

    def branches_above(self, node: int) -> Iterator[tuple[int, int]]:
        """Each ancestor, with its child on the way to `node`."""
        while node != ROOT:
            yield self.tree.parents[node], node
            node = self.tree.parents[node]

    def agrees(self, branch: int, lower: int, other: _Side, their_upper: int, their_lower: int) -> bool:
        """Whether the path from the parent of `branch` down to `lower` is as long as the other side's."""
        tree, upper = self.tree, self.tree.parents[branch]
        expected, found = tree.travel[lower] - tree.travel[upper], other.route(their_upper, their_lower)
        if max(expected, found) < self.tolerance:
            return True
        # An end that lies a little along the path is within the tolerance, and must not count as an error of length.
        for own, theirs, inward in (
            (upper, their_upper, tree.departures[branch]),
            (lower, their_lower, tree.approaches[lower]),
        ):
            found += abs(tree.points[own] - inward) - abs(other.tree.points[theirs] - inward)
        return abs(found - expected) <= _LENGTH_ERROR * expected

    def joined_alike(self, node: int, other: _Side, candidate: int) -> bool:
        """Judged by the first ancestor that has a counterpart on the way to the candidate."""
        travel = other.tree.travel
        for upper, branch in self.branches_above(node):
            uppers = [theirs for theirs in self.near[upper] if theirs != candidate]
            if any(self.agrees(branch, node, other, theirs, candidate) for theirs in uppers):
                return True
            if any(travel[theirs] + other.route(theirs, candidate) <= travel[candidate] + 1e-6 for theirs in uppers):
                return False
        return False

    def passes_through(self, node: int, other: _Side) -> bool:
        """A continuation: the other side lacks this fork, but has a path from above it to below it."""
        upper, branch = next(pair for pair in self.branches_above(node) if pair[0] in self.partners)
        waiting = list(self.tree.children[node])
        while waiting:
            lower = waiting.pop()
            candidates = [self.partners[lower]] if lower in self.partners else self.near[lower]
            if any(self.agrees(branch, lower, other, self.partners[upper], theirs) for theirs in candidates):
                return True
            if lower not in self.partners:
                waiting += self.tree.children[lower]
        return False


def _register(true: _Side, proposed: _Side) -> None:
    """Pair nodes one to one, from the root outward."""
    true.look_at(proposed)
    proposed.look_at(true)
    for node in range(1, len(true.near)):
        for candidate in true.free_near(node, proposed):
            if true.joined_alike(node, proposed, candidate):
                true.partners[node], proposed.partners[candidate] = candidate, node
                break


def _excess(proposed: _Side, true: _Side, radius: float) -> int:
    """The weight of tips that stand for nothing true, and of the forks that lead only to such tips."""
    tree, weight = proposed.tree, 0
    false_tips = [0] * len(tree.nodes)
    for node in range(len(tree.nodes) - 1, ROOT, -1):
        if tree.travel[node] > radius or node in proposed.partners or proposed.free_near(node, true):
            continue
        if not tree.children[node]:
            # A tip on a true fork merely ends in the wrong place, which has already cost the true tip's weight.
            false_tips[node] = int(tree.parents[node] not in proposed.partners)
        elif not false_tips[node] or proposed.passes_through(node, true):
            continue
        weight += false_tips[node]
        false_tips[tree.parents[node]] += false_tips[node]
    return weight
