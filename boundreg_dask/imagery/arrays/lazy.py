"""Images as lazy xarray."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import dask.array
import numpy as np
import xarray
from dask.tokenize import tokenize

from boundreg_dask.errors import InputError, call_with_keywords, redact, with_keywords
from boundreg_dask.geometry.grid import stated_attribute
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.arrays.array_image import ArrayImage
from boundreg_dask.imagery.arrays.origin import ORIGIN, signature
from boundreg_dask.imagery.conversion import Converted
from boundreg_dask.imagery.images import open_sources, to_keep
from boundreg_dask.imagery.source import ReadOptions, Source, has_data
from boundreg_dask.parallel.allocator import reuse_freed_memory
from boundreg_dask.storage.stores import grid_coordinates


@with_keywords
def open_image(
    image: Any,
    *,
    mosaic: bool = False,
    res: float | None = None,
    crs: Any = None,
    bidx: Sequence[int] | None = None,
    nodata: float | None = None,
    alpha: Literal["auto", "mask", "data"] = "auto",
    chunks: int = 2048,
) -> xarray.DataArray:
    """Open an image without reading its pixels.

    Parameters
    ----------
    image : path, array or list
        A file, a zarr store or an array.
    mosaic : bool
        Open a folder or a list of files as one scene.
    res, crs, nodata : optional
        A pixel's size in metres, the CRS, and the value of missing pixels. Each overrules the file.
    bidx : list of int, optional
        The bands to read as red, green, blue and infrared, counted from 1.
    alpha : {"auto", "mask", "data"}
        What an alpha band holds.
    chunks : int
        The side of a chunk, in pixels.

    Returns
    -------
    xarray.DataArray
        Lazy, as (band, y, x). Its mask is the coordinate `valid`, and its CRS and transform are under `.rio`.

    Examples
    --------
    >>> boundreg_dask.open_image("ortho.tif").dims
    ('band', 'y', 'x')
    """
    source, *others = open_sources(image, ReadOptions(res, crs, bidx, nodata, alpha), mosaic)
    if others:
        raise InputError(f"{image} holds {len(others) + 1} images. Pass mosaic=True to open them as one.")
    name, whole, shown = tokenize(source.name, source.identity(), chunks), source.grid.window, to_keep(source)
    if isinstance(source, ArrayImage) and not isinstance(source.part(whole), Source):
        values, valid = _from_dask(source)
        shown = source.with_fill_as_data()
    else:
        worded, bands = partial(call_with_keywords, source.name), (len(source.bands),)
        values = tiled_array(partial(worded, _values, source), whole, chunks, bands, source.dtype, f"image-{name}")
        valid = tiled_array(partial(worded, shown.read_valid), whole, chunks, (), "bool", f"valid-{name}")
    coordinates = {**grid_coordinates(source.grid), "band": list(source.bands), "valid": (("y", "x"), valid)}
    if "x" in coordinates:  # only a rotated grid needs them, and they are in the way of reprojecting
        del coordinates["row"], coordinates["column"]
    attributes: dict[str, Any] = {"source": redact(source.name), "mask": shown.mask_kind or "none"}
    if shown is source or nodata is not None:
        attributes["fill"] = "in valid"
    attributes |= stated_attribute(source.grid)
    marks = np.unique(source.band_nodata if isinstance(source, Converted) and not source.conversion.scaling else [])
    if len(marks) == 1 and getattr(source, "palette", None) is None:
        attributes["_FillValue"] = marks.item()
    lazy = xarray.DataArray(values, coordinates, ("band", "y", "x"), name="image", attrs=attributes)
    lazy.encoding["grid_mapping"] = "spatial_ref"
    lazy.variable.encoding[ORIGIN] = source, signature(lazy)
    return lazy


def _from_dask(image: ArrayImage) -> tuple[Any, Any]:
    """The values and the declared mask. Fill is found when a model reads them."""
    stored = dask.array.concatenate([dask.array.asarray(image.by_band(variable)) for variable in image.values])
    has_declared = partial(has_data, nodata=image.band_nodata or None)
    valid = stored.rechunk({0: -1}).map_blocks(has_declared, drop_axis=0, meta=np.empty((0, 0), bool))
    for mask in image.masks:
        valid = valid & (image.by_band(mask)[0] > 0)
    return image.conversion.scaled(stored, range(len(image.bands))), valid


def _values(source: Source, window: Window) -> np.ndarray:
    return source.read(window, range(len(source.bands)))[0]


def tiled_array(
    compute: Callable[..., np.ndarray],
    extent: Window,
    side: int,
    leading: tuple[int, ...],
    dtype: str,
    name: str,
    *shared: Any,
) -> dask.array.Array:
    """A dask array of one task per tile, each `compute(window, *shared)`."""
    chunks = dask.array.core.normalize_chunks((*leading, side, side), (*leading, *extent.shape))
    meta = np.empty((0,) * len(chunks), dtype)
    return dask.array.map_blocks(_Tile(compute, extent, side), *shared, chunks=chunks, meta=meta, name=name)


class _Tile:
    def __init__(self, compute: Callable[..., np.ndarray], extent: Window, side: int) -> None:
        self.compute, self.extent, self.side = compute, extent, side

    def __call__(self, *shared: Any, block_id: tuple[int, ...] = ()) -> np.ndarray:
        reuse_freed_memory()
        top, left = self.extent.top + block_id[-2] * self.side, self.extent.left + block_id[-1] * self.side
        return self.compute(Window(top, left, top + self.side, left + self.side).clip(self.extent), *shared)
