"""The way back from results to their imagery.

Only `scores.zarr` says where that was. The other results are passed around, so they hold no more than its name.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import shapely
from upath import UPath

from boundreg_dask.errors import InputError, redact
from boundreg_dask.geometry.grid import Grid, same_crs
from boundreg_dask.imagery.band_stack import BandStack
from boundreg_dask.imagery.bands import Chosen
from boundreg_dask.imagery.files.raster_file import RasterFile
from boundreg_dask.imagery.images import as_list, is_folder, open_sources
from boundreg_dask.imagery.mosaic import Mosaic
from boundreg_dask.imagery.source import AS_SAVED, ReadOptions, Source
from boundreg_dask.results.results import Result
from boundreg_dask.storage.paths import is_local, is_path, locate

_ATTRIBUTE = "boundreg_imagery"
_MOST_PATHS = 200


def _files(source: Source) -> Iterator[Source]:
    for member in getattr(source, "members", [source]):
        yield from _files(member) if isinstance(member, Mosaic | BandStack) else [member]


def imagery_attributes(source: Source) -> dict[str, Any]:
    """For a store: the files, or the folders of many, with no logins or signatures, and how they were read."""
    paths = list(dict.fromkeys(one.name for one in _files(source) if one.paths()))
    if len(paths) > _MOST_PATHS:
        paths = list(dict.fromkeys(path.replace("\\", "/").rpartition("/")[0] for path in paths))
    first, reading = source.members[0] if isinstance(source, Mosaic) else source, {}
    if isinstance(first, RasterFile):
        reading = {
            "bidx": first.indexes if isinstance(first.bands, Chosen) else None,
            "nodata": None if first.conversion.fill or first.nodata != first.nodata else first.nodata,
        }
    return {_ATTRIBUTE: {"paths": [redact(path) for path in paths[:_MOST_PATHS]], "reading": reading}}


def _recorded(result: Result) -> tuple[list[str], ReadOptions]:
    with suppress(OSError, KeyError, ValueError):
        stored = json.loads((result.folder / "scores.zarr/zarr.json").read_text())["attributes"][_ATTRIBUTE]
        return stored["paths"], ReadOptions(**stored["reading"])
    return [], AS_SAVED


def find_imagery(result: Result, named: Any = None, stated: ReadOptions = AS_SAVED) -> Source:
    """The imagery that is `named`, or else the run's own: where it was, or under its name near the results."""
    (paths, options), name = _recorded(result), result.record["image"]["name"]
    options = options if stated == AS_SAVED else stated
    if named is not None:
        first = as_list(named)[0]
        inner = locate(first) / name if is_path(first) and is_folder(locate(first)) else None
        return _opened(inner if inner and inner.exists() else named, result, options, exact=False)
    cause = "its place is not recorded"
    if paths:
        try:
            return _opened(paths, result, options, exact=False)
        except (InputError, OSError) as error:
            cause = str(error).partition(". ")[0].rstrip(".")
    for guess in _guesses(result.folder, paths or [name]):
        with suppress(InputError, OSError):
            return _opened(guess, result, options, exact=True)
    raise InputError(f"The imagery of {name} was not found: {cause}. Name it with --image.")


def _guesses(folder: UPath, paths: list[str]) -> Iterator[list[UPath]]:
    """Imagery and results are often moved together."""
    roots = [folder, *list(folder.parents)[:3]] if is_local(folder) else []
    for root in dict.fromkeys([*roots, locate(".")]):
        for depth in (1, 2, 3):
            guess = [root.joinpath(*filter(None, path.replace("\\", "/").split("/")[-depth:])) for path in paths]
            if guess[0].exists():
                yield guess


def _opened(images: Any, result: Result, options: ReadOptions, exact: bool) -> Source:
    about, grid = result.record["image"], result.grid
    sources = open_sources(images, options, mosaic=about.get("mosaic", False) or len(as_list(images)) > 1)
    for source in sorted(sources, key=lambda source: not source.name.endswith(about["name"])):
        own = source.grid
        if (own.shape, own.transform) == (grid.shape, grid.transform):  # whatever CRS the run was told to take
            return source
        if not exact and own.placed and grid.placed and _overlaps(own, grid):
            return source
    raise InputError(
        f"{sources[0].name} is not of the same ground as {result.folder}, or not in its CRS "
        f"({grid.describe_crs() or 'none'}). Give --image the imagery that was run."
    )


def _overlaps(own: Grid, grid: Grid) -> bool:
    alike = same_crs(own.crs or grid.crs, grid.crs)
    return alike and shapely.intersection(own.footprint, grid.footprint).area > 0
