"""Where an xarray lies. Coordinates follow slicing and flipping, so they outrank a stored transform."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import rioxarray  # noqa: F401  (it adds the `rio` accessor)
import xarray
from affine import Affine
from rasterio.crs import CRS
from rasterio.errors import CRSError

from boundreg_dask.errors import InputError
from boundreg_dask.geometry.grid import IDENTITY, STATED, Grid, pixel_units

_CRS_KEYS = ("proj:wkt2", "proj:projjson", "proj:code", "proj:epsg", "_CRS", "crs", "epsg")  # GeoZarr, GDAL, STAC
_WHOLE = " Give the whole array, and choose the part with `bounds`."


def grid_of(image: xarray.DataArray, name: str, axes: tuple[Any, ...] | None = None) -> Grid:
    """`axes` are those of the rows and the columns, if they are not the last two."""
    y_axis, x_axis = axes or image.dims[-2:]
    shape, stored = (image.sizes[y_axis], image.sizes[x_axis]), _stored_transform(image)
    found = _from_coordinates(image, y_axis, x_axis, stored, name) if min(shape) > 1 else stored
    corners = np.array([(0, 0), (shape[1], 0), (0, shape[0])], float)
    moved = np.abs(Grid(shape, stored).to_pixels(Grid(shape, found).to_map(corners)) - corners).max() > 1e-3
    transform = found if moved else stored
    if transform == IDENTITY:
        _check_unplaced(image, name)
    grid = Grid(shape, transform, None if transform == IDENTITY else _crs(image, str(y_axis), name))
    if STATED not in image.attrs:
        return grid
    height, width = np.multiply(image.attrs[STATED], pixel_units(transform)).round(12).tolist()
    return replace(grid, stated_metres=(height, width))


def _mapping(image: xarray.DataArray) -> xarray.DataArray | None:
    """The coordinate that describes the CRS. Many operations drop the attribute that names it."""
    if image.rio.grid_mapping in image.coords:
        return image.coords[image.rio.grid_mapping]
    marks = {"crs_wkt", "spatial_ref", "grid_mapping_name"}
    return next((one for one in image.coords.values() if marks & set(one.attrs)), None)


def _stored_transform(image: xarray.DataArray) -> Affine:
    mapping = _mapping(image)
    if mapping is not None and (text := mapping.attrs.get("GeoTransform")):
        return Affine.from_gdal(*map(float, text.split()))
    for key in ("spatial:transform", "proj:transform", "transform"):
        if isinstance(terms := image.attrs.get(key), Affine | list | tuple | np.ndarray) and len(tuple(terms)) >= 6:
            shift = -0.5 * (image.attrs.get("spatial:registration") == "node")
            return Affine(*tuple(terms)[:6]) @ Affine.translation(shift, shift)
    return IDENTITY


def _crs(image: xarray.DataArray, y_axis: str, name: str) -> str | None:
    mapping = _mapping(image)
    said = {key: image[key].item() for key in ("epsg",) if key in image.coords and image[key].size == 1} | image.attrs
    key = next((key for key in _CRS_KEYS if said.get(key)), None)
    crs = (
        None if mapping is None else mapping.reset_coords(drop=True).assign_coords(spatial_ref=mapping.variable).rio.crs
    )
    if not crs and key:
        value = said[key]
        value = value.get("wkt") or json.dumps(value.get("projjson", value)) if isinstance(value, dict) else value
        try:
            crs = CRS.from_user_input(value)
        except CRSError:
            raise InputError(f"{name} has a `{key}` that is no known CRS. Correct it.") from None
    if not crs and y_axis.lower() in ("lat", "latitude"):
        crs = CRS.from_epsg(4326)
    return crs.to_wkt(version="WKT2_2019") if crs else None


def _check_unplaced(image: xarray.DataArray, name: str) -> None:
    mapping = _mapping(image)
    if mapping is not None and {"gcps", "rpcs"} & set(mapping.attrs):
        raise InputError(f"{name} is placed by control points or a sensor model. Name its file, or rectify it.")
    if any(str(key).lower() in ("lat", "latitude") and one.ndim == 2 for key, one in image.coords.items()):
        raise InputError(f"{name} is placed by a latitude and longitude for each pixel. Resample it to a regular grid.")


def _from_coordinates(image: xarray.DataArray, y_axis: Any, x_axis: Any, stored: Affine, name: str) -> Affine:
    if {"xc", "yc"} <= set(image.coords):  # rioxarray's form of a rotated grid
        planes = [image[name].transpose(y_axis, x_axis) for name in ("xc", "yc")]
        first, right, below = (np.array([float(plane[at]) for plane in planes]) for at in ((0, 0), (0, -1), (-1, 0)))
        across, down = (right - first) / (image.sizes[x_axis] - 1), (below - first) / (image.sizes[y_axis] - 1)
        return Affine(*np.column_stack([across, down, first - (across + down) / 2]).ravel().tolist())
    rotated = stored.b != 0 or stored.d != 0
    axes = ("column", "row") if rotated else (x_axis, y_axis)
    if not set(axes) <= set(image.coords):
        if list(image.attrs.get("spatial:shape", shape := [image.sizes[y_axis], image.sizes[x_axis]])) != shape:
            raise InputError(
                f"{name} is a slice with no coordinates, so its `spatial:transform` is out of date.{_WHOLE}"
            )
        return stored
    centres = [image[axis].to_numpy().astype(float) + 0.5 * rotated for axis in axes]
    sizes = [(axis[-1] - axis[0]) / (len(axis) - 1) for axis in centres]
    if any(np.abs(np.diff(axis) - size).max() > abs(size) / 2 for axis, size in zip(centres, sizes, strict=True)):
        raise InputError(f"{name} has unevenly spaced coordinates. Resample it to a regular grid.")
    spaced = Affine(sizes[0], 0, centres[0][0] - sizes[0] / 2, 0, sizes[1], centres[1][0] - sizes[1] / 2)
    if rotated:
        return stored @ spaced
    return _from_corners(spaced, stored) if "epsg" in image.coords and _mapping(image) is None else spaced


def _from_corners(spaced: Affine, stored: Affine) -> Affine:
    """stackstac's coordinates are those of the pixels' top left corners, unless it is asked for their centres."""
    pixels = Affine.scale(spaced.a, spaced.e) if stored == IDENTITY else stored
    first = np.array(~pixels @ (spaced @ (0.5, 0.5)))
    on_corners = np.abs(first - first.round()).max() < 1e-3
    return Affine.translation(pixels.a / 2, pixels.e / 2) @ spaced if on_corners else spaced
