"""How well the lines that a model delivers match the labels set aside, and where they do worst."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely

from boundreg_dask.crests.drawing import draw
from boundreg_dask.crests.surface import Surface
from boundreg_dask.crests.thinning import thin
from boundreg_dask.evaluation.apls import SNAP
from boundreg_dask.evaluation.matching import Matches, match, pixels_of, rates
from boundreg_dask.evaluation.networks.mask_lines import block_lines
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.windows import Window
from boundreg_dask.parallel.workers import Workers, job
from boundreg_dask.report.misses import Miss, miss_picture
from boundreg_dask.tracer.settings import Tracer
from boundreg_dask.tracer.tracing import trace_block, traced_curves
from boundreg_dask.training.autocontext.validation import ValidationTile
from boundreg_dask.training.data.examples import Example
from boundreg_dask.training.pb.settings import PbSettings
from boundreg_dask.training.settings import Settings
from boundreg_dask.training.tracer.operating_point import CurveEvaluator
from boundreg_dask.training.tracer.path_samples import LabelledTile

MISSES, _SIDE = 24, 256  # squares, and base pixels along one


class Assessment(NamedTuple):
    record: dict[str, Any]  # for the model's description, as `network`
    misses: list[Miss]


def assess(
    tiles: Sequence[ValidationTile],
    settings: Settings | PbSettings,
    workers: Workers,
    tracer: Tracer | None = None,
    tracing: dict[str, Any] | None = None,
) -> Assessment:
    """The figures of a tracer are those in its `tracing`, where no path was rated by trees that learned from it."""
    routes, count = settings.task == "centerlines", -(-2 * MISSES // len(tiles))
    shared = {"tracer": workers.share(tracer), "routes": routes and not tracer, "count": count}
    rows, found = zip(
        *workers.run((job(_assess, tile=tile, **shared) for tile in tiles), "finding misses"), strict=True
    )
    totals = np.sum(rows, axis=0)
    figures = dict(zip(("precision", "recall", "f"), rates(totals[:4]), strict=True))
    if routes:
        figures = tracing["traced"] if tracing else figures | {"apls": totals[4] / max(totals[1], 1)}
    bases = {tile.example.base.crs: tile.example.base for tile in tiles}
    record = {name: round(float(value), 4) for name, value in figures.items()} | {
        "traced": tracer is not None,
        "tolerance": tiles[0].tolerance * settings.resolution,
        "apls_tolerance": SNAP * settings.resolution if routes else None,
        "crs": list(dict.fromkeys(base.describe_crs() for base in bases.values())),
    }
    misses = sorted((miss for own in found for miss in own), key=lambda miss: -miss.missed - miss.false)
    return Assessment(record, misses[:MISSES])


def _assess(tile: ValidationTile, tracer: Tracer | None, routes: bool, count: int) -> tuple[Any, list[Miss]]:
    labelled, within = LabelledTile.of(tile), (tile.example.base_region, Area())
    block, around, surface = labelled.block, labelled.around, Surface(labelled.scores, labelled.block, tile.lines)
    if tracer:
        traced = trace_block(labelled.scores, block, tile.lines, tracer, *within)
        curves = traced_curves(traced, surface, tile.lines, *within)
    else:
        curves = surface.curves(tile.lines.threshold, *within)
    drawn = draw(curves.points + 0.5 + surface.window.within(around)[:2], curves.chains.starts, around.shape)
    marks, found = (pixels_of(one & labelled.known, around) for one in (labelled.lines, drawn))
    matches = match(marks, found, block, tile.tolerance)
    wrong = np.vstack([matches.found[~matches.confirmed], matches.truth[~matches.recalled]])
    sizes = {cell: int(cell.holds(wrong).sum()) for cell in block.tiles(_SIDE)}
    worst = [cell for cell in sorted(sizes, key=lambda cell: -sizes[cell])[:count] if sizes[cell]]
    figures = CurveEvaluator(labelled, surface, tile.tolerance).figures(curves) if routes else matches.counts
    return figures, [_miss(tile.example, cell, matches) for cell in worst]


def _miss(example: Example, cell: Window, matches: Matches) -> Miss:
    kinds = matches.found[matches.confirmed], matches.found[~matches.confirmed], matches.truth[~matches.recalled]
    agreed, false, missed = (points[cell.holds(points)] - cell[:2] for points in kinds)
    base, square = example.base, shapely.box(*cell.box)
    lines = {"missed": _lines(missed, cell), "false": _lines(false, cell)}
    lengths = {kind: base.lengths(own) for kind, own in lines.items()}
    x, y = base.geometry_to_map(square.centroid).coords[0]
    return Miss(
        image=example.name,
        place=f"{x:.9g}, {y:.9g} ({base.describe_crs() or ('no CRS' if base.placed else 'column, row')})",
        missed=round(lengths["missed"].sum()),
        false=round(lengths["false"].sum()),
        picture=miss_picture(example.image.read(cell)[0], agreed, false, missed),
        crs=base.crs,
        square=base.geometry_to_map(square),
        lines=[
            (kind, round(length, 1), line)
            for kind, own in lines.items()
            for length, line in zip(lengths[kind].tolist(), base.geometry_to_map(own), strict=True)
        ],
    )


def _lines(pixels: np.ndarray, cell: Window) -> np.ndarray:
    marked = np.zeros(cell.grow(1).shape, bool)
    marked[tuple(pixels.T + 1)] = True
    return block_lines(thin(marked, 2), cell.grow(1), cell.grow(1))
