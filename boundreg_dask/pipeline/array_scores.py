"""The lines of scores that are an xarray."""

from __future__ import annotations

from typing import Any

import dask.array
import numpy as np
import xarray
from dask.task_spec import TaskRef

from boundreg_dask.crests.surface import held_chunks
from boundreg_dask.errors import InputError
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.model.model import Model
from boundreg_dask.parallel.graph import Graph, inline, together
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.pipeline.lazy_scores import FOOTPRINTS
from boundreg_dask.pipeline.lines import TraceOptions
from boundreg_dask.pipeline.network import Network
from boundreg_dask.pipeline.retracing import stored_part
from boundreg_dask.pipeline.scene_scores import SceneScores
from boundreg_dask.storage.chunk_index import check_chunks, has_index
from boundreg_dask.storage.paths import locate
from boundreg_dask.storage.score_store import MASKED, ScoreStore, score_bytes


def trace_scores(scores: xarray.Dataset, model: Model, options: TraceOptions, workers: Workers) -> Network:
    """The lines of `predict`'s result, of `scores.zarr`, or of a window of either."""
    if "score" not in scores or "boundreg" not in scores.attrs:
        raise InputError(
            "These are not scores. Pass the Dataset from `predict` or from `xarray.open_zarr` of scores.zarr, "
            "or one DataArray of probabilities."
        )
    check_chunks(scores)
    settings, tracer = model.description.lines.at(options.threshold), None if options.crests else model.tracer
    about, resolution = scores.attrs["boundreg"]["image"], scores.attrs["boundreg"]["model"]["resolution"]
    score = scores["score"] if "radius" in scores["score"].dims else scores["score"].expand_dims("radius")
    radii = tuple((score["radius"].to_numpy() / resolution).tolist())
    rows, columns = scores["row"].to_numpy(), scores["column"].to_numpy()
    if not (rows.size and columns.size) or (np.diff(rows) != 1).any() or (np.diff(columns) != 1).any():
        raise InputError("These scores are empty, flipped or thinned out. Pass a plain window of them.")
    extent, graph = Window(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1), Graph()
    chunks = _Chunks(graph, dask.array.asarray(score.transpose("radius", "y", "x").data), extent, radii)
    footprints = _footprints(scores, resolution) or [extent]
    grid, scale, part = Grid.from_json(about["grid"]), tuple(about["scale"]), stored_part(scores.attrs)
    scene = SceneScores(chunks.near, extent, radii, footprints, grid, scale, settings, tracer, part)
    return Network.of(graph, scene, options, workers, model.description.task)


def _footprints(scores: xarray.Dataset, resolution: float) -> list[Window] | None:
    """Where there can be scores, if these are still the lazy values that `predict` or a local store gave."""
    score, source = scores["score"], scores.encoding.get("source", "")
    if score.chunks is None:
        return None
    local = source and isinstance(source, str) and "://" not in source
    if local and "chunks" in score.encoding and has_index(locate(source), "score"):
        return ScoreStore.open(locate(source), resolution).footprints()
    return score.encoding.get(FOOTPRINTS)


class _Chunks:
    """A dask array's chunks as tasks of the graph, so that each is computed once, and only if it is needed."""

    def __init__(self, graph: Graph, score: dask.array.Array, extent: Window, radii: tuple[float, ...]) -> None:
        (stored,) = dask.optimize(score.rechunk({0: -1}).map_blocks(_as_bytes, dtype=np.uint8))
        graph.tasks.update(stored.__dask_graph__())
        self._name, self._extent, self._radii = stored.name, extent, radii
        self._edges = [np.cumsum([start, *sizes]) for start, sizes in zip(extent[:2], stored.chunks[1:], strict=True)]

    def near(self, window: Window) -> Any:
        held, (down, across) = window.clip(self._extent), self._edges
        rows, columns = (
            range(np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, stop))
            for edges, (start, stop) in zip(self._edges, held.ranges, strict=True)
        )
        places = [(row, column) for row in rows for column in columns]
        windows = [Window(*map(int, (down[y], across[x], down[y + 1], across[x + 1]))) for y, x in places]
        values = together(TaskRef((self._name, 0, *place)) for place in places)
        return inline(held_chunks, values, windows, held, self._extent, self._radii)


def _as_bytes(score: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(score), np.uint8(MASKED), score_bytes(np.nan_to_num(score)))
