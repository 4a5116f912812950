"""`regions.gpkg`: closed regions from a boundary score, as polygons that join across blocks.

Each block is cut into basins. Only the graph of their borders reaches the client, which merges it; the blocks then
outline their part of each region, and a region is written as soon as its last block has come.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import rasterio.features
import shapely
from affine import Affine

from boundreg_dask.crests.basins import borders, find_basins, inner_borders, merge_basins
from boundreg_dask.filters.smoothing import blur, radius
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.grid import Grid, middles
from boundreg_dask.geometry.windows import Window, crop, mirror
from boundreg_dask.model.model import Description
from boundreg_dask.parallel.workers import Workers, job
from boundreg_dask.storage.score_store import MASKED, ScoreStore, score_levels

REGION_BLOCK = 1024  # working pixels
SMALLEST = 200  # working pixels in a region
_BLUR, _SIMPLIFY = 0.8, 1.5  # working pixels


class Region(NamedTuple):
    polygon: shapely.Polygon  # in working pixels
    confidence: float


class _Summary(NamedTuple):
    sums: np.ndarray  # for each basin, with 0 for none: its area and its summed interior score
    borders: np.ndarray
    rims: dict[str, tuple[np.ndarray, np.ndarray]]  # the basins and the score along each side


def border_threshold(model: Description, asked: float | None) -> float:
    """The mean score that keeps two regions apart. It moves in step with the lines' threshold."""
    own = model.lines.threshold
    return (model.region_threshold or own) * ((asked or own) / own)


def find_regions(
    store: ScoreStore, blocks: Sequence[Window], threshold: float, with_interior: bool, workers: Workers
) -> Iterator[Region]:
    """With an interior score, regions that are mostly of class 0 are dropped."""
    shared = {"store": store, "threshold": threshold}
    jobs = (job(_summarise, block=block, with_interior=with_interior, **shared) for block in blocks)
    firsts, sums, rows = _join_summaries(blocks, workers.stream(jobs, len(blocks), "finding regions"))
    region_of = merge_basins(rows, sums[:, 0], threshold, SMALLEST)
    size, inside = (np.bincount(region_of, column) for column in sums.T)
    pairs = region_of[rows[:, :2].astype(int)]
    outer = pairs[:, 0] != pairs[:, 1]
    strength, length = (np.bincount(pairs[outer].ravel(), column.repeat(2), len(size)) for column in rows[outer, 2:].T)
    kept = (size >= SMALLEST) & (inside >= 0.5 * size * with_interior)
    last_block = np.zeros(len(size), int)
    np.maximum.at(last_block, region_of, np.repeat(np.arange(len(blocks)), np.diff(firsts)))

    tables = (region_of[first:stop] for first, stop in pairwise(firsts))
    jobs = (
        job(_outlines, block=block, regions=table, kept=kept[table], **shared)
        for block, table in zip(blocks, tables, strict=True)
    )
    waiting: dict[int, list[shapely.Polygon]] = {}
    for index, pieces in enumerate(workers.stream(jobs, len(blocks), "outlining regions")):
        for region, piece in pieces:
            waiting.setdefault(region, []).append(piece)
        for region in [region for region in waiting if last_block[region] == index]:
            confidence = float(strength[region] / max(length[region], 1))
            yield from (Region(part, confidence) for part in shapely.get_parts(shapely.union_all(waiting.pop(region))))


