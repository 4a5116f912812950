"""`evaluate --metric centerline`: lines, and a run's ridges, against labels, block by block on the base grid."""

import logging
import math
from typing import Any

import numpy as np
import shapely
from dask.task_spec import TaskRef
from upath import UPath

from boundreg_dask.crests.thinning import thin
from boundreg_dask.errors import InputError
from boundreg_dask.evaluation.boundaries.bsds_measure import even_thresholds
from boundreg_dask.evaluation.labelled_results import label_copies, on_base_grid
from boundreg_dask.evaluation.matching import best_rates, counts_by_threshold, match, pixels_of, rates
from boundreg_dask.evaluation.pairs import Pair, find_pairs, name_of
from boundreg_dask.geometry.area import burn_lines
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.source import Source
from boundreg_dask.labels.label_placing import place_labels
from boundreg_dask.labels.labels import UNLABELLED, Labels
from boundreg_dask.parallel.graph import Graph, together
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.results.results import Result
from boundreg_dask.vectors.geometries import VectorQuery, Vectors
from boundreg_dask.vectors.geoparquet import part_bounds, parts_in, read_part

log = logging.getLogger(__name__)
_BLOCK = 2048


def evaluate_centerlines(
    proposed: Any, labels: Any, query: VectorQuery, aoi: Any, tolerance: float | None, count: int, workers: Workers
) -> dict[str, Any]:
    """`tolerance` is in metres; by default it is three pixels of the base grid."""
    pairs, thresholds, name = find_pairs(proposed, labels, query, aoi), even_thresholds(count), name_of(proposed)
    results = [pair.proposal for pair in pairs if isinstance(pair.proposal, Result)]
    resolution = results[0].record["model"]["resolution"] if results else round(max(pairs[0].base.pixel_metres()), 2)
    tolerance = 3 * resolution if tolerance is None else tolerance
    if not 0 <= tolerance <= 200 * resolution:
        raise InputError(f"--tolerance is {tolerance:g}. Give a distance in metres, up to {200 * resolution:g}.")

    graph, blocks, lengths = Graph(), [], []
    with label_copies(proposed, workers) as scratch:
        placed = place_labels([pair.truth for pair in pairs], pairs[0].task, scratch, workers)
        for pair, truth in zip(pairs, placed, strict=True):
            found = _Found(graph, pair, scratch, workers)
            blocks += _add_counts(graph, pair, truth.within(pair.area), found, tolerance, resolution, thresholds)
            lengths += [graph.add(_length, lines=part) for part in found.parts]
        done = workers.compute(graph, blocks + lengths, "evaluating")
    counts = np.sum([own for own, _ in done[: len(blocks)]], axis=0)
    if not blocks or not counts[0, 1]:
        raise InputError(f"No labelled line lies in the part of {name} that was scored. Check the labels and --aoi.")
    # False lines far from any label cost nothing, which flatters a result if the labels are in fact complete.
    judged, total = sum(length for _, length in done[: len(blocks)]), sum(done[len(blocks) :])
    if aoi is None and judged < 0.95 * total:
        log.warning(
            "%.0f%% of the lines lie away from the labels and are not judged. --aoi says where labels are complete.",
            100 * (1 - judged / total),
        )
    figures: dict[str, Any] = {"images": len(pairs), "tolerance": tolerance}
    if all(result.has_lines for result in results):
        figures["lines"] = {
            rate: round(float(value), 4)
            for rate, value in zip(("precision", "recall", "f"), rates(counts[0]), strict=True)
        }
    if results and all(result.raster("ridges") for result in results):
        figures["ridges"] = best_rates(counts[1:], thresholds)
        points = np.column_stack([thresholds, *rates(counts[1:])]).round(4).tolist()
        figures["curve"] = [
            dict(zip(("threshold", "precision", "recall", "f"), point, strict=True)) for point in points
        ]
    if not (headline := figures.get("lines") or figures.get("ridges")):
        raise InputError(f"{name} has neither lines.gpkg nor ridges.tif. Run it again with those in --outputs.")
    return {"centerline": headline["f"], **{rate: headline[rate] for rate in ("f", "precision", "recall")}, **figures}


