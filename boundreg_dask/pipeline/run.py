"""The main job: from images to folders of results."""

from __future__ import annotations

import hashlib
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import shapely
from upath import UPath

from boundreg_dask.crests.settings import LineSettings
from boundreg_dask.crests.surface import BLOCK, held_if_one_block
from boundreg_dask.errors import redact
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.base.radiometry import Levels
from boundreg_dask.imagery.files.decoded import decoded_if_small
from boundreg_dask.imagery.images import check_distinct_stems, stem
from boundreg_dask.imagery.ingest import input_files, with_cheap_windows
from boundreg_dask.imagery.mosaic import Mosaic
from boundreg_dask.imagery.source import Source
from boundreg_dask.model.model import Model
from boundreg_dask.model.model_file import digest
from boundreg_dask.model.scale_zones import zone_margin
from boundreg_dask.network.network_file import count_lines, write_network
from boundreg_dask.parallel.plan import Plan
from boundreg_dask.parallel.workers import Workers, job
from boundreg_dask.pipeline.network import scene_edges
from boundreg_dask.pipeline.raster_export import OutputGrid, export_rasters
from boundreg_dask.pipeline.regions import REGION_BLOCK, border_threshold, find_regions, region_tables
from boundreg_dask.pipeline.retracing import tracing_attributes
from boundreg_dask.pipeline.run_options import RunOptions, disk_bytes, plan_scene
from boundreg_dask.pipeline.scene import Scene, overlapping, scene_for, tell
from boundreg_dask.pipeline.scoring import occupied, scaled_image, score_scene, stored_arrays
from boundreg_dask.report.doubt import Doubt
from boundreg_dask.report.run_report import write_run_report
from boundreg_dask.results.output_folder import UNFINISHED, Order, Workspace, output_folder
from boundreg_dask.storage.chunk_index import write_chunk_index
from boundreg_dask.storage.paths import check_inputs_are_safe, remove, require_space, to_share, write_whole
from boundreg_dask.storage.score_store import ScoreStore
from boundreg_dask.storage.stores import DamagedStore
from boundreg_dask.vectors.geometries import read_aoi
from boundreg_dask.vectors.geopackage import write_geopackage
from boundreg_dask.version import __version__, code_version

log = logging.getLogger(__name__)


def run_images(
    model: Model, sources: Sequence[Source], root: UPath, by_stem: bool, options: RunOptions, workers: Workers
) -> list[UPath]:
    """Write each image's results to `root`, or with `by_stem` to a folder of its own in it. Returns the folders."""
    aoi = None if options.aoi is None else read_aoi(options.aoi)
    options = replace(options.for_model(model), aoi=None)
    scenes = [scene_for(model, source, options.bounds, aoi, options.outputs) for source in sources]
    scenes = overlapping(scenes, options.bounds, aoi)
    check_distinct_stems([scene.source for scene in scenes])
    destinations = [root / stem(scene.source) if by_stem else root for scene in scenes]
    orders = [_order(scene, destination, options) for scene, destination in zip(scenes, destinations, strict=True)]
    read = [file for source in sources for file in input_files(source)] + ([aoi.name] if aoi else [])
    check_inputs_are_safe(read, [root / UNFINISHED, *(path for order in orders for path in order.in_the_way())])

    memory, threads = workers.memory_per_thread(), workers.threads
    plans = [plan_scene(model, scene, options, memory, 1) for scene in scenes]
    # Where there are enough small images to go round, each is one task: that spares the halos and the waiting.
    small = {index for index, plan in enumerate(plans) if plan.count == 1 and _is_plain(scenes[index])}
    small = small if len(small) >= max(threads, 2) else set()
    plans = [
        plan if index in small else plan_scene(model, scenes[index], options, memory, threads)
        for index, plan in enumerate(plans)
    ]
    if not (root / UNFINISHED).exists():  # a resumed run has used some of its disk already
        kept, passing = zip(*(disk_bytes(model, scene, options) for scene in scenes), strict=True)
        require_space(
            root, sum(kept) + max(passing), "Free some, or ask for less with --outputs, --out-res or --bounds."
        )
    tell((scene.source.name, note) for scene in scenes for note in scene.notes)

    model_digest = digest(model)
    with output_folder(root, orders, _job_identity(model_digest, by_stem, options), options.overwrite) as spaces:
        inputs = scenes[0].source.paths() + scenes[-1].source.paths()
        workers.check(to_share(*inputs, root / UNFINISHED / "job.json"))
        runs = [SceneRun(*parts, options, model_digest) for parts in zip(scenes, plans, spaces, strict=True)]
        notes = []
        if small:
            shared = workers.share(model)
            jobs = (job(_run_alone, run=runs[index], model=shared) for index in sorted(small))
            notes = workers.run(jobs, len(small), "images")
        notes += [run.complete(model, workers) for index, run in enumerate(runs) if index not in small]
    tell(note for own in notes for note in own)
    return destinations