def _join_summaries(
    blocks: Sequence[Window], summaries: Iterator[_Summary]
) -> tuple[list[int], np.ndarray, np.ndarray]:
    """Number all basins in one run. Returns where each block's begin, their sums, and all their borders."""
    firsts, sums, rows = [0], [np.empty((0, 2))], [np.empty((0, 4))]
    open_rims: dict[tuple[str, int, int], tuple[np.ndarray, np.ndarray]] = {}
    for block, summary in zip(blocks, summaries, strict=True):
        first = firsts[-1]
        firsts.append(first + len(summary.sums))
        sums.append(summary.sums)
        rows.append(summary.borders + np.array([first, first, 0, 0]))
        rims = {
            side: (np.where(basins > 0, basins + first, 0), score) for side, (basins, score) in summary.rims.items()
        }
        for side in ("top", "left"):
            if facing := open_rims.pop((side, block.top, block.left), None):
                rows.append(borders(facing[0], rims[side][0], np.maximum(facing[1], rims[side][1])))
        open_rims["top", block.bottom, block.left], open_rims["left", block.top, block.right] = (
            rims["bottom"],
            rims["right"],
        )
    return firsts, np.vstack(sums), np.vstack(rows)


def _basins(store: ScoreStore, block: Window, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """The block's basins, with the faintest borders gone already so that the client's graph is small, and its score."""
    around = block.grow(radius(_BLUR))
    inside = around.clip(store.extent)
    stored = mirror(store.read(inside)[0], inside, around)
    score = blur(score_levels(stored), _BLUR)
    basins = find_basins(score, crop(stored, around, block) != MASKED)
    merged = merge_basins(inner_borders(basins, score), np.bincount(basins.ravel()), threshold / 2)
    return merged.astype(np.int32)[basins], score


def _summarise(store: ScoreStore, block: Window, threshold: float, with_interior: bool) -> _Summary:
    basins, score = _basins(store, block, threshold)
    interior = score_levels(store.read(block, "interior")) if with_interior else np.ones(block.shape)
    sums = np.column_stack([np.bincount(basins.ravel()), np.bincount(basins.ravel(), interior.ravel())])
    sums[0] = 0
    sides: dict[str, Any] = {"top": np.s_[0], "bottom": np.s_[-1], "left": np.s_[:, 0], "right": np.s_[:, -1]}
    return _Summary(
        sums, inner_borders(basins, score), {side: (basins[at].copy(), score[at].copy()) for side, at in sides.items()}
    )


def _outlines(
    store: ScoreStore, block: Window, threshold: float, regions: np.ndarray, kept: np.ndarray
) -> list[tuple[int, shapely.Polygon]]:
    if not kept.any():
        return []
    numbers = np.where(kept, regions, -1).astype(np.int32)[_basins(store, block, threshold)[0]]
    shapes = list(rasterio.features.shapes(numbers, transform=Affine.translation(block.left, block.top)))
    # Simplified together, neighbours keep one shared border. That needs a vertex wherever a third region meets it.
    coverage = shapely.segmentize([shapely.geometry.shape(shape) for shape, _ in shapes], 1)
    polygons = shapely.simplify(shapely.coverage_simplify(coverage, _SIMPLIFY, simplify_boundary=False), 0)
    return [(int(number), polygon) for (_, number), polygon in zip(shapes, polygons, strict=True) if number >= 0]


def region_tables(
    regions: Iterator[Region], working: Grid, area: Area, batch: int = 5000
) -> Iterator[dict[str, dict[str, np.ndarray]]]:
    """Batches of the layer `regions`, cut to an area of the working grid."""
    shapely.prepare(area.geometry)
    while True:
        found = list(islice(regions, batch))
        clipped = np.array([one.polygon for one in found], object)
        crossing = ~shapely.covers(area.geometry, clipped)
        clipped[crossing] = shapely.intersection(clipped[crossing], area.geometry)
        parts, owners = shapely.get_parts(clipped, return_index=True)
        polygons, owners = parts[shapely.area(parts) > 0], owners[shapely.area(parts) > 0]
        table = {
            "geometry": working.geometry_to_map(polygons),
            "area": (shapely.area(polygons) * working.pixel_areas_at(middles(polygons))).round(1),
            "confidence": np.array([one.confidence for one in found], float).round(3)[owners],
        }
        yield {"regions": table}
        if len(found) < batch:
            return
