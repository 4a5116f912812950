"""Where a file lies, from its tags, its world file or its control points."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import rasterio.transform
from affine import Affine
from rasterio.crs import CRS
from rasterio.errors import CRSError
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.imagery.source import ReadOptions


def file_grid(path: UPath, dataset: Any, options: ReadOptions) -> tuple[Grid, tuple[str, ...]]:
    grid, notes = _grid(dataset, str(path))
    if grid.placed and not (grid.crs or options.crs):
        grid = replace(grid, crs=_sidecar_crs(path))
    return options.stated_grid(grid, str(path)), notes


def _sidecar(path: UPath, suffix: str) -> UPath | None:
    """Files that were named on Windows need not agree in case."""
    stems = dict.fromkeys([path.stem, path.stem.lower(), path.stem.upper(), path.stem.capitalize()])
    spellings = (path.with_name(stem + ending) for stem in stems for ending in (suffix, suffix.upper()))
    return next((file for file in spellings if file.exists()), None)


def _sidecar_crs(path: UPath) -> str | None:
    """GDAL overlooks the .prj that comes with a world file. One beside a shapefile is the shapefile's."""
    sidecar = _sidecar(path, ".prj")
    if sidecar is None or _sidecar(path, ".shp"):
        return None
    try:
        return CRS.from_wkt(sidecar.read_text("utf-8-sig", "replace").strip()).to_wkt(version="WKT2_2019")
    except CRSError:
        raise InputError(f"{sidecar} does not hold a CRS as WKT. Correct it, or state the CRS with --crs.") from None


def _grid(dataset: Any, name: str) -> tuple[Grid, tuple[str, ...]]:
    transform, crs = dataset.transform, dataset.crs
    points, points_crs = dataset.gcps
    notes: tuple[str, ...] = ()
    if transform == Affine.identity() and points:
        transform, crs = rasterio.transform.from_gcps(points), points_crs
        misfit = (
            math.inf
            if transform.is_degenerate
            else max(math.dist(~transform @ (point.x, point.y), (point.col, point.row)) for point in points)
        )
        if misfit > 1:
            raise InputError(f"{name} is placed by control points that no flat grid fits. Rectify it with gdalwarp.")
        notes = ("it is placed by a grid fitted to its control points",)
    elif transform == Affine.identity():
        if dataset.rpcs:
            raise InputError(f"{name} is placed by a sensor model only. Orthorectify it with gdalwarp -rpc.")
        crs = None
    if transform.is_degenerate or not np.isfinite(tuple(transform)).all():
        raise InputError(f"{name} has a transform with no pixel size. Correct its world file or its tags.")
    return Grid(dataset.shape, transform, crs.to_wkt(version="WKT2_2019") if crs else None), notes
