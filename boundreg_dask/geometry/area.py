"""A region given as polygons in a grid's pixel coordinates."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import rasterio.features
import shapely
from affine import Affine

from boundreg_dask.geometry.windows import Window


def burn(geometries: Any, window: Window, values: Any = None) -> np.ndarray:
    """Rasterize geometries that are in pixel coordinates, as 1 or as their values."""
    shapes = list(zip(geometries, np.ones(len(geometries)) if values is None else values, strict=True))
    if not shapes:
        return np.zeros(window.shape, np.uint8)
    corner = Affine.translation(window.left, window.top)
    return rasterio.features.rasterize(shapes, window.shape, transform=corner, dtype="uint8")


def burn_lines(lines: np.ndarray, window: Window, values: np.ndarray | None = None) -> np.ndarray:
    """In short steps: GDAL draws from pixel to pixel, which puts a long segment up to half a pixel out."""
    near = shapely.clip_by_rect(lines, *window.grow(2).box)
    shown = ~shapely.is_empty(near)
    return burn(shapely.segmentize(near[shown], 2), window, None if values is None else values[shown])


@dataclass(frozen=True)
class Area:
    geometry: Any = None  # None is everywhere

    def scaled(self, rows: float, columns: float, top: float = 0, left: float = 0) -> Area:
        """The same ground on a grid that starts at (top, left) and has so many pixels to each of this one's."""
        if self.geometry is None:
            return self
        return Area(shapely.transform(self.geometry, lambda points: (points - [left, top]) * [columns, rows]))

    def grown(self, margin: float) -> Area:
        return self if self.geometry is None else Area(self.geometry.buffer(margin, join_style="mitre"))

    def __and__(self, other: Area) -> Area:
        if self.geometry is None or other.geometry is None:
            return other if self.geometry is None else self
        return Area(self.geometry & other.geometry)

    def bounds(self, within: Window) -> Window:
        if self.geometry is None:
            return within
        shared = self.geometry & shapely.box(*within.box)
        return Window.around(*shared.bounds).clip(within) if shared.area else Window(0, 0, 0, 0)

    def touches(self, window: Window) -> bool:
        shapely.prepare(self.geometry)
        return self.geometry is None or self.geometry.intersects(shapely.box(*window.box))

    def tiles(self, within: Window, side: int) -> list[Window]:
        return [tile for tile in self.bounds(within).tiles(side) if self.touches(tile)]

    def cut(self, lines: np.ndarray) -> np.ndarray:
        """The parts of lines that lie inside."""
        if self.geometry is None:
            return lines
        shapely.prepare(self.geometry)
        inside = shapely.covers(self.geometry, lines)
        crossing = lines[~inside & shapely.intersects(self.geometry, lines)]
        parts = shapely.get_parts(shapely.intersection(crossing, self.geometry))
        return np.concatenate([lines[inside], parts[shapely.get_dimensions(parts) == 1]])

    def near(self, window: Window) -> Area:
        """All that a task on this window needs. It is a copy, since GEOS's prepared geometries are not thread-safe."""
        shapely.prepare(self.geometry)
        if self.geometry is None or self.geometry.contains(shapely.box(*window.box)):
            return Area()
        return Area(shapely.from_wkb(self.geometry.wkb) if self.touches(window) else shapely.Polygon())

    def mask(self, window: Window) -> np.ndarray:
        if self.geometry is None:
            return np.ones(window.shape, bool)
        return burn([] if self.geometry.is_empty else [self.geometry], window).view(bool)