def _is_plain(scene: Scene) -> bool:
    """Small enough to export in one task, and not backed by a dask graph."""
    return scene.region.size <= 2**28 and isinstance(scene.source.part(scene.grid.window), Source)


def _run_alone(run: SceneRun, model: Model) -> list[tuple[str, str]]:
    return run.complete(model, Workers())


def _order(scene: Scene, destination: UPath, options: RunOptions) -> Order:
    image = scene.source.identity() + ("" if scene.area.geometry is None else scene.area.geometry.wkb_hex)
    names = options.file_names(OutputGrid.of(scene, options.out_res))
    return Order(destination, names, hashlib.sha256(image.encode()).hexdigest())


def _job_identity(model_digest: str, by_stem: bool, options: RunOptions) -> dict[str, str]:
    parts = {
        "model": model_digest,
        "settings": [
            by_stem,
            options.outputs,
            options.out_res,
            options.blocks,
            options.threshold,
            options.stretch,
            options.crests,
        ],
        "version of boundreg-dask": code_version(),
    }
    return {what: hashlib.sha256(repr(part).encode()).hexdigest() for what, part in parts.items()}


@dataclass(frozen=True, eq=False)
class SceneRun:
    """One scene's way from pixels to published results. Each step is skipped if an earlier attempt finished it."""

    scene: Scene
    plan: Plan
    space: Workspace
    options: RunOptions
    model_digest: str

    def complete(self, model: Model, workers: Workers) -> list[tuple[str, str]]:
        """Returns (image, note) pairs on how its values were scaled, and on any doubt about the result."""
        notes: list[str] = []
        out = OutputGrid.of(self.scene, self.options.out_res)
        if not self.space.is_built():
            self.space.clear_drafts()
            try:
                notes = self._build(model, out, workers)
            except DamagedStore:
                log.warning("A stored chunk is damaged; what it held is made again.")
                remove(self.space.folder / "copies")
                notes = self._build(model, out, workers)
            self.space.mark_built()
        self.space.publish()
        return [(self.scene.source.name, note) for note in notes]

    def _build(self, model: Model, out: OutputGrid, workers: Workers) -> list[str]:
        scene, options, staged = self.scene, self.options, self.space.staged
        model = model.sized_for(scene.source.grid)
        settings = model.description.lines.at(options.threshold)
        timings: dict[str, float] = {}
        with _timed(timings, "preparing"):
            reduced = scene.reduced()
            halo = model.halo + zone_margin(model, scene.base_image(reduced))
            pixels = with_cheap_windows(reduced, self.space.folder / "copies", workers, scene.needed(reduced, halo))
            pixels = pixels if workers.client else decoded_if_small(pixels)
            image = scene.base_image(pixels)
            image, note = scaled_image(model, image, options.stretch, workers)
            record = self._record(model, out, settings, image.scaling, note)
            store, plan = self._store(model, record)
        with _timed(timings, "scoring"):
            marks = self.space.folder / "tiles"
            preview = score_scene(model, scene, image, plan, store, marks, "stages" in options.outputs, workers)
            write_chunk_index(store.path)
        scores = store if workers.client else held_if_one_block(store)
        lines = staged / "lines.gpkg"
        if {"lines", "report"} & set(options.outputs) and not lines.exists():
            with _timed(timings, "lines"):
                blocks, tracer = _blocks(scene, BLOCK, 1), None if options.crests else model.tracer
                edges = scene_edges(
                    lambda _: scores, blocks, settings, scene.base, scene.limit, Area(), workers, tracer
                )
                write_network(
                    lines, scene.part.cut(edges, scene.base), scene.base, bool(model.description.radii), record
                )
        if "regions" in options.outputs and not (staged / "regions.gpkg").exists():
            with _timed(timings, "regions"):
                self._write_regions(model, store, record, workers)
        if options.rasters and not self.space.reached("rasters"):
            with _timed(timings, "rasters"):
                mask_source = pixels if reduced is scene.source else scene.source
                as_blocks = options.as_blocks(out)
                export_rasters(
                    scene, mask_source, out, scores, settings, options.rasters, as_blocks, record, staged, workers
                )
                self.space.mark("rasters")
        found, about = count_lines(lines) if lines.exists() else None, model.description
        doubt = Doubt.of(preview, about.lines.threshold, found, judged=about.task == "centerlines")
        if "report" in options.outputs:
            work = {"tiles": plan.count, "tile size": f"{plan.tile_size} pixels", "threads": workers.threads}
            write_run_report(staged / "report.html", record, preview, doubt, lines, scene.base, work, timings)
        return [*filter(None, [note]), *doubt.notes]

    def _write_regions(self, model: Model, store: ScoreStore, record: dict[str, Any], workers: Workers) -> None:
        scene, about = self.scene, model.description
        blocks, threshold = _blocks(scene, REGION_BLOCK, 0.5), border_threshold(about, self.options.threshold)
        regions = find_regions(store, blocks, threshold, model.scorer.has_interior, workers)
        image = Area(shapely.box(0, 0, *scene.limit))
        tables = region_tables(regions, scene.working, (image & scene.base_area).scaled(0.5, 0.5))
        write_geopackage(self.space.staged / "regions.gpkg", tables, scene.grid.crs, record)

    def _store(self, model: Model, record: dict[str, Any]) -> tuple[ScoreStore, Plan]:
        """An earlier attempt's tiles are kept, unless they would not fit in memory or others were asked for."""
        store, plan = (
            ScoreStore(self.space.staged / "scores.zarr", self.scene.scored, model.description.radii or (0.0,)),
            self.plan,
        )
        memo = self.space.folder / "tile-side"
        if memo.exists():
            earlier = replace(plan, side=int(memo.read_text()))
            automatic = self.options.tiles and self.options.tile_size is None
            if (earlier.side == plan.side or (automatic and earlier.peak_bytes <= plan.memory)) and store.opens():
                return store, earlier
        for stale in (memo, self.space.folder / "tiles"):
            remove(stale)
        arrays = stored_arrays(model, "stages" in self.options.outputs)
        store.create(self.scene.working, plan.chunk, arrays, record, tracing_attributes(model.tracer, self.scene.part))
        write_whole(memo, str(plan.side).encode())
        return store, plan

    def _record(
        self, model: Model, out: OutputGrid, settings: LineSettings, scaling: Any, note: str | None
    ) -> dict[str, Any]:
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
            "lines": settings.model_dump(),
            "traced": model.tracer is not None and not self.options.crests,
        }


def _blocks(scene: Scene, side: int, per_base: float) -> list[Window]:
    """The part's blocks that may hold valid pixels, on a grid with so many pixels to one of the base grid's."""
    area = scene.part.block_area.scaled(per_base, per_base)
    extent = area.bounds(scene.working.window.scale(2 * per_base))
    return occupied(scene, extent, side, (per_base / scene.scale[0], per_base / scene.scale[1]), area.grown(-0.5))


@contextmanager
def _timed(timings: dict[str, float], phase: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    timings[phase] = time.perf_counter() - start
