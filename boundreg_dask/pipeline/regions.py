"""Closed regions from a boundary score, as tasks.

Each block is cut into basins. A shard merges those whose fate lies within it, and outlines them. The others go up the
tree with their outlines and the graph of their borders, until a cell holds all that decides them.

A rim has the tables `basins` (what is known of each), `borders`, `pieces` (outlines) and `sides` (the pixels that face
another block). Basin 0 stands for masked ground.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import rasterio.features
import shapely
from affine import Affine
from dask.task_spec import TaskRef

from boundreg_dask.crests.basins import borders, find_basins, inner_borders, merge_basins, merge_within
from boundreg_dask.filters.smoothing import blur, radius
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.grid import Grid, middles
from boundreg_dask.geometry.windows import Window, crop, mirror
from boundreg_dask.model.model import Description
from boundreg_dask.parallel.graph import Graph
from boundreg_dask.pipeline.scene_scores import SceneScores
from boundreg_dask.pipeline.shard_files import ShardFiles, cell_result
from boundreg_dask.pipeline.shards import Cell, Shards
from boundreg_dask.storage.score_store import MASKED, ScoreStore, score_levels
from boundreg_dask.vectors.geopackage import Table, Tables, joined

SMALLEST = 200  # working pixels in a region
_BLUR, _SIMPLIFY = 0.8, 1.5  # working pixels
_SUMS = ("area", "interior", "strength", "length")  # the last two are of its borders with settled regions


def border_threshold(model: Description, asked: float | None) -> float:
    """The mean score that keeps two regions apart. It moves in step with the lines' threshold."""
    own = model.lines.threshold
    return (model.region_threshold or own) * ((asked or own) / own)


@dataclass(frozen=True, eq=False)
class _Rules:
    threshold: float
    with_interior: bool  # regions that are mostly of class 0 are dropped
    working: Grid
    files: ShardFiles | None


def add_regions(
    graph: Graph, scores: SceneScores, shards: Shards, files: ShardFiles | None, threshold: float, with_interior: bool
) -> dict[Cell, TaskRef]:
    """The task of each cell."""
    rules = graph.share(_Rules(threshold, with_interior, scores.base.coarsened(2, 2), files))
    shown = (Area(shapely.box(0, 0, *scores.limit)) & scores.part.area).scaled(0.5, 0.5)

    def inputs(cell: Cell) -> dict[str, Any]:
        return {"rules": rules, "area": shown.near(cell.window.scale(0.5))}

    tasks = {}
    for cell, own in shards.blocks.items():
        blocks = [block.scale(0.5) for block in own]
        near = [block.scale(0.5) for other in shards.under(cell.window.grow(1)) for block in shards.blocks[other]]
        faced = [block for block in near if block.grow(1).clip(cell.window.scale(0.5)).size]
        store = scores.near(Window.over(blocks).grow(radius(_BLUR)))
        tasks[cell] = graph.add(_find_regions, cell=cell, store=store, blocks=blocks, faced=faced, **inputs(cell))
    return shards.join(graph, tasks, _join_regions, inputs)


class _Merged(NamedTuple):
    firsts: list[int]  # the number of the first basin of each rim that went in
    region_of: np.ndarray  # for each basin
    sums: Table  # for each region, as the next two
    kept: np.ndarray
    unsettled: np.ndarray
    borders: np.ndarray  # between unsettled regions
    sides: Table  # those that still face nothing, with their regions


def _find_regions(
    cell: Cell, store: ScoreStore, blocks: Sequence[Window], faced: Sequence[Window], rules: _Rules, area: Area
) -> Tables:
    def find() -> Tables:
        cut = [_cut_block(store, block, faced, rules) for block in blocks]
        merged = _merge([rim for _, rim in cut], rules)
        wanted = np.where(merged.kept | merged.unsettled, np.arange(len(merged.kept)), -1)[merged.region_of]
        pieces = [
            _outlines(wanted[first:].astype(np.int32)[basins], block)
            for block, (basins, _), first in zip(blocks, cut, merged.firsts, strict=False)
        ]
        return _settled(merged, pieces, rules, area)

    return cell_result(rules.files, cell, find)


