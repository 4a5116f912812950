"""Bringing each image's labels onto its base grid."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.grid import Grid, middles, same_crs
from boundreg_dask.imagery.ingest import with_cheap_windows
from boundreg_dask.imagery.source import Source
from boundreg_dask.labels.labels import UNLABELLED, Labels, RasterLabels, Task, VectorLabels
from boundreg_dask.labels.mask_labels import count_values, find_rules, nodata_of, without_nodata
from boundreg_dask.labels.people import PeopleFile
from boundreg_dask.parallel.workers import Workers, job
from boundreg_dask.vectors.geometries import Vectors, extent_text, missed

log = logging.getLogger(__name__)
_MARGIN, _GAP = 50, 500  # base pixels: how far outside the labels' outline, and from any label, counts as labelled


class Labelled(NamedTuple):
    """An image's name and grids, its labels, and its area of interest in base pixels."""

    name: str
    grid: Grid
    scale: tuple[float, float]
    labels: Source | Vectors
    aoi: Area


def check_labels(images: Sequence[Labelled]) -> None:
    """Refuse labels that fit no image, before any work is done."""
    for image in images:
        if isinstance(image.labels, Source):
            check_mask_fits(image.labels, image.name, image.grid)
    drawn = [image for image in images if isinstance(image.labels, Vectors) and len(image.labels.geometries)]
    if not drawn and all(isinstance(image.labels, Vectors) for image in images):
        raise InputError(f"{images[0].labels.name} holds no lines or polygons. Check the file, --layer and --where.")
    for labels in {id(image.labels): image.labels for image in drawn}.values():
        assert isinstance(labels, Vectors)
        own = [image for image in drawn if image.labels is labels]
        if not labels.crs and own[0].grid.crs:
            log.warning("%s has no CRS; its coordinates are taken to be the image's.", labels.name)
        if not any(len(labels.on(image.grid)[0]) for image in own):
            raise labels.missing(own[0].name + " or the other images" * (len(own) > 1), own[0].grid)


def place_labels(images: Sequence[Labelled], task: Task, copies: UPath, workers: Workers) -> list[Labels]:
    masks = {index: image.labels for index, image in enumerate(images) if isinstance(image.labels, Source)}
    nodata = {index: nodata_of(mask) for index, mask in masks.items()}
    masks = {index: with_cheap_windows(without_nodata(mask), copies, workers) for index, mask in masks.items()}
    jobs = {
        index: job(count_values, source=mask, nodata=nodata[index])
        for index, mask in masks.items()
        if not isinstance(mask, PeopleFile)
    }
    values = workers.run(jobs.values(), "reading labels" if jobs else None)
    rules = dict(zip(jobs, find_rules(values, regions=task == "boundaries"), strict=True))
    placed: list[Labels] = []
    for index, (_, grid, scale, labels, aoi) in enumerate(images):
        base = grid.coarsened(*scale)
        if isinstance(labels, Vectors):
            placed.append(_place_vectors(labels, base, task, aoi))
        else:
            placed.append(
                RasterLabels(
                    extent=base.window,
                    area=aoi,
                    source=masks[index],
                    rule=rules.get(index),
                    nodata=nodata[index],
                    step=scale,
                )
            )
    return placed


def _place_vectors(vectors: Vectors, base: Grid, task: Task, aoi: Area) -> VectorLabels:
    """With no area of interest, the labels count as complete inside their own outline, and near some label."""
    geometries, widths = vectors.on(base, margin=_GAP)
    if aoi.geometry is None:
        aoi = Area(_labelled_extent(geometries))
    stated = np.isfinite(widths)
    widths[stated] /= base.pixel_metres_at(middles(geometries[stated])).mean(axis=1)
    widths = np.nan_to_num(widths, nan=1).round().clip(1, UNLABELLED - 1)
    return VectorLabels(
        extent=base.window, area=aoi, geometries=geometries, widths=widths, outlines=task == "boundaries"
    )


def _labelled_extent(geometries: np.ndarray) -> Any:
    outline = shapely.convex_hull(shapely.multipoints(shapely.get_coordinates(geometries))).buffer(_MARGIN)
    cell = _GAP / 4
    cells = np.unique(np.floor(shapely.get_coordinates(shapely.segmentize(geometries, cell)) / cell), axis=0) * cell
    near = shapely.box(*(cells - _GAP + cell).T, *(cells + _GAP).T)
    return outline & shapely.union_all([*near, *geometries[shapely.get_dimensions(geometries) == 2]])


def check_mask_fits(mask: Source, image_name: str, image: Grid) -> None:
    if mask.grid.shape != image.shape:
        raise InputError(
            f"{mask.name} is {mask.grid.shape[1]} x {mask.grid.shape[0]} pixels, and its image {image_name} is "
            f"{image.shape[1]} x {image.shape[0]}. A mask must have its image's size: draw it again, or give vectors."
        )
    if not (mask.grid.placed and image.placed):
        return
    corners = np.array([(0, 0), image.shape[::-1]], float)
    other_crs = mask.grid.crs and image.crs and not same_crs(mask.grid.crs, image.crs)
    if np.abs(image.to_pixels(mask.grid.to_map(corners)) - corners).max() > 1:
        extent = f"{extent_text(mask.grid.footprint.bounds)} ({mask.grid.describe_crs() or 'no CRS'})"
        if other_crs or not mask.grid.footprint.intersects(image.footprint):
            raise missed(mask.name, extent, image_name, image)
        raise InputError(
            f"{mask.name} covers {extent}, and its image {image_name} covers {extent_text(image.footprint.bounds)}. "
            "A mask must lie on its image's grid: bring it there with gdalwarp, or give vectors."
        )
