"""A run's results beside their labels, on the base grid that the run used."""

import logging
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from upath import UPath

from boundreg_dask.evaluation.matching import pixels_of
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.source import Source
from boundreg_dask.labels.label_files import pair_labels
from boundreg_dask.labels.label_placing import Labelled
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.pipeline.shard_files import scratch_folder
from boundreg_dask.results.results import Result, find_results
from boundreg_dask.storage.paths import is_path, locate
from boundreg_dask.vectors.geometries import VectorQuery, Vectors, area_on

log = logging.getLogger(__name__)


def labelled_results(
    root: UPath, labels: Any, query: VectorQuery, aoi: Vectors | None
) -> dict[str, tuple[Result, Labelled]]:
    """By stem, for the results that have labels."""
    results = find_results(root)
    stems = [one.folder.name if one.folder != root else UPath(one.record["image"]["name"]).stem for one in results]
    if any(one.record["image"]["mask"] and not (one.raster("ridges") or one.raster("score")) for one in results):
        log.warning("%s has no raster to show where its image was masked, so labels there count as missed.", root)
    paired = pair_labels(stems, labels, query, results[0].record["image"]["mosaic"])
    return {
        stem: (one, Labelled(one.record["image"]["name"], one.grid, one.scale, own, area_on(aoi, one.base)))
        for stem, one, own in zip(stems, results, paired, strict=True)
        if own is not None
    }


def label_copies(proposed: Any, workers: Workers) -> AbstractContextManager[UPath]:
    """A folder for copies of labels: on a cluster, with the results or else in the current one."""
    place = locate(proposed if is_path(proposed) else ".")
    return scratch_folder(workers, *[place if place.is_dir() else place.parent] if workers.client else [])


def on_base_grid(raster: Source, base: Grid, window: Window, is_ridges: bool) -> tuple[np.ndarray, np.ndarray]:
    """A result's ridges and its mask, on a window of the base grid."""
    ridges, valid = np.zeros(window.shape, np.uint8), np.ones(window.shape, bool)
    inner = ~raster.grid.transform @ base.transform
    for part in window.tiles(max(16, int(4096 / max(inner.a, inner.e, 1)))):
        rows = np.floor((np.arange(part.top, part.bottom) + 0.5) * inner.e + inner.f).astype(int)
        columns = np.floor((np.arange(part.left, part.right) + 0.5) * inner.a + inner.c).astype(int)
        own = raster.grid.window_of(base.part(part)).clip(raster.grid.window)
        if not own.size:
            continue
        values, found = raster.read(own, [0])
        pick = np.ix_((rows - own.top).clip(0, own.shape[0] - 1), (columns - own.left).clip(0, own.shape[1] - 1))
        place = part.within(window).slices
        valid[place] = found.all() or found[pick]
        if is_ridges and max(inner.a, inner.e) <= 1:
            ridges[place] = values[0][pick]
        elif is_ridges:  # picking the nearest of finer pixels would miss most of a thin line
            pixels = pixels_of(values[0], own)
            landed = np.floor((pixels + 0.5 - [inner.f, inner.c]) / [inner.e, inner.a]).astype(int) - window[:2]
            inside = ((landed >= 0) & (landed < window.shape)).all(axis=1)
            np.maximum.at(ridges, tuple(landed[inside].T), values[0][values[0] > 0][inside])
    return ridges, valid
