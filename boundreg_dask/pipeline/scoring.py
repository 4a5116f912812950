"""Scoring a scene into its store, one task per tile. A finished tile leaves a mark, and is not scored again."""

import io
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from dask.task_spec import TaskRef
from upath import UPath

from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.windows import Window, mirror, tiles_under
from boundreg_dask.imagery.base.base_image import READ_SIDE, BaseImage
from boundreg_dask.imagery.base.radiometry import Normalisation
from boundreg_dask.imagery.base.rescaling import BaseReader
from boundreg_dask.imagery.files.shared_reads import Halos, with_shared_reads
from boundreg_dask.model.model import Model
from boundreg_dask.model.scale_zones import zone_margin, zoned_scores
from boundreg_dask.model.tile_scores import score_tile, tile_input
from boundreg_dask.parallel.graph import Graph, together
from boundreg_dask.parallel.plan import Plan, TileCost
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.pipeline.scene import Scene
from boundreg_dask.report.preview import Preview, PreviewGrid
from boundreg_dask.storage.chunk_index import write_chunk_index
from boundreg_dask.storage.paths import write_whole
from boundreg_dask.storage.score_store import MASKED, ScoreStore
from boundreg_dask.storage.stores import DamagedStore

_MANY_TILES = 2000  # with more, the scheduler could be what holds a job up, so a task takes four


def tile_cost(model: Model, scene: Scene) -> TileCost:
    bands, layers = len(scene.bands), model.layers
    values = np.dtype(scene.source.dtype).itemsize
    resampled = max(scene.scale) > 1 or values > 1
    reading = min(scene.grid.window.size, READ_SIDE**2) * ((len(scene.source.bands) + bands) * values + 6) * resampled
    exporting = (25 + 4 * len(layers)) * min(scene.base.window.size, 2300**2)
    per_pixel, scratch = model.scorer.memory(bands, scene.scored)
    if model.description.normalised:
        per_pixel += 5 * bands * (1 if values == 1 else 4)
    return TileCost(model.halo, per_pixel, max(reading, exporting, scratch), 2 * float(np.mean(scene.scale)))


def stored_arrays(model: Model, all_stages: bool) -> dict[str, dict[str, int]]:
    """The arrays that a model's scores fill, with their axes before y and x."""
    arrays = {"score": {"radius": len(model.layers)}}
    if all_stages:
        arrays["stages"] = {"stage": model.stage_count, "radius": len(model.layers)}
    return arrays | ({"interior": {}} if model.scorer.has_interior else {})


def occupied(
    scene: Scene,
    extent: Window,
    side: int,
    per_input: tuple[float, float],
    area: Area,
    corner: tuple[int, int] = (0, 0),
) -> list[Window]:
    """The tiles of a grid that may hold valid pixels. The grid has so many pixels to one of the input's."""
    footprints = (one.shift(-corner[0], -corner[1]).scale(*per_input).grow(2) for one in scene.source.footprints())
    return [tile for tile in tiles_under(footprints, extent, side) if area.touches(tile)]


@dataclass(frozen=True, eq=False)
class Target:
    """Where a scene's tiles write."""

    store: ScoreStore
    arrays: tuple[str, ...]
    marks: UPath
    preview: PreviewGrid


def sharing_halos(model: Model, image: BaseImage, plan: Plan, halos: Halos) -> BaseImage:
    """For tiles that are all scored in this process."""
    height, width = plan.extent.shape
    rows, columns = (
        [image.source_window(tile_input(model, strip, image.extent)) for strip in plan.extent.tiles(*shape)]
        for shape in ((plan.side, width), (height, plan.side))
    )
    return replace(image, source=with_shared_reads(image.source, rows, columns, halos))


