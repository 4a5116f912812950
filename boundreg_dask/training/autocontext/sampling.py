"""The passes over the tiles that each problem makes: counting, drawing its samples, and storing its scores."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from boundreg_dask.autocontext.stages import Stage
from boundreg_dask.filters.stencil import FeatureSet
from boundreg_dask.model.model import Model
from boundreg_dask.model.tile_scores import score_tile
from boundreg_dask.parallel.workers import Workers, job
from boundreg_dask.training.autocontext.problems import RegressionProblem, SampleTile, ScoreMap
from boundreg_dask.training.data.examples import Example

NEAR = 0.02  # a pixel with a target above this counts as near a line
_EMPTY_GROUND = 0.25  # of the mean density of lines, so that ground with none still gives samples


class TileSamples(NamedTuple):
    """A tile's samples: a matrix of features for each round of trees, and a column of targets for each forest."""

    rounds: list[np.ndarray]
    targets: np.ndarray
    folds: np.ndarray


def _kinds(targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    highest = targets.max(axis=0)
    return highest > NEAR, (highest >= 0) & (highest <= NEAR)


def count_pixels(problem: RegressionProblem, tile: SampleTile) -> list[int]:
    """How many labelled pixels are near lines, and how many are not."""
    return [int(np.count_nonzero(kind)) for kind in _kinds(problem.targets(tile))]


def allocate_samples(counts: np.ndarray, samples: int, busy: float) -> np.ndarray:
    """Each tile's samples near lines and away from them: half and half in all, however few lines there are.

    With `busy`, tiles with many lines give more: towns hold most of the lines and of the things that look like them.
    """
    totals = np.maximum(counts.sum(axis=0), 1)
    density = counts[:, :1] / np.maximum(counts.sum(axis=1, keepdims=True), 1) / (totals[0] / totals.sum())
    weights = counts * (density + _EMPTY_GROUND) ** (busy * np.array([0.5, 1]))
    return weights / np.maximum(weights.sum(axis=0), 1e-9) * min(samples / 2, totals[0])


def draw_samples(
    problem: RegressionProblem, tile: SampleTile, rounds: Sequence[FeatureSet], wanted: Sequence[float]
) -> TileSamples:
    """About so many pixels near lines and away from them, drawn from those that the stage scores."""
    probes, targets = problem.probes(tile), problem.targets(tile)
    random = np.random.default_rng([*tile.seed, problem.stage, *tile.window[:2], round(8 * tile.layer.radius)])
    chosen = np.zeros(tile.window.shape, bool)
    for kind, count in zip(_kinds(targets), wanted, strict=True):
        pool = np.flatnonzero(kind & probes.open)
        chosen.flat[random.choice(pool, min(len(pool), int(count + random.random())), replace=False)] = True
    indices, matrices = zip(
        *(probes.sample(features, chosen, tile.copy + problem.stage) for features in rounds), strict=True
    )
    folds = tile.example.folds(tile.window, tile.layer.factor).flat[indices[0]]
    return TileSamples(list(matrices), targets.reshape(len(targets), -1)[:, indices[0]].T, folds)


def create_score_maps(examples: Iterable[Example], outputs: Sequence[ScoreMap], copies: int, workers: Workers) -> None:
    maps = list(product(outputs, range(copies + 1)))
    jobs = [job(one.create_scores, regions={own.name(copy): own.region(one) for own, copy in maps}) for one in examples]
    workers.run(jobs, None)


def store_model_scores(model: Model, tile: SampleTile, output: ScoreMap) -> None:
    scores = score_tile(model, tile.example.image, tile.window).score.max(axis=0)
    tile.example.write(output.name(0), tile.window, scores, tile.example.region)


def store_scores(problem: RegressionProblem, tile: SampleTile, by_fold: Sequence[Sequence[Stage]]) -> None:
    """Score each pixel with the trees that did not learn from its fold, so that it errs as new imagery will.

    `by_fold` holds, for each output, the forests that learned from folds 0 and 1, or only the first.
    """
    probes, aside = problem.probes(tile), tile.example.folds(tile.window, tile.layer.factor)
    final = problem.stage + 1 == problem.settings.stages
    for output, stages in zip(problem.outputs(tile.layer), by_fold, strict=True):
        parts = [probes.open & aside, probes.open & ~aside] if len(stages) == 2 else [probes.open]
        scores = np.maximum.reduce(
            [probes.score(stage, part, tile.copy, final=final) for stage, part in zip(stages, parts, strict=True)]
        )
        tile.example.write(output.name(tile.copy), tile.window, scores, output.region(tile.example))
