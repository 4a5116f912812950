"""`trace`: lines from `scores.zarr`, which carries all that tracing needs, or from a raster of probabilities."""

import base64
import io
from typing import Any

import shapely
import zarr
from upath import UPath

from boundreg_dask.crests.settings import LineSettings
from boundreg_dask.errors import InputError
from boundreg_dask.geometry.area import Area
from boundreg_dask.imagery.ingest import input_files
from boundreg_dask.imagery.source import Source
from boundreg_dask.model.model import Model
from boundreg_dask.model.model_file import DAMAGE, Parts, tracer_of, tracer_parts
from boundreg_dask.network.network_exports import claim_export, export_crs, export_network
from boundreg_dask.parallel.graph import Graph
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.pipeline.lines import TraceOptions, streamed_tables
from boundreg_dask.pipeline.part import Part
from boundreg_dask.pipeline.raster_scores import raster_scores
from boundreg_dask.pipeline.remade_file import RemadeFile, check_no_results_beside, scored_result
from boundreg_dask.pipeline.scene_scores import SceneScores
from boundreg_dask.pipeline.shard_files import scratch_folder
from boundreg_dask.results.records import record_of
from boundreg_dask.storage.paths import check_inputs_are_safe
from boundreg_dask.storage.score_store import ScoreStore
from boundreg_dask.storage.stores import damage_reported, store_to_read
from boundreg_dask.tracer.settings import Tracer

_ATTRIBUTE = "boundreg_tracing"


def tracing_attributes(tracer: Tracer | None, part: Part) -> dict[str, Any]:
    """As text for a store's attributes, where its copies keep it."""
    return {
        _ATTRIBUTE: {
            "tracer": base64.b64encode(tracer_parts(tracer).packed()).decode() if tracer else None,
            "area": shapely.to_wkb(part.area.geometry, hex=True),
            "blocks": shapely.to_wkb(part.block_area.geometry, hex=True),
        }
    }


def stored_part(attributes: Any) -> Part:
    area, blocks = (shapely.from_wkb(attributes.get(_ATTRIBUTE, {}).get(name)) for name in ("area", "blocks"))
    return Part(Area(area), Area(blocks), confined=area is not None and blocks is None)


def _stored_tracing(path: UPath) -> tuple[Tracer | None, Part]:
    remedy = "Run the image again with --overwrite."
    with damage_reported(str(path), remedy):
        group: Any = zarr.open_group(store_to_read(path), mode="r")
    try:
        text, part = group.attrs.get(_ATTRIBUTE, {}).get("tracer"), stored_part(group.attrs)
        tracer = tracer_of(Parts.unpacked(io.BytesIO(base64.b64decode(text)))) if text else None
    except (*DAMAGE, shapely.errors.ShapelyError) as error:
        raise InputError(f"{path} holds a damaged tracer ({error}). {remedy}") from None
    return tracer, part


def trace_results(
    folder: UPath, out: Any, options: TraceOptions, to_crs: str | None, overwrite: bool, workers: Workers
) -> None:
    result = scored_result(folder)
    scores = result.folder / "scores.zarr"
    record = record_of(scores) or result.record  # lines.gpkg may have been traced again, with other settings
    lines = LineSettings.model_validate(record["lines"]).at(options.threshold)
    file = RemadeFile.claimed(result, "lines.gpkg", out, to_crs, overwrite)
    store, (tracer, part) = ScoreStore.open(scores, record["model"]["resolution"]), _stored_tracing(scores)
    tracer, graph = None if options.crests else tracer, Graph()
    scene = SceneScores(
        lambda _: store, store.extent, store.radii, store.footprints(), result.grid, result.scale, lines, tracer, part
    )
    record = record | {"lines": lines.model_dump(), "traced": tracer is not None}
    with file.scratch(workers) as scratch:
        file.write(streamed_tables(graph, scene, options, scratch, workers), record, record)


def trace_raster(
    source: Source, model: Model, out: Any, options: TraceOptions, to_crs: str | None, overwrite: bool, workers: Workers
) -> None:
    path, graph = claim_export(out, overwrite), Graph()
    crs = export_crs(path, source.grid.crs, to_crs)
    check_inputs_are_safe(input_files(source), [path])
    check_no_results_beside(path)
    with scratch_folder(workers, path.parent) as scratch:
        scores = raster_scores(graph, source, model, options, scratch, workers)
        export_network(path, streamed_tables(graph, scores, options, scratch, workers), source.grid.crs, crs, {})
