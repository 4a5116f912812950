"""Logistic regression by dask-ml, over samples that stay on the workers."""

from typing import Any

import numpy as np
from dask_ml.linear_model import LogisticRegression
from scipy.special import expit


class _DampedLogistic:
    """What dask-ml's Newton solver asks of a likelihood. With its own, that solver diverges on heavy tails.

    A row far on the wrong side pulls hard and has almost no curvature. Here it gets that of Jaakkola and Jordan's
    bound, which shortens the steps and leaves the optimum where it is.
    """

    def __init__(self, labels: Any) -> None:
        self._signs = 2 * labels - 1

    def gradient(self, log_odds: Any, rows: Any, labels: Any) -> Any:
        return rows.T @ (expit(log_odds) - labels)

    def hessian(self, log_odds: Any, rows: Any) -> Any:
        far = np.maximum(abs(log_odds), 1e-6)
        curvature = np.where(log_odds * self._signs < 0, np.tanh(far / 2) / (2 * far), expit(far) * expit(-far))
        return (rows.T * curvature) @ rows


def regress(rows: Any, labels: Any) -> LogisticRegression:
    # The rows are scaled already, and dask-ml's own scaling refuses a feature that is constant.
    options = {"normalize": False, "family": _DampedLogistic(labels)}
    return LogisticRegression(solver="newton", tol=1e-3, max_iter=30, solver_kwargs=options).fit(rows, labels)
