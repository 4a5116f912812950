"""`evaluate --metric apls|topo|diadem`: proposed networks against labels, image by image."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from boundreg_dask.errors import InputError
from boundreg_dask.evaluation.apls import SNAP, apls
from boundreg_dask.evaluation.labelled_results import label_copies
from boundreg_dask.evaluation.networks.diadem import NEAR, diadem
from boundreg_dask.evaluation.networks.network_graphs import Networks, read_networks
from boundreg_dask.evaluation.networks.topo import HOLE, topo
from boundreg_dask.evaluation.pairs import find_pairs, name_of
from boundreg_dask.parallel.workers import Workers, job
from boundreg_dask.vectors.geometries import VectorQuery

log = logging.getLogger(__name__)
METRICS: dict[str, tuple[Callable[..., Any], float]] = {
    "apls": (apls, SNAP),
    "topo": (topo, HOLE),
    "diadem": (diadem, NEAR),
}
_MAX_TOLERANCE = 50.0
_USUAL_BRIDGES = 0.25  # to a junction; more suggest labels that were drawn without noding


def evaluate_networks(
    proposed: Any, labels: Any, metric: str, query: VectorQuery, aoi: Any, tolerance: float | None, workers: Workers
) -> dict[str, Any]:
    """Each figure is the mean over images, as in SpaceNet."""
    if metric not in METRICS:
        raise InputError(f"--metric {metric} is not a measure of networks. Give one of: {', '.join(METRICS)}.")
    tolerance = METRICS[metric][1] if tolerance is None else tolerance
    if not 0 <= tolerance <= _MAX_TOLERANCE:
        raise InputError(f"--tolerance is {tolerance:g}. Give a distance in metres, up to {_MAX_TOLERANCE:g}.")
    pairs = find_pairs(proposed, labels, query, aoi)
    with label_copies(proposed, workers) as scratch:
        networks = read_networks(pairs, scratch, workers)

    def measure(planar: bool) -> Any:
        jobs = (job(_measure, networks=one, metric=metric, tolerance=tolerance, planar=planar) for one in networks)
        return zip(*workers.run(jobs, "evaluating"), strict=True)

    measured, meetings = measure(planar=False)
    junctions, crossroads, crossings = np.sum(meetings, axis=0)
    if crossings > max(_USUAL_BRIDGES * junctions, crossroads):
        log.warning(
            "The labels cross without a shared vertex in %d places, too many to be bridges, so roads meet there.",
            crossings,
        )
        measured, _ = measure(planar=True)
    figures = {pair.name: found for pair, found in zip(pairs, measured, strict=True) if found}
    if not figures:
        raise InputError(
            f"No labelled line lies in the part of {name_of(proposed)} that was scored. Check the labels and --aoi."
        )
    if bare := [pair.name for pair in pairs if pair.name not in figures]:
        log.warning(
            "%d of %d images have no labelled line and are left out: %s", len(bare), len(pairs), ", ".join(bare[:5])
        )
    means = {
        name: round(float(np.mean([found[name] for found in figures.values()])), 4)
        for name in next(iter(figures.values()))
    }
    each = {name: round(found[metric], 4) for name, found in figures.items()}
    return {**means, "images": len(figures), "tolerance": tolerance, "per_image": each}


def _measure(
    networks: Networks, metric: str, tolerance: float, planar: bool
) -> tuple[dict[str, float] | None, tuple[int, ...]]:
    """The figures, unless nothing is labelled, and the truth's `meetings`."""
    truth, proposal = networks.graphs(planar)
    if not truth.length:
        return None, (0, 0, 0)
    figures = METRICS[metric][0](truth, proposal, tolerance)
    return {metric: figures[0], **figures._asdict()}, truth.meetings()
