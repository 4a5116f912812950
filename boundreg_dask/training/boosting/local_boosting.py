"""LightGBM's settings, and a fit in this process."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from boundreg_dask.errors import InputError
from boundreg_dask.forest.tables import Forest, compile_forest
from boundreg_dask.storage.guard import check_guards
from boundreg_dask.training import OPENMP
from boundreg_dask.training.side_by_side import in_threads

if TYPE_CHECKING:  # each fit on a cluster starts processes that import this file
    from dask.delayed import Delayed

    from boundreg_dask.parallel.workers import Workers
    from boundreg_dask.training.settings import Settings

MIN_SAMPLES = 20
_CELLS_PER_THREAD = 40_000_000  # a smaller fit gains little from a second thread, and loses much if its core is busy
BYTES_PER_CELL = 8  # the samples, a copy of them in one piece, LightGBM's float32 copy, and its bins
_TRIAL_TREES = 80
_TRIAL = {
    "max_depth": 5,
    "num_leaves": 32,
    "learning_rate": 0.12,
    "subsample": 1,
    "colsample_bytree": 0.06,
    "max_bin": 15,
    "subsample_for_bin": 500,
    "num_threads": 1,
}


class Samples(NamedTuple):
    features: np.ndarray
    targets: np.ndarray
    folds: np.ndarray
    starts: np.ndarray  # (sample, fit): what the earlier rounds of trees predict; no columns in the first round

    def take(self, rows: np.ndarray | slice) -> Samples:
        return Samples(*(np.ascontiguousarray(column[rows]) for column in self))

    @classmethod
    def joined(cls, parts: Sequence[Samples]) -> Samples:
        return cls(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))


class BoostingRound(NamedTuple):
    """One call of LightGBM for each of `fits`: None for all the samples, or the fold to learn from."""

    settings: Settings
    trees: int
    width: int
    fits: tuple[bool | None, ...]
    continued: bool = False
    first: int = 0  # the column of `Samples.starts` for the first of `fits`

    def split(self, most: int) -> list[BoostingRound]:
        """Rounds that can run side by side. A fit on all the samples takes as long as those on both folds."""
        count = min(most, len(self.fits))
        ends = [len(self.fits) * number // count for number in range(count + 1)]
        return [self._replace(fits=self.fits[first:end], first=first) for first, end in pairwise(ends)]


def exponential_loss(log_odds: np.ndarray, rows: Any) -> tuple[np.ndarray, np.ndarray]:
    """The gradient and curvature of exp(-y F / 2) for y = -1 or 1. With the half, F is the log-odds."""
    signs = 2 * rows.get_label() - 1
    loss = np.exp(np.minimum(-signs * log_odds / 2, 10))
    return -signs * loss / 2, loss / 4


def parameters(settings: Settings) -> dict[str, Any]:
    objectives = {"l2": "regression", "l1": "regression_l1", "logistic": "binary", "exponential": exponential_loss}
    return {
        "objective": objectives[settings.loss],
        "learning_rate": settings.learning_rate,
        "max_depth": settings.depth,
        "num_leaves": 2**settings.depth,
        "reg_lambda": settings.l2,
        "subsample": 0.5,
        "subsample_freq": 1,  # without it, `subsample` does nothing
        "colsample_bytree": settings.feature_share,
        "max_bin": 32,
        "subsample_for_bin": 2000,  # enough for so few bins, and sorting more is dear
        "is_enable_sparse": False,
        "feature_pre_filter": False,
        "use_missing": False,
        "enable_bundle": False,
        "deterministic": True,
        "force_col_wise": True,
        "random_state": settings.seed,
        "verbosity": -1,
    }


def _lightgbm() -> Any:
    os.environ.update({name: value for name, value in OPENMP.items() if name not in os.environ})
    import lightgbm

    return lightgbm


def _binned(features: np.ndarray, targets: np.ndarray, options: dict[str, Any]) -> Any:
    """A `Dataset`, whose parameters cannot hold a function."""
    return _lightgbm().Dataset(features, targets, params=options | {"objective": "none"}).construct()


def feature_gains(parts: Sequence[Samples], plan: BoostingRound) -> np.ndarray:
    """How far each feature lowers the loss in a quick, coarse fit. There are few enough samples for one thread."""
    lightgbm, samples = _lightgbm(), Samples.joined(parts)
    samples = samples.take(~samples.folds) if plan.fits == (False,) else samples  # the rest is set aside
    check_enough([len(samples.folds)])
    options = parameters(plan.settings) | _TRIAL
    rows = _binned(samples.features, samples.targets, options)
    rows.set_init_score(samples.starts[:, 0] if plan.continued else None)
    return lightgbm.train(options, rows, min(plan.trees, _TRIAL_TREES)).feature_importance("gain")


def check_enough(in_each_fold: Any) -> None:
    if min(in_each_fold) < MIN_SAMPLES:
        raise InputError(
            "The labels give too few samples to learn from. Label more lines, spread over the image, or --set gate=0."
        )


def fit_here(
    jobs: Sequence[Delayed], plan: BoostingRound, workers: Workers, tick: Callable[[int], Any]
) -> list[Forest]:
    """In this process. No other task runs on these threads meanwhile: they would fight for cores."""
    parts = workers.run(jobs, None)
    check_enough(sum(np.bincount(part.folds, minlength=2) for part in parts))
    return fit_samples(parts, plan, workers.threads, tick)


def fit_samples(
    parts: list[Samples], plan: BoostingRound, threads: int, tick: Callable[[int], Any], machines: int = 1
) -> list[Forest]:
    """It empties `parts`, to free their memory. With more `machines`, they are this one's share: see `join_network`."""
    lightgbm = _lightgbm()
    features, targets, folds, starts = Samples.joined(parts)
    parts.clear()
    threads_each = min(threads, 1 + features.size // _CELLS_PER_THREAD)
    options = parameters(plan.settings) | {"num_threads": threads_each}
    if machines > 1:
        options |= {"tree_learner": "data", "num_machines": machines}
    everything = _binned(features, targets, options)
    del features
    datasets = []
    for number, fold in enumerate(plan.fits, plan.first):
        chosen: Any = slice(None) if fold is None else np.flatnonzero(folds == fold)
        datasets.append(everything if fold is None else everything.subset(chosen).construct())
        if plan.continued:
            datasets[-1].set_field("init_score", starts[chosen, number].astype(float))

    def after_tree(_: Any) -> None:
        check_guards()
        tick(1)

    def fit(rows: Any) -> Forest:
        booster = lightgbm.train(options, rows, plan.trees, callbacks=[after_tree])
        return compile_forest(booster.dump_model(), plan.settings.depth)

    # LightGBM's network belongs to the thread that joined it.
    return in_threads([partial(fit, rows) for rows in datasets], 1 if machines > 1 else threads // threads_each)
