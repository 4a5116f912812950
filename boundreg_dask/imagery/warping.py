"""One image's pixels on another grid."""

import math
from collections.abc import Sequence

import numpy as np
import rasterio.warp
import shapely
from rasterio.enums import Resampling

from boundreg_dask.geometry.grid import Grid, same_crs
from boundreg_dask.geometry.windows import Window, crop
from boundreg_dask.imagery.source import Source

_BLOCK, _KERNEL = 512, 4
_ANY_CRS = "EPSG:3857"  # GDAL wants one, even between two grids that share a plane


def outline_on(grid: Grid, other: Grid) -> shapely.Polygon:
    """The ground of `other`, in the pixels of `grid`."""
    outline = other.footprint
    if not same_crs(grid.crs, other.crs):
        x, y = shapely.get_coordinates(outline.segmentize(outline.length / 64)).T
        outline = shapely.Polygon(np.column_stack(rasterio.warp.transform(other.crs, grid.crs, x, y)))
    return grid.geometry_to_pixels(outline)


def pixel_span(grid: Grid, other: Grid) -> float:
    """How many pixels of `grid` lie along the side of one of `other`."""
    return math.sqrt(outline_on(grid, other).area / other.window.size)


def read_onto(
    source: Source, grid: Grid, window: Window, bands: Sequence[int], smooth: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Unless `smooth`, each pixel takes the nearest value, as labels must."""
    inner = ~source.grid.transform @ grid.transform
    drift = np.abs([inner.b, inner.d, abs(inner.a) - 1, abs(inner.e) - 1]) * max(source.grid.shape)
    if same_crs(source.grid.crs, grid.crs) and drift[:2].max() <= 0.5 and (not smooth or drift[2:].max() <= 2):
        return _nearest(source, grid, window, bands)
    span = pixel_span(grid, source.grid)
    method = Resampling.nearest if not smooth else Resampling.average if span < 0.67 else Resampling.cubic
    values, valid = np.zeros((len(bands), *window.shape), source.dtype), np.zeros(window.shape, bool)
    # GDAL approximates a projection across what it is asked for, so only fixed blocks give the same in any window.
    side = max(16, int(_BLOCK * min(1, 2 * span)))
    for block in window.scale(1 / side).scale(side).tiles(side):
        found = _warped(source, grid.part(block), bands or [0], method)
        if found is not None:
            shared = block.clip(window)
            crop(values, window, shared)[...] = crop(found[0], block, shared)[: len(bands)]
            crop(valid, window, shared)[...] = crop(found[1], block, shared)
    return values, valid


def _nearest(source: Source, grid: Grid, window: Window, bands: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    inner = ~source.grid.transform @ grid.transform
    rows = np.floor((np.arange(window.top, window.bottom) + 0.5) * inner.e + inner.f + 1e-4).astype(int)
    columns = np.floor((np.arange(window.left, window.right) + 0.5) * inner.a + inner.c + 1e-4).astype(int)
    rows, columns = rows.clip(0, source.grid.shape[0] - 1), columns.clip(0, source.grid.shape[1] - 1)
    own = Window(int(rows.min()), int(columns.min()), int(rows.max()) + 1, int(columns.max()) + 1)
    values, valid = (
        source.read(own, bands) if bands else (np.zeros((0, *own.shape), source.dtype), source.read_valid(own))
    )
    if (np.diff(rows) == 1).all() and (np.diff(columns) == 1).all():
        return values, valid
    pick = np.ix_(rows - own.top, columns - own.left)
    return values[:, pick[0], pick[1]], valid[pick]


def _warped(
    source: Source, block: Grid, bands: Sequence[int], method: Resampling
) -> tuple[np.ndarray, np.ndarray] | None:
    own = Window.around(*outline_on(source.grid, block).bounds).grow(_KERNEL).clip(source.grid.window)
    if not own.size:
        return None
    values, valid = source.read(own, bands)
    exact = np.result_type(values.dtype, np.float32)
    warped = np.full((len(bands), *block.shape), np.nan, exact)
    rasterio.warp.reproject(
        np.where(valid, values.astype(exact), np.nan),
        warped,
        src_transform=source.grid.part(own).transform,
        src_crs=source.grid.crs or _ANY_CRS,
        src_nodata=np.nan,
        dst_transform=block.transform,
        dst_crs=block.crs or _ANY_CRS,
        dst_nodata=np.nan,
        resampling=method,
        XSCALE=1,  # or GDAL guesses a wider kernel from the sizes of the two arrays
        YSCALE=1,
    )
    valid = np.asarray(np.isfinite(warped).all(axis=0))
    warped[:, ~valid] = 0
    if values.dtype.kind in "ui":
        warped = warped.round().clip(np.iinfo(values.dtype).min, np.iinfo(values.dtype).max)
    return warped.astype(values.dtype), valid
