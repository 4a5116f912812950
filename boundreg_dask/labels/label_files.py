"""Which labels belong to which image."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.geometry.grid import same_crs
from boundreg_dask.imagery.files.raster_file import RASTER_SUFFIXES
from boundreg_dask.imagery.images import as_list, is_folder, list_folder, open_source
from boundreg_dask.imagery.mosaic import make_mosaic
from boundreg_dask.imagery.source import Source
from boundreg_dask.labels.people import PEOPLE_SUFFIX, PeopleFile
from boundreg_dask.storage.paths import is_path, locate
from boundreg_dask.vectors.geometries import EVERYTHING, VectorQuery, Vectors, read_vectors
from boundreg_dask.vectors.vector_files import VECTOR_SUFFIXES, is_vector_file, vector_stem

log = logging.getLogger(__name__)
_MASK_SUFFIXES = (*RASTER_SUFFIXES, ".zarr", PEOPLE_SUFFIX)


def open_labels(labels: Any, query: VectorQuery) -> Source | Vectors:
    path = locate(labels) if is_path(labels) else None
    if (
        isinstance(labels, shapely.Geometry)
        or hasattr(labels, "geom_type")
        or (path and (is_vector_file(path) or path.suffix.lower() not in _MASK_SUFFIXES))
    ):
        return read_vectors(labels, query)
    if query != EVERYTHING:
        raise InputError(f"{path or 'The array'} is a mask; --layer, --where and --width-field are for vector labels.")
    if path and path.suffix.lower() == PEOPLE_SUFFIX:
        return PeopleFile.open(path)
    return open_source(labels)


def is_folder_of_files(path: UPath) -> bool:
    """A file geodatabase is a folder too, but stands for one file."""
    return is_folder(path) and path.suffix.lower() != ".gdb"


def pair_labels(
    stems: Sequence[str], labels: Any, query: VectorQuery, mosaic: bool = False
) -> list[Source | Vectors | None]:
    """For each image: its file in a folder, its place in a list, or the one file for all."""
    named = as_list(labels)
    if len(named) != 1:
        if len(named) != len(stems):
            raise InputError(
                f"There are {len(stems)} images and {len(named)} labels. Give one for each, or one for all."
            )
        return [open_labels(one, query) for one in named]
    if not (is_path(named[0]) and is_folder_of_files(folder := locate(named[0]))):
        shared = open_labels(named[0], query)
        if isinstance(shared, Source) and len(stems) > 1:
            raise InputError(
                f"{shared.name} is one mask, for {len(stems)} images. Give a folder of masks with their names."
            )
        return [shared] * len(stems)

    files = list_folder(folder, (*_MASK_SUFFIXES, *VECTOR_SUFFIXES))
    if mosaic and files:
        parts = [open_labels(file, query) for file in files]
        return [_merged(str(folder), parts) if len(parts) > 1 else parts[0]]
    return [open_labels(file, query) if file else None for file in files_named(stems, folder, files, "images", ".png")]


def files_named(stems: Sequence[str], folder: UPath, files: list[UPath], what: str, usual: str) -> list[UPath | None]:
    """The file that has each stem. `what` the stems name, and the `usual` suffix, are for messages."""
    by_stem: dict[str, list[UPath]] = {}
    for file in files:
        by_stem.setdefault(vector_stem(file).casefold(), []).append(file)
    matches = [by_stem.get(stem.casefold(), []) for stem in stems]
    if twins := next((match for match in matches if len(match) > 1), None):
        raise InputError(f"{twins[0]} and {twins[1].name} both label one image. Keep one in the folder.")
    lacking = [stem for stem, match in zip(stems, matches, strict=True) if not match]
    if len(lacking) == len(stems):
        raise InputError(
            f"{folder} holds no labels named like the {what}, such as {stems[0]}{usual}. Name each after its image."
        )
    if lacking:
        some = ", ".join(lacking[:5])
        log.warning(
            "%d of %d %s have no labels in %s and are left out: %s", len(lacking), len(stems), what, folder, some
        )
    return [match[0] if match else None for match in matches]


def _merged(name: str, parts: list[Any]) -> Source | Vectors:
    if all(isinstance(part, Source) for part in parts):
        return make_mosaic(name, parts)
    # An empty GeoJSON file is in degrees, whatever the others are in.
    parts = [part for part in parts if isinstance(part, Source) or len(part.geometries)] or parts[:1]
    if any(isinstance(part, Source) or not same_crs(part.crs, parts[0].crs) for part in parts):
        raise InputError(f"{name} mixes masks and vectors, or several CRSs. Merge a mosaic's labels into one file.")
    geometries, widths = (
        np.concatenate([getattr(part, field) for part in parts]) for field in ("geometries", "widths")
    )
    return Vectors(name, geometries, widths, parts[0].crs)
