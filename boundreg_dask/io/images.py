"""From what a user names (files, folders, stores, arrays) to images."""

import os
from collections.abc import Sequence
from typing import Any

from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.io.mosaic import make_mosaic
from boundreg_dask.io.raster_file import RASTER_SUFFIXES, open_raster_file
from boundreg_dask.io.source import ReadOptions, Source
from boundreg_dask.io.storage import is_local, locate

AS_SAVED = ReadOptions()


def is_path(thing: object) -> bool:
    return isinstance(thing, str | os.PathLike | UPath)


def as_list(things: Any) -> list[Any]:
    return list(things) if isinstance(things, list | tuple) else [things]


def is_folder(path: UPath) -> bool:
    return (
        path.suffix.lower() not in (".zarr", *RASTER_SUFFIXES) and path.is_dir() and not (path / "zarr.json").exists()
    )


def list_folder(folder: UPath, suffixes: Sequence[str]) -> list[UPath]:
    """Hidden files, such as those that macOS leaves beside a copy, do not count."""
    found = (path for path in folder.iterdir() if path.suffix.lower() in suffixes and not path.name.startswith("."))
    return sorted(found, key=lambda path: path.name)


def open_source(image: Any, options: ReadOptions = AS_SAVED) -> Source:
    if isinstance(image, Source):
        return image
    # Both imports bring in xarray, which is slow, and which plain files do without.
    if not is_path(image):
        from boundreg_dask.io.lazy import source_of

        return source_of(image, options)
    path = locate(image)
    if path.suffix.lower() == ".zarr" or (is_local(path) and path.is_dir()):
        from boundreg_dask.io.array_image import open_zarr_image

        return open_zarr_image(path, options)
    return open_raster_file(path, options)


def open_sources(images: Any, options: ReadOptions = AS_SAVED, mosaic: bool = False) -> list[Source]:
    """One source for each file, array and file in a folder; or with `mosaic`, one for them all."""
    named = as_list(images)
    found = [one for image in named for one in (_images_in(locate(image), mosaic) if is_path(image) else [image])]
    if not found:
        raise InputError("No images were given. Name a file or a folder.")
    sources = [open_source(image, options) for image in found]
    if mosaic and len(sources) > 1:
        return [make_mosaic(str(locate(named[0])) if is_path(named[0]) else "the mosaic", sources)]
    return sources


def _images_in(path: UPath, mosaic: bool) -> list[UPath]:
    if not is_folder(path):
        return [path]
    files = list_folder(path, (*RASTER_SUFFIXES, ".zarr"))
    if not files:
        raise InputError(f"{path} holds no images ({', '.join(RASTER_SUFFIXES)}). Name the folder that does.")
    tiles = [file for file in files if file.suffix.lower() != ".vrt"]
    return tiles if mosaic and tiles else files  # a VRT beside the tiles that it covers would count them twice


def names_several(images: Any) -> bool:
    """Whether results go to a folder for each image."""
    named = as_list(images)
    return len(named) > 1 or (is_path(named[0]) and is_folder(locate(named[0])))


def stem(source: Source) -> str:
    return UPath(source.name.split("?")[0] if "://" in source.name else source.name).stem


def check_distinct_stems(sources: Sequence[Source]) -> None:
    seen: dict[str, Source] = {}
    for source in sources:
        other = seen.setdefault(stem(source).casefold(), source)
        if other is not source:
            raise InputError(f"{other.name} and {source.name} share a name, so their results would too. Rename one.")
