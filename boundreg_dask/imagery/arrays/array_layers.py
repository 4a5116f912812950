"""The variables of an xarray that make up an image, with what each says of its bands."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray

from boundreg_dask.errors import InputError
from boundreg_dask.imagery.bands import band_name, check_not_time, declared_names
from boundreg_dask.imagery.files.gdal_dataset import opened
from boundreg_dask.imagery.files.raster_file import alpha_mask, file_bands
from boundreg_dask.imagery.source import ReadOptions
from boundreg_dask.storage.paths import locate

_SPATIAL_NAMES = [
    *[("y", "x"), ("lat", "lon"), ("latitude", "longitude"), ("northing", "easting")],
    *[("row", "column"), ("row", "col")],
]


@dataclass(frozen=True, eq=False)
class Layer:
    """Its axes stay in their own order, since transposing an array that is not loaded yet makes reading it slow."""

    array: xarray.DataArray
    axes: tuple[Any, Any]  # those of the rows and the columns

    @property
    def band_axis(self) -> Any:
        return next((axis for axis in self.array.dims if axis not in self.axes), None)

    @property
    def count(self) -> int:
        return 1 if self.band_axis is None else self.array.sizes[self.band_axis]

    @property
    def shape(self) -> tuple[int, int]:
        return self.array.sizes[self.axes[0]], self.array.sizes[self.axes[1]]

    def _numbers(self) -> list[int] | None:
        """rioxarray numbers its bands from 1, and the numbers follow any slicing."""
        axis = self.band_axis or "band"
        values = np.ravel(self.array[axis]) if axis in self.array.coords else np.array([])
        return values.tolist() if values.dtype.kind in "iu" and values.min() > 0 else None

    def _by_band(self, attribute: str) -> list[Any] | None:
        """An attribute that lists something for each band that the array had when it was opened."""
        listed, numbers = self.array.attrs.get(attribute), self._numbers()
        if not isinstance(listed, list | tuple | np.ndarray):
            return None
        if numbers and max(numbers) <= len(listed):
            return [listed[number - 1] for number in numbers]
        return list(listed) if len(listed) == self.count else None

    def labels(self) -> list[Any]:
        for coordinate in ("common_name", "eo:common_name", self.band_axis or "band"):  # STAC's names come first
            values = np.ravel(self.array[coordinate]).tolist() if coordinate in self.array.coords else []
            if len(values) == self.count and all(isinstance(value, str) for value in values):
                return values
        described = self._by_band("long_name")
        return described or [self.array.attrs.get("long_name") if self.count == 1 else None] * self.count

    def names(self) -> list[str | None]:
        """rioxarray leaves the colour tags in the file."""
        source, numbers = self.array.encoding.get("source"), self._numbers()
        if numbers and isinstance(source, str) and "://" not in source:
            with suppress(InputError, IndexError), opened(locate(source)) as dataset:
                names = file_bands(locate(source), dataset)
                if alpha_mask(dataset, names, ReadOptions())[0] is None:
                    names = [None if name == "alpha" else name for name in names]
                indexed = dataset.colorinterp[0].name == "palette"
                return ["palette"] if indexed else [names[number - 1] for number in numbers]
        return declared_names(self.labels(), self._by_band("COLOR_INTERPRETATION"))

    def nodata(self) -> list[Any]:
        return self._by_band("nodatavals") or [self.array.rio.nodata] * self.count

    def scaling(self) -> list[tuple[float, float]]:
        """xarray moves these out of the attributes once it has applied them."""
        scales = self._by_band("scales") or [self.array.attrs.get("scale_factor", 1)] * self.count
        offsets = self._by_band("offsets") or [self.array.attrs.get("add_offset", 0)] * self.count
        if "scale_factor" in self.array.encoding or "add_offset" in self.array.encoding:
            return [(1, 0)] * self.count
        return [(float(scale), float(offset)) for scale, offset in zip(scales, offsets, strict=True)]


def layers_of(array: Any, name: str) -> list[Layer]:
    """A Dataset has a layer for each band, or one for them all."""
    if array is None:
        raise InputError("None was given in place of an image or labels. Name a file, or give an array.")
    if not isinstance(array, xarray.Dataset):
        return [_layer(array if isinstance(array, xarray.DataArray) else xarray.DataArray(array), name)]
    dataset = array.set_coords([key for key, variable in array.data_vars.items() if not variable.ndim])
    about_place = {key: value for key, value in dataset.attrs.items() if key.startswith(("proj:", "spatial:", "crs"))}
    images = [one.assign_attrs(about_place | one.attrs) for one in dataset.data_vars.values() if one.ndim >= 2]
    layers = [_layer(image, name) for image in [one for one in images if _named_axes(one)] or images]
    if len({layer.axes for layer in layers}) != 1 or sum(layer.count > 1 for layer in layers) > 1:
        raise InputError(
            f"{name} holds {len(layers)} arrays ({', '.join(str(layer.array.name) for layer in layers)}), and one "
            "image is needed, or one array for each band. Choose with xarray in Python, or name the group that has it."
        )
    if all(str(layer.array.name).lower().startswith("band") for layer in layers):  # a store keeps no order
        layers.sort(key=lambda layer: (len(str(layer.array.name)), str(layer.array.name)))
    return layers


def band_names(layers: list[Layer]) -> list[str | None]:
    if len(layers) == 1:
        return layers[0].names()
    return declared_names([label for one in layers for label in (one.names() if one.count > 1 else [_label(one)])])


def _label(layer: Layer) -> Any:
    """A variable that is only numbered may have a description."""
    return layer.array.name if band_name(layer.array.name) else layer.labels()[0]


def _named_axes(image: xarray.DataArray) -> tuple[Any, Any] | None:
    axes = {str(axis).lower(): axis for axis in image.dims}
    declared = [str(axis).lower() for axis in image.attrs.get("spatial:dimensions", ())]
    pairs = [*_SPATIAL_NAMES, *[tuple(declared)] * (len(declared) == 2)]
    return next(((axes[y], axes[x]) for y, x in pairs if y in axes and x in axes), None)


def _layer(image: xarray.DataArray, name: str) -> Layer:
    axes: Any = _named_axes(image)
    for axis in [axis for axis in image.dims if axis not in (axes or image.dims[-2:])]:
        if image.sizes[axis] == 1 and (image.ndim > 3 or axis != "band"):
            image = image.isel({axis: 0})
        elif image[axis].dtype.kind == "M" and len(set(image[axis].dt.date.values)) == 1:
            image = _tiles_joined(image, axis)
    for axis in image.dims:
        check_not_time(name, axis, image.sizes[axis], dated=image[axis].dtype.kind == "M")
    if image.ndim not in (2, 3):
        sizes = ", ".join(f"{axis}: {size}" for axis, size in image.sizes.items())
        raise InputError(f"{name} has shape ({sizes}). Give rows and columns, and at most one axis of bands.")
    bands_last = image.ndim == 3 and image.shape[2] < image.shape[0]
    y_axis, x_axis = axes or (image.dims[:2] if bands_last else image.dims[-2:])
    return Layer(image, (y_axis, x_axis))


def _tiles_joined(image: xarray.DataArray, axis: Any) -> xarray.DataArray:
    """A catalogue gives each tile of one day a time of its own, at which the rest of the ground is nodata."""
    nodata = image.rio.nodata
    if nodata is None and image.dtype.kind != "f":
        return image
    joined = image.isel({axis: 0}, drop=True)
    for step in range(1, image.sizes[axis]):
        tile = image.variable.isel({axis: step})
        missing = tile.isnull() if nodata is None else tile.isnull() | (tile == nodata)
        joined = joined.copy(data=joined.variable.where(missing, tile).data)
    return joined
