"""Closed regions from a boundary score, as tasks.

Each block is cut into basins, merges those whose fate lies within it, and outlines them all. The others go up the
tree with their outlines and the graph of their borders, until a cell holds all that decides them.

A rim has the tables `basins` (what is known of each), `borders`, `pieces` (outlines), `sides` (the pixels that face
another block) and `joints` (the vertices there). Basin 0 stands for ground that is masked or settled.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import shapely
from dask.task_spec import TaskRef

from boundreg_dask.crests.basins import basin_sums, find_basins, inner_borders, merge_basins, summed_borders
from boundreg_dask.crests.outlines.block import outlines
from boundreg_dask.errors import InputError
from boundreg_dask.filters.smoothing import blur, radius, trim
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.grid import Grid, middles
from boundreg_dask.geometry.windows import Window, crop, mirror
from boundreg_dask.model.model import Description
from boundreg_dask.parallel.graph import Graph
from boundreg_dask.pipeline.scene_scores import SceneScores
from boundreg_dask.pipeline.shard_files import ShardFiles, cell_result
from boundreg_dask.pipeline.shards import Cell, Shards
from boundreg_dask.storage.score_store import FULL, MASKED, ScoreStore, score_levels
from boundreg_dask.vectors.geopackage import Table, Tables, joined

SMALLEST = 200  # working pixels in a region, by default
_BLUR = 0.8  # working pixels
_FLOODED = 16  # beyond a block, so that the slope of a crest beside its edge drains the right way
_MARGIN = radius(_BLUR) + _FLOODED
_UNBROKEN = 0.01  # the share of the score that counts as a border within a basin
_TIE_BREAK = 1e-12  # equal borders would merge in an order that depends on the shards
_SUMS = ("area", "interior", "strength", "length")  # the last two are of its borders with settled regions


def border_threshold(model: Description, asked: float | None) -> float:
    """The mean score that keeps two regions apart. It moves in step with the lines' threshold."""
    own = model.lines.threshold
    return (model.region_threshold or own) * ((asked or own) / own)


@dataclass(frozen=True)
class RegionOptions:
    threshold: float | None = None
    min_area: float | None = None  # square metres
    simplify: float = 0  # metres

    def __post_init__(self) -> None:
        if not 0 <= (self.min_area or 0) < math.inf:
            raise InputError(f"--min-area is {self.min_area:g}. Give an area in square metres, from 0.")
        if not 0 <= self.simplify < math.inf:
            raise InputError(f"--simplify is {self.simplify:g}. Give a length in metres, from 0.")


AS_RUN = RegionOptions()


@dataclass(frozen=True, eq=False)
class _Rules:
    threshold: float
    with_interior: bool  # regions that are mostly of class 0 are dropped
    working: Grid
    files: ShardFiles | None
    smallest: float  # working pixels; a smaller region joins a neighbour
    options: RegionOptions


def add_regions(
    graph: Graph,
    scores: SceneScores,
    shards: Shards,
    files: ShardFiles | None,
    threshold: float,
    with_interior: bool,
    options: RegionOptions = AS_RUN,
) -> dict[Cell, TaskRef]:
    """The task of each cell."""
    working = scores.base.coarsened(2, 2)
    smallest = SMALLEST if options.min_area is None else options.min_area / working.pixel_areas_at(working.centre)[0]
    # Where there is a class 0, a small parcel is left out, since it is no part of the parcel beside it.
    smallest = min(smallest, SMALLEST) if with_interior else smallest
    rules = graph.share(_Rules(threshold, with_interior, working, files, smallest, options))
    shown = (Area(shapely.box(0, 0, *scores.limit)) & scores.part.area).scaled(0.5, 0.5)

    def inputs(cell: Cell) -> dict[str, Any]:
        return {"rules": rules, "area": shown.near(cell.window.scale(0.5))}

    tasks = {}
    for cell, own in shards.blocks.items():
        blocks = [block.scale(0.5) for block in own]
        near = [block.scale(0.5) for other in shards.under(cell.window.grow(1)) for block in shards.blocks[other]]
        faced = [block for block in near if block.grow(1).clip(cell.window.scale(0.5)).size]
        store = scores.near(Window.over(blocks).grow(_MARGIN))
        tasks[cell] = graph.add(_find_regions, cell=cell, store=store, blocks=blocks, faced=faced, **inputs(cell))
    return shards.join(graph, tasks, _join_regions, inputs)


class _Merged(NamedTuple):
    """Of the basins of some rims, numbered on from one rim to the next."""

    region_of: list[np.ndarray]  # for each basin of each rim
    sums: Table  # for each region, as the next two
    kept: np.ndarray
    unsettled: np.ndarray
    borders: np.ndarray  # between unsettled regions
    sides: Table  # those that still face nothing, with their regions