def _join_regions(cell: Cell, below: list[Tables], rules: _Rules, area: Area) -> Tables:
    def join() -> Tables:
        merged = _merge(below, rules)
        pieces = [
            one["pieces"] | {"basin": merged.region_of[one["pieces"]["basin"] + first]}
            for one, first in zip(below, merged.firsts, strict=False)
        ]
        return _settled(merged, pieces, rules, area)

    return cell_result(rules.files, cell, join)


def _cut_block(store: ScoreStore, block: Window, faced: Collection[Window], rules: _Rules) -> tuple[np.ndarray, Tables]:
    """The block's basins, with the faintest borders gone already so that their graph is small, and their rim."""
    around = block.grow(radius(_BLUR))
    inside = around.clip(store.extent)
    stored = mirror(store.read(inside)[0], inside, around)
    score = blur(score_levels(stored), _BLUR)
    basins = find_basins(score, crop(stored, around, block) != MASKED)
    merged = merge_basins(inner_borders(basins, score), np.bincount(basins.ravel()), rules.threshold / 2)
    basins = merged.astype(np.int32)[basins]
    areas = np.bincount(basins.ravel()).astype(float)
    interior = areas
    if rules.with_interior:
        interior = np.bincount(basins.ravel(), score_levels(store.read(block, "interior")).ravel())
    areas[0] = interior[0] = 0
    sums = {"area": areas, "interior": interior, "strength": 0 * areas, "length": 0 * areas}
    sides = _sides(block, faced, basins, score)
    return basins, {"basins": sums, "borders": {"rows": inner_borders(basins, score)}, "sides": sides}


def _sides(block: Window, faced: Collection[Window], basins: np.ndarray, score: np.ndarray) -> Table:
    """Two pixels that face each other across a border between blocks have the same `place`."""
    top, left, bottom, right = block
    rows, columns = np.arange(top, bottom), np.arange(left, right)
    sides = [_no_sides()]
    for beyond, own, row, column, across in (
        (Window(top - 1, left, top, right), np.s_[0], top, columns, 0),
        (Window(bottom, left, bottom + 1, right), np.s_[-1], bottom, columns, 0),
        (Window(top, left - 1, bottom, left), np.s_[:, 0], rows, left, 1),
        (Window(top, right, bottom, right + 1), np.s_[:, -1], rows, right, 1),
    ):
        if any(beyond.clip(other).size for other in faced):
            place = (np.asarray(row, np.int64) << 32) + 2 * np.asarray(column, np.int64) + across
            sides.append({"place": place, "basin": basins[own], "score": score[own]})
    return joined(sides)


def _no_sides() -> Table:
    return {"place": np.empty(0, np.int64), "basin": np.empty(0, np.int32), "score": np.empty(0, np.float32)}


def _merge(rims: Sequence[Tables], rules: _Rules) -> _Merged:
    firsts = np.cumsum([0, *(len(one["basins"]["area"]) for one in rims)]).tolist()
    basins = joined([dict.fromkeys(_SUMS, np.empty(0)), *(one["basins"] for one in rims)])
    rows, found = [np.empty((0, 4))], [_no_sides()]
    for one, first in zip(rims, firsts, strict=False):
        rows.append(one["borders"]["rows"] + np.array([first, first, 0, 0]))
        found.append(one["sides"] | {"basin": np.where(one["sides"]["basin"] > 0, one["sides"]["basin"] + first, 0)})
    sides = joined(found)
    order = np.argsort(sides["place"], kind="stable")
    met = np.flatnonzero(np.diff(sides["place"][order]) == 0)
    near, far = order[met], order[met + 1]
    rows.append(
        borders(sides["basin"][near], sides["basin"][far], np.maximum(sides["score"][near], sides["score"][far]))
    )
    sides = {name: np.delete(column, np.append(near, far)) for name, column in sides.items()}

    every = np.vstack(rows)
    on_rim = set(np.unique(sides["basin"]).tolist()) - {0}
    region_of, unsettled = merge_within(every, basins["area"], rules.threshold, SMALLEST, on_rim)
    sums = {name: np.bincount(region_of, basins[name], len(unsettled)).astype(float) for name in _SUMS}
    pairs = region_of[every[:, :2].astype(int)]
    outer, undecided = pairs[:, 0] != pairs[:, 1], unsettled[pairs].all(axis=1)
    for name, column in zip(("strength", "length"), every[outer & ~undecided, 2:].T, strict=True):
        sums[name] += np.bincount(pairs[outer & ~undecided].ravel(), column.repeat(2), len(unsettled))
    kept = ~unsettled & (sums["area"] >= SMALLEST) & (sums["interior"] >= 0.5 * sums["area"] * rules.with_interior)
    left = np.column_stack([pairs, every[:, 2:]])[outer & undecided]
    return _Merged(firsts, region_of, sums, kept, unsettled, left, sides | {"basin": region_of[sides["basin"]]})


