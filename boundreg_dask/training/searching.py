"""Running dask-ml on the workers that were asked for, and not on whichever are dask's default."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import dask
from dask_ml.model_selection import GridSearchCV

from boundreg_dask.errors import InputError
from boundreg_dask.parallel.workers import Workers

_FAILED = -1e6  # the score of a fit that fails: on a cluster, dask-ml would otherwise retry it for ever


def scheduled_on(workers: Workers) -> AbstractContextManager[Any]:
    return dask.config.set(scheduler=workers.client or "threads", num_workers=workers.threads)


def grid_search(
    estimator: Any, grid: Mapping[str, Any], rows: Any, labels: Any, workers: Workers, **options: Any
) -> GridSearchCV:
    """A fitted search, by default over two folds. The `options` are GridSearchCV's."""
    running = {"scheduler": workers.client or "threads", "n_jobs": workers.threads}
    search = GridSearchCV(estimator, grid, error_score=_FAILED, **{"cv": 2} | running | options)
    try:
        with scheduled_on(workers):
            return search.fit(rows, labels)
    except ValueError as error:
        raise InputError(
            f"No candidate of the search could be fitted ({error}). Check that the images show what the cues measure."
        ) from error
