"""From a problem to its forests: samples are drawn once, and the trees grow in rounds, each on its own features."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import dask
import numpy as np

from boundreg_dask.autocontext.feature_drawing import draw_features
from boundreg_dask.autocontext.stages import Stage
from boundreg_dask.errors import InputError
from boundreg_dask.filters.stencil import STENCILS, FeatureSet
from boundreg_dask.forest.rows import predict_samples
from boundreg_dask.forest.tables import Forest, chain_forests
from boundreg_dask.parallel.workers import Workers, job, progress_bar
from boundreg_dask.training.autocontext.problems import RegressionProblem, SampleTile
from boundreg_dask.training.autocontext.sampling import TileSamples, draw_samples
from boundreg_dask.training.boosting.local_boosting import (
    BYTES_PER_CELL,
    BoostingRound,
    Samples,
    feature_gains,
    fit_here,
)
from boundreg_dask.training.settings import Settings
from boundreg_dask.training.side_by_side import side_by_side

_TRIAL_SAMPLES, _TRIAL_STEP = 10_000, 10  # the trial takes one sample in so many, if that leaves enough
_HALVED_ABOVE = 300_000  # samples: rounds then take the two halves in turn, since binning costs more than their trees
_HELD = 1.5  # bytes for a drawn feature, with what the allocator loses between the tiles' matrices


class Fitted(NamedTuple):
    stages: list[Stage]  # for each output in turn, one for each fit
    workers: int  # the fewest that a fit spanned


def fit_problem(
    problem: RegressionProblem,
    tiles: Sequence[SampleTile],
    wanted: np.ndarray,
    fits: tuple[bool | None, ...],
    workers: Workers,
    label: str,
    earlier: Sequence[Stage] = (),
) -> Fitted:
    """`wanted` holds how many samples to draw from each tile, near lines and away from them.

    With an `earlier` stage for each output, the new trees are added to its own.
    If `fits` are just the two folds, each grows half of the trees, and their mean stands for a fit on all the samples.
    """
    settings, averaged = problem.settings, fits == (False, True)
    total = math.ceil(settings.trees / 2) if averaged else settings.trees
    each = settings.refresh or total
    trees = [min(each, total - done) for done in range(0, total, each)]
    rounds, drawn = _draw(problem, tiles, wanted, len(trees), workers, label, earlier)
    outputs = range(len(problem.outputs(tiles[0].layer)))

    def grow(output: int, workers: Workers) -> Fitted:
        starts: list[Any] = [None] * len(drawn)
        grown: list[list[Forest]] = []
        read, spans = rounds[: len(trees)], []
        if earlier:
            read, grown = [earlier[output].features, *read], [[earlier[output].forest] * len(fits)]
            known = {"number": len(trees) + output, "forests": grown[0], "starts": None}
            starts = workers.keep([job(_advance, drawn=part, **known) for part in drawn], None)
        for number, count in enumerate(trees):
            seeded = settings.model_copy(update={"seed": settings.seed + number})
            inputs = [
                {"drawn": part, "number": number, "starts": start} for part, start in zip(drawn, starts, strict=True)
            ]
            plan = BoostingRound(seeded, count, len(rounds[number].table), fits, bool(grown))
            columns = _best_columns(inputs, output, wanted.sum(), plan, workers)
            rows = slice(number % 2, None, 2) if len(trees) > 1 and wanted.sum() > _HALVED_ABOVE else slice(None)
            jobs = [job(_samples, **part, output=output, columns=columns, rows=rows) for part in inputs]
            forests, span = _fit(jobs, plan._replace(width=len(columns)), workers, bar.update)
            grown.append([replace(forest, features=columns[forest.features]) for forest in forests])
            spans.append(span)
            if number + 1 < len(trees):
                starts = workers.keep([job(_advance, **part, forests=grown[-1]) for part in inputs], None)
        stages = [_stage(read, own) for own in zip(*grown, strict=True)]
        return Fitted([_mean(*stages), *stages] if averaged else stages, min(spans))

    with progress_bar(len(outputs) * len(fits) * total, f"{label}: fitting", workers.progress) as bar:
        fitted = side_by_side([partial(grow, one) for one in outputs], fit_bytes(settings, wanted.sum()), workers)
    return Fitted([stage for one in fitted for stage in one.stages], min(one.workers for one in fitted))


def problem_samples(
    problem: RegressionProblem, tiles: Sequence[SampleTile], wanted: np.ndarray, workers: Workers
) -> list[Any]:
    """A job for each tile's `Samples`, with the features that a first round of trees would get."""
    (features,), drawn = _draw(problem, tiles, wanted, 1, workers, "tuning")
    inputs = [{"drawn": part, "number": 0, "starts": None} for part in drawn]
    plan = BoostingRound(problem.settings, problem.settings.trees, len(features.table), (None,))
    columns = _best_columns(inputs, 0, wanted.sum(), plan, workers)
    return [job(_samples, **part, output=0, columns=columns) for part in inputs]


