"""The way back from a lazy array to the files behind it."""

from typing import Any

import xarray
from dask.tokenize import tokenize

from boundreg_dask.imagery.arrays.array_image import from_array
from boundreg_dask.imagery.source import AS_SAVED, IMAGERY, ReadOptions, Source

ORIGIN = "boundreg_source"  # in an array's encoding: its source, and its signature when it was opened


def signature(image: xarray.DataArray) -> str:
    """It changes with the pixels, the mask or the georeferencing."""
    coordinates = {name: coordinate.variable for name, coordinate in image.coords.items()}
    return tokenize(image.data.name, image.dims, coordinates, image.rio.nodata)


def source_of(array: Any, options: ReadOptions) -> Source:
    """An untouched result of `open_image` is read from its files again, window by window."""
    origin = getattr(array, "encoding", {}).get(ORIGIN)
    if origin and options in (AS_SAVED, IMAGERY) and array.chunks and origin[1] == signature(array):
        return origin[0] if options.imagery else origin[0].with_fill_as_data()
    return from_array(array, options)
