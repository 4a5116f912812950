"""How well each stage does on labels that its trees did not learn from, and where it does worst."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from boundreg_dask.crests.drawing import draw
from boundreg_dask.crests.settings import LineSettings
from boundreg_dask.crests.surface import HeldScores, Surface, score_window
from boundreg_dask.evaluation.matching import Matches, best_rates, match, pixels_of, rates
from boundreg_dask.filters.measures import coverage
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.windows import Window
from boundreg_dask.labels.labels import UNLABELLED
from boundreg_dask.parallel.workers import Workers, job
from boundreg_dask.report.training_report import Miss, miss_picture
from boundreg_dask.storage.score_store import MASKED, score_bytes
from boundreg_dask.training.autocontext.problems import ScoreMap
from boundreg_dask.training.data.examples import TILE, Example, Tile
from boundreg_dask.training.pb.settings import PbSettings
from boundreg_dask.training.settings import Settings

COARSE = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.65, 0.85])
FINE = np.array([0.06, 0.1, 0.14, 0.18, 0.22, 0.26, 0.3, 0.33, 0.36, 0.39, 0.42, 0.45, 0.5, 0.56, 0.64, 0.74, 0.85])
MAX_TILES, MISSES, _MISS_SIDE = 40, 12, 256


class ValidationTile(NamedTuple):
    """What a task needs to set one tile's out-of-fold lines against its labels."""

    example: Example
    window: Window
    scores: Sequence[ScoreMap]
    lines: LineSettings
    tolerance: int  # base pixels
    only_aside: bool  # the trees learned from the rest


Placed = TypeVar("Placed", Tile, ValidationTile)


def spread(tiles: Sequence[Placed], count: int, photographs: bool = False) -> list[Placed]:
    """So many tiles, evenly chosen. Of small chips of an orthophoto it takes more, or they would hardly count."""
    chips = 1 if photographs else np.clip(TILE**2 / 2 / np.mean([tile.window.size for tile in tiles]), 1, 8)
    return [tiles[index] for index in np.unique(np.linspace(0, len(tiles) - 1, round(count * chips)).astype(int))]


class Validator:
    def __init__(self, tiles: Sequence[Tile], settings: Settings | PbSettings, workers: Workers) -> None:
        usable = [
            tile
            for tile in tiles
            if tile.contents.labelled and (settings.folds or tile.example.folds(tile.window).any())
        ]
        self._tiles = spread(usable, MAX_TILES, settings.photographs)
        self.examples = {tile.example for tile in self._tiles}
        self.lines = LineSettings(threshold=0.5, spur=settings.spur, speck=settings.speck, ridges=settings.ridges)
        self._settings, self._workers = settings, workers

    def validation_tiles(self, scores: Sequence[ScoreMap]) -> list[ValidationTile]:
        tolerance, only_aside = 8 if self._settings.photographs else 3, not self._settings.folds
        return [
            ValidationTile(tile.example, tile.window, scores, self.lines, tolerance, only_aside) for tile in self._tiles
        ]

    def measure(self, scores: Sequence[ScoreMap], finely: bool, label: str) -> dict[str, Any]:
        """F, precision and recall at the best threshold, and the curve as (recall, precision)."""
        thresholds = FINE if finely else COARSE
        counts = self._total_counts(scores, thresholds, f"{label}: validating")
        precision, recall, _ = rates(counts)
        return best_rates(counts, thresholds) | {
            "curve": np.column_stack([recall, precision])[counts[:, 3] > 0].round(4).tolist()
        }

    def measure_at(self, scores: Sequence[ScoreMap], threshold: float) -> dict[str, Any]:
        thresholds = np.array([threshold])
        return best_rates(self._total_counts(scores, thresholds, None), thresholds)

    def _total_counts(self, scores: Sequence[ScoreMap], thresholds: np.ndarray, label: str | None) -> np.ndarray:
        jobs = [job(_counts, tile=tile, thresholds=thresholds) for tile in self.validation_tiles(scores)]
        return np.sum(self._workers.run(jobs, len(jobs), label), axis=0)

    def worst_misses(self, scores: Sequence[ScoreMap], threshold: float) -> list[Miss]:
        count = -(-MISSES // len(self._tiles))
        jobs = [job(_misses, tile=tile, threshold=threshold, count=count) for tile in self.validation_tiles(scores)]
        found = [miss for misses in self._workers.run(jobs, len(jobs), "finding misses") for miss in misses]
        return sorted(found, key=lambda miss: -miss.missed - miss.false)[:MISSES]


def held_scores(example: Example, scores: Sequence[ScoreMap], held: Window) -> HeldScores:
    """The out-of-fold scores as a run would have stored them, at their best radius."""
    best = score_bytes(np.maximum.reduce([one.on_working_grid(example, 0, held) for one in scores]))
    best[coverage(example.image.read(held.scale(2))[1]) == 0] = MASKED
    return HeldScores(best[None], held, example.region)


def _matches(tile: ValidationTile, thresholds: Any) -> list[Matches]:
    example, block = tile.example, tile.window.scale(2)
    surface = Surface(
        held_scores(example, tile.scores, score_window(block, tile.lines).clip(example.region)), block, tile.lines
    )
    around = block.grow(tile.tolerance + 1).clip(example.base_region)
    truth = example.read("truth", around).max(axis=0)
    known = (truth != UNLABELLED) & example.image.read(around)[1] & (example.folds(around, 0.5) | (not tile.only_aside))
    marks, matches = pixels_of((truth > 0) & known, around), []
    for threshold in thresholds:
        curves = surface.curves(threshold, example.base_region, Area())
        lines = draw(curves.points + 0.5 + surface.window.within(around)[:2], curves.chains.starts, around.shape)
        matches.append(match(marks, pixels_of(lines & known, around), block, tile.tolerance))
    return matches


def _counts(tile: ValidationTile, thresholds: np.ndarray) -> list[list[int]]:
    return [matches.counts for matches in _matches(tile, thresholds)]


def _misses(tile: ValidationTile, threshold: float, count: int) -> list[Miss]:
    (matches,) = _matches(tile, [threshold])
    kinds = matches.found[matches.confirmed], matches.found[~matches.confirmed], matches.truth[~matches.recalled]

    def within(cell: Window) -> list[np.ndarray]:
        return [points[cell.holds(points)] - cell[:2] for points in kinds]

    cells = sorted(tile.window.scale(2).tiles(_MISS_SIDE), key=lambda cell: -sum(map(len, within(cell)[1:])))
    example, misses = tile.example, []
    for cell in cells[:count]:
        agreed, false, missed = within(cell)
        if len(false) + len(missed):
            x, y = example.base.to_map(middle := np.array([[cell.left + cell.right, cell.top + cell.bottom]]) / 2)[0]
            metres = float(example.base.pixel_metres_at(middle).mean())
            picture = miss_picture(example.image.read(cell)[0], agreed, false, missed)
            misses.append(
                Miss(
                    example.name, f"{x:.8g}, {y:.8g}", round(len(missed) * metres), round(len(false) * metres), picture
                )
            )
    return misses
