"""Running dask-ml on the workers that were asked for, and not on whichever are dask's default."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import dask
from dask_ml.model_selection import GridSearchCV

from boundreg_dask.tiling.workers import Workers


def scheduled_on(workers: Workers) -> AbstractContextManager[Any]:
    return dask.config.set(scheduler=workers.client or "threads", num_workers=workers.threads)


def best_by_search(
    estimator: Any, grid: Mapping[str, Any], rows: Any, labels: Any, workers: Workers, scoring: str | None = None
) -> Any:
    """The estimator with the parameters that score best over two folds, fitted on both."""
    search = GridSearchCV(estimator, grid, scoring, cv=2, scheduler=workers.client or "threads", n_jobs=workers.threads)
    with scheduled_on(workers):
        return search.fit(rows, labels).best_estimator_
