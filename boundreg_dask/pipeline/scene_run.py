"""Scenes' way from pixels to published results, as one graph. Each task keeps what an earlier attempt finished."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import shapely
from dask.task_spec import TaskRef
from upath import UPath

from boundreg_dask.crests.surface import BLOCK, held_whole
from boundreg_dask.errors import redact
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.base.base_image import BaseImage
from boundreg_dask.imagery.base.radiometry import Levels
from boundreg_dask.imagery.files.decoded import decoded_if_small
from boundreg_dask.imagery.files.shared_reads import Halos
from boundreg_dask.imagery.ingest import all_with_cheap_windows
from boundreg_dask.imagery.mosaic import Mosaic
from boundreg_dask.imagery.source import Source
from boundreg_dask.model.model import Model
from boundreg_dask.model.scale_zones import zone_margin
from boundreg_dask.parallel.graph import RETRIES, Graph, after, distinct, together
from boundreg_dask.parallel.plan import Plan
from boundreg_dask.parallel.workers import Workers, job
from boundreg_dask.pipeline.lines import add_lines
from boundreg_dask.pipeline.raster_export import OutputGrid, RasterExport, add_rasters
from boundreg_dask.pipeline.regions import add_regions, border_threshold
from boundreg_dask.pipeline.retracing import tracing_attributes
from boundreg_dask.pipeline.run_options import RunOptions
from boundreg_dask.pipeline.scene import Scene
from boundreg_dask.pipeline.scene_scores import SceneScores
from boundreg_dask.pipeline.scoring import Target, add_scoring, close_store, scaled_images, sharing_halos, stored_arrays
from boundreg_dask.pipeline.shard_files import ShardFiles
from boundreg_dask.pipeline.shards import Cell
from boundreg_dask.report.doubt import Doubt, doubt_notes
from boundreg_dask.report.map.layers import open_layers
from boundreg_dask.report.preview import Preview, PreviewGrid
from boundreg_dask.report.run_report import Selections, add_crops, backdrop_of, run_page, select_share
from boundreg_dask.results.imagery import imagery_attributes
from boundreg_dask.results.output_folder import PARTS, Workspace, publish_all
from boundreg_dask.storage.paths import remove, write_whole
from boundreg_dask.storage.score_store import ScoreStore
from boundreg_dask.storage.stores import DamagedStore
from boundreg_dask.version import __version__

log = logging.getLogger(__name__)
_MOST_SHARES = 64  # tasks that read the parts of the layers for the report


def complete(runs: Sequence[SceneRun], model: Model, workers: Workers, label: str | None) -> list[tuple[str, str]]:
    """Returns (image, note) pairs on how their values were scaled, and on any doubt about the results."""
    left = [run for run in runs if not run.space.is_built()]
    try:
        notes = _build(left, model, workers, label)
    except DamagedStore:
        log.warning("A stored chunk is damaged; what it held is made again.")
        for run in left:
            remove(run.space.folder / "copies")
        notes = _build(left, model, workers, label)
    for run in left:
        run.space.mark_built()
    publish_all([run.space for run in runs], workers)
    return [(run.scene.source.name, note) for run, own in zip(left, notes, strict=True) for note in own]


def _build(runs: Sequence[SceneRun], model: Model, workers: Workers, label: str | None) -> list[list[str]]:
    started = time.time()
    for run in runs:
        run.space.clear_drafts()
    wanted = [run.wanted(model) for run in runs]
    sources = all_with_cheap_windows(wanted, workers)
    images = [
        run.scene.base_image(pixels if workers.client else decoded_if_small(pixels))
        for run, pixels in zip(runs, sources, strict=True)
    ]
    scaled = scaled_images(model, images, all(run.options.stretch for run in runs), workers)
    records = [run.record(model, image.scaling, note) for run, (image, note) in zip(runs, scaled, strict=True)]
    # On their own: if a worker is lost, dask may run again what others depend on.
    plans = workers.run((run.opening(model, record) for run, record in zip(runs, records, strict=True)), None)

    graph, threads, lasts, whole = Graph(), workers.threads, [], []
    halos = Halos(max((plan.tile_bytes for plan in plans), default=0) / 5)
    for run, (reduced, _, _), (image, _), record, plan in zip(runs, wanted, scaled, records, plans, strict=True):
        sized, unreduced = model.sized_for(run.scene.source.grid), reduced is run.scene.source
        whole.append(image.source if unreduced else run.scene.source)  # at full resolution
        shared = image if workers.client else sharing_halos(sized, image, plan, halos)
        mask_source = shared.source if unreduced else whole[-1]
        tasks = _Tasks(graph, replace(run, plan=plan), sized, record)
        lasts.append(tasks.add(shared, mask_source, threads, workers.client is None, started))
    outcomes = workers.compute(graph, lasts, label if runs else None, RETRIES)

    # Only now are the crops' windows known, and so which little of each image their task needs.
    graph, cropping = Graph(), []
    for run, source, (_, windows) in zip(runs, whole, outcomes, strict=True):
        if windows:
            parts = together(graph.argument(source.part(window)) for window in windows)
            cropping.append(graph.add(add_crops, path=run.space.staged / "report.html", windows=windows, parts=parts))
    workers.compute(graph, cropping, None, RETRIES)
    return [[*filter(None, [note]), *outcome.notes] for (_, note), outcome in zip(scaled, outcomes, strict=True)]


@dataclass(frozen=True, eq=False)
class SceneRun:
    scene: Scene
    plan: Plan
    space: Workspace
    options: RunOptions
    model_digest: str

    def wanted(self, model: Model) -> tuple[Source, UPath, Window]:
        """The pixels to read, where they may be copied to, and how much of them is needed."""
        scene, model = self.scene, model.sized_for(self.scene.source.grid)
        reduced = scene.reduced()
        halo = model.halo + zone_margin(model, scene.base_image(reduced))
        return reduced, self.space.folder / "copies", scene.needed(reduced, halo)

    def store(self, model: Model) -> ScoreStore:
        return ScoreStore(self.space.staged / "scores.zarr", self.scene.scored, model.description.radii or (0.0,))

    def opening(self, model: Model, record: dict[str, Any]) -> Any:
        """A job that makes the store ready, and gives the plan that its tiles must follow."""
        store, scene = self.store(model), self.scene
        arrays, more = (
            stored_arrays(model, "stages" in self.options.outputs),
            tracing_attributes(model.tracer, scene.part) | imagery_attributes(scene.source),
        )
        create = partial(store.create, scene.working, arrays=arrays, record=record, more=more)
        automatic = self.options.tiles and self.options.tile_size is None
        return job(
            _open_store, store=store, create=create, plan=self.plan, automatic=automatic, folder=self.space.folder
        )

    def record(self, model: Model, scaling: Any, note: str | None) -> dict[str, Any]:
        """What every result says of itself."""
        scene, about = self.scene, model.description
        return {
            "version": __version__,
            "image": {
                "name": redact(scene.source.name).rstrip("/").replace("\\", "/").rpartition("/")[2],
                "grid": scene.grid.to_json(),
                "mosaic": isinstance(scene.source, Mosaic),
                "area": None if scene.area.geometry is None else shapely.to_wkt(scene.area.geometry.simplify(0.25), 2),
                "region": list(scene.region),
                "scale": list(scene.scale),
                "bands": list(scene.source.bands),
                "mask": scene.source.mask_kind,
                "scaling": [list(part) for part in scaling] if isinstance(scaling, Levels) else "local",
                "notes": [*scene.notes, *filter(None, [note])],
            },
            "model": {
                "digest": self.model_digest,
                "task": about.task,
                "resolution": about.resolution,
                "origin": about.origin,
                "terms": about.terms,
            },
            "lines": about.lines.at(self.options.threshold).model_dump(),
            "region_threshold": border_threshold(about, self.options.threshold) if about.task == "boundaries" else None,
            "traced": model.tracer is not None and not self.options.crests,
        }


def _open_store(store: ScoreStore, create: Callable[[int], None], plan: Plan, automatic: bool, folder: UPath) -> Plan:
    """An earlier attempt's tiles are kept, unless they would not fit in memory or others were asked for."""
    memo = folder / "tile-side"
    if memo.exists():
        earlier = replace(plan, side=int(memo.read_text()))
        if (earlier.side == plan.side or (automatic and earlier.peak_bytes <= plan.memory)) and store.opens():
            return earlier
    for stale in (memo, folder / "tiles"):
        remove(stale)
    create(plan.chunk)
    write_whole(memo, str(plan.side).encode())
    return plan


