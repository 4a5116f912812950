"""`evaluate --metric bsds`: boundary maps against people's labels, one whole image to a task."""

import logging
import math
from typing import Any

import numpy as np
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.evaluation.boundaries.bsds_measure import (
    TOLERANCE,
    bsds_figures,
    count_map,
    even_thresholds,
    thin_fully,
)
from boundreg_dask.imagery.files.raster_file import RASTER_SUFFIXES
from boundreg_dask.imagery.images import is_folder, list_folder, open_source
from boundreg_dask.imagery.source import Source
from boundreg_dask.labels.label_files import files_named
from boundreg_dask.labels.mask_labels import nodata_of, read_outlines, without_nodata
from boundreg_dask.labels.people import PEOPLE_SUFFIX, read_people
from boundreg_dask.parallel.workers import Workers, job
from boundreg_dask.results.boundary_maps import find_maps, read_strength
from boundreg_dask.storage.paths import PathLike, locate
from boundreg_dask.vectors.vector_files import VECTOR_SUFFIXES

log = logging.getLogger(__name__)
_MAX_TOLERANCE = 0.1
_MAX_PIXELS = 2**25  # a matching cannot be split into tiles


def evaluate_bsds(
    root: UPath, labels: PathLike, tolerance: float | None, thresholds: int, workers: Workers
) -> dict[str, Any]:
    """`tolerance` is a share of each image's diagonal, and `thresholds` is how many to try."""
    tolerance = TOLERANCE if tolerance is None else tolerance
    if not 0 <= tolerance <= _MAX_TOLERANCE:
        raise InputError(
            f"--tolerance is {tolerance:g}. For bsds give a share of the image's diagonal, such as {TOLERANCE}, "
            f"up to {_MAX_TOLERANCE}."
        )
    levels = even_thresholds(thresholds)
    pairs = _pair(find_maps(root), locate(labels))
    workers.check(pairs[0])
    jobs = (job(_count_image, found=found, truth=truth, levels=levels, tolerance=tolerance) for found, truth in pairs)
    counts = np.array(workers.run(jobs, "evaluating"))
    _, labelled, _, detected = counts.sum(axis=(0, 1))
    if not labelled:
        raise InputError(f"{labels} marks no boundary. Give BSDS .mat files, or rasters with a number for each region.")
    if not detected:
        log.warning("No map in %s reaches the lowest threshold. In an 8-bit map, full strength is 255.", root)
    figures = bsds_figures(counts, levels)
    return {"bsds": figures["ods"], **figures}


def _pair(maps: list[tuple[str, UPath]], labels: UPath) -> list[tuple[UPath, UPath]]:
    """Each map that has labels, with their file."""
    if not labels.exists():
        raise InputError(f"{labels} does not exist. Check the path.")
    if not is_folder(labels):
        if labels.suffix.lower() in VECTOR_SUFFIXES:
            raise InputError(f"{labels} holds vectors, and bsds takes .mat files or rasters. Use --metric centerline.")
        if len(maps) > 1:
            raise InputError(f"{labels} labels one image, and there are {len(maps)} maps. Give a folder of labels.")
        return [(maps[0][1], labels)]
    paths: dict[str, UPath] = {}
    for stem, path in maps:
        if (twin := paths.setdefault(stem.casefold(), path)) is not path:
            raise InputError(f"{twin} and {path} are both named for one image. Keep one in the folder.")
    files = list_folder(labels, (PEOPLE_SUFFIX, *RASTER_SUFFIXES))
    matches = files_named([stem for stem, _ in maps], labels, files, "maps", PEOPLE_SUFFIX)
    return [(path, file) for (_, path), file in zip(maps, matches, strict=True) if file]


def _count_image(found: UPath, truth: UPath, levels: np.ndarray, tolerance: float) -> np.ndarray:
    strength = read_strength(_open_whole(found))
    people, labelled = _read_truth(truth)
    if labelled.shape != strength.shape:
        sizes = [f"{width} x {height}" for height, width in (strength.shape, labelled.shape)]
        raise InputError(
            f"{found} is {sizes[0]} pixels and its labels {truth} are {sizes[1]}. "
            "Make both on the image's own grid, without --out-res or --bounds."
        )
    return count_map(strength * labelled, people, levels, tolerance)


def _read_truth(path: UPath) -> tuple[np.ndarray, np.ndarray]:
    """Each person's boundaries, and which pixels are labelled at all."""
    if path.suffix.lower() == PEOPLE_SUFFIX:
        people = read_people(path)
        return people, np.ones(people.shape[1:], bool)
    regions = _open_whole(path)
    outlines, labelled = read_outlines(without_nodata(regions), nodata_of(regions), regions.grid.window)
    return thin_fully(outlines)[None], labelled


def _open_whole(path: UPath) -> Source:
    source = open_source(path)
    if (pixels := math.prod(source.grid.shape)) > _MAX_PIXELS:
        raise InputError(
            f"{path} has {pixels:,} pixels, and bsds matches whole images of up to {_MAX_PIXELS:,}. "
            "Cut it and its labels into tiles, or use --metric centerline."
        )
    return source
