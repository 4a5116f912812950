"""Choosing the tracer's operating point, on paths that the classifier which rates them did not learn from."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely

from boundreg_dask.crests.curves import Curves
from boundreg_dask.crests.drawing import draw
from boundreg_dask.crests.surface import Surface
from boundreg_dask.evaluation.apls import apls
from boundreg_dask.evaluation.matching import match, pixels_of, rates
from boundreg_dask.evaluation.networks.mask_lines import graph_from_truth
from boundreg_dask.evaluation.noding import graph_from_lines
from boundreg_dask.evaluation.road_graph import RoadGraph
from boundreg_dask.forest.tables import Forest
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.windows import crop
from boundreg_dask.tracer.settings import TraceSettings
from boundreg_dask.tracer.tracing import Traced, choose_paths, traced_curves, traced_pixels
from boundreg_dask.training.autocontext.validation import ValidationTile
from boundreg_dask.training.tracer.path_samples import LabelledTile, path_folds

# (confidence, end cost). The first is taken where the labels cannot tell them apart.
POINTS = ((0.4, 20), (0.47, 20), (0.33, 20), (0.4, 35), (0.47, 35), (0.4, 10), (0.55, 20), (0.65, 20), (0.25, 20))
_F_SLACK = 0.001  # of the plain crests' F, that routes may be bought with
_F_WORTH = 10  # APLS that one unit of F is worth beyond that
_NOISE = 0.005


def operating_points(settings: TraceSettings) -> list[TraceSettings]:
    return [settings.model_copy(update={"confidence": one, "end_cost": float(cost)}) for one, cost in POINTS]


class CurveEvaluator:
    """Sets curves against one tile's labels."""

    def __init__(self, tile: LabelledTile, surface: Surface, tolerance: int) -> None:
        self._tile, self._tolerance, self._corner = (
            tile,
            tolerance,
            np.array(surface.window.within(tile.around)[:2]),
        )
        self._marks, self._ground = (
            pixels_of(tile.lines & tile.known, tile.around),
            np.zeros_like(tile.known),
        )
        crop(self._ground, tile.around, tile.block)[...] = crop(tile.known, tile.around, tile.block)
        self._truth = graph_from_truth(tile.lines & self._ground)

    def figures(self, curves: Curves) -> list[float]:
        """The counts of `Matches`, and then APLS times the first count's total, so that tiles can be summed."""
        tile, points = self._tile, curves.points + 0.5 + self._corner
        found = pixels_of(draw(points, curves.chains.starts, tile.around.shape) & tile.known, tile.around)
        counts = match(self._marks, found, tile.block, self._tolerance).counts
        return [*counts, apls(self._truth, self._graph(points, curves.chains.starts)).apls * counts[1]]

    def _graph(self, points: np.ndarray, starts: np.ndarray) -> RoadGraph:
        inside = self._ground[self._tile.places(points.astype(int) + self._tile.around[:2])]
        breaks = ~inside | ~np.roll(inside, 1)
        breaks[starts[:-1]] = True
        runs = np.cumsum(breaks)
        kept = inside & (np.bincount(runs)[runs] > 1)
        if not kept.any():
            return graph_from_lines(np.empty(0, object))
        lines = shapely.linestrings(points[kept, ::-1], indices=np.unique(runs[kept], return_inverse=True)[1])
        return graph_from_lines(shapely.simplify(lines, 0.25, preserve_topology=False))


def try_points(tile: ValidationTile, points: Sequence[TraceSettings], forests: Sequence[Forest]) -> np.ndarray:
    """A row of `figures` for the plain crests, and one for each point. The last two forests are the folds'."""
    labelled, within = LabelledTile.of(tile), (tile.example.base_region, Area())
    surface, candidates = Surface(labelled.scores, labelled.block, tile.lines), labelled.candidates(tile, points[0])
    evaluator = CurveEvaluator(labelled, surface, tile.tolerance)
    rows = [evaluator.figures(surface.curves(tile.lines.threshold, *within))]
    if candidates is None:
        return np.array(
            rows + [evaluator.figures(traced_curves(Traced.joined([]), surface, tile.lines, *within))] * len(points)
        )
    log_odds = np.where(path_folds(tile, candidates), *(candidates.log_odds(one) for one in forests[-2:]))
    for point in points:
        traced = traced_pixels(candidates, log_odds, choose_paths(candidates, log_odds, point), surface.window)
        rows.append(evaluator.figures(traced_curves(traced, surface, tile.lines, *within)))
    return np.array(rows)


def best_point(points: Sequence[TraceSettings], totals: np.ndarray) -> tuple[TraceSettings, dict[str, Any]]:
    """The best for routes among those that find lines as well as the plain crests do, and a record of both."""
    precision, recall, f = rates(totals[:, :4])
    routes = totals[:, 4] / np.maximum(totals[:, 1], 1)
    merit = (routes + f - _F_WORTH * np.maximum(f[0] - _F_SLACK - f, 0))[1:]
    best = int(np.flatnonzero(merit >= merit.max() - _NOISE)[0])
    figures = {"f": f, "precision": precision, "recall": recall, "apls": routes}
    return points[best], {
        kind: {name: round(float(values[row]), 4) for name, values in figures.items()}
        for kind, row in (("crests", 0), ("traced", best + 1))
    }
