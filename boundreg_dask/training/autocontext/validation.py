"""How well each stage does on labels that its trees did not learn from."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from boundreg_dask.crests.curves import Curves
from boundreg_dask.crests.drawing import draw, draw_discs
from boundreg_dask.crests.settings import LineSettings
from boundreg_dask.crests.surface import HeldScores, Surface, score_window
from boundreg_dask.evaluation.matching import Matches, best_rates, match, pixels_of, rates
from boundreg_dask.filters.measures import coverage
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.windows import Window, crop
from boundreg_dask.labels.labels import UNLABELLED
from boundreg_dask.parallel.workers import Workers, job
from boundreg_dask.storage.score_store import MASKED, score_bytes
from boundreg_dask.training.autocontext.problems import ScoreMap
from boundreg_dask.training.data.examples import TILE, Example, Tile
from boundreg_dask.training.pb.settings import PbSettings
from boundreg_dask.training.settings import Settings

COARSE = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.65, 0.85])
FINE = np.array([0.06, 0.1, 0.14, 0.18, 0.22, 0.26, 0.3, 0.33, 0.36, 0.39, 0.42, 0.45, 0.5, 0.56, 0.64, 0.74, 0.85])
MAX_TILES = 40
_IOU_SLACK = 0.003  # among masks that are as good as that, F decides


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
        """F, precision and recall at the best threshold, and the curve as (recall, precision).

        With radii, the best is that of the best mask. F asks for a place within a few pixels, however wide the road
        is, and so would rather leave the widest out.
        """
        thresholds = FINE if finely else COARSE
        counts, masks = np.hsplit(self._total_counts(scores, thresholds, f"{label}: validating"), [4])
        precision, recall, _ = rates(counts)
        curve = {"curve": np.column_stack([recall, precision])[counts[:, 3] > 0].round(4).tolist()}
        if not masks.size:
            return best_rates(counts, thresholds) | curve
        iou = masks[:, 0] / np.maximum(masks[:, 1], 1)
        best = np.flatnonzero(iou >= iou.max() - _IOU_SLACK)
        return best_rates(counts[best], thresholds[best]) | curve | {"mask_iou": round(float(iou.max()), 4)}

    def measure_at(self, scores: Sequence[ScoreMap], threshold: float) -> dict[str, Any]:
        thresholds = np.array([threshold])
        return best_rates(self._total_counts(scores, thresholds, None), thresholds)

    def _total_counts(self, scores: Sequence[ScoreMap], thresholds: np.ndarray, label: str | None) -> np.ndarray:
        jobs = [job(_counts, tile=tile, thresholds=thresholds) for tile in self.validation_tiles(scores)]
        return np.sum(self._workers.run(jobs, label), axis=0)


def held_scores(example: Example, scores: Sequence[ScoreMap], held: Window) -> HeldScores:
    """The out-of-fold scores as a run would have stored them."""
    layers = sorted(scores, key=lambda one: one.layer.radius)
    values = np.stack([score_bytes(one.on_working_grid(example, 0, held)) for one in layers])
    values[:, coverage(example.image.read(held.scale(2))[1]) == 0] = MASKED
    return HeldScores(values, held, example.region, tuple(one.layer.radius for one in layers))


class _Comparison:
    """One tile's crests against its labels, at any threshold."""

    def __init__(self, tile: ValidationTile) -> None:
        example, self._block, self._tile = tile.example, tile.window.scale(2), tile
        scores = held_scores(example, tile.scores, score_window(self._block, tile.lines).clip(example.region))
        self._surface = Surface(scores, self._block, tile.lines)
        self._around = around = self._block.grow(tile.tolerance + 1).clip(example.base_region)
        truth = example.read("truth", around).max(axis=0)
        counted = example.image.read(around)[1] & (example.folds(around, 0.5) | (not tile.only_aside))
        self._known, self._widths = counted & (truth != UNLABELLED), truth * (truth != UNLABELLED)
        self._marks = pixels_of((truth > 0) & self._known, around)

    def curves(self, threshold: float) -> Curves:
        return self._surface.curves(threshold, self._tile.example.base_region, Area())

    def matches(self, curves: Curves) -> Matches:
        lines = draw(self._placed(curves), curves.chains.starts, self._around.shape)
        return match(self._marks, pixels_of(lines & self._known, self._around), self._block, self._tile.tolerance)

    def overlap(self, curves: Curves) -> list[int]:
        """The pixels that both the curves' mask and the labels' cover, and those that either does."""
        found = self._mask(self._placed(curves), self._surface.radii_along(curves.chains))
        return [int((found & self._true_mask).sum()), int((found | self._true_mask).sum())]

    @cached_property
    def _true_mask(self) -> np.ndarray:
        return self._mask(np.argwhere(self._widths) + 0.5, self._widths[self._widths > 0] / 2)

    def _mask(self, centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
        discs = draw_discs(centres, np.column_stack([radii, radii]), self._around.shape)
        return crop(discs & self._known, self._around, self._block)

    def _placed(self, curves: Curves) -> np.ndarray:
        return curves.points + 0.5 + self._surface.window.within(self._around)[:2]


def _counts(tile: ValidationTile, thresholds: np.ndarray) -> list[list[int]]:
    """For each threshold, those of `Matches`, and then of the masks if the scores have radii."""
    compared, has_radii = _Comparison(tile), tile.scores[0].layer.radius > 0
    return [
        compared.matches(curves).counts + (compared.overlap(curves) if has_radii else [])
        for curves in map(compared.curves, thresholds)
    ]
