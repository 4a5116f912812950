"""The vertices of many lines as one array, on which a place is a vertex's number plus a share of the next segment."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import shapely

_LINE = shapely.GeometryType.LINESTRING
_GROUPS = (shapely.GeometryType.MULTILINESTRING, shapely.GeometryType.GEOMETRYCOLLECTION)


def lines_in(geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The single lines, and the geometry of each. Clipping a layer leaves some in collections, beside points."""
    parts, owners = geometries, np.arange(len(geometries))
    while np.isin(shapely.get_type_id(parts), _GROUPS).any():
        parts, within = shapely.get_parts(parts, return_index=True)
        owners = owners[within]
    is_line = (shapely.get_type_id(parts) == _LINE) & ~shapely.is_empty(parts)
    return parts[is_line], owners[is_line]


class Vertices(NamedTuple):
    coordinates: np.ndarray  # x, y, z and m, with NaN for those that a line lacks
    parts: np.ndarray  # the number of each one's part, counted over all the features
    features: np.ndarray

    @classmethod
    def of(cls, geometries: np.ndarray) -> Vertices:
        lines, features = lines_in(geometries)
        coordinates, parts = shapely.get_coordinates(lines, include_z=True, return_index=True, include_m=True)
        return cls(coordinates, parts, features[parts])

    @property
    def segments(self) -> np.ndarray:
        """The vertices at which one starts."""
        return np.flatnonzero(self.parts[:-1] == self.parts[1:])

    def at(self, places: np.ndarray) -> Vertices:
        """A whole number gives that very vertex."""
        before, after = np.floor(places).astype(int), np.ceil(places).astype(int)
        first, shares = self.coordinates[before], (places - before)[:, None]
        coordinates = np.where(shares > 0, first + shares * (self.coordinates[after] - first), first)
        return Vertices(coordinates, self.parts[before], self.features[before])

    def places_of(self, points: np.ndarray, before: np.ndarray) -> np.ndarray:
        """Of (x, y) points, each of which is a vertex `before` or lies on the segment after it."""
        places, offsets = before.astype(float), points - self.coordinates[before, :2]
        between = offsets.any(axis=1)
        spans = self.coordinates[before[between] + 1, :2] - self.coordinates[before[between], :2]
        places[between] += (offsets[between] * spans).sum(axis=1) / (spans**2).sum(axis=1)
        return places

    def spans(self) -> np.ndarray:
        """The length of the segment that starts at each vertex, or 0."""
        spans = np.zeros(len(self.parts))
        spans[self.segments] = np.linalg.norm(np.diff(self.coordinates[:, :2], axis=0)[self.segments], axis=1)
        return np.nan_to_num(spans, posinf=0)

    def chosen(self, which: np.ndarray | slice) -> Vertices:
        return Vertices(*(column[which] for column in self))


def divided(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For things that are each cut into so many pieces: each piece's thing, and how many pieces come before it."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
