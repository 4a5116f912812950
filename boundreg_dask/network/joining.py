"""Joining pieces of line from many blocks into whole edges."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np


class End(NamedTuple):
    key: int  # the same in every block that sees this place
    degree: int  # 2 where the line goes on in another piece
    crossing: bool = False  # two roads go straight through, so one may in fact pass over the other
    node: int = 0  # its number, once it has one
    pruned: bool = False  # its short dead ends have been dropped, and `degree` is what is left
    lasting: bool = False  # none of its edges will be dropped as short


class Edge(NamedTuple):
    points: np.ndarray
    start: End
    end: End
    length: float
    confidence: float
    width: float = 0.0
    gaps: tuple[tuple[float, float], ...] = ()  # the bridged stretches, in metres from the start

    def reversed(self) -> "Edge":
        gaps = tuple((self.length - last, self.length - first) for first, last in self.gaps[::-1])
        return self._replace(points=self.points[::-1], start=self.end, end=self.start, gaps=gaps)

    def followed_by(self, other: "Edge") -> "Edge":
        length = self.length + other.length
        share = other.length / max(length, 1e-12)
        confidence, width = (
            self.confidence + share * (other.confidence - self.confidence),
            self.width + share * (other.width - self.width),
        )
        points = np.concatenate([self.points, other.points[1:]])
        before, after = self.gaps, tuple((self.length + first, self.length + last) for first, last in other.gaps)
        if before and after and after[0][0] - before[-1][1] < 1e-6:  # one gap, which the border between them cut
            before, after = before[:-1], ((before[-1][0], after[0][1]), *after[1:])
        return Edge(points, self.start, other.end, length, confidence, width, before + after)


def join_pieces(blocks: Iterable[Iterable[Edge]]) -> Iterator[Edge]:
    closed, unclosed = joined_so_far(chain.from_iterable(blocks))
    yield from closed
    for edge in unclosed:  # two blocks may disagree about a tangle wider than their halo; the line ends at the border
        start, end = (one._replace(degree=1) if one.degree == 2 else one for one in (edge.start, edge.end))
        yield edge._replace(start=start, end=end)


def joined_so_far(pieces: Iterable[Edge]) -> tuple[list[Edge], list[Edge]]:
    """The whole edges, in the order of their last pieces, and those that go on in a piece that is not among these."""
    waiting: dict[int, Edge] = {}

    def take(key: int) -> Edge:
        """The waiting piece with an end at `key`, turned to end there."""
        piece = waiting.pop(key)
        piece = piece if piece.end.key == key else piece.reversed()
        if piece.start.degree == 2:
            del waiting[piece.start.key]
        return piece

    closed = []
    for edge in pieces:
        if edge.start.degree == 2 and edge.start.key in waiting:
            edge = take(edge.start.key).followed_by(edge)
        if edge.end.degree == 2 and edge.end.key in waiting:
            edge = edge.followed_by(take(edge.end.key).reversed())
        open_ends = [end.key for end in (edge.start, edge.end) if end.degree == 2]
        if edge.start.key == edge.end.key:
            closed.append(edge._replace(points=np.concatenate([edge.points[:-1], edge.points[:1]])))
        elif open_ends:
            waiting.update(dict.fromkeys(open_ends, edge))
        else:
            closed.append(edge)
    return closed, [take(key) for key in list(waiting) if key in waiting]
