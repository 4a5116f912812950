"""Making the lines again from `scores.zarr`, which carries all that tracing needs."""

import base64
import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
import zarr
from upath import UPath

from boundreg_dask.detection.model import LineSettings, Tracer
from boundreg_dask.detection.model_file import DAMAGE, Parts, tracer_of, tracer_parts
from boundreg_dask.detection.network import scene_edges
from boundreg_dask.detection.surface import BLOCK
from boundreg_dask.errors import InputError
from boundreg_dask.io.area import Area
from boundreg_dask.io.grid import Grid
from boundreg_dask.io.network_exports import claim_export, export_crs, export_network
from boundreg_dask.io.network_file import network_tables
from boundreg_dask.io.results import find_results
from boundreg_dask.io.score_store import ScoreStore
from boundreg_dask.io.stores import damage_reported, store_to_read
from boundreg_dask.lines.joining import Edge
from boundreg_dask.lines.tidying import simplified, without_short
from boundreg_dask.tiling.windows import Window
from boundreg_dask.tiling.workers import Workers

_ATTRIBUTE = "boundreg_tracing"


@dataclass(frozen=True)
class TraceOptions:
    threshold: float | None = None
    crests: bool = False
    min_length: float = 0  # metres
    simplify: float = 0

    def __post_init__(self) -> None:
        for option, metres in (("--min-length", self.min_length), ("--simplify", self.simplify)):
            if not 0 <= metres < math.inf:
                raise InputError(f"{option} is {metres:g}. Give a length in metres, from 0.")

    def tidied(self, edges: Iterator[Edge], base: Grid) -> Iterator[Edge]:
        edges = without_short(edges, self.min_length) if self.min_length else edges
        if not self.simplify:
            return edges
        return simplified(edges, lambda place: self.simplify / base.pixel_metres_at(place).max())


def tracing_attributes(tracer: Tracer | None, area: Area) -> dict[str, Any]:
    """As text for a store's attributes, where its copies keep it. `area` is in base pixels."""
    return {
        _ATTRIBUTE: {
            "tracer": base64.b64encode(tracer_parts(tracer).packed()).decode() if tracer else None,
            "area": None if area.geometry is None else area.geometry.wkb_hex,
        }
    }


def stored_area(attributes: Any) -> Area:
    return Area(shapely.from_wkb(attributes.get(_ATTRIBUTE, {}).get("area")))


def _open_scores(path: UPath, resolution: float) -> tuple[ScoreStore, Tracer | None, Area]:
    remedy = "Run the image again with --overwrite."
    with damage_reported(str(path), remedy):
        group: Any = zarr.open_group(store_to_read(path), mode="r")
        rows, columns, radii = (group[name][:] for name in ("row", "column", "radius"))
    extent = Window(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1)
    try:
        text, area = group.attrs.get(_ATTRIBUTE, {}).get("tracer"), stored_area(group.attrs)
        tracer = tracer_of(Parts.unpacked(io.BytesIO(base64.b64decode(text)))) if text else None
    except (*DAMAGE, shapely.errors.ShapelyError) as error:
        raise InputError(f"{path} holds a damaged tracer ({error}). {remedy}") from None
    return ScoreStore(path, extent, tuple(np.divide(radii, resolution).tolist())), tracer, area


def trace_results(
    folder: UPath, out: Any, options: TraceOptions, to_crs: str | None, overwrite: bool, workers: Workers
) -> None:
    result, *others = find_results(folder)
    if others:
        raise InputError(f"{folder} holds the results of {len(others) + 1} images. Name one, such as {result.folder}.")
    if "scores.zarr" not in result.files:
        raise InputError(f"{result.folder} has no scores.zarr. Run it again with scores in --outputs.")
    lines, base = LineSettings.model_validate(result.record["lines"]).at(options.threshold), result.base
    path = claim_export(out, overwrite)
    crs = export_crs(path, base.crs, to_crs)
    store, tracer, area = _open_scores(result.folder / "scores.zarr", result.record["model"]["resolution"])
    tracer = None if options.crests else tracer
    blocks = [block for block in store.extent.scale(2).tiles(BLOCK) if area.touches(block)]
    limit = result.grid.shape[1] / result.scale[1], result.grid.shape[0] / result.scale[0]
    edges = scene_edges(lambda _: store, blocks, lines, base, limit, area, workers, tracer)
    record = result.record | {"lines": lines.model_dump(), "traced": tracer is not None}
    export_network(path, network_tables(options.tidied(edges, base), base, any(store.radii)), base.crs, crs, record)
