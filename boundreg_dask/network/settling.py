"""Settling the pieces of line in one square of a scene: what is whole there is numbered, and the rest is its rim."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import shapely

from boundreg_dask.geometry.area import Area
from boundreg_dask.network.joining import Edge, End, join_pieces, joined_so_far
from boundreg_dask.network.tidying import without_short
from boundreg_dask.vectors.geopackage import Table


class Node(NamedTuple):
    number: int
    point: np.ndarray
    degree: int
    crossing: bool


class Settled(NamedTuple):
    edges: list[Edge]  # their ends lie exactly on their nodes, and carry those nodes' numbers
    nodes: list[Node]
    rim: list[Edge]


def settle(
    pieces: Iterable[Edge],
    first_number: int,
    last: bool,
    finish: Callable[[Iterator[Edge]], Iterator[Edge]],
    kept: Area,
    min_length: float = 0,
) -> Settled:
    """A node is numbered in the smallest square that holds an end of each of its edges.

    `finish` takes the whole edges, and drops what lies outside the `kept` area. The `last` square has no rim.
    """
    nodes: dict[int, Node] = {}

    def numbered(edge: Edge, which: Callable[[End, np.ndarray], bool] | None = None) -> Edge:
        points, ends = edge.points.copy(), [edge.start, edge.end]
        for index in (0, -1):
            if not (end := ends[index]).node and (which is None or which(end, points[index])):
                if node := nodes.get(end.key):
                    points[index] = node.point
                else:
                    node = nodes[end.key] = Node(first_number + len(nodes), points[index], end.degree, end.crossing)
                ends[index] = End(end.key, end.degree, end.crossing, node.number, *end[4:])
        return Edge(points, ends[0], ends[1], *edge[3:])

    closed, unclosed = (list(join_pieces([pieces])), []) if last else joined_so_far(pieces)
    undecided: set[int] = set()
    if min_length:
        closed, unclosed, undecided = without_short(closed, unclosed, min_length, last)
    seen = Counter(end.key for edge in closed + unclosed for end in (edge.start, edge.end))

    def outside(point: np.ndarray) -> bool:
        return kept.geometry is not None and not shapely.intersects_xy(kept.geometry, *point)

    def complete(end: End) -> bool:
        return seen[end.key] >= end.degree and end.key not in undecided

    def ready(edge: Edge, end: End, index: int) -> bool:
        return bool(end.node) or complete(end) or (outside(edge.points[index]) and end.key not in undecided)

    whole: list[Edge] = []
    rim: list[Edge] = []
    for edge in closed:
        (whole if last or (ready(edge, edge.start, 0) and ready(edge, edge.end, -1)) else rim).append(edge)
    edges = [numbered(edge) for edge in finish(iter(whole))]
    rim = [numbered(edge, lambda end, point: complete(end) and not outside(point)) for edge in rim + unclosed]
    return Settled(edges, list(nodes.values()), rim)


def linestrings(edges: list[Edge], placed: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
    if not edges:
        return np.empty(0, object)
    owners = np.repeat(np.arange(len(edges)), [len(edge.points) for edge in edges])
    return shapely.linestrings(placed(np.concatenate([edge.points for edge in edges])), indices=owners)


def gap_table(edges: list[Edge]) -> tuple[np.ndarray, np.ndarray]:
    """The edge of each gap, and its span."""
    owners = np.repeat(np.arange(len(edges)), [len(edge.gaps) for edge in edges])
    return owners, np.array([gap for edge in edges for gap in edge.gaps], float).reshape(-1, 2)


def gaps_by_edge(owners: np.ndarray, spans: np.ndarray, count: int) -> list[tuple[tuple[float, float], ...]]:
    gaps: list[tuple[tuple[float, float], ...]] = [()] * count
    for owner, (first, last) in zip(owners.tolist(), spans.tolist(), strict=True):
        gaps[owner] += ((first, last),)
    return gaps


def edge_table(edges: list[Edge]) -> Table:
    """Edges as arrays, which can be stored and sent."""
    gap_owners, gaps = gap_table(edges)
    return {
        "points": np.concatenate([np.empty((0, 2)), *(edge.points for edge in edges)]),
        "counts": np.array([len(edge.points) for edge in edges], np.int64),
        "ends": np.array([(edge.start, edge.end) for edge in edges], np.int64),
        "figures": np.array([(edge.length, edge.confidence, edge.width) for edge in edges], float),
        "gap_owners": gap_owners,
        "gaps": gaps,
    }


def edges_of(table: Table) -> Iterator[Edge]:
    points = np.split(table["points"], np.cumsum(table["counts"]))[:-1]
    gaps = gaps_by_edge(table["gap_owners"], table["gaps"], len(points))
    rows = zip(points, table["ends"].tolist(), table["figures"].tolist(), gaps, strict=True)
    for own, (start, end), (length, confidence, width), spans in rows:
        yield Edge(own, End(*start), End(*end), length, confidence, width, spans)
