"""The main job: from images to folders of results."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace

from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.imagery.images import check_distinct_stems, stem
from boundreg_dask.imagery.ingest import input_files
from boundreg_dask.imagery.source import Source
from boundreg_dask.model.model import Model
from boundreg_dask.model.model_file import digest
from boundreg_dask.parallel.graph import Graph
from boundreg_dask.parallel.plan import Plan
from boundreg_dask.parallel.workers import Workers, job
from boundreg_dask.pipeline.raster_export import OutputGrid
from boundreg_dask.pipeline.run_options import RunOptions, disk_bytes, plan_scene
from boundreg_dask.pipeline.scene import Scene, overlapping, scene_for, tell
from boundreg_dask.pipeline.scene_run import SceneRun, complete
from boundreg_dask.report.folder_report import write_folder_report
from boundreg_dask.results.output_folder import UNFINISHED, Order, output_folder
from boundreg_dask.results.records import is_folder_report, is_only_result
from boundreg_dask.storage.paths import check_inputs_are_safe, require_space, to_share
from boundreg_dask.vectors.geometries import read_aoi
from boundreg_dask.version import code_version

_TILES_PER_THREAD = 200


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
    page = root / "report.html"
    with_page = by_stem and ("report" in options.outputs or is_folder_report(page))
    if with_page:
        _check_replaceable(page)

    memory, threads = workers.memory_per_thread(), workers.threads
    plans = [plan_scene(model, scene, options, memory, 1) for scene in scenes]
    alone = _alone(scenes, plans, threads)
    waves = _waves([index for index in range(len(scenes)) if index not in alone], plans, threads)
    for wave in waves:
        for index in wave:
            plans[index] = plan_scene(model, scenes[index], options, memory, math.ceil(threads / len(wave)))
    if not (root / UNFINISHED).exists():  # a resumed run has used some of its disk already
        kept, passing = zip(*(disk_bytes(model, scene, options) for scene in scenes), strict=True)
        at_once = [sorted(alone, key=passing.__getitem__)[-threads:], *waves]
        needed = sum(kept) + max(sum(passing[index] for index in group) for group in at_once)
        require_space(root, needed, "Free some, or ask for less with --outputs, --out-res or --bounds.")
    tell((scene.source.name, note) for scene in scenes for note in scene.notes)

    model_digest = digest(model)
    with output_folder(root, orders, _job_identity(model_digest, by_stem, options), options.overwrite) as spaces:
        inputs = scenes[0].source.paths() + scenes[-1].source.paths()
        workers.check(to_share(*inputs, root / UNFINISHED / "job.json"))
        runs = [SceneRun(*parts, options, model_digest) for parts in zip(scenes, plans, spaces, strict=True)]
        graph = Graph()
        tasks = [graph.add(_run_alone, run=runs[index], model=graph.share(model)) for index in sorted(alone)]
        notes = workers.compute(graph, tasks, "images" if tasks else None)
        for number, wave in enumerate(waves, 1):
            label = "running" + f" {number} of {len(waves)}" * (len(waves) > 1)
            notes.append(complete([runs[index] for index in wave], model, workers, label))
        if with_page:
            _check_replaceable(page)
            workers.one(job(write_folder_report, root=root))
    tell(note for own in notes for note in own)
    return destinations


def _check_replaceable(page: UPath) -> None:
    if page.exists() and not is_only_result(page):
        raise InputError(f"{page} is not a report of boundreg-dask, so it is left alone. Move it, and run again.")


def _alone(scenes: Sequence[Scene], plans: Sequence[Plan], threads: int) -> set[int]:
    """Where there are enough small images to go round, each is one task: that spares the halos and the scheduler."""
    sizes = {
        index: scene.region.size
        for index, (scene, plan) in enumerate(zip(scenes, plans, strict=True))
        if scene.region.size <= (2**28 if plan.count == 1 else 2**26)
        and isinstance(scene.source.part(scene.grid.window), Source)  # and not backed by a dask graph
    }
    share = sum(sizes.values()) / threads
    small = {index for index, size in sizes.items() if plans[index].count == 1 or size <= share / 4}
    return small if len(small) >= max(threads, 2) else set()


def _waves(indexes: Sequence[int], plans: Sequence[Plan], threads: int) -> list[list[int]]:
    """The scenes that run as one graph: enough to keep the threads busy, and no more, as each needs scratch disk."""
    waves: list[list[int]] = []
    tiles = 0
    for index in indexes:
        if not waves or len(waves[-1]) >= 4 * threads - 3 or tiles >= _TILES_PER_THREAD * threads:
            waves.append([])
            tiles = 0
        waves[-1].append(index)
        tiles += plans[index].count
    return waves


def _run_alone(run: SceneRun, model: Model) -> list[tuple[str, str]]:
    return complete([run], model, Workers(), None)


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
