"""Joining pieces of line from many blocks into whole edges, while holding only those that are still open."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np


class End(NamedTuple):
    key: int  # the same in every block that sees this place
    degree: int  # 2 where the line goes on in another piece


class Edge(NamedTuple):
    points: np.ndarray
    start: End
    end: End
    length: float
    confidence: float
    width: float = 0.0
    bridged: bool = False

    def reversed(self) -> "Edge":
        return self._replace(points=self.points[::-1], start=self.end, end=self.start)

    def followed_by(self, other: "Edge") -> "Edge":
        length = self.length + other.length
        share = other.length / max(length, 1e-12)
        confidence, width = (
            self.confidence + share * (other.confidence - self.confidence),
            self.width + share * (other.width - self.width),
        )
        points = np.concatenate([self.points, other.points[1:]])
        return Edge(points, self.start, other.end, length, confidence, width, self.bridged or other.bridged)


def join_pieces(blocks: Iterable[list[Edge]]) -> Iterator[Edge]:
    waiting: dict[int, Edge] = {}

    def take(key: int) -> Edge:
        """The waiting piece with an end at `key`, turned to end there."""
        piece = waiting.pop(key)
        piece = piece if piece.end.key == key else piece.reversed()
        if piece.start.degree == 2:
            del waiting[piece.start.key]
        return piece

    for pieces in blocks:
        for edge in pieces:
            if edge.start.degree == 2 and edge.start.key in waiting:
                edge = take(edge.start.key).followed_by(edge)
            if edge.end.degree == 2 and edge.end.key in waiting:
                edge = edge.followed_by(take(edge.end.key).reversed())
            open_ends = [end.key for end in (edge.start, edge.end) if end.degree == 2]
            if edge.start.key == edge.end.key:
                yield edge._replace(points=np.concatenate([edge.points[:-1], edge.points[:1]]))
            elif open_ends:
                waiting.update(dict.fromkeys(open_ends, edge))
            else:
                yield edge
    while waiting:  # two blocks may disagree about a tangle wider than their halo; the line then ends at the border
        edge = take(next(iter(waiting)))
        start, end = (End(key, 1 if degree == 2 else degree) for key, degree in (edge.start, edge.end))
        yield edge._replace(start=start, end=end)


class Node(NamedTuple):
    number: int
    point: np.ndarray
    degree: int


class NodeNumbers:
    """Numbers nodes as their edges arrive, and forgets each once its last edge has come."""

    def __init__(self) -> None:
        self.count = 0
        self._open: dict[int, tuple[Node, int]] = {}

    def attach(self, edge: Edge, new_nodes: list[Node]) -> tuple[Edge, int, int]:
        """The edge with its ends exactly on its nodes, and their numbers. Nodes not seen before go to `new_nodes`."""
        points, numbers = edge.points.copy(), []
        for index, end in ((0, edge.start), (-1, edge.end)):
            if end.key in self._open:
                node, missing = self._open.pop(end.key)
            else:
                self.count += 1
                node, missing = Node(self.count, points[index].copy(), end.degree), end.degree
                new_nodes.append(node)
            if missing > 1:
                self._open[end.key] = node, missing - 1
            points[index] = node.point
            numbers.append(node.number)
        return edge._replace(points=points), numbers[0], numbers[1]
