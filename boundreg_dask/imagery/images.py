"""From what a user names (files, folders, stores, arrays) to images."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.imagery.band_files import stack_band_files
from boundreg_dask.imagery.band_stack import BandStack
from boundreg_dask.imagery.bands import Chosen
from boundreg_dask.imagery.files.raster_file import open_raster_file
from boundreg_dask.imagery.folders import images_in
from boundreg_dask.imagery.folders import is_folder as is_folder
from boundreg_dask.imagery.folders import list_folder as list_folder
from boundreg_dask.imagery.mosaic import Mosaic, make_mosaic
from boundreg_dask.imagery.source import AS_SAVED, IMAGERY, ReadOptions, Source, some_names
from boundreg_dask.storage.paths import is_local, is_path, locate
from boundreg_dask.storage.score_store import stored_record

log = logging.getLogger(__name__)


def as_list(things: Any) -> list[Any]:
    return list(things) if isinstance(things, list | tuple) else [things]


def open_source(image: Any, options: ReadOptions = AS_SAVED) -> Source:
    """One file, store or array. By default with its values as they are stored, as labels and results need."""
    if isinstance(image, Source):
        return image
    # Both imports bring in xarray, which is slow, and which plain files do without.
    if not is_path(image):
        from boundreg_dask.imagery.arrays.origin import source_of

        return source_of(image, options)
    path = locate(image)
    if path.suffix.lower() == ".zarr" or (is_local(path) and path.is_dir()):
        from boundreg_dask.imagery.arrays.array_image import open_zarr_image

        return open_zarr_image(path, options)
    return open_raster_file(path, options)


def open_imagery(image: Any) -> Source:
    """One file, store or array, for a model to read."""
    return open_source(image, IMAGERY)


def open_sources(images: Any, options: ReadOptions = AS_SAVED, mosaic: bool = False) -> list[Source]:
    """Imagery: one source for each file, array and scene in a folder; or with `mosaic`, one for them all."""
    named, options = as_list(images), replace(options, imagery=True)
    if not named:
        raise InputError("No images were given. Name a file or a folder.")
    # Files may turn out to be the bands of a scene, and then it is among those that `bidx` chooses.
    whole = replace(options, bidx=None)
    sources: list[Source] = []
    for image in named:
        if is_path(image) and is_folder(folder := locate(image)):
            found = _without_results(folder, images_in(folder, mosaic), whole)
            sources += found if mosaic else _scenes(found, options, mosaic)
        else:
            sources.append(open_source(image, whole if mosaic and is_path(image) else options))
    sources = _scenes(sources, options, mosaic) if mosaic else sources
    if mosaic and len(sources) > 1:
        return [make_mosaic(str(locate(named[0])) if is_path(named[0]) else "the mosaic", sources, smooth=True)]
    return sources


def _without_results(folder: UPath, files: list[UPath], options: ReadOptions) -> list[Source]:
    sources = {path: open_source(path, options) for path in files if stored_record(path) is None}
    kept = {path: source for path, source in sources.items() if not getattr(source, "is_result", False)}
    if not kept:
        raise InputError(f"{folder} holds only the results of a run. Name the folder of the imagery.")
    if results := [path for path in files if path not in kept]:
        log.warning("Left out of %s, as results of an earlier run: %s.", folder, some_names(results))
    return list(kept.values())


def _scenes(sources: list[Source], options: ReadOptions, mosaic: bool) -> list[Source]:
    scenes = stack_band_files(sources, options.bidx, mosaic)
    if options.bidx is None:
        return scenes
    return [one if isinstance(one.bands, Chosen) else _reopened(one, options) for one in scenes]


def _reopened(source: Source, options: ReadOptions) -> Source:
    file = source.members[0] if isinstance(source, BandStack) else source  # of the variables of a NetCDF file
    path = getattr(file, "path", None) or getattr(file, "store", None)
    return open_source(path, options) if path else source


def to_keep(source: Source) -> Source:
    """What to put in a store or an array. One band may be labels, so its fill is found when it is run."""
    return source.with_fill_as_data() if len(source.bands) == 1 and not isinstance(source, Mosaic) else source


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
