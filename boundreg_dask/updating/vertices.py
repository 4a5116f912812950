"""The vertices of many lines as one array, on which a place is a vertex's number plus a share of the next segment."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

LINE_TYPES = (shapely.GeometryType.LINESTRING, shapely.GeometryType.MULTILINESTRING)


def parsed(shapes: Sequence[bytes | None]) -> np.ndarray:
    """With None for what is no geometry, such as a line of one point."""
    return shapely.from_wkb(np.array(shapes, object), on_invalid="ignore")


class Vertices(NamedTuple):
    coordinates: np.ndarray  # x, y, z and m, with NaN for those that a line lacks
    parts: np.ndarray  # the number of each one's part, counted over all the features
    features: np.ndarray

    @classmethod
    def of(cls, geometries: np.ndarray) -> Vertices:
        lines = np.flatnonzero(np.isin(shapely.get_type_id(geometries), LINE_TYPES))
        parts, features = shapely.get_parts(geometries[lines], return_index=True)
        coordinates, owners = shapely.get_coordinates(parts, include_z=True, return_index=True, include_m=True)
        return cls(coordinates, owners, lines[features[owners]])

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

    def chosen(self, which: np.ndarray | slice) -> Vertices:
        return Vertices(*(column[which] for column in self))


def divided(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For things that are each cut into so many pieces: each piece's thing, and how many pieces come before it."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]


def line_wkb(parts: Sequence[np.ndarray], multiple: bool, has_z: bool, has_m: bool) -> bytes:
    """From rows of x, y, z and m. Shapely cannot make a line with measures, which road authorities' layers have."""
    kind, axes = 1000 * has_z + 2000 * has_m, [True, True, has_z, has_m]
    head = struct.pack("<BII", 1, kind + 5, len(parts)) if multiple else b""
    return head + b"".join(
        struct.pack("<BII", 1, kind + 2, len(part)) + part[:, axes].astype("<f8").tobytes() for part in parts
    )
