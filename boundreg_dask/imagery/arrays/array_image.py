"""Images that are arrays: numpy, xarray, dask, and zarr stores."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any
from xml.etree import ElementTree

import dask
import numpy as np
import xarray
from dask.tokenize import tokenize
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.arrays.array_grid import grid_of
from boundreg_dask.imagery.arrays.array_layers import Layer, band_names, layers_of
from boundreg_dask.imagery.bands import alpha_is_data, choose_bands
from boundreg_dask.imagery.conversion import Conversion, Converted
from boundreg_dask.imagery.source import ReadOptions, check_size, nodata_by_band
from boundreg_dask.parallel.naming import task_token
from boundreg_dask.storage.paths import stamp
from boundreg_dask.storage.retrying import retried
from boundreg_dask.storage.stores import damage_reported, store_to_read


@dataclass(frozen=True, kw_only=True, eq=False)
class ArrayImage(Converted):
    values: tuple[xarray.Variable, ...]  # each holds the next band or bands
    masks: tuple[xarray.Variable, ...]  # above 0 where the image is valid
    axes: tuple[Any, Any]  # those of the rows and the columns
    held: Window  # the part of the image that the variables cover
    picked: tuple[int | None, ...]  # the places of the data bands, and of the alpha band
    store: UPath | None = None
    shares_chunks: bool = False  # its parts keep the dask keys that they have; a run would then hold every chunk

    def read(self, window: Window, bands: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        return self.conversion.read(self._stored, self.grid, window, bands)

    @retried
    def _stored(self, window: Window, bands: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        with damage_reported(self.name, "Write the store again."):
            layers, masks = (
                [self.by_band(one.compute()) for one in self._cut(variables, window)]
                for variables in (self.values, self.masks)
            )
        values = layers[0] if len(layers) == 1 else np.concatenate(layers)
        valid = self.has_data(values)
        for mask in masks:
            valid &= mask[0] > 0
        return values[list(bands)], valid

    def by_band(self, variable: xarray.Variable) -> Any:
        """Its numpy or dask array, as (band, row, column)."""
        data = variable.transpose(..., *self.axes).data
        return data if data.ndim == 3 else data[None]

    def _cut(self, variables: Sequence[xarray.Variable], window: Window) -> list[xarray.Variable]:
        return [one.isel(dict(zip(self.axes, window.within(self.held).slices, strict=True))) for one in variables]

    def part(self, window: Window) -> Any:
        if self.store is not None:
            return self
        if self.conversion.fill:
            window = window.grow(self.conversion.fill.reach(self.grid)).clip(self.held)
        values, masks = self._cut(self.values, window), self._cut(self.masks, window)
        empty = replace(self, values=(), masks=(), held=window)
        if not any(map(dask.is_dask_collection, values + masks)):
            return _holding(empty, len(values), *values, *masks)
        if self.shares_chunks:  # dask would give the tasks of any other collection new, random keys
            values, masks = [*map(_delayed, values)], [*map(_delayed, masks)]
        hold = dask.delayed(partial(_holding, empty))
        return hold(len(values), *values, *masks, dask_key_name=f"part-{task_token()}")

    def identity(self) -> str:
        content = stamp(_marker(self.store)) if self.store is not None else tokenize(self.values, self.masks)
        return repr((content, self.grid.to_json(), self.bands, self.picked, self.band_nodata, self.conversion))

    def paths(self) -> list[str]:
        return [] if self.store is None else [str(self.store)]


def _holding(image: ArrayImage, count: int, *variables: xarray.Variable) -> ArrayImage:
    """The first `count` variables are values, and the others masks."""
    return replace(image, values=variables[:count], masks=variables[count:])


def _delayed(variable: xarray.Variable) -> Any:
    chunk = variable.chunk(-1).data.to_delayed(optimize_graph=False).item()  # or each part would fuse its own way
    return dask.delayed(partial(xarray.Variable, variable.dims))(chunk, dask_key_name=f"variable-{task_token()}")


def _marker(store: UPath) -> UPath:
    return next((store / name for name in ("zarr.json", ".zgroup") if (store / name).exists()), store)


def open_zarr_image(path: UPath, options: ReadOptions) -> ArrayImage:
    # HTTP cannot list a store, so there its index is needed. Elsewhere the index may be out of date.
    consolidated = None if path.protocol.startswith("http") else False
    with (
        damage_reported(str(path), "Give a store from `boundreg-dask ingest` or xarray's `to_zarr`."),
        warnings.catch_warnings(action="ignore", category=RuntimeWarning),
    ):
        dataset = xarray.open_dataset(
            store_to_read(path),
            engine="zarr",
            decode_coords="all",
            mask_and_scale=False,
            consolidated=consolidated,
            cache=False,
        )
        if (sidecar := path / "pam.aux.xml").exists():  # where GDAL leaves the CRS of an image of several bands
            dataset.attrs.setdefault("crs", _sidecar_crs(sidecar))
    return replace(from_array(dataset, options, str(path)), store=path)


def _sidecar_crs(path: UPath) -> str | None:
    try:
        return ElementTree.fromstring(path.read_bytes()).findtext(".//SRS")
    except ElementTree.ParseError as error:
        raise ValueError(f"{path.name}: {error}") from error


def from_array(array: Any, options: ReadOptions, name: str = "the array") -> ArrayImage:
    layers = layers_of(array, name)
    first, names = layers[0], band_names(layers)
    if options.imagery and names == ["palette"]:
        raise InputError(f"{name} holds the numbers of a palette's colours, without the palette. Name its file.")
    for layer in layers:
        check_size(name, layer.shape, len(names), str(layer.array.dtype))
    origins = [(layer, place) for layer in layers for place in range(layer.count)]
    alpha = _alpha_place(origins, names, options)
    places, bands, notes = choose_bands(name, names, options.bidx, alpha)
    values = _variables([origins[place] for place in places])
    masks = [first.array["valid"].variable] if "valid" in first.array.coords else []
    masks += [] if alpha is None else _variables([origins[alpha]])
    declared = [value for layer in layers for value in layer.nodata()]
    nodata = nodata_by_band([declared[place] for place in places], options.nodata)
    scaling = [pair for layer in layers for pair in layer.scaling()]
    conversion = Conversion.of(name, options, bands, [scaling[place] for place in places])
    if first.array.attrs.get("fill") == "in valid" and masks:  # a slice has new edges, which would make new fill
        conversion = replace(conversion, fill=None)
    dtype = np.result_type(*(variable.dtype for variable in values))
    return ArrayImage(
        name=name,
        grid=options.stated_grid(grid_of(first.array, name, first.axes), name),
        dtype=conversion.dtype(str(dtype)),
        bands=bands,
        mask_kind=conversion.mask_kind({"mask": bool(masks), "nodata": bool(nodata), "NaN": dtype.kind == "f"}),
        notes=() if len(layers) == 1 and names == [None] * 3 else notes,
        conversion=conversion,
        nodata=nodata[0] if nodata else None,
        band_nodata=nodata,
        values=tuple(values),
        masks=tuple(masks),
        axes=first.axes,
        held=Window.of_shape(first.shape),
        picked=(*places, alpha),
    )


def _variables(origins: Sequence[tuple[Layer, int]]) -> list[xarray.Variable]:
    """As few as hold these bands in this order."""
    variables = []
    for layer, run in groupby(origins, key=lambda origin: origin[0]):
        places, variable = [place for _, place in run], layer.array.variable
        if layer.band_axis is None:
            variables += [variable] * len(places)
        else:
            variables.append(variable if places == list(range(layer.count)) else variable[{layer.band_axis: places}])
    return variables


def _alpha_place(origins: Sequence[tuple[Layer, int]], names: list[str | None], options: ReadOptions) -> int | None:
    if options.alpha != "auto":
        return len(names) - 1 if options.alpha == "mask" else None
    if "alpha" in names:
        return names.index("alpha")
    layer = origins[-1][0]
    if options.bidx is None and names == [None] * 4 and layer.array.chunks is None and layer.array.dtype.kind == "u":
        height, width = layer.shape
        middle = Window(height // 2, width // 2, height // 2, width // 2).grow(512).clip(Window(0, 0, height, width))
        sample = _variables(origins[-1:])[0].isel(dict(zip(layer.axes, middle.slices, strict=True))).to_numpy()
        return 3 if sample.max() == np.iinfo(sample.dtype).max and not alpha_is_data(sample) else None
    return None
