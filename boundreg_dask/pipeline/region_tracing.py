"""Making the regions again from `scores.zarr`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import zarr
from upath import UPath

from boundreg_dask.crests.settings import LineSettings
from boundreg_dask.errors import InputError, with_keywords
from boundreg_dask.geometry.grid import same_crs
from boundreg_dask.network.network_exports import claim_export, export_crs, export_network, remove_journals
from boundreg_dask.parallel.graph import Graph
from boundreg_dask.parallel.opening import open_workers
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.pipeline.regions import RegionOptions, add_regions
from boundreg_dask.pipeline.retracing import stored_part
from boundreg_dask.pipeline.scene_scores import SceneScores
from boundreg_dask.pipeline.shard_files import scratch_folder, streamed
from boundreg_dask.report.run_report import redrawn_report
from boundreg_dask.results.output_folder import PARTS, RESULTS, present
from boundreg_dask.results.records import is_only_result, is_result, record_of
from boundreg_dask.results.results import Result, find_results
from boundreg_dask.storage.paths import PathLike, drafting, is_local, locate, remove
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
    path, base = claim_export(out, overwrite), result.base
    crs = export_crs(path, base.crs, to_crs)
    replaces_own = _is_own_regions(path, result, crs)
    outdated = [result.folder / name for name in PARTS["regions.gpkg"] if replaces_own and name in result.files]
    if outdated and not (overwrite and all(map(is_only_result, outdated))):
        raise InputError(f"{path} would take the place of {outdated[0]}. Add --overwrite, or choose another name.")
    add, record = _region_tasks(graph := Graph(), result, options)
    places = [result.folder, path.parent] if workers.client and is_local(path) else [path.parent]
    with scratch_folder(workers, *places) as scratch:
        batches = streamed(graph, add, scratch, workers)
        if path.suffix.lower() == ".parquet":
            with drafting(path) as draft:
                plain = draft.parent / "plain" / draft.name
                export_network(UPath(plain), with_fiboa_fields(batches, base), base.crs, crs, record)
                copy_as_fiboa(plain, draft, path.stem, record)
        elif replaces_own and "report.html" in result.files:
            with drafting(result.folder / "report.html") as page, drafting(path) as draft:
                export_network(UPath(draft), batches, base.crs, crs, record)
                page.write_bytes(redrawn_report(result, result.record, {"regions.gpkg": UPath(draft)}))
            remove_journals(path)
        else:
            export_network(path, batches, base.crs, crs, record)
    for parts in outdated:
        remove(parts)


def _boundary_result(folder: UPath) -> Result:
    result, *others = find_results(folder)
    if others:
        raise InputError(f"{folder} holds the results of {len(others) + 1} images. Name one, such as {result.folder}.")
    if result.record["model"]["task"] != "boundaries":
        raise InputError(f"{folder} holds centerlines, which make no regions. Run a boundary model, such as fields.")
    if "scores.zarr" not in result.files:
        raise InputError(f"{result.folder} has no scores.zarr. Run it again with scores in --outputs.")
    return result


def _is_own_regions(path: UPath, result: Result, crs: str | None) -> bool:
    """Whether the file is this run's `regions.gpkg`. No other may take the name of a result beside it."""
    if path.name not in RESULTS or path.suffix == ".parquet":  # the results of that name are folders
        return False
    local = is_local(path) and is_local(result.folder)
    if path.name == "regions.gpkg" and (path.parent.samefile(result.folder) if local else path.parent == result.folder):
        if not same_crs(crs, result.base.crs):
            raise InputError(f"{path} must stay in the image's CRS, like the results beside it. Choose another name.")
        return True
    if any(is_result(other) for other in present(path.parent, RESULTS) if other.name != path.name):
        raise InputError(f"{path} is the name of another result in that folder. Choose another name.")
    return False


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