def _draw(
    problem: RegressionProblem,
    tiles: Sequence[SampleTile],
    wanted: np.ndarray,
    count: int,
    workers: Workers,
    label: str,
    earlier: Sequence[Stage] = (),
) -> tuple[list[FeatureSet], list[Any]]:
    """The features of so many rounds and then of the `earlier` stages, and each tile's samples, left on the workers."""
    settings = problem.settings
    random, points = np.random.default_rng([settings.seed, problem.stage]), STENCILS[settings.points]
    rounds = [draw_features(points, problem.plane_count, settings.pairs, random, settings.probes) for _ in range(count)]
    rounds += [stage.features for stage in earlier]
    if workers.client is None:
        _check_memory(wanted.sum(), [len(features.table) for features in rounds], settings, workers)
    shared = {"problem": workers.share(problem), "rounds": workers.share(rounds)}
    jobs = [
        job(draw_samples, tile=tile, wanted=own, **shared) for tile, own in zip(tiles, wanted, strict=True) if own.any()
    ]
    return rounds, workers.keep(jobs, f"{label}: sampling")


def _stage(rounds: Sequence[FeatureSet], forests: Sequence[Forest]) -> Stage:
    """All the rounds' trees as one forest, with only the features that they read."""
    features = FeatureSet(rounds[0].points, np.vstack([one.table for one in rounds]))
    forest = chain_forests(forests, np.cumsum([0, *(len(one.table) for one in rounds[:-1])]).tolist())
    table, numbers = np.unique(features.table[forest.features.ravel()], axis=0, return_inverse=True)
    numbers = numbers.reshape(forest.features.shape).astype(np.int32)
    return Stage(replace(features, table=table), replace(forest, features=numbers))


def _mean(one: Stage, other: Stage) -> Stage:
    halves = [replace(own, steps=(own.steps + 1) // 2, bias=own.bias // 2) for own in (one.forest, other.forest)]
    return _stage([one.features, other.features], halves)


def _best_columns(
    inputs: Sequence[dict[str, Any]], output: int, samples: float, plan: BoostingRound, workers: Workers
) -> Any:
    """The features that a quick fit on some of the samples finds most use for. Binning the rest would be dear."""
    columns, keep = np.arange(plan.width, dtype=np.int32), plan.settings.keep
    if not 0 < keep < plan.width:
        return columns
    rows = slice(None, None, _trial_step(samples))
    jobs = [job(_samples, **part, output=output, columns=columns, rows=rows) for part in inputs]
    gains = workers.one(job(feature_gains, parts=dask.delayed(list)(jobs), plan=plan))
    return np.sort(columns[np.argsort(-gains, kind="stable")[:keep]])


def _trial_step(samples: float) -> int:
    return int(np.clip(samples // _TRIAL_SAMPLES, 1, _TRIAL_STEP))


def fit_bytes(settings: Settings, samples: float, widths: Sequence[int] = ()) -> float:
    """The memory of a fit whose rounds have so many features; by default the most that they can draw."""
    widths = widths or [settings.probes + settings.pairs] * math.ceil(
        settings.trees / (settings.refresh or settings.trees)
    )
    fitted = max(min(max(widths), settings.keep or max(widths)), max(widths) / _trial_step(samples))
    return max(samples, 1) * (_HELD * sum(widths) + BYTES_PER_CELL * fitted)


def _check_memory(samples: float, widths: Sequence[int], settings: Settings, workers: Workers) -> None:
    needed, memory = fit_bytes(settings, samples, widths), workers.memory_per_thread() * workers.threads
    if needed > memory:
        raise InputError(
            f"A fit needs about {needed / 1e9:.1f} GB of memory, and there is {memory / 1e9:.1f} GB. "
            f"--set samples={math.floor(memory / (_HELD * sum(widths) + BYTES_PER_CELL * max(widths)))} fits."
        )


def _fit(
    jobs: Sequence[Any], plan: BoostingRound, workers: Any, tick: Callable[[int], Any]
) -> tuple[list[Forest], int]:
    if workers.client is None:
        return fit_here(jobs, plan, workers, tick), 1
    from boundreg_dask.training.boosting.cluster_boosting import fit_on_cluster  # distributed is slow to import

    return fit_on_cluster(jobs, plan, workers, tick)


def _samples(
    drawn: TileSamples,
    number: int,
    starts: np.ndarray | None,
    output: int,
    columns: np.ndarray,
    rows: slice = slice(None),
) -> Samples:
    starts = np.empty((len(drawn.folds), 0), np.float32) if starts is None else starts
    matrix = drawn.rounds[number][rows]
    matrix = matrix if len(columns) == matrix.shape[1] else matrix.take(columns, axis=1)
    return Samples(matrix, drawn.targets[rows, output], drawn.folds[rows], starts[rows])


def _advance(drawn: TileSamples, number: int, forests: Sequence[Forest], starts: np.ndarray | None) -> np.ndarray:
    """What each fit predicts for a tile's samples, with this round's trees added."""
    added = np.column_stack([predict_samples(drawn.rounds[number], forest) for forest in forests])
    return added if starts is None else starts + added