def _outlines(numbers: np.ndarray, block: Window) -> Table:
    if numbers.max() < 0:
        return _no_pieces()
    shapes = list(rasterio.features.shapes(numbers, transform=Affine.translation(block.left, block.top)))
    # Simplified together, neighbours keep one shared border. That needs a vertex wherever a third region meets it.
    coverage = shapely.segmentize([shapely.geometry.shape(shape) for shape, _ in shapes], 1)
    polygons = shapely.simplify(shapely.coverage_simplify(coverage, _SIMPLIFY, simplify_boundary=False), 0)
    owners = np.array([number for _, number in shapes], np.int64)
    return {"geometry": polygons[owners >= 0], "basin": owners[owners >= 0]}


def _no_pieces() -> Table:
    return {"geometry": np.empty(0, object), "basin": np.empty(0, np.int64)}


def _settled(merged: _Merged, outlines: Sequence[Table], rules: _Rules, area: Area) -> Tables:
    """The layer of the regions that are settled, and the rim of the others."""
    pieces = joined([_no_pieces(), *outlines])
    order = np.argsort(pieces["basin"], kind="stable")
    shapes, owners = pieces["geometry"][order], pieces["basin"][order]
    done, starts = np.unique(owners[merged.kept[owners]], return_index=True)
    groups = np.split(shapes[merged.kept[owners]], starts)[1:]
    whole = np.array([group[0] if len(group) == 1 else shapely.union_all(group) for group in groups], object)
    confidence = (merged.sums["strength"] / np.maximum(merged.sums["length"], 1))[done]

    waiting = merged.unsettled
    number = np.cumsum(waiting) * waiting
    return {
        "regions": region_table(whole, confidence, rules.working, area),
        "basins": {name: np.append(0, column[waiting]) for name, column in merged.sums.items()},
        "borders": {"rows": np.column_stack([number[merged.borders[:, :2].astype(int)], merged.borders[:, 2:]])},
        "sides": merged.sides | {"basin": number[merged.sides["basin"]].astype(np.int32)},
        "pieces": {"geometry": shapes[waiting[owners]], "basin": number[owners[waiting[owners]]]},
    }


def region_table(shapes: np.ndarray, confidence: np.ndarray, working: Grid, area: Area) -> Table:
    """The layer `regions`, from shapes on the working grid, cut to an area of it."""
    polygons, owners = shapely.get_parts(shapes, return_index=True)
    if area.geometry is not None:
        shapely.prepare(area.geometry)
        crossing = ~shapely.covers(area.geometry, polygons)
        polygons[crossing] = shapely.intersection(polygons[crossing], area.geometry)
        polygons, cut_from = shapely.get_parts(polygons, return_index=True)
        polygons, owners = polygons[shapely.area(polygons) > 0], owners[cut_from][shapely.area(polygons) > 0]
    return {
        "geometry": working.geometry_to_map(polygons),
        "area": (shapely.area(polygons) * working.pixel_areas_at(middles(polygons))).round(1),
        "confidence": confidence.round(3)[owners],
    }
