"""Each measure by its name."""

from typing import Any

from boundreg_dask.errors import InputError
from boundreg_dask.evaluation.boundaries.bsds import evaluate_bsds
from boundreg_dask.evaluation.centerlines.centerline import evaluate_centerlines
from boundreg_dask.evaluation.networks.measure import METRICS, evaluate_networks
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.storage.paths import is_path, locate
from boundreg_dask.vectors.geometries import EVERYTHING, VectorQuery


def evaluate_results(
    out: Any,
    labels: Any,
    workers: Workers,
    metric: str = "centerline",
    tolerance: float | None = None,
    thresholds: int | None = None,
    aoi: Any = None,
    layer: str | None = None,
    where: str | None = None,
) -> dict[str, Any]:
    query = VectorQuery(layer, where)
    if metric == "centerline":
        return evaluate_centerlines(
            out, labels, query, aoi, tolerance, 49 if thresholds is None else thresholds, workers
        )
    if metric in METRICS:
        return evaluate_networks(out, labels, metric, query, aoi, tolerance, workers)
    if metric != "bsds":
        raise InputError(f"There is no metric {metric}. Choose from: centerline, bsds, {', '.join(METRICS)}.")
    if aoi is not None or query != EVERYTHING:
        raise InputError("The BSDS measure is for whole images and raster labels. Drop --aoi, --layer and --where.")
    if not is_path(out):
        raise InputError("The BSDS measure is for a folder of results or of boundary maps. Name one.")
    return evaluate_bsds(locate(out), labels, tolerance, 99 if thresholds is None else thresholds, workers)