def add_scoring(
    graph: Graph, model: Model, scene: Scene, image: BaseImage, side: int, target: Target, threads: int
) -> dict[Window, TaskRef]:
    """The task of each tile. It gives the pieces of the preview of its tiles, by their windows."""
    area, margin = scene.scored_area, zone_margin(model, image)
    tiles = occupied(scene, target.store.extent, side, (0.5 / scene.scale[0], 0.5 / scene.scale[1]), area)
    marked = len(tiles) > 1 or target.preview.stride > 0  # a small image is scored as quickly as its mark is written
    shared = {"model": graph.share(model), "target": graph.share(target), "marked": marked}
    whole = graph.share(image) if image.source.part(Window(0, 0, 1, 1)) is image.source else None

    def pixels(core: Window) -> Any:
        return whole or image.part(tile_input(model, core.grow(margin), image.extent))

    across = 2 if len(tiles) > max(_MANY_TILES, 8 * threads) else 1
    groups = defaultdict(list)
    for core in tiles:
        inner = core.within(target.store.extent)
        groups[inner.top // (across * side), inner.left // (across * side)].append(core)
    tasks: dict[Window, TaskRef] = {}
    for cores in groups.values():
        images, areas = together(graph.argument(pixels(core)) for core in cores), [area.near(core) for core in cores]
        tasks |= dict.fromkeys(
            cores, graph.add(_score, counted=True, cores=cores, images=images, areas=areas, **shared)
        )
    return tasks


def close_store(target: Target, pieces: list[dict[Window, np.ndarray]], area: Area) -> Preview:
    """Once every tile is scored. `area` is what is shown, in working pixels."""
    write_chunk_index(target.store.path)
    preview = Preview(target.preview)
    for core, piece in chain.from_iterable(own.items() for own in pieces):
        preview.add(Window(*core), piece)  # between workers, a key becomes a plain tuple
    preview.keep_within(area)
    return preview


def _score(
    cores: list[Window], images: list[BaseImage], areas: list[Area], model: Model, target: Target, marked: bool
) -> dict[Window, np.ndarray]:
    tiles = zip(cores, images, areas, strict=True)
    return {core: _store_tile(model, image, core, area, target, marked) for core, image, area in tiles}


def _store_tile(model: Model, image: BaseImage, core: Window, area: Area, target: Target, marked: bool) -> np.ndarray:
    store, mark = target.store, target.marks / f"{core.name}.npz" if marked else None
    arrays = {name: store.array(name) for name in target.arrays}
    if mark and (earlier := _earlier_preview(mark, (store.read(core, name) for name in arrays))) is not None:
        return earlier
    scores, colours = _scores_and_colours(model, image, core, tuple(arrays), target.preview)
    layers = {name: np.where(area.mask(core), scores[name], np.uint8(MASKED)) for name in arrays}
    for name, array in arrays.items():
        array[store.place(core)] = layers[name]
    piece = target.preview.piece(core, colours, layers["score"].max(axis=0))
    if mark:
        np.savez(content := io.BytesIO(), checksum=_checksum(layers.values()), preview=piece)
        write_whole(mark, content.getvalue())
    return piece


def _scores_and_colours(
    model: Model, image: BaseImage, core: Window, names: tuple[str, ...], preview: PreviewGrid
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    scores = zoned_scores(model, image, core, names)
    reader, colours = _pixels(image, core, 0 if scores else model.halo, preview)
    return scores or score_tile(model, reader, core, "stages" in names)._asdict(), colours


def _pixels(image: BaseImage, core: Window, halo: int, preview: PreviewGrid) -> tuple[BaseReader, np.ndarray]:
    """Only one copy of them outlasts this call, which leaves room for the model."""
    held = (around := core.grow(halo).scale(2)).clip(image.extent)
    base, valid, picture = image.pictured(held)
    colours = preview.colours(core, mirror(picture, held, core.scale(2)))
    del picture
    return BaseReader.holding(base, valid, held, image.extent).around(around), colours


def _earlier_preview(mark: UPath, layers: Iterable[np.ndarray]) -> np.ndarray | None:
    """None if the tile is not scored yet, or has been damaged since."""
    try:
        with np.load(io.BytesIO(mark.read_bytes())) as earlier:
            return earlier["preview"] if earlier["checksum"] == _checksum(layers) else None
    except (FileNotFoundError, DamagedStore, zipfile.BadZipFile, ValueError, EOFError, KeyError):
        return None


def _checksum(layers: Iterable[np.ndarray]) -> int:
    return sum(zlib.crc32(layer.tobytes()) for layer in layers)


def scaled_image(model: Model, image: BaseImage, stretch: bool, workers: Workers) -> tuple[BaseImage, str | None]:
    """The image with its rule for making bytes, and what to tell the user of that."""
    return scaled_images(model, [image], stretch, workers)[0]


def scaled_images(
    model: Model, images: Sequence[BaseImage], stretch: bool, workers: Workers
) -> list[tuple[BaseImage, str | None]]:
    """The same for several, side by side."""
    radiometry = model.description.radiometry
    if isinstance(radiometry, Normalisation):
        return [(replace(image, scaling=radiometry), None) for image in images]
    surveys = workers.run((one.survey() for one in images), None) if stretch else [None] * len(images)
    rules = [radiometry.scaling_for(one.source.dtype, levels) for one, levels in zip(images, surveys, strict=True)]
    return [(replace(image, scaling=scaling), note) for image, (scaling, note) in zip(images, rules, strict=True)]