@dataclass(frozen=True, eq=False)
class _Tasks:
    """Adds one scene's tasks to a graph."""

    graph: Graph
    run: SceneRun
    model: Model
    record: dict[str, Any]

    def add(self, image: BaseImage, mask_source: Source, threads: int, local: bool, started: float) -> TaskRef:
        """The last task, which gives an `_Outcome`."""
        graph, (scene, plan, space, options), about = self.graph, self._parts, self.model.description
        arrays = tuple(stored_arrays(self.model, "stages" in options.outputs))
        shown = scene.base_area.scaled(0.5, 0.5)
        pictured = PreviewGrid.covering(scene.shown, scene.footprints, shown)
        target = Target(self.run.store(self.model), arrays, space.folder / "tiles", pictured)
        tiles = add_scoring(graph, self.model, scene, image, plan.side, target, threads)
        preview = graph.add(close_store, target=target, pieces=together(distinct(tiles.values())), area=shown)

        stored = self._scores(target.store, tiles)
        scores, shards = stored, stored.shards()
        # With one thread, none is kept waiting for the last tile, and the scores take the room that the tiles had.
        roomy = threads == 1 and stored.extent.size * len(stored.radii) <= plan.tile_bytes / 8
        if local and (roomy or 2 * max(stored.extent.shape) <= BLOCK):
            held = graph.add(held_whole, scores=stored.near(stored.extent))
            scores = replace(stored, near=lambda _: held)
        out, layers, ends = OutputGrid.of(scene, options.out_res), {}, []
        as_blocks = options.as_blocks(out)
        files = ShardFiles(space.folder, space.staged, as_blocks, scene.grid.crs, self.record)
        if {"lines", "report"} & set(options.outputs):
            layers["lines.gpkg"] = self._layers("lines", files, partial(add_lines, graph, scores, shards))
        if "regions" in options.outputs:
            rules = border_threshold(about, options.threshold), self.model.scorer.has_interior
            layers["regions.gpkg"] = self._layers(
                "regions", files, lambda own: add_regions(graph, stored, shards, own, *rules)
            )
        if options.rasters and (
            as_blocks or not all((space.staged / f"{one}.tif").exists() for one in options.rasters)
        ):
            export = RasterExport.of(scene, out, options.rasters, scores.settings, self.record, space.staged)
            scratch = space.folder / "rasters" if threads > 1 else None
            writers = min(threads, os.cpu_count() or 1) if local else 1
            ends.append(add_rasters(graph, scene, mask_source, scores, export, as_blocks, scratch, writers))
        names = [part for name in layers for part in (PARTS[name] if as_blocks else [name])]
        made = {name: space.staged / name for name in names + ["report.html"] * ("report" in options.outputs)}
        record = after(filter(None, layers.values()), self.record)
        count = min(threads, len(shards.blocks) // 4, _MOST_SHARES) if as_blocks and "report.html" in made else 0
        shares = (graph.add(select_share, files=made, record=record, index=one, count=count) for one in range(count))
        work = {"tiles": plan.count, "tile size": f"{plan.tile_size} pixels", "threads": threads}
        return graph.add(
            _report,
            files=made,
            record=after(ends, record),
            preview=preview,
            shares=together(shares),
            threshold=about.lines.threshold,
            work=work,
            started=started,
        )

    @property
    def _parts(self) -> tuple[Scene, Plan, Workspace, RunOptions]:
        return self.run.scene, self.run.plan, self.run.space, self.run.options

    def _scores(self, store: ScoreStore, tiles: dict[Window, TaskRef]) -> SceneScores:
        scene, plan, _, options = self._parts
        shared, extent = self.graph.share(store), store.extent
        by_place = {
            ((tile.top - extent.top) // plan.side, (tile.left - extent.left) // plan.side): task
            for tile, task in tiles.items()
        }

        def near(window: Window) -> Any:
            places = window.clip(extent).within(extent).places(plan.side)
            return after((by_place[place] for place in places if place in by_place), shared)

        settings, tracer = (
            self.model.description.lines.at(options.threshold),
            None if options.crests else self.model.tracer,
        )
        return SceneScores(
            near, extent, store.radii, scene.footprints, scene.grid, scene.scale, settings, tracer, scene.part
        )

    def _layers(self, name: str, files: ShardFiles, add: Callable[[ShardFiles], dict[Cell, TaskRef]]) -> TaskRef | None:
        """The task after which they are written, unless they are already."""
        files, path = replace(files, folder=files.folder / name), files.results / f"{name}.gpkg"
        if not files.as_parts and path.exists():
            return None
        tasks = add(files)
        self.graph.counted += [task.key for task in tasks.values()]
        *_, last = tasks.values()
        if files.as_parts:
            return last
        return self.graph.add(ShardFiles.write_geopackage, self=files, path=path, cells=list(tasks), last=last)


class _Outcome(NamedTuple):
    notes: list[str]  # on any doubt
    crops: list[Window]  # of the image, which the report still needs


def _report(
    files: dict[str, UPath],
    record: dict[str, Any],
    preview: Preview,
    shares: list[Selections],
    threshold: float,
    work: dict[str, Any],
    started: float,
) -> _Outcome:
    doubt = Doubt.of(preview, threshold, judged=record["model"]["task"] == "centerlines")
    with ExitStack() as stack:
        layers = open_layers(files, Grid.from_json(record["image"]["grid"]), stack)
        nothing = not any(layer.has_rows() for layer in layers.values()) if layers else doubt.all_faint
        notes = doubt_notes(doubt.sureness, nothing)
        if "report.html" not in files:
            return _Outcome(notes, [])
        backdrop = backdrop_of(preview, doubt, record, work | {"time": f"{time.time() - started:.1f} s"})
        page = run_page(record, backdrop, layers, shares)
    write_whole(files["report.html"], page.html)
    return _Outcome(notes, page.crops)
