"""`evaluate --metric centerline`: a run's lines and ridges against labels, block by block on the base grid."""

import logging
import math
from typing import Any

import numpy as np
import shapely
from upath import UPath

from boundreg_dask.crests.thinning import thin
from boundreg_dask.errors import InputError
from boundreg_dask.evaluation.boundaries.bsds_measure import even_thresholds
from boundreg_dask.evaluation.labelled_results import labelled_results, on_base_grid, scratch_folder
from boundreg_dask.evaluation.matching import best_rates, counts_by_threshold, match, pixels_of, rates
from boundreg_dask.geometry.area import burn_lines
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.source import Source
from boundreg_dask.labels.label_placing import check_labels, place_labels
from boundreg_dask.labels.labels import UNLABELLED, Labels
from boundreg_dask.parallel.workers import Workers, job
from boundreg_dask.results.results import Result
from boundreg_dask.vectors.geometries import VectorQuery, read_aoi

log = logging.getLogger(__name__)
_BLOCK = 2048


def evaluate_centerlines(
    root: UPath, labels: Any, query: VectorQuery, aoi: Any, tolerance: float | None, count: int, workers: Workers
) -> dict[str, Any]:
    """`tolerance` is in metres; by default it is three pixels of the model's base grid."""
    if root.is_file():
        raise InputError(
            f"{root} is a file. Name the folder that `run -o` wrote, or use --metric apls, topo or diadem."
        )
    found = labelled_results(root, labels, query, None if aoi is None else read_aoi(aoi))
    (results, images), thresholds = zip(*found.values(), strict=True), even_thresholds(count)
    model = results[0].record["model"]
    tolerance = 3 * model["resolution"] if tolerance is None else tolerance
    if not 0 <= tolerance <= 200 * model["resolution"]:
        raise InputError(
            f"--tolerance is {tolerance:g}. Give a distance in metres, up to {200 * model['resolution']:g}."
        )
    check_labels(images)

    with scratch_folder(root, workers) as scratch:
        placed = place_labels(images, model["task"], scratch, workers)
        lines = [one.lines().on(one.base)[0] if one.has_lines else np.empty(0, object) for one in results]
        if aoi is None:
            _tell_of_unjudged(lines, placed)
        jobs = [
            one
            for result, own, drawn in zip(results, placed, lines, strict=True)
            for one in _jobs(result, own.within(result.scored_area()), drawn, tolerance, thresholds)
        ]
        counts = np.array(workers.run(jobs, len(jobs), "evaluating")).sum(axis=0)
    if not jobs or not counts[0, 1]:
        raise InputError(f"No labelled line lies in the part of {root} that was scored. Check the labels and --aoi.")
    figures: dict[str, Any] = {"images": len(results), "tolerance": tolerance}
    if all(result.has_lines for result in results):
        figures["lines"] = {
            name: round(float(value), 4)
            for name, value in zip(("precision", "recall", "f"), rates(counts[0]), strict=True)
        }
    if all(result.raster("ridges") for result in results):
        figures["ridges"] = best_rates(counts[1:], thresholds)
        points = np.column_stack([thresholds, *rates(counts[1:])]).round(4).tolist()
        figures["curve"] = [
            dict(zip(("threshold", "precision", "recall", "f"), point, strict=True)) for point in points
        ]
    if not (headline := figures.get("lines") or figures.get("ridges")):
        raise InputError(f"{root} has neither lines.gpkg nor ridges.tif. Run it again with those in --outputs.")
    return {"centerline": headline["f"], **{name: headline[name] for name in ("f", "precision", "recall")}, **figures}


def _tell_of_unjudged(lines: list[np.ndarray], placed: list[Labels]) -> None:
    """False lines far from any label cost nothing, which flatters a result if the labels are in fact complete."""
    total = sum(shapely.length(own).sum() for own in lines)
    judged = sum(shapely.length(labels.area.cut(own)).sum() for own, labels in zip(lines, placed, strict=True))
    if judged < 0.95 * total:
        log.warning(
            "%.0f%% of the lines lie away from the labels and are not judged. --aoi says where labels are complete.",
            100 * (1 - judged / total),
        )


def _jobs(result: Result, labels: Labels, lines: np.ndarray, tolerance: float, thresholds: np.ndarray) -> list[Any]:
    base, region = result.base, result.base_region
    tree, ridges = shapely.STRtree(lines), result.raster("ridges")
    raster = result.masked_raster()
    jobs = []
    for block in labels.area.tiles(region, _BLOCK):
        reach = tolerance / _pixel_metres(base, block, result.record["model"]["resolution"])
        around = block.grow(math.ceil(reach.max()) + 2).clip(region)
        near = lines[tree.query(shapely.box(*around.box))]
        shared = {
            "raster": raster,
            "is_ridges": bool(ridges),
            "base": base,
            "tolerance": reach,
            "thresholds": thresholds,
        }
        jobs.append(job(_count, labels=labels.part(around), lines=near, block=block, around=around, **shared))
    return jobs


def _pixel_metres(base: Grid, block: Window, resolution: float) -> np.ndarray:
    """In a block. A small scale error is ignored, or it would decide every pixel at just the tolerance."""
    (metres,) = base.pixel_metres_at(base.part(block).centre + np.array([block.left, block.top]))
    return np.where(np.abs(metres / resolution - 1) > 0.02, metres, resolution)


def _count(
    labels: Labels,
    lines: np.ndarray,
    raster: Source | None,
    is_ridges: bool,
    base: Grid,
    block: Window,
    around: Window,
    tolerance: np.ndarray,
    thresholds: np.ndarray,
) -> np.ndarray:
    """Counts for the lines, and then for the ridges at each threshold."""
    truth = labels.truth(around)
    known, ridges = truth != UNLABELLED, np.zeros(around.shape, np.uint8)
    if raster is not None:
        ridges, valid = on_base_grid(raster, base, around, is_ridges)
        known &= valid
    marks = pixels_of((truth > 0) & known, around)
    counts = match(marks, pixels_of(thin(burn_lines(lines, around), 2) & known, around), block, tolerance).counts
    crest = pixels_of(thin(ridges, 2) & known, around)
    strength = ridges[tuple((crest - around[:2]).T)] / 255
    return np.vstack([counts, counts_by_threshold(marks, crest, strength, thresholds, block, tolerance)])
