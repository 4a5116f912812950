"""Cutting whole edges to an area."""

from collections.abc import Iterator
from itertools import count, islice

import numpy as np
import shapely

from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.network.joining import Edge, End, join_pieces
from boundreg_dask.network.settling import linestrings

_BATCH = 5000


def cut_edges(edges: Iterator[Edge], area: Area, base: Grid) -> Iterator[Edge]:
    """What lies in the area. A line that leaves it ends there, at a node of its own."""
    if area.geometry is None:
        return edges
    return join_pieces(_pieces_in(area, edges, base))  # a ring may be cut beside its node


def _pieces_in(area: Area, edges: Iterator[Edge], base: Grid) -> Iterator[list[Edge]]:
    new_ends = (End(key, 1) for key in count(-1, -1))  # no pixel has such a key
    shapely.prepare(area.geometry)
    while batch := list(islice(edges, _BATCH)):
        lines = linestrings(batch)
        inside, touching = shapely.covers(area.geometry, lines), shapely.intersects(area.geometry, lines)
        for index in np.flatnonzero(touching):
            yield [batch[index]] if inside[index] else _cut(batch[index], area, base, new_ends)


def _cut(edge: Edge, area: Area, base: Grid, new_ends: Iterator[End]) -> list[Edge]:
    whole = linestrings([edge])
    pieces, own_ends = area.cut(whole), {tuple(edge.points[0]): edge.start, tuple(edge.points[-1]): edge.end}
    lengths = edge.length * base.lengths(pieces) / base.lengths(whole)
    # By its middle, since an end on a ring's node has two places along it.
    middles = shapely.line_interpolate_point(pieces, 0.5, normalized=True)
    offsets = edge.length * shapely.line_locate_point(whole, middles, normalized=True) - lengths / 2
    cut = []
    for piece, length, offset in zip(pieces, lengths.tolist(), offsets.tolist(), strict=True):
        points = shapely.get_coordinates(piece)
        start, end = (own_ends.get(tuple(point)) or next(new_ends) for point in points[[0, -1]])
        spans = ((max(first - offset, 0), min(last - offset, length)) for first, last in edge.gaps)
        gaps = tuple((first, last) for first, last in spans if last - first > 0.01)
        cut.append(edge._replace(points=points, start=start, end=end, length=length, gaps=gaps))
    return cut
