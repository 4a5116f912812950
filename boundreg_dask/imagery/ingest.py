"""Copying imagery to chunked zarr, where any window is cheap."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from dask.task_spec import TaskRef
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.geometry.grid import Grid, stated_attribute
from boundreg_dask.geometry.windows import Window, tiles_under
from boundreg_dask.imagery.band_stack import BandStack
from boundreg_dask.imagery.files.raster_file import RasterFile, opened
from boundreg_dask.imagery.mosaic import Mosaic
from boundreg_dask.imagery.source import ReadOptions, Source
from boundreg_dask.parallel.copying import copy_ahead, copy_rest, remove_keys, run_leased
from boundreg_dask.parallel.graph import RETRIES, Graph, after
from boundreg_dask.parallel.workers import Workers, job
from boundreg_dask.storage.chunk_index import write_chunk_index
from boundreg_dask.storage.locks import empty, locked
from boundreg_dask.storage.paths import (
    PathLike,
    check_inputs_are_safe,
    claim,
    locate,
    move,
    remove,
    require_space,
    to_share,
    write_whole,
)
from boundreg_dask.storage.retrying import retried
from boundreg_dask.storage.stores import add_raster, consolidate, create_group, holds_store, open_array

CHUNK = 512
SMALL = 4096**2  # up to this many pixels, decoding a file again for each window costs less than a copy


def ingest_to(source: Source, out: PathLike, overwrite: bool, workers: Workers) -> UPath:
    """Build the store beside its place, and move it there when it is whole."""
    if locate(out).suffix != ".zarr":
        raise InputError(f"{out} does not end in .zarr. Name the store so that the other commands know it.")
    path = claim(out, overwrite)
    if path.is_dir() and any(path.iterdir()) and not holds_store(path):
        raise InputError(f"{path} is a folder that holds no zarr store. Choose another name.")
    check_inputs_are_safe(input_files(source), [path])
    passing = copied_bytes(source, source.grid.window) if isinstance(source, Mosaic) else 0
    require_space(path, _raw_bytes(source) + passing, "Free some, or choose another disk.")
    work = path.with_name(f".{path.name}.unfinished")
    with locked(work, path) as lease:
        try:
            write_whole(work / "started", b"")
            workers.check(to_share(*source.paths(), work / "started"))
            cheap = with_cheap_windows(source, work / "copies", workers) if isinstance(source, Mosaic) else source
            _ingest({work / "new.zarr": cheap}, workers)
        except BaseException:
            if not (work / "old.zarr").exists():  # half a copy is of no use to the next attempt
                empty(work)
            raise
        if lease:
            run_leased([partial(remove_keys, path)], lease, workers)
            copy_ahead([(work / "new.zarr", path)], lease, workers)
            run_leased([partial(copy_rest, work / "new.zarr", path)], lease, workers)
            run_leased([partial(empty, work)], lease, workers)
        else:
            if path.exists():
                remove(work / "old.zarr")
                move(path, work / "old.zarr")
            move(work / "new.zarr", path)
        empty(work)
    return path


def input_files(source: Source) -> list[Any]:
    """Every file and store that an image is read from."""
    if isinstance(source, Mosaic | BandStack):
        return [file for member in source.members for file in input_files(member)]
    return list(source.files if isinstance(source, RasterFile) else source.paths())


def _ingest(sources: dict[UPath, Source], workers: Workers) -> None:
    """Write these stores side by side, each with a mark beside it once it is whole."""
    # On their own: if a worker is lost, dask may run again what others depend on, and that would empty a store.
    begun = (
        job(_create, path=path, grid=one.grid, bands=one.bands, dtype=one.dtype, masked=bool(one.mask_kind))
        for path, one in sources.items()
    )
    workers.run(begun, None)
    graph = Graph()
    workers.compute(graph, [_add_copy(graph, one, path) for path, one in sources.items()], "copying to zarr", RETRIES)


def _add_copy(graph: Graph, source: Source, path: UPath) -> TaskRef:
    """The tasks that fill a store. Each writes whole chunks."""
    whole = source.grid.window
    if source.access == "windows":
        batches = [[tile] for tile in tiles_under(source.footprints(), whole, 4 * CHUNK)]
    else:
        strips = list(whole.tiles(CHUNK, whole.right))
        batches = [strips] if source.access == "stream" else [[strip] for strip in strips]
    copies = [graph.add(_copy, counted=True, source=source.part(one[0]), windows=one, path=path) for one in batches]
    return graph.add(_close, path=after(copies, path))


def _create(path: UPath, grid: Grid, bands: Sequence[str], dtype: str, masked: bool) -> None:
    axes = {"band": len(bands), "y": grid.shape[0], "x": grid.shape[1]}
    group = create_group(path, grid, {})
    names = group.create_array("band", shape=(len(bands),), dtype=str, dimension_names=["band"])
    names[:] = np.array(bands)
    coordinates = "spatial_ref row column" + " valid" * masked
    add_raster(group, "image", axes, dtype, CHUNK, 0, coordinates=coordinates, **stated_attribute(grid))
    if masked:
        add_raster(group, "valid", {"y": axes["y"], "x": axes["x"]}, "bool", CHUNK)


def _close(path: UPath) -> None:
    write_chunk_index(path)
    consolidate(path)
    write_whole(path.with_suffix(".done"), b"")


@retried
def _copy(source: Source, windows: list[Window], path: UPath) -> None:
    bands, image = range(len(source.bands)), open_array(path, "image")

    def write(window: Window, values: np.ndarray, valid: np.ndarray) -> None:
        image[(slice(None), *window.slices)] = values
        if source.mask_kind:
            open_array(path, "valid")[window.slices] = valid

    if not isinstance(source, RasterFile):
        for window in windows:
            write(window, *source.read(window, bands))
        return
    with opened(source.path, source.level) as dataset:  # one handle, or PNG and JPEG would restart for each strip
        for window in windows:
            write(window, *source.read_from(dataset, window, bands))


def _needs_copy(source: Source) -> bool:
    return source.access != "windows" and source.grid.window.size > SMALL


def copied_bytes(source: Source, needed: Window) -> int:
    """The most disk that `with_cheap_windows` takes."""
    if isinstance(source, Mosaic):
        return sum(copied_bytes(member, member.grid.window) for member in source.part(needed).members)
    return _raw_bytes(source) * _needs_copy(source)


def _raw_bytes(source: Source) -> int:
    pixels = min(source.grid.window.size, sum(footprint.size for footprint in source.footprints()))
    return pixels * len(source.bands) * np.dtype(source.dtype).itemsize


def with_cheap_windows(source: Source, folder: UPath, workers: Workers) -> Source:
    """The source itself or, for a large striped TIFF, PNG or JPEG, its copy in `folder`, made once."""
    return all_with_cheap_windows([(source, folder, source.grid.window)], workers)[0]


def all_with_cheap_windows(images: Sequence[tuple[Source, UPath, Window]], workers: Workers) -> list[Source]:
    """The same for (source, folder, window), side by side. Of a mosaic, only the files under the window are copied."""
    copies = {}
    for source, folder, needed in images:
        for one in filter(_needs_copy, source.part(needed).members if isinstance(source, Mosaic) else [source]):
            key = hashlib.sha256((one.name + one.identity()).encode()).hexdigest()[:16]
            copies[one] = folder / f"{key}.zarr"
    if missing := {path: one for one, path in copies.items() if not path.with_suffix(".done").exists()}:
        _ingest(missing, workers)
    return [_from_copies(source, copies) for source, _, _ in images]


def _from_copies(source: Source, copies: dict[Source, UPath]) -> Source:
    if isinstance(source, Mosaic):
        return replace(source, members=tuple(_from_copies(one, copies) for one in source.members))
    if source not in copies:
        return source
    from boundreg_dask.imagery.arrays.array_image import open_zarr_image  # xarray is slow to import

    copy: Any = open_zarr_image(copies[source], ReadOptions(alpha="data"))
    return replace(copy, grid=source.grid, bands=source.bands, notes=source.notes, mask_kind=source.mask_kind)