class _Found:
    """A pair's proposal for the tasks: lines in parts, which a run's are read as on the workers, or else pixels."""

    def __init__(self, graph: Graph, pair: Pair, scratch: UPath, workers: Workers) -> None:
        proposal, base, boxes = pair.proposal, pair.base, [pair.base.footprint]
        self.parts: list[TaskRef] = []
        self.marks: Labels | None = None
        if isinstance(proposal, Vectors) and (shapely.get_dimensions(proposal.geometries) == 1).all():
            self.parts = [graph.share(shapely.STRtree(proposal.on(base)[0]))]
        elif not isinstance(proposal, Result):
            (self.marks,) = place_labels([pair.proposed()], pair.task, scratch, workers)
        elif "lines.parquet" in proposal.files:
            bounds = {path: box for path in parts_in(proposal.folder / "lines.parquet") if (box := part_bounds(path))}
            self.parts = [graph.add(_read_part, path=path, base=base) for path in bounds]
            boxes = [shapely.box(*box) for box in bounds.values()]
        elif proposal.has_lines:
            self.parts = [graph.add(_read_lines, result=proposal)]
        self._boxes = shapely.STRtree(base.geometry_to_pixels(np.array(boxes[: len(self.parts)], object)))

    def under(self, window: Window) -> Any:
        return together(self.parts[index] for index in self._boxes.query(shapely.box(*window.box)))


def _read_part(path: UPath, base: Grid) -> shapely.STRtree:
    return shapely.STRtree(base.geometry_to_pixels(read_part(path, ["geometry"])["geometry"]))


def _read_lines(result: Result) -> shapely.STRtree:
    return shapely.STRtree(result.lines().on(result.base)[0])


def _length(lines: shapely.STRtree) -> float:
    return float(shapely.length(lines.geometries).sum())


def _add_counts(
    graph: Graph, pair: Pair, labels: Labels, found: _Found, tolerance: float, resolution: float, thresholds: np.ndarray
) -> list[TaskRef]:
    is_ridges = isinstance(pair.proposal, Result) and bool(pair.proposal.raster("ridges"))
    base, tasks = pair.base, []
    shared: dict[str, Any] = {"raster": pair.raster, "is_ridges": is_ridges, "base": base, "thresholds": thresholds}
    for block in labels.area.tiles(pair.region, _BLOCK):
        reach = tolerance / _pixel_metres(base, block, resolution)
        around = block.grow(math.ceil(reach.max()) + 2).clip(pair.region)
        own = {
            "labels": labels.part(around),
            "parts": found.under(around),
            "mask": found.marks and found.marks.part(around),
        }
        tasks.append(graph.add(_count, block=block, around=around, tolerance=reach, **own, **shared))
    return tasks


def _pixel_metres(base: Grid, block: Window, resolution: float) -> np.ndarray:
    """In a block. A small scale error is ignored, or it would decide every pixel at just the tolerance."""
    (metres,) = base.pixel_metres_at(base.part(block).centre + np.array([block.left, block.top]))
    return np.where(np.abs(metres / resolution - 1) > 0.02, metres, resolution)


def _count(
    labels: Labels,
    parts: list[shapely.STRtree],
    mask: Labels | None,
    raster: Source | None,
    is_ridges: bool,
    base: Grid,
    block: Window,
    around: Window,
    tolerance: np.ndarray,
    thresholds: np.ndarray,
) -> tuple[np.ndarray, float]:
    """Counts for the lines, and then for the ridges at each threshold; and the length of line that was judged."""
    box = shapely.box(*around.box)
    lines = np.concatenate([np.empty(0, object), *(part.geometries[part.query(box)] for part in parts)])
    truth = labels.truth(around)
    known, ridges = truth != UNLABELLED, np.zeros(around.shape, np.uint8)
    if raster is not None:
        ridges, valid = on_base_grid(raster, base, around, is_ridges)
        known &= valid
    drawn = thin(burn_lines(lines, around), 2) if mask is None else mask.truth(around)
    known &= drawn != UNLABELLED
    marks = pixels_of((truth > 0) & known, around)
    counts = match(marks, pixels_of((drawn > 0) & known, around), block, tolerance).counts
    crest = pixels_of(thin(ridges, 2) & known, around)
    strength = ridges[tuple((crest - around[:2]).T)] / 255
    judged = shapely.length(labels.area.cut(shapely.clip_by_rect(lines, *block.box))).sum()
    return np.vstack([counts, counts_by_threshold(marks, crest, strength, thresholds, block, tolerance)]), float(judged)