def _find_regions(
    cell: Cell, store: ScoreStore, blocks: Sequence[Window], faced: Sequence[Window], rules: _Rules, area: Area
) -> Tables:
    def find() -> Tables:
        below = [_block_regions(store, block, faced, rules, area) for block in blocks]
        tables = _joined_rims(below, rules, area)
        return tables | {"regions": joined([one["regions"] for one in (*below, tables)])}

    return cell_result(rules.files, cell, find)


def _join_regions(cell: Cell, below: list[Tables], rules: _Rules, area: Area) -> Tables:
    return cell_result(rules.files, cell, lambda: _joined_rims(below, rules, area))


def _block_regions(store: ScoreStore, block: Window, faced: Collection[Window], rules: _Rules, area: Area) -> Tables:
    """A block is outlined as if all its neighbours were there, so that a part has the outlines of the whole."""
    around = block.grow(_MARGIN)
    inside = around.clip(store.extent)
    stored = mirror(store.read(inside)[0], inside, around)
    wide, valid = blur(score_levels(stored), _BLUR), trim(stored, radius(_BLUR)) != MASKED
    flooded = find_basins(wide, valid)
    score, basins = (np.ascontiguousarray(trim(plane, _FLOODED)) for plane in (wide, flooded))
    inner = store.read(block, "interior") if rules.with_interior else np.zeros(block.shape, np.uint8)
    areas, interior = basin_sums(basins, inner, basins.max() + 1)
    areas[0] = interior[0] = 0

    # The faintest borders go at once, even on the rim, so that few basins wait.
    rows = inner_borders(basins, score)
    rows[:, 2] += np.arange(len(rows)) * _TIE_BREAK
    basin_of = merge_basins(rows, areas, rules.threshold / 2)[0]
    rows[:, :2] = basin_of[rows[:, :2].astype(int)]
    columns = areas, interior / FULL, 0 * areas, 0 * areas
    sums = {name: np.bincount(basin_of, column) for name, column in zip(_SUMS, columns, strict=True)}
    sides = _sides(block, [rules.working.window], flooded, wide)
    rim = {"basins": sums, "borders": {"rows": rows}, "sides": sides | {"basin": basin_of[sides["basin"]]}}
    merged = _merge([rim], rules)

    wanted = np.where(merged.kept | merged.unsettled, np.arange(len(merged.kept)), -1)[merged.region_of[0][basin_of]]
    middle = np.array([block.box]).reshape(2, 2).mean(axis=0, keepdims=True)
    simplify = rules.options.simplify / rules.working.pixel_metres_at(middle).max()
    crests = trim(np.where(valid, wide, np.nan), _FLOODED - 1)
    polygons, owners, points = outlines(wanted.astype(np.int32)[basins], crests, (block.left, block.top), simplify)
    pieces = {"geometry": polygons[owners >= 0], "basin": owners[owners >= 0].astype(np.int64)}
    met = np.isin(merged.sides["place"], _sides(block, faced, flooded, wide)["place"])
    merged = merged._replace(sides={name: column[met] for name, column in merged.sides.items()})
    return _settled(merged, pieces, _joints(points, block), rules, area)


def _place(row: Any, column: Any, across: Any) -> np.ndarray:
    """A number for the top side of a pixel, or for its left side if that is faced `across`."""
    return (np.asarray(row).astype(np.int64) << 32) + 2 * np.asarray(column).astype(np.int64) + across


def _sides(block: Window, faced: Collection[Window], basins: np.ndarray, score: np.ndarray) -> Table:
    """Two pixels that face each other across a border between blocks have the same `place`.

    Where a basin goes on beyond the block, the border has next to no strength, however high the score.
    """
    top, left, bottom, right = block
    rows, columns = np.arange(top, bottom), np.arange(left, right)
    sides, held = [_no_rim()["sides"]], block.grow(_FLOODED)
    for beyond, inwards, place in (
        (Window(top - 1, left, top, right), (1, 0), _place(top, columns, 0)),
        (Window(bottom, left, bottom + 1, right), (-1, 0), _place(bottom, columns, 0)),
        (Window(top, left - 1, bottom, left), (0, 1), _place(rows, left, 1)),
        (Window(top, right, bottom, right + 1), (0, -1), _place(rows, right, 1)),
    ):
        if any(beyond.clip(other).size for other in faced):
            own, level = (crop(plane, held, beyond.shift(*inwards)).ravel() for plane in (basins, score))
            goes_on = own == crop(basins, held, beyond).ravel()
            strength = np.where(goes_on, level * _UNBROKEN, level) + place % 99991 * _TIE_BREAK
            sides.append({"place": place, "basin": own, "score": strength})
    return joined(sides)


def _joints(points: np.ndarray, block: Window) -> Table:
    x, y = points.T
    return {"point": points, "place": _place(y, x, (x == block.left) | (x == block.right))}


def _no_rim() -> Tables:
    whole, real = np.empty(0, np.int64), np.empty(0)
    return {
        "basins": dict.fromkeys(_SUMS, np.zeros(1)),
        "borders": {"rows": np.empty((0, 4))},
        "pieces": {"geometry": np.empty(0, object), "basin": whole},
        "sides": {"place": whole, "basin": whole, "score": real},
        "joints": {"point": real.reshape(0, 2), "place": whole},
    }


