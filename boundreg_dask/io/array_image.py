"""Images that are arrays: numpy, xarray, dask, and zarr stores."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import numpy as np
import rioxarray  # noqa: F401  (it adds the `rio` accessor)
import xarray
from dask.tokenize import tokenize
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.io.array_grid import grid_of
from boundreg_dask.io.bands import alpha_is_data, choose_bands, known_role
from boundreg_dask.io.raster_file import alpha_mask, file_roles, opened
from boundreg_dask.io.source import ReadOptions, Source, check_size, has_data
from boundreg_dask.io.storage import locate, stamp
from boundreg_dask.io.stores import damage_reported
from boundreg_dask.tiling.windows import Window

_SPATIAL_NAMES = [("y", "x"), ("lat", "lon"), ("latitude", "longitude"), ("row", "column"), ("row", "col")]


@dataclass(frozen=True, kw_only=True, eq=False)
class ArrayImage(Source):
    values: Any  # an xarray Variable (band, y, x)
    valid: Any  # an xarray Variable (y, x), or None
    nodata: float | None
    held: Window  # the part of the image that the variables cover
    picked: tuple[int | None, ...]  # the places of the data bands, and of the alpha band
    store: UPath | None = None

    def read(self, window: Window, bands: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        rows, columns = window.within(self.held).slices
        with damage_reported(self.name, "Write the store again."):
            values = self.values[:, rows, columns].to_numpy()
            valid = has_data(values, self.nodata)
            if self.valid is not None:
                valid &= self.valid[rows, columns].to_numpy() > 0
        return values[list(bands)], valid

    def part(self, window: Window) -> Any:
        if self.store is not None:
            return self
        rows, columns = window.within(self.held).slices
        pieces = self.values[:, rows, columns], None if self.valid is None else self.valid[rows, columns]
        empty = replace(self, values=None, valid=None, held=window)
        if any(map(dask.is_dask_collection, pieces)):
            return dask.delayed(partial(_filled, empty))(*pieces)
        return _filled(empty, *pieces)

    def identity(self) -> str:
        content = stamp(_marker(self.store)) if self.store is not None else tokenize(self.values, self.valid)
        return repr((content, self.grid.to_json(), self.bands, self.picked, self.nodata))

    def paths(self) -> list[str]:
        return [] if self.store is None else [str(self.store)]


def _filled(image: ArrayImage, values: Any, valid: Any) -> ArrayImage:
    return replace(image, values=values, valid=valid)


def _marker(store: UPath) -> UPath:
    return next((store / name for name in ("zarr.json", ".zgroup") if (store / name).exists()), store)


def open_zarr_image(path: UPath, options: ReadOptions) -> ArrayImage:
    with damage_reported(str(path), "Give a store from `boundreg-dask ingest` or xarray's `to_zarr`."):
        dataset = xarray.open_dataset(
            str(path), engine="zarr", decode_coords="all", mask_and_scale=False, consolidated=False, cache=False
        )
    images = {name: variable for name, variable in dataset.data_vars.items() if variable.ndim >= 2}
    if len(images) != 1:
        raise InputError(
            f"{path} holds {len(images)} arrays ({', '.join(map(str, images))}), and one image is needed. "
            "Choose it with xarray in Python, or save it to a store of its own."
        )
    return replace(from_array(next(iter(images.values())), options, str(path)), store=path)


def from_array(array: Any, options: ReadOptions, name: str = "the array") -> ArrayImage:
    image = _as_band_y_x(array, name)
    shape = image.shape[1], image.shape[2]
    check_size(name, shape, len(image), str(image.dtype))
    band_axis, y_axis, x_axis = image.dims
    labels = image[band_axis].to_numpy().tolist()
    roles = _roles(image, labels)
    alpha = _alpha_place(image, roles, options)
    places, bands, notes = choose_bands(name, roles, options.bidx, alpha)
    valid = image["valid"].variable.transpose(y_axis, x_axis) if "valid" in image.coords else None
    if alpha is not None:
        opaque = image.variable[alpha]
        valid = opaque if valid is None else opaque * (valid > 0)
    nodata = next((value for value in (options.nodata, image.rio.nodata) if value is not None), None)
    masks = {"mask": valid is not None, "nodata": nodata is not None, "NaN": image.dtype.kind == "f"}
    return ArrayImage(
        name=name,
        grid=options.stated_grid(grid_of(image, name), name),
        dtype=str(image.dtype),
        bands=bands,
        mask_kind=", ".join(kind for kind, present in masks.items() if present) or None,
        notes=() if labels == list(bands) or len(bands) == 3 else notes,
        values=image.variable if places == list(range(len(image))) else image.variable[places],
        valid=valid,
        nodata=None if nodata is None else float(nodata),
        held=Window.of_shape(shape),
        picked=(*places, alpha),
    )


def _as_band_y_x(array: Any, name: str) -> xarray.DataArray:
    if isinstance(array, xarray.Dataset):
        array = array.to_dataarray("band") if len(array.data_vars) > 1 else next(iter(array.data_vars.values()))
    image = array if isinstance(array, xarray.DataArray) else xarray.DataArray(array)
    if image.ndim > 3:
        image = image.squeeze([axis for axis in image.dims[:-2] if image.sizes[axis] == 1], drop=True)
    if image.ndim not in (2, 3):
        raise InputError(f"{name} has shape {image.shape}. Give rows and columns, and at most one axis of bands.")
    spatial: Any = next((pair for pair in _SPATIAL_NAMES if set(pair) <= set(image.dims)), None)
    if spatial is None:
        bands_last = image.ndim == 3 and image.shape[2] < image.shape[0]
        spatial = image.dims[:2] if bands_last else image.dims[-2:]
    if image.ndim == 2:
        image = image.drop_vars("band", errors="ignore").expand_dims("band")
    return image.transpose(..., *spatial)


def _alpha_place(image: xarray.DataArray, roles: list[str | None], options: ReadOptions) -> int | None:
    if options.alpha != "auto":
        return len(roles) - 1 if options.alpha == "mask" else None
    if "alpha" in roles:
        return roles.index("alpha")
    if options.bidx is None and roles == [None] * 4 and image.chunks is None and image.dtype.kind == "u":
        height, width = image.shape[1:]
        middle = Window(height // 2, width // 2, height // 2, width // 2).grow(512).clip(Window(0, 0, height, width))
        sample = image.variable[(3, *middle.slices)].to_numpy()
        return 3 if sample.max() == np.iinfo(image.dtype).max and not alpha_is_data(sample) else None
    return None


def _roles(image: xarray.DataArray, labels: list[Any]) -> list[str | None]:
    """rioxarray numbers its bands from 1, and leaves what they are in an attribute, or only in the file."""
    described = image.attrs.get("long_name")
    source = image.encoding.get("source")
    if source and all(isinstance(label, int) and label > 0 for label in labels) and "://" not in source:
        with suppress(InputError, IndexError), opened(locate(source)) as dataset:
            roles = file_roles(dataset)
            if alpha_mask(dataset, roles, ReadOptions())[0] is None:
                roles = [None if role == "alpha" else role for role in roles]
            return [roles[label - 1] for label in labels]
    if isinstance(described, list | tuple) and labels == list(range(1, len(described) + 1)):
        labels = list(described)
    return [known_role(label) for label in labels]
