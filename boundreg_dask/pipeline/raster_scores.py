"""Any raster of probabilities as a scene's scores, so that another model's output can be traced."""

from __future__ import annotations

import logging
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from upath import UPath

from boundreg_dask.crests.ridging import HALO, as_ridges
from boundreg_dask.crests.surface import BLOCK, held_chunks
from boundreg_dask.errors import InputError
from boundreg_dask.geometry.windows import Window, crop, mirror, tiles_under
from boundreg_dask.imagery.base.base_image import READ_SIDE
from boundreg_dask.imagery.folders import images_in
from boundreg_dask.imagery.images import is_folder, open_source
from boundreg_dask.imagery.ingest import with_cheap_windows
from boundreg_dask.imagery.mosaic import make_mosaic
from boundreg_dask.imagery.source import ReadOptions, Source
from boundreg_dask.labels.mask_labels import nodata_of, without_nodata
from boundreg_dask.model.model import Model
from boundreg_dask.parallel.graph import Graph, inline, together
from boundreg_dask.parallel.workers import Workers, job
from boundreg_dask.pipeline.lines import TraceOptions
from boundreg_dask.pipeline.scene import Scene, place_scene, tell
from boundreg_dask.pipeline.scene_scores import SceneScores
from boundreg_dask.storage.paths import is_path, locate, to_share
from boundreg_dask.storage.score_store import MASKED, score_bytes

log = logging.getLogger(__name__)
_THRESHOLD = 0.5
_FULL_SCALES = (255, 1000, 10_000, 65_535)
_SLACK = 0.02  # resampling overshoots


def open_probabilities(raster: Any, options: ReadOptions, mosaic: bool = False) -> Source:
    """A file or an array or, with `mosaic`, a folder of files."""
    if mosaic and is_path(raster) and is_folder(folder := locate(raster)):
        source: Source = make_mosaic(str(folder), [open_source(path, options) for path in images_in(folder, mosaic)])
    else:
        source = open_source(raster, options)
    if len(source.bands) != 1:
        raise InputError(
            f"{source.name} has {len(source.bands)} bands, and probabilities have one. Pick it with --bidx or, "
            "if this is imagery, score it first."
        )
    return without_nodata(source) if nodata_of(source) == 0 else source  # 0 is a probability, whatever its tag says


def raster_scores(
    graph: Graph, source: Source, model: Model, options: TraceOptions, scratch: UPath, workers: Workers
) -> SceneScores:
    """With the tasks that give them added to `graph`."""
    settings, tracer = model.description.lines, None if options.crests else model.tracer
    threshold = settings.at(_THRESHOLD if options.threshold is None else options.threshold).threshold
    workers.check(to_share(*source.paths()))
    scene = _placed(with_cheap_windows(source, scratch / "copies", workers), model.description.resolution)
    tell((source.name, note) for note in scene.notes)
    source, extent, side = scene.source, scene.working.window, BLOCK // 2
    rule = graph.share(
        _Rule(scene.scale, scene.base.window, _full_scale(source, workers), threshold, settings.threshold)
    )
    tiles = {}
    for tile in tiles_under(scene.footprints, extent, side):
        part = source.part(tile.scale(2).grow(HALO + 1).scale(*scene.scale).clip(source.grid.window))
        task = graph.add(
            _score, counted=True, source=graph.share(part) if part is source else part, tile=tile, rule=rule
        )
        tiles[tile.top // side, tile.left // side] = task, tile

    def near(window: Window) -> Any:
        held = window.clip(extent)
        tasks, windows = zip(*(tiles[place] for place in held.places(side) if place in tiles), strict=True)
        return inline(held_chunks, together(tasks), list(windows), held, extent, (0.0,))

    return SceneScores(near, extent, (0.0,), scene.footprints, scene.grid, scene.scale, settings, tracer)


def _placed(source: Source, resolution: float) -> Scene:
    """A base pixel is the model's own, or half of a much larger one."""
    metres = max(source.grid.pixel_metres()) if source.grid.placed or source.grid.stated_metres else resolution
    coarse = 2 * resolution < metres < math.inf
    return place_scene(replace(source, bands=("grey",)), metres / 2 if coarse else resolution, ["grey"], False)


def _full_scale(source: Source, workers: Workers) -> float:
    """The value that stands for a probability of 1."""
    tiles = tiles_under(source.footprints(), source.grid.window, READ_SIDE)
    ranges = workers.run((job(_range, source=source.part(one), window=one) for one in tiles), "reading")
    least, most = min(low for low, _ in ranges), max(high for _, high in ranges)
    if most <= 1 + _SLACK and least >= -_SLACK:
        return 1
    unknown = np.dtype(source.dtype).kind == "f" and most < 100
    if least < -_SLACK * max(most, 1) or most > _FULL_SCALES[-1] or unknown:
        raise InputError(
            f"{source.name} holds values from {least:g} to {most:g}, which are not probabilities. Bring them between "
            "0 and 1 (logits need a sigmoid), or state the value of missing pixels with --nodata."
        )
    full = 100 if most == 100 else next(scale for scale in _FULL_SCALES if scale >= most)
    if full != 255 or most < 100:
        log.warning("%s: its greatest value is %g, so %d is taken as a probability of 1.", source.name, most, full)
    return full


def _range(source: Source, window: Window) -> tuple[float, float]:
    values, valid = source.read(window, [0])
    return float(values[0].min(where=valid, initial=0)), float(values[0].max(where=valid, initial=0))


@dataclass(frozen=True)
class _Rule:
    scale: tuple[float, float]  # the raster's pixels to a base pixel
    extent: Window  # base pixels
    full: float
    threshold: float
    strong: float  # the model's own threshold


def _score(source: Source, tile: Window, rule: _Rule) -> np.ndarray:
    """Score bytes as (1, y, x) on a tile of the working grid."""
    wanted = tile.scale(2).grow(HALO)
    inside = wanted.clip(rule.extent)
    chance = np.empty(inside.shape, np.float32)
    for part in inside.tiles(max(8, int(READ_SIDE / max(*rule.scale, 1)))):
        crop(chance, inside, part)[...] = _greatest(source, part, rule.scale)
    chance = mirror(chance, inside, wanted)
    score = as_ridges((chance / np.float32(rule.full)).clip(0, 1), rule.threshold, rule.strong)
    valid = crop(chance, wanted, tile.scale(2)) > -np.inf
    valid = valid[::2] | valid[1::2]
    return np.where(valid[:, ::2] | valid[:, 1::2], score_bytes(score), np.uint8(MASKED))[None]


def _greatest(source: Source, window: Window, scale: tuple[float, float]) -> np.ndarray:
    """In each base pixel, or minus infinity where none is valid. A mean would lose a line one fine pixel wide."""
    rows, columns = (
        (np.arange(start, stop + 1) * step + min(step, 1) / 2).astype(int)
        for (start, stop), step in zip(window.ranges, scale, strict=True)
    )
    height, width = source.grid.shape
    firsts = np.minimum(rows[:-1], height - 1), np.minimum(columns[:-1], width - 1)
    own = Window(
        int(firsts[0][0]),
        int(firsts[1][0]),
        int(max(rows[-1], firsts[0][-1] + 1)),
        int(max(columns[-1], firsts[1][-1] + 1)),
    )
    values, valid = source.read(own.clip(source.grid.window), [0])
    found = np.where(valid, values[0].astype(np.float32), np.float32(-np.inf))
    for axis, starts in enumerate(firsts if scale != (1, 1) else ()):
        found = np.maximum.reduceat(found, starts - starts[0], axis=axis)
    return found
