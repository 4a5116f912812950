"""A search over one stage's settings with dask-ml, on samples that are drawn once."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import dask.array
import numpy as np
from dask.delayed import Delayed
from dask_ml.model_selection import GridSearchCV
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.model_selection import PredefinedSplit

from boundreg_dask.errors import InputError
from boundreg_dask.forest.rows import predict_samples
from boundreg_dask.parallel.workers import Workers, job
from boundreg_dask.training.boosting.local_boosting import BoostingRound, Samples, check_enough, fit_samples
from boundreg_dask.training.searching import grid_search
from boundreg_dask.training.settings import Settings

TUNABLE = ("trees", "depth", "learning_rate", "l2", "feature_share")


class StageRegressor(RegressorMixin, BaseEstimator):
    """One stage's trees, on a matrix of byte features. Its score is R² on the distance target."""

    def __init__(self, trees: int, depth: int, learning_rate: float, l2: float, feature_share: float) -> None:
        self.trees, self.depth, self.learning_rate = trees, depth, learning_rate
        self.l2, self.feature_share = l2, feature_share

    def fit(self, features: np.ndarray, targets: np.ndarray) -> Self:
        plan = BoostingRound(Settings(**self.get_params()), self.trees, features.shape[1], (None,))
        samples = Samples(features, targets, np.zeros(len(targets), bool), np.empty((len(targets), 0)))
        (self.forest_,) = fit_samples([samples], plan, 1, lambda _: None)
        return self

    def predict(self, features: np.ndarray) -> np.ndarray:
        return predict_samples(features, self.forest_).clip(0, 1)


def checked_grid(grid: Mapping[str, Sequence[Any]]) -> dict[str, list[Any]]:
    known = isinstance(grid, Mapping) and grid and set(grid) <= set(TUNABLE)
    if not known or any(np.ndim(values) != 1 or not len(values) for values in grid.values()):
        raise InputError(f"Give the grid like {{'depth': [4, 6]}}, with lists for any of: {', '.join(TUNABLE)}.")
    return {name: [getattr(Settings.checked({name: value}), name) for value in values] for name, values in grid.items()}


def search_stage(
    jobs: Sequence[Delayed], settings: Settings, grid: Mapping[str, Sequence[Any]], workers: Workers
) -> GridSearchCV:
    """`jobs` give each tile's `Samples`. They are split by the labels' own folds, since neighbours are too alike."""
    tiles = workers.keep(jobs, None)
    described = workers.run((job(_described, samples=tile) for tile in tiles), None)
    shapes, targets, folds = zip(*described, strict=True)
    check_enough(np.bincount(np.concatenate(folds), minlength=2))
    features = dask.array.concatenate(
        [
            dask.array.from_delayed(job(_features, samples=tile), shape, np.uint8)
            for tile, shape in zip(tiles, shapes, strict=True)
        ]
    )
    splits = PredefinedSplit(np.concatenate(folds) - (0 if settings.folds else 1))  # -1 is never held out
    stage = StageRegressor(**settings.model_dump(include=set(TUNABLE)))
    return grid_search(stage, grid, features, np.concatenate(targets), workers, cv=splits)


def _described(samples: Samples) -> tuple[tuple[int, ...], np.ndarray, np.ndarray]:
    return samples.features.shape, samples.targets, samples.folds.astype(np.int8)


def _features(samples: Samples) -> np.ndarray:
    return samples.features