def _joined_rims(rims: Sequence[Tables], rules: _Rules, area: Area) -> Tables:
    rims = rims or [_no_rim()]
    merged = _merge(rims, rules)
    renumbered = zip((one["pieces"] for one in rims), merged.region_of, strict=True)
    pieces = joined([own | {"basin": region_of[own["basin"]]} for own, region_of in renumbered])
    joints = joined([one["joints"] for one in rims])
    # Where two blocks meet, each takes the other's vertices.
    points = shapely.points(joints["point"][~np.isin(joints["place"], merged.sides["place"])])
    touching, touched = shapely.STRtree(points).query(shapes := pieces["geometry"], "touches")
    changed, which = np.unique(touching, return_inverse=True)
    if len(changed):
        shapes[changed] = shapely.snap(shapes[changed], shapely.multipoints(points[touched], indices=which), 1e-6)
    return _settled(merged, pieces, joints, rules, area)


def _merge(rims: Sequence[Tables], rules: _Rules) -> _Merged:
    firsts = np.cumsum([0, *(len(one["basins"]["area"]) for one in rims[:-1])])
    basins, rows, found = joined([one["basins"] for one in rims]), [], []
    for one, first in zip(rims, firsts, strict=True):
        rows.append(one["borders"]["rows"] + np.array([first, first, 0, 0]))
        found.append(one["sides"] | {"basin": np.where(one["sides"]["basin"] > 0, one["sides"]["basin"] + first, 0)})
    sides = joined(found)
    order = np.argsort(sides["place"], kind="stable")
    met = order[np.flatnonzero(np.diff(sides["place"][order]) == 0)[:, None] + np.arange(2)]
    rows.append(np.column_stack([sides["basin"][met], sides["score"][met].max(axis=1), np.ones(len(met))]))
    sides = {name: np.delete(column, met) for name, column in sides.items()}

    every = np.vstack(rows)
    on_rim = sides["basin"][sides["basin"] > 0]
    region_of, unsettled = merge_basins(every, basins["area"], rules.threshold, rules.smallest, on_rim)
    sums = {name: np.bincount(region_of, basins[name], len(unsettled)) for name in _SUMS}
    between = summed_borders(region_of[every[:, :2].astype(int)] * (every[:, :2] > 0), every[:, 2], every[:, 3])
    pairs = between[:, :2].astype(int)
    undecided = unsettled[pairs].all(axis=1)
    for name, column in zip(("strength", "length"), between[~undecided, 2:].T, strict=True):
        sums[name] += np.bincount(pairs[~undecided].ravel(), column.repeat(2), len(unsettled))
    kept = ~unsettled & (sums["area"] >= max(rules.smallest, 1))
    kept &= sums["interior"] >= 0.5 * sums["area"] * rules.with_interior
    sides["basin"] = region_of[sides["basin"]]
    return _Merged(np.split(region_of, firsts[1:]), sums, kept, unsettled, between[undecided], sides)


def _settled(merged: _Merged, pieces: Table, joints: Table, rules: _Rules, area: Area) -> Tables:
    """The layer of the regions that are settled, and the rim of the others."""
    order = np.argsort(pieces["basin"], kind="stable")
    shapes, owners = pieces["geometry"][order], pieces["basin"][order]
    own = shapes[merged.kept[owners]]
    done, starts, counts = np.unique(owners[merged.kept[owners]], return_index=True, return_counts=True)
    whole = own[starts]
    for index in np.flatnonzero(counts > 1):
        whole[index] = shapely.coverage_union_all(own[starts[index] : starts[index] + counts[index]])
        if rules.with_interior:  # a crumb that straightening has cut off is no parcel
            sizes = shapely.area(parts := shapely.get_parts(whole[index]))
            whole[index] = shapely.multipolygons(parts[sizes >= min(rules.smallest, sizes.max())])
    confidence = (merged.sums["strength"] / np.maximum(merged.sums["length"], 1))[done]
    regions = region_table(whole, confidence, rules.working, area)

    waiting, large = merged.unsettled, regions["area"] >= (rules.options.min_area or 0)
    number, open_joints = np.cumsum(waiting) * waiting, np.isin(joints["place"], merged.sides["place"])
    return {
        "regions": {name: column[large] for name, column in regions.items()},
        "basins": {name: np.append(0, column[waiting]) for name, column in merged.sums.items()},
        "borders": {"rows": np.column_stack([number[merged.borders[:, :2].astype(int)], merged.borders[:, 2:]])},
        "sides": merged.sides | {"basin": number[merged.sides["basin"]]},
        "pieces": {"geometry": shapes[waiting[owners]], "basin": number[owners[waiting[owners]]]},
        "joints": {name: column[open_joints] for name, column in joints.items()},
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
