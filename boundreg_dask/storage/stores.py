"""Zarr stores laid out so that `xarray.open_zarr` finds their coordinates and CRS."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import zarr
from upath import UPath
from zarr.codecs import ZstdCodec
from zarr.storage import FsspecStore, LocalStore

from boundreg_dask.errors import InputError
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.storage.chunk_index import IndexedStore
from boundreg_dask.storage.paths import is_local


def holds_store(folder: UPath) -> bool:
    return any((folder / name).exists() for name in ("zarr.json", ".zgroup"))


def store_to_write(path: UPath) -> Any:
    """zarr's store at a path. Given the path as text, zarr would make a filesystem without our settings."""
    if is_local(path):
        return LocalStore(str(path))
    files = type(path.fs)(*path.fs.storage_args, **path.fs.storage_options, asynchronous=True)
    return FsspecStore(files, path=path.path.rstrip("/"))


def store_to_read(path: UPath) -> Any:
    """The same, for zarr or xarray to read. It notices a lost chunk in a store that we wrote."""
    return IndexedStore(store_to_write(path).with_read_only(True))


def grid_coordinates(
    grid: Grid, window: Window | None = None
) -> dict[str, tuple[tuple[str, ...], np.ndarray, dict[str, Any]]]:
    """Coordinates as xarray takes them. A rotated grid has no x and y, so row and column follow any slicing."""
    window = window or grid.window
    rows, columns = (np.arange(*span) for span in window.ranges)
    transform = grid.transform
    mapping = {"GeoTransform": " ".join(repr(float(term)) for term in grid.part(window).transform.to_gdal())}
    if grid.crs:
        mapping |= {"crs_wkt": grid.crs, "spatial_ref": grid.crs}
    coordinates: dict[str, tuple[tuple[str, ...], np.ndarray, dict[str, Any]]] = {
        "spatial_ref": ((), np.array(0), mapping),
        "row": (("y",), rows, {}),
        "column": (("x",), columns, {}),
    }
    if transform.b == transform.d == 0:
        coordinates["y"] = ("y",), transform.f + (rows + 0.5) * transform.e, {}
        coordinates["x"] = ("x",), transform.c + (columns + 0.5) * transform.a, {}
    return coordinates


def create_group(path: UPath, grid: Grid, attributes: dict[str, Any], window: Window | None = None) -> Any:
    group = zarr.create_group(store_to_write(path), overwrite=True, attributes=attributes)
    for name, (dimensions, values, details) in grid_coordinates(grid, window).items():
        group.create_array(name, data=values, chunks=values.shape, dimension_names=dimensions, attributes=details)
    return group


def add_raster(
    group: Any, name: str, axes: dict[str, int], dtype: str, chunk: int, fill: int = 0, **attributes: Any
) -> Any:
    """An array whose last two axes are y and x. Only with a checksum does Zstd notice damage."""
    shape = tuple(axes.values())
    return group.create_array(
        name,
        shape=shape,
        dtype=dtype,
        chunks=(*shape[:-2], min(chunk, shape[-2]), min(chunk, shape[-1])),
        compressors=ZstdCodec(level=1, checksum=True),
        fill_value=fill,
        overwrite=True,
        dimension_names=list(axes),
        attributes={"grid_mapping": "spatial_ref", "coordinates": "spatial_ref row column"} | attributes,
    )


def consolidate(path: UPath) -> None:
    # xarray looks for this index, and zarr warns that its format 3 does not define it.
    warnings.filterwarnings("ignore", message="Consolidated metadata is currently not part")
    zarr.consolidate_metadata(store_to_write(path))


def open_array(path: UPath, name: str) -> Any:
    return zarr.open_array(store_to_write(path), path=name, mode="r+", zarr_format=3)


def read_array(path: UPath, name: str) -> Any:
    return zarr.open_array(store_to_read(path), path=name, mode="r", zarr_format=3)


class DamagedStore(InputError):
    pass


@contextmanager
def damage_reported(name: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (RuntimeError, ValueError, KeyError, FileNotFoundError) as error:
        raise DamagedStore(f"{name} is missing, damaged or no zarr store ({error}). {remedy}") from error
