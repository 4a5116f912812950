"""Fitting the cues: one dictionary of textons for all images, and each signal's localisation."""

from collections.abc import Sequence
from functools import partial
from typing import Self

import numpy as np
from dask_ml.cluster import KMeans
from sklearn.base import BaseEstimator
from sklearn.cluster import kmeans_plusplus
from sklearn.metrics import average_precision_score

from boundreg_dask.filters.oriented_filters import ANGLES
from boundreg_dask.filters.textons import RESPONSES
from boundreg_dask.pb.cues import Cues, Recipe
from boundreg_dask.pb.localisation import SMALLEST_WINDOW, Parabola, fit_parabola
from boundreg_dask.training.pb.sampling import PbTile, Points, Sampler, picked, some_rows
from boundreg_dask.training.searching import grid_search, scheduled_on

WINDOWS = (0.5, 0.7, 1.0, 1.4, 2.0)  # the radii that are tried, over the signal's scale
EPSILONS = (0.1, 0.3, 1, 3, 10, 30, 100)  # over the signal's mean slope
_TEXTON_SAMPLES, _TEXTON_TILES = 200_000, 100
_SEARCH_SAMPLES, _SEARCH_TILES = 200_000, 30


def _unfitted(recipe: Recipe, textons: np.ndarray, window: float) -> Cues:
    windows = np.array([max(window * signal.scale, SMALLEST_WINDOW) for signal in recipe.signals])
    return Cues(recipe, textons, windows, np.ones(len(windows)))


def fit_textons(recipe: Recipe, count: int, sampler: Sampler) -> np.ndarray:
    if "texture" not in recipe.cues:
        return np.empty((0, RESPONSES), np.float32)
    read = partial(_read_responses, _unfitted(recipe, np.zeros((1, RESPONSES)), 1))
    responses, labels = sampler.draw(read, "textons", _TEXTON_SAMPLES, _TEXTON_TILES)
    with scheduled_on(sampler.workers):
        start = kmeans_plusplus(some_rows(responses, labels, 20_000)[0], count, random_state=sampler.seed)[0]
        return KMeans(count, init=start, max_iter=30).fit(responses).cluster_centers_


def _read_responses(cues: Cues, tile: PbTile, points: Sequence[Points]) -> np.ndarray:
    recipe = tile.sized(cues).recipe
    responses = recipe.responses(tile.measures(recipe.texton_reach), recipe.texton_reach)
    return np.concatenate([picked(responses, own) for own in points])


class _Localiser(BaseEstimator):
    """One signal's equation 1, on rows that hold a parabola for each of WINDOWS."""

    def __init__(self, window: int = 0, epsilon: float = 1) -> None:
        self.window, self.epsilon = window, epsilon

    def _parabolas(self, rows: np.ndarray) -> Parabola:
        return Parabola(*rows[:, 3 * self.window : 3 * self.window + 3].T)

    def fit(self, rows: np.ndarray, labels: np.ndarray) -> Self:
        self.epsilon_ = max(self.epsilon * float(np.abs(self._parabolas(rows).b).mean()), 1e-12)
        return self

    def score(self, rows: np.ndarray, labels: np.ndarray) -> float:
        return average_precision_score(labels, self._parabolas(rows).localised(self.epsilon_)) if labels.any() else 0


def fit_localisation(recipe: Recipe, textons: np.ndarray, sampler: Sampler) -> Cues:
    """Each signal gets the r and epsilon with which it alone ranks the samples best."""
    candidates = [_unfitted(recipe, textons, window) for window in WINDOWS]
    fits, labels = sampler.draw(partial(_read_parabolas, candidates), "localisation", _SEARCH_SAMPLES, _SEARCH_TILES)
    grid, width = {"window": range(len(WINDOWS)), "epsilon": EPSILONS}, 3 * len(WINDOWS)
    best = [
        grid_search(_Localiser(), grid, fits[:, first : first + width], labels, sampler.workers).best_estimator_
        for first in range(0, fits.shape[1], width)
    ]
    windows = [candidates[one.window].windows[index] for index, one in enumerate(best)]
    return Cues(recipe, textons, np.array(windows), np.array([one.epsilon_ for one in best]))


def _read_parabolas(candidates: Sequence[Cues], tile: PbTile, points: Sequence[Points]) -> np.ndarray:
    """Columns run over signals, then windows, then a, b and c."""
    sized = [tile.sized(cues) for cues in candidates]
    widest = sized[-1]
    margins = widest.windows.astype(int).tolist()
    signals = widest.recipe.measure(
        tile.measures(widest.reach), widest.textons, [widest.reach - one for one in margins]
    )
    units = widest.zoom ** np.array([2, 1, 0], np.float32)

    def parabolas(step: int) -> list[np.ndarray]:
        return [
            picked(np.stack(fit_parabola(signal[step], cues.windows[index], ANGLES[step], margin)), points[step])
            * units
            for index, (signal, margin) in enumerate(zip(signals, margins, strict=True))
            for cues in sized
        ]

    return np.concatenate([np.hstack(parabolas(step)) for step in range(len(ANGLES))])
