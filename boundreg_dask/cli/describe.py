"""What `info` prints."""

from typing import Any

from upath import UPath

from boundreg_dask.cli.options import take_sources, take_workers
from boundreg_dask.errors import InputError, redact
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.imagery.conversion import declared_mask
from boundreg_dask.imagery.files.raster_file import RASTER_SUFFIXES
from boundreg_dask.imagery.source import Source
from boundreg_dask.model.model import Model
from boundreg_dask.model.model_file import SUFFIX, bundled_names, describe_model, load_model
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.pipeline.run_options import RunOptions, core_seconds, disk_bytes, plan_scene
from boundreg_dask.pipeline.scene import overlapping, scene_for
from boundreg_dask.results.results import Result, find_results, holds_results
from boundreg_dask.storage.paths import locate
from boundreg_dask.vectors.geometries import read_aoi


def describe(subject: str, options: dict[str, Any]) -> dict[str, Any]:
    path = locate(subject)
    if subject in bundled_names() or _is_model(path):
        return describe_model(load_model(subject))
    if holds_results(path):
        return _one_or_many({result.folder.name: _result(result) for result in find_results(path)})
    sources, pool, model = take_sources(subject, options), take_workers(options), load_model(options.pop("model"))
    asked = RunOptions(**options).for_model(model)
    with pool as workers:
        return _one_or_many({redact(source.name): _image(source, model, asked, workers) for source in sources})


def _is_model(path: UPath) -> bool:
    """A model that has been renamed is still a zip file."""
    if path.suffix == SUFFIX or path.suffix.lower() in RASTER_SUFFIXES or not path.is_file():
        return path.suffix == SUFFIX
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def _one_or_many(described: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return next(iter(described.values())) if len(described) == 1 else described


def _grid(grid: Grid) -> dict[str, Any]:
    sized = grid.placed or grid.stated_metres
    metres = [float(f"{size:.5g}") if size == size else None for size in grid.pixel_metres()[::-1]] if sized else None
    return {
        "width": grid.shape[1],
        "height": grid.shape[0],
        "crs": grid.describe_crs(),
        "bounds": grid.footprint.bounds,
        "pixel_metres": metres,
    }


def _image(source: Source, model: Model, options: RunOptions, workers: Workers) -> dict[str, Any]:
    described = _grid(source.grid) | {
        "dtype": source.dtype,
        "bands": source.bands,
        "mask": declared_mask(source.mask_kind),
        "notes": source.notes,
    }
    aoi = None if options.aoi is None else read_aoi(options.aoi)
    try:
        scene = scene_for(model, source, options.bounds, aoi, options.outputs)
        overlapping([scene], options.bounds, aoi)
        plan = plan_scene(model, scene, options, workers.memory_per_thread(), workers.threads)
    except InputError as refusal:
        return described | {"plan": None, "refused": str(refusal)}
    kept, passing = disk_bytes(model, scene, options)
    return described | {
        "notes": scene.notes,
        "plan": {
            "tiles": plan.count,
            "tile_size": plan.tile_size,
            "halo": round(plan.cost.halo * plan.cost.input_pixels),
            "threads": workers.threads,
            "memory_per_thread_mb": round(plan.peak_bytes / 1e6),
            "seconds": round(2 + core_seconds(model, scene) / min(workers.threads, plan.count)),
            "disk_mb": round((kept + passing) / 1e6),
            "results_mb": round(kept / 1e6),
        },
    }


def _result(result: Result) -> dict[str, Any]:
    image = dict(result.record["image"])
    described = {"files": result.files, **result.record, "image": _grid(Grid.from_json(image.pop("grid"))) | image}
    if result.has_lines:
        lengths = result.line_lengths()
        described["lines"] = described["lines"] | {
            "count": len(lengths),
            "length_km": round(float(lengths.sum()) / 1000, 3),
        }
    return described
