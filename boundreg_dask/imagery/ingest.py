"""Copying imagery to chunked zarr, where any window is cheap."""

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.geometry.grid import stated_attribute
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.band_stack import BandStack
from boundreg_dask.imagery.files.raster_file import RasterFile, opened
from boundreg_dask.imagery.mosaic import Mosaic
from boundreg_dask.imagery.source import ReadOptions, Source
from boundreg_dask.parallel.workers import Workers, job
from boundreg_dask.storage.chunk_index import write_chunk_index
from boundreg_dask.storage.locks import empty, locked
from boundreg_dask.storage.paths import (
    PathLike,
    check_inputs_are_safe,
    claim,
    is_local,
    locate,
    move,
    remove,
    require_space,
    to_share,
    write_whole,
)
from boundreg_dask.storage.stores import add_raster, consolidate, create_group, open_array

CHUNK = 512
SMALL = 4096**2  # up to this many pixels, decoding a file again for each window costs less than a copy


def ingest_to(source: Source, out: PathLike, overwrite: bool, workers: Workers) -> UPath:
    """Build the store beside its place, and move it there when it is whole."""
    if locate(out).suffix != ".zarr":
        raise InputError(f"{out} does not end in .zarr. Name the store so that the other commands know it.")
    path = claim(out, overwrite)
    if path.is_dir() and any(path.iterdir()) and not any((path / name).exists() for name in ("zarr.json", ".zgroup")):
        raise InputError(f"{path} is a folder that holds no zarr store. Choose another name.")
    check_inputs_are_safe(input_files(source), [path])
    require_space(path, _raw_bytes(source), "Free some, or choose another disk.")
    work = path.with_name(f".{path.name}.unfinished")
    with locked(work, path):
        try:
            write_whole(work / "started", b"")
            workers.check(to_share(*source.paths(), work / "started"))
            _ingest(source, work / "new.zarr", workers)
        except BaseException:
            if not (work / "old.zarr").exists():  # half a copy is of no use to the next attempt
                empty(work)
            raise
        if path.exists():
            remove(work / "old.zarr")
            if is_local(path):
                move(path, work / "old.zarr")
            else:
                remove(path / "zarr.json")  # first, so that what is half deleted does not open
                remove(path)
        move(work / "new.zarr", path)
        empty(work)
    return path


def input_files(source: Source) -> list[Any]:
    """Every file and store that an image is read from."""
    if isinstance(source, Mosaic | BandStack):
        return [file for member in source.members for file in input_files(member)]
    return list(source.files if isinstance(source, RasterFile) else source.paths())


def _ingest(source: Source, path: UPath, workers: Workers) -> None:
    """Write the store. Each task writes whole chunks."""
    axes = {"band": len(source.bands), "y": source.grid.shape[0], "x": source.grid.shape[1]}
    group = create_group(path, source.grid, {})
    names = group.create_array("band", shape=(len(source.bands),), dtype=str, dimension_names=["band"])
    names[:] = np.array(source.bands)
    coordinates = "spatial_ref row column" + " valid" * bool(source.mask_kind)
    add_raster(group, "image", axes, source.dtype, CHUNK, 0, coordinates=coordinates, **stated_attribute(source.grid))
    if source.mask_kind:
        add_raster(group, "valid", {"y": axes["y"], "x": axes["x"]}, "bool", CHUNK)

    whole = source.grid.window
    if source.access == "windows":
        side = 4 * CHUNK
        covered = (footprint.scale(1 / side).scale(side).clip(whole) for footprint in source.footprints())
        batches = [[tile] for tile in sorted({tile for window in covered for tile in window.tiles(side)})]
    else:
        strips = list(whole.tiles(CHUNK, whole.right))
        batches = [strips] if source.access == "stream" else [[strip] for strip in strips]
    jobs = (job(_copy, source=source.part(batch[0]), windows=batch, path=path) for batch in batches)
    workers.run(jobs, len(batches), "copying to zarr")
    write_chunk_index(path)
    consolidate(path)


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


def with_cheap_windows(source: Source, folder: UPath, workers: Workers, needed: Window | None = None) -> Source:
    """The source itself or, for a large striped TIFF, PNG or JPEG, its copy in `folder`, made once.

    Of a mosaic, only the files under the `needed` window are copied.
    """
    if isinstance(source, Mosaic):
        used = set(source.part(needed or source.grid.window).members)
        members = (with_cheap_windows(one, folder, workers) if one in used else one for one in source.members)
        return replace(source, members=tuple(members))
    if not _needs_copy(source):
        return source
    from boundreg_dask.imagery.arrays.array_image import open_zarr_image  # xarray is slow to import

    key = hashlib.sha256((source.name + source.identity()).encode()).hexdigest()[:16]
    path, mark = folder / f"{key}.zarr", folder / f"{key}.done"
    if not mark.exists():
        _ingest(source, path, workers)
        write_whole(mark, b"")
    copy: Any = open_zarr_image(path, ReadOptions(alpha="data"))
    return replace(copy, grid=source.grid, bands=source.bands, notes=source.notes, mask_kind=source.mask_kind)
