"""Training the tracer: the classifier of paths, and then its operating point."""

import logging
from collections.abc import Sequence
from typing import Any

import dask
import numpy as np

from boundreg_dask.forest.tables import Forest, compile_forest
from boundreg_dask.parallel.workers import Workers, job
from boundreg_dask.tracer.settings import Tracer, TraceSettings
from boundreg_dask.training.autocontext.validation import ValidationTile, spread
from boundreg_dask.training.tracer.operating_point import best_point, operating_points, try_points
from boundreg_dask.training.tracer.path_samples import PathSamples, path_samples

log = logging.getLogger(__name__)
_SEED_SHARE = 0.6  # of the plain crests' threshold
_FEWEST = 10  # paths on lines, and paths off them, in each fold
_TREES, _DEPTH = 150, 5
_TRIAL_TILES = 24
_BOOSTING = {
    "objective": "cross_entropy",
    "learning_rate": 0.06,
    "max_depth": _DEPTH,
    "num_leaves": 2**_DEPTH,
    "min_data_in_leaf": 10,
    "reg_lambda": 10,
    "colsample_bytree": 0.4,
    "max_bin": 63,
    "use_missing": False,
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,
    "verbosity": -1,
}


def train_tracer(
    tiles: Sequence[ValidationTile], seed: int, workers: Workers, start: Tracer | None = None
) -> tuple[Tracer | None, dict[str, Any] | None]:
    """The tracer and its figures, or neither if the labels give too few paths. The samples stay on the workers.

    A tracer to `start` from keeps its classifier, and gets only a new operating point.
    """
    strong = tiles[0].lines.threshold
    settings = TraceSettings(seed_score=round(_SEED_SHARE * strong, 4), strong_score=strong, confidence=0.5, end_cost=0)
    points = operating_points(settings)
    if start:
        forests = [start.forest] * 3
        points.insert(0, settings.model_copy(update=start.settings.model_dump(include={"confidence", "end_cost"})))
    else:
        parts = workers.keep([job(path_samples, tile=tile, settings=settings) for tile in tiles], "finding paths")
        forests = workers.one(job(fit_forests, parts=dask.delayed(list)(parts) if workers.client else parts, seed=seed))
    if not forests:
        log.info("The labels give too few paths to learn tracing from, so this model's lines are plain crests.")
        return None, None
    jobs = [job(try_points, tile=tile, points=points, forests=forests) for tile in spread(tiles, _TRIAL_TILES)]
    best, figures = best_point(points, np.sum(workers.run(jobs, "tuning the tracer"), axis=0))
    traced, crests = figures["traced"], figures["crests"]
    log.info(
        "Tracing: F %.3f and APLS %.3f on the labels set aside, against %.3f and %.3f for plain crests.",
        *(one[name] for one in (traced, crests) for name in ("f", "apls")),
    )
    return Tracer(best, forests[0]), figures


def fit_forests(parts: Sequence[PathSamples], seed: int) -> list[Forest]:
    """From all the paths, and from each fold's. There are few enough for one thread of one worker."""
    import lightgbm

    features, targets, weights, folds = (np.concatenate(columns) for columns in zip(*parts, strict=True))
    if np.bincount(2 * folds + (targets > 0.5), minlength=4).min() < _FEWEST:
        return []
    options = _BOOSTING | {"random_state": seed}
    boosters = (
        lightgbm.train(options, lightgbm.Dataset(features[rows], targets[rows], weight=weights[rows]), _TREES)
        for rows in (slice(None), ~folds, folds)
    )
    return [compile_forest(booster.dump_model(), _DEPTH) for booster in boosters]
