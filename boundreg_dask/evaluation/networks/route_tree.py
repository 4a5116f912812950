"""A network seen as a tree: the shortest routes from one place to the nodes around it."""

from typing import NamedTuple

import numpy as np

from boundreg_dask.evaluation.road_graph import Places, RoadGraph

ROOT = 0
_SAME = 1e-6  # metres


class RouteTree(NamedTuple):
    """Lists with an entry for each node, the root first and every parent before its children. Points are x + iy."""

    nodes: list[int]  # the graph's number for it; -1 for the root
    parents: list[int]
    children: list[list[int]]
    travel: list[float]
    points: list[complex]
    departures: list[complex]  # on the branch that leads to the node, a short way from its beginning
    approaches: list[complex]  # and a short way from its end

    def leaves_below(self, radius: float) -> list[int]:
        """For the tree cut back to `radius`. A leaf counts itself, and what is cut off counts nothing."""
        leaves = [0] * len(self.nodes)
        for node in range(len(leaves) - 1, ROOT, -1):
            if self.travel[node] <= radius:
                leaves[node] = leaves[node] or 1
                leaves[self.parents[node]] += leaves[node]
        return leaves


def route_tree(graph: RoadGraph, root: Places, reach: float, short_way: float) -> RouteTree:
    """`root` is one place. Each loop is opened by leaving out the edge that no shortest route uses."""
    travel = graph.to_nodes(root, reach)[0]
    edges, sides = np.nonzero((np.isfinite(travel) & (travel > _SAME))[graph.ends])
    nodes, parents = graph.ends[edges, sides], graph.ends[edges, 1 - sides]
    begins, finishes = (1 - sides) * graph.lengths[edges], sides * graph.lengths[edges]
    from_root = edges == root.edges[0]
    begins[from_root] = root.offsets[0]
    spans = np.abs(finishes - begins)
    on_route = np.flatnonzero(np.where(from_root, 0, travel[parents]) + spans <= travel[nodes] + _SAME)
    chosen = on_route[np.unique(nodes[on_route], return_index=True)[1]]
    chosen = chosen[np.argsort(travel[nodes[chosen]], kind="stable")]

    numbers = np.full(len(graph.nodes), ROOT)  # a node that the root stands on is the root
    numbers[nodes[chosen]] = np.arange(len(chosen)) + 1
    above = [-1, *np.where(from_root[chosen], ROOT, numbers[parents[chosen]]).tolist()]
    children: list[list[int]] = [[] for _ in above]
    for node, parent in enumerate(above[1:], 1):
        children[parent].append(node)

    def points_at(offsets: np.ndarray) -> list[complex]:
        places = Places(np.r_[root.edges, edges[chosen]], np.r_[root.offsets, offsets[chosen]])
        return (graph.coordinates(places) @ [1, 1j]).tolist()

    step = np.sign(finishes - begins) * np.minimum(short_way, spans)
    return RouteTree(
        [-1, *nodes[chosen].tolist()],
        above,
        children,
        [0.0, *travel[nodes[chosen]].tolist()],
        points_at(finishes),
        points_at(begins + step),
        points_at(finishes - step),
    )
