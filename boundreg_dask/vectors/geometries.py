"""A user's lines and polygons, and where they lie on an image."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyproj
import shapely

from boundreg_dask.errors import InputError
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.grid import Grid, same_crs
from boundreg_dask.storage.paths import is_path, locate
from boundreg_dask.vectors.vector_files import read_features
from boundreg_dask.vectors.vector_query import EVERYTHING, VectorQuery

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Vectors:
    name: str
    geometries: np.ndarray  # single lines and polygons
    widths: np.ndarray  # metres; NaN where unknown
    crs: str | None

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.geometries)

    def on(self, grid: Grid, margin: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """The geometries within `margin` pixels of a grid, in its pixel coordinates, and their widths."""
        box = shapely.box(*grid.window.grow(int(margin)).box)
        (west, south, east, north), projection = (
            grid.geometry_to_map(box).bounds,
            projection_onto(grid, self.crs, self.name),
        )
        if projection:
            west, south, east, north = projection.transform_bounds(west, south, east, north, direction="INVERSE")
        spans = [(west, 180), (-180, east)] if west > east else [(west, east)]  # across the antimeridian
        found = [self._around(left, south, right, north) for left, right in spans]
        geometries, widths = map(np.concatenate, zip(*found, strict=True))
        if projection:  # a long straight segment bends in another CRS
            step = sum(right - left for left, right in spans) / 16
            geometries = shapely.segmentize(geometries, max(step, shapely.length(geometries).max(initial=0) / 1e4))
            geometries = shapely.transform(geometries, projection.transform, interleaved=False)
        geometries = grid.geometry_to_pixels(geometries)
        near = np.isfinite(shapely.bounds(geometries)).all(axis=1)
        near[near] = shapely.intersects(geometries[near], box)
        return geometries[near], widths[near]

    def _around(self, west: float, south: float, east: float, north: float) -> tuple[np.ndarray, np.ndarray]:
        """What touches a box, cut off well beyond it: the far side of a continent has no place in a local CRS."""
        chosen = np.sort(self._tree.query(shapely.box(west, south, east, north)))
        geometries, spare = self.geometries[chosen], 2 * max(east - west, north - south)
        limits = west - spare, south - spare, east + spare, north + spare
        bounds = shapely.bounds(geometries)
        far = ((bounds[:, :2] < limits[:2]) | (bounds[:, 2:] > limits[2:])).any(axis=1)
        if not far.any():
            return geometries, self.widths[chosen]
        # Intersecting would join a line where it bridges itself, and clipping can leave a polygon invalid.
        lines = shapely.get_dimensions(geometries) == 1
        geometries[far & ~lines] = shapely.intersection(geometries[far & ~lines], shapely.box(*limits))
        geometries[far & lines] = shapely.clip_by_rect(geometries[far & lines], *limits)
        parts, owners = shapely.get_parts(geometries, return_index=True)
        alike = shapely.get_dimensions(parts) == np.where(lines, 1, 2)[owners]
        return parts[alike], self.widths[chosen][owners[alike]]

    def missing(self, name: str, grid: Grid) -> InputError:
        """The error for vectors that lie nowhere on an image."""
        bounds = tuple(shapely.total_bounds(self.geometries))
        own = f"{extent_text(bounds)} ({Grid((1, 1), crs=self.crs).describe_crs() or 'no CRS'})"
        if projection := projection_onto(grid, self.crs, self.name):
            own += f", which in the image's CRS is {extent_text(projection.transform_bounds(*bounds))}"
        return missed(self.name, own, name, grid)


def projection_onto(grid: Grid, crs: str | None, name: str) -> pyproj.Transformer | None:
    """From the CRS of the vectors of this name. Where either side has none, their coordinates are taken to be alike."""
    if not crs or not grid.crs or same_crs(crs, grid.crs):
        return None
    try:
        return pyproj.Transformer.from_crs(crs, grid.crs, always_xy=True)
    except pyproj.exceptions.ProjError as error:
        raise InputError(f"{name} cannot be brought to the image's CRS ({error}). Save it in that CRS.") from None


def believable_crs(crs: str | None, bounds: Any, name: str) -> str | None:
    """A GeoJSON file that states no CRS claims degrees, whatever it holds."""
    if crs and pyproj.CRS(crs).is_geographic and np.abs(bounds).max() > 360:
        log.warning("%s claims degrees but cannot be in them; its coordinates are taken to be the image's.", name)
        return None
    return crs


def extent_text(bounds: Any) -> str:
    return " ".join(f"{float(edge):.9g}" for edge in bounds)


def missed(what: str, extent: str, image: str, grid: Grid) -> InputError:
    return InputError(
        f"{what} does not overlap {image}. Its extent (W S E N) is {extent}; the image's is "
        f"{extent_text(grid.footprint.bounds)} ({grid.describe_crs() or 'no CRS'}). "
        "Check that both are of the same place, and each one's CRS."
    )


def read_vectors(vectors: Any, query: VectorQuery = EVERYTHING, *, only_polygons: bool = False) -> Vectors:
    """From a file, a GeoDataFrame or GeoSeries, or one shapely geometry in the image's CRS."""
    if is_path(vectors):
        name = str(locate(vectors))
        geometries, fields, crs = read_features(locate(vectors), query, only_polygons)
    elif query.layer or query.where:
        raise InputError("`layer` and `where` choose from a file. Filter a GeoDataFrame before passing it.")
    elif isinstance(vectors, shapely.Geometry):
        name, geometries, fields, crs = "the geometry", np.array([vectors]), {}, None
    else:
        name, geometries, fields = "the GeoDataFrame", np.asarray(vectors.geometry), vectors
        crs = vectors.crs and vectors.crs.to_wkt()
    widths = np.full(len(geometries), np.nan) if query.width_field is None else _widths(name, fields, query.width_field)
    if blank := int(shapely.is_missing(geometries).sum()):
        log.warning("%s: %d of %d features have no readable geometry and are left out.", name, blank, len(geometries))
    geometries = shapely.force_2d(geometries)
    polygons = shapely.get_dimensions(geometries) == 2
    geometries[polygons] = shapely.make_valid(geometries[polygons], method="structure", keep_collapsed=False)
    for _ in range(2):  # a collection may hold multi-geometries
        geometries, owners = shapely.get_parts(geometries, return_index=True)
        widths = widths[owners]
    drawn = (shapely.area if only_polygons else shapely.length)(geometries) > 0
    geometries, widths = geometries[drawn], widths[drawn]
    crs = believable_crs(crs, shapely.total_bounds(geometries), name) if len(geometries) else crs
    return Vectors(name, geometries, widths, crs)


def _widths(name: str, fields: Any, field: str) -> np.ndarray:
    import pandas

    if field not in fields:
        raise InputError(f"{name} has no field {field}. Give --width-field one of: {', '.join(map(str, fields))}.")
    given = pandas.Series(np.asarray(fields[field]))
    text = given.astype("string").str.strip().str.removesuffix("m").str.strip().replace("", None)
    widths = pandas.to_numeric(text.str.replace(r"^(\d+),(\d\d?)$", r"\1.\2", regex=True), errors="coerce")
    if (unread := (widths.isna() | widths.isin([np.inf, -np.inf])) & text.notna()).any():
        raise InputError(
            f"{name}: {field} holds {given[unread].iloc[0]!r}, which is not a width in metres. Correct it."
        )
    return widths.to_numpy(float, na_value=np.nan)


def read_aoi(aoi: Any) -> Vectors:
    vectors = read_vectors(aoi, only_polygons=True)
    if not len(vectors.geometries):
        raise InputError(f"{vectors.name} holds no polygons. --aoi takes the outline of an area.")
    return vectors


def area_on(aoi: Vectors | None, grid: Grid) -> Area:
    return Area() if aoi is None else Area(shapely.union_all(shapely.make_valid(aoi.on(grid)[0])))
