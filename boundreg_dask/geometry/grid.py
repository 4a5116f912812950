"""A raster's shape, transform and CRS as one value, and what its pixels measure on the ground."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyproj
import shapely
from affine import Affine

from boundreg_dask.geometry.windows import Window

IDENTITY = Affine.identity()
STATED = "metres_per_unit"  # an attribute: a stated pixel size, in a form that survives thinning the array


@dataclass(frozen=True)
class Grid:
    shape: tuple[int, int]
    transform: Affine = IDENTITY
    crs: str | None = None  # WKT
    stated_metres: tuple[float, float] | None = None  # a pixel's height and width, where they override the CRS

    @property
    def window(self) -> Window:
        return Window.of_shape(self.shape)

    @property
    def placed(self) -> bool:
        return self.transform != IDENTITY

    @property
    def footprint(self) -> shapely.Polygon:
        return self.geometry_to_map(shapely.box(*self.window.box))

    def to_map(self, points: np.ndarray) -> np.ndarray:
        """From (x, y) in pixels, counted from the outer corner of the first, to the CRS."""
        return _applied(self.transform, points)

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        return _applied(~self.transform, points)

    def geometry_to_map(self, geometry: Any) -> Any:
        return shapely.transform(geometry, self.to_map)

    def geometry_to_pixels(self, geometry: Any) -> Any:
        return shapely.transform(geometry, self.to_pixels)

    def metres_between(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Ground distances between (x, y) pixel positions. With no CRS, the transform's unit counts as a metre."""
        if self.stated_metres:
            return np.hypot(*((ends - starts) * self.stated_metres[::-1]).T)
        starts, ends = self.to_map(starts), self.to_map(ends)
        unit, geod, to_degrees = _geodesy(self.crs)
        if geod is None:
            return np.hypot(*(ends - starts).T) * unit
        return np.asarray(geod.inv(*to_degrees(*starts.T.tolist()), *to_degrees(*ends.T.tolist()))[2])

    @property
    def centre(self) -> np.ndarray:
        """As an array of one (x, y) position."""
        return np.array([self.shape[::-1]]) / 2

    def pixel_metres(self) -> tuple[float, float]:
        """A pixel's height and width on the ground, at the centre. They change across a grid of many degrees."""
        height, width = self.pixel_metres_at(self.centre)[0]
        return float(height), float(width)

    def pixel_metres_at(self, points: np.ndarray) -> np.ndarray:
        """A pixel's height and width on the ground, as a row for each (x, y) position."""
        return np.column_stack([self._metres_across(points, step) for step in ((0, 1), (1, 0))])

    def pixel_areas_at(self, points: np.ndarray) -> np.ndarray:
        """In square metres. A pixel's corners need not be right angles on the ground."""
        height, width, diagonal = (self._metres_across(points, step) for step in ((0, 1), (1, 0), (1, 1)))
        return np.sqrt((height * width) ** 2 - ((diagonal**2 - height**2 - width**2) / 2) ** 2)

    def _metres_across(self, points: np.ndarray, step: tuple[int, int]) -> np.ndarray:
        half = np.divide(step, 2)
        return self.metres_between(points - half, points + half)

    def lengths(self, lines: np.ndarray) -> np.ndarray:
        """In ground metres, of lines in pixels."""
        points, owners = shapely.get_coordinates(lines, return_index=True)
        joined = owners[:-1] == owners[1:]
        return np.bincount(owners[1:][joined], self.metres_between(points[:-1][joined], points[1:][joined]), len(lines))

    def to_ground(self, points: np.ndarray) -> np.ndarray:
        """From pixels to a plane in metres, on which lengths are true to 0.1% within 500 km of the centre."""
        _, geod, to_degrees = _geodesy(self.crs)
        if self.stated_metres or geod is None:
            return points * self.pixel_metres()[::-1]
        centre, places = (to_degrees(*self.to_map(one).T.tolist()) for one in (self.centre, points))
        azimuths, _, metres = geod.inv(*(degrees * len(points) for degrees in centre), *places)
        return np.column_stack([np.sin(np.radians(azimuths)) * metres, -np.cos(np.radians(azimuths)) * metres])

    def part(self, window: Window) -> Grid:
        return replace(self, shape=window.shape, transform=self.transform @ Affine.translation(window.left, window.top))

    def coarsened(self, rows: float, columns: float) -> Grid:
        """The grid with the same corner whose pixels span so many of this one's."""
        stated = self.stated_metres and (self.stated_metres[0] * rows, self.stated_metres[1] * columns)
        height, width = self.window.scale(1 / rows, 1 / columns).shape
        return Grid((max(height, 1), max(width, 1)), self.transform @ Affine.scale(columns, rows), self.crs, stated)

    def window_of(self, other: Grid) -> Window:
        """The pixels of this grid that another in the same CRS covers."""
        return Window.around(*self.geometry_to_pixels(other.footprint).bounds)

    def describe_crs(self) -> str | None:
        if not self.crs:
            return None
        crs = pyproj.CRS(self.crs)
        return ":".join(crs.to_authority(min_confidence=90) or [crs.name])

    def to_json(self) -> dict[str, Any]:
        transform = list(self.transform)[:6]
        return {"shape": list(self.shape), "transform": transform, "crs": self.crs, "stated_metres": self.stated_metres}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Grid:
        stated = fields["stated_metres"]
        return cls(tuple(fields["shape"]), Affine(*fields["transform"]), fields["crs"], stated and tuple(stated))


def middles(geometries: np.ndarray) -> np.ndarray:
    """The (x, y) of each one's centroid."""
    return shapely.get_coordinates(shapely.centroid(geometries))


def _applied(transform: Any, points: np.ndarray) -> np.ndarray:
    return np.column_stack(transform @ (points[:, 0], points[:, 1]))


@lru_cache(maxsize=16)
def same_crs(one: str | None, other: str | None) -> bool:
    if one is None or other is None:
        return one == other
    return pyproj.CRS(one).equals(other, ignore_axis_order=True)


@lru_cache(maxsize=16)
def _geodesy(wkt: str | None) -> tuple[float, Any, Any]:
    """The CRS's unit and, if it lies on an ellipsoid, that ellipsoid and the way to its degrees."""
    if wkt is None:
        return 1.0, None, None
    crs = pyproj.CRS(wkt)
    if crs.geodetic_crs is None:
        return crs.axis_info[0].unit_conversion_factor, None, None
    degrees = pyproj.crs.GeographicCRS(datum=crs.geodetic_crs.datum)
    return 1.0, crs.get_geod(), pyproj.Transformer.from_crs(crs, degrees, always_xy=True).transform


def stated_attribute(grid: Grid) -> dict[str, list[float]]:
    return {STATED: np.divide(grid.stated_metres, pixel_units(grid.transform)).tolist()} if grid.stated_metres else {}


def pixel_units(transform: Affine) -> tuple[float, float]:
    return np.hypot(transform.b, transform.e), np.hypot(transform.a, transform.d)
