"""Making the regions again from `scores.zarr`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import zarr
from upath import UPath

from boundreg_dask.crests.settings import LineSettings
from boundreg_dask.errors import InputError, with_keywords
from boundreg_dask.network.network_exports import export_network
from boundreg_dask.parallel.graph import Graph
from boundreg_dask.parallel.opening import open_workers
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.pipeline.regions import RegionOptions, add_regions
from boundreg_dask.pipeline.remade_file import RemadeFile, scored_result
from boundreg_dask.pipeline.retracing import stored_part
from boundreg_dask.pipeline.scene_scores import SceneScores
from boundreg_dask.pipeline.shard_files import streamed
from boundreg_dask.results.records import record_of
from boundreg_dask.results.results import Result
from boundreg_dask.storage.paths import PathLike, drafting, locate
from boundreg_dask.storage.score_store import ScoreStore
from boundreg_dask.storage.stores import damage_reported, store_to_read
from boundreg_dask.vectors.fiboa import copy_as_fiboa, with_fiboa_fields
from boundreg_dask.vectors.geopackage import joined

_UNRECORDED_SHARE = 1.1  # of the lines' threshold: the default for borders in release 0.1.0, which did not record it


@with_keywords
def trace_regions(
    results: PathLike,
    path: PathLike | None = None,
    *,
    threshold: float | None = None,
    min_area: float | None = None,
    simplify: float = 0,
    to_crs: str | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    progress: bool = True,
) -> Any:
    """Make a boundary model's regions again from its scores. Neighbours always share their vertices.

    Parameters
    ----------
    results : path
        The folder that `run` wrote for one image.
    path : path, optional
        A .gpkg, .shp, .geojson or .parquet file to write. GeoParquet has the fields of fiboa.
    threshold : float, optional
        As for `run`. A lower one gives more regions.
    min_area : float, optional
        In square metres. A smaller region is left out if the model has a class 0, and else joins a neighbour.
    simplify : float
        In metres: drop vertices, moving no border further than this.
    to_crs : str, optional
        The file's CRS. By default it is the image's, or WGS 84 for GeoJSON.
    overwrite : bool
        Replace a file that exists.
    workers, progress
        As for a detector.

    Returns
    -------
    geopandas.GeoDataFrame or None
        Without a `path`, the regions in the image's CRS.

    Examples
    --------
    >>> _ = boundreg_dask.load("fields").run("ortho.tif", "farm", outputs=["scores"])
    >>> list(boundreg_dask.trace_regions("farm", min_area=5000, simplify=3))
    ['geometry', 'area', 'confidence']
    """
    options = RegionOptions(threshold, min_area, simplify)
    if to_crs and path is None:
        raise InputError("--to-crs is the CRS of a file. Name one, or call `to_crs` on the table.")
    with open_workers(workers, progress=progress) as pool:
        if path is not None:
            return write_regions(locate(results), path, options, to_crs, overwrite, pool)
        import geopandas

        result = _boundary_result(locate(results))
        add, _ = _region_tasks(graph := Graph(), result, options)
        cells = pool.compute(graph, list(add(None).values()), "tracing")
        return geopandas.GeoDataFrame(joined([one["regions"] for one in cells]), crs=result.grid.crs)


def write_regions(
    folder: UPath, out: Any, options: RegionOptions, to_crs: str | None, overwrite: bool, workers: Workers
) -> None:
    result = _boundary_result(folder)
    if UPath(out).suffix.lower() == ".graphml":
        raise InputError(f"{out}: GraphML holds only lines. Write regions to .gpkg, .shp, .geojson or .parquet.")
    file, base = RemadeFile.claimed(result, "regions.gpkg", out, to_crs, overwrite), result.base
    add, record = _region_tasks(graph := Graph(), result, options)
    with file.scratch(workers) as scratch:
        batches = streamed(graph, add, scratch, workers)
        if file.path.suffix.lower() != ".parquet":
            file.write(batches, record, result.record)
            return
        with drafting(file.path) as draft:
            plain = draft.parent / "plain" / draft.name
            export_network(UPath(plain), with_fiboa_fields(batches, base), base.crs, file.crs, record)
            copy_as_fiboa(plain, draft, file.path.stem, record)


def _boundary_result(folder: UPath) -> Result:
    result = scored_result(folder)
    if result.record["model"]["task"] != "boundaries":
        raise InputError(f"{folder} holds centerlines, which make no regions. Run a boundary model, such as fields.")
    return result


def _region_tasks(graph: Graph, result: Result, options: RegionOptions) -> tuple[Callable[..., Any], dict[str, Any]]:
    """What adds the tasks to the graph, given where their files go, and the record of their regions."""
    path = result.folder / "scores.zarr"
    record = record_of(path) or result.record  # the other results may have been made again, with other settings
    own = LineSettings.model_validate(record["lines"])
    lines, store = own.at(options.threshold), ScoreStore.open(path, record["model"]["resolution"])
    border = record.get("region_threshold") or round(_UNRECORDED_SHARE * own.threshold, 4)
    border *= lines.threshold / own.threshold
    with damage_reported(str(path), "Run the image again with --overwrite."):
        group = zarr.open_group(store_to_read(path), mode="r")
        part, with_interior = stored_part(group.attrs), "interior" in group
    scene = SceneScores(
        lambda _: store, store.extent, store.radii, store.footprints(), result.grid, result.scale, lines, part=part
    )
    add = partial(
        add_regions, graph, scene, scene.shards(), threshold=border, with_interior=with_interior, options=options
    )
    return add, record | {"lines": lines.model_dump(), "region_threshold": border}
