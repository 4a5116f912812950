"""The classifiers that scikit-learn lacks, built from those that it has."""

import warnings
from typing import Any, Self

import dask.array
import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression


def _soft_logistic(rows: np.ndarray, yes: np.ndarray, no: np.ndarray, start: Any = None) -> LogisticRegression:
    """Each row counts `yes` times as a positive and `no` times as a negative."""
    model = start or LogisticRegression(solver="newton-cholesky", warm_start=True, tol=1e-5)
    weights = np.concatenate([yes, no])
    kept = weights > 0
    kept[[0, -1]] = True  # there must be two classes
    labels = np.repeat([True, False], len(rows))
    return model.fit(np.concatenate([rows, rows])[kept], labels[kept], weights[kept] + 1e-6)


class CellDensity:
    """k-means cells as adaptive bins. The cells come from some of the rows, and every row is counted in them."""

    def __init__(self, cells: int, runs: int, seed: int) -> None:
        self.quantisers = [KMeans(cells, n_init=1, max_iter=30, random_state=seed + run) for run in range(runs)]

    def fit(self, some: np.ndarray, rows: Any, labels: Any) -> Self:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # fewer distinct rows than cells
            cells = [rows.map_blocks(one.fit(some).predict, drop_axis=1, dtype=np.int32) for one in self.quantisers]
        size = 2 * self.quantisers[0].n_clusters
        tallies = [dask.array.bincount(2 * own + labels.astype(np.int32), minlength=size) for own in cells]
        counts = np.reshape(dask.compute(*tallies), (len(cells), -1, 2))
        self.chances_ = counts[..., 1] / np.maximum(counts.sum(axis=-1), 1)
        return self

    def probability(self, rows: np.ndarray) -> np.ndarray:
        runs = zip(self.quantisers, self.chances_, strict=True)
        return np.mean([chances[quantiser.predict(rows)] for quantiser, chances in runs], axis=0)


class BoostedLogistic:
    """Schapire and Singer's confidence-rated AdaBoost over logistic regressions."""

    def __init__(self, rounds: int) -> None:
        self.rounds = rounds

    def fit(self, rows: np.ndarray, labels: np.ndarray) -> Self:
        weights, signs = np.ones(len(rows)), np.where(labels, 1, -1)
        self.learners_, self.votes_ = [], []
        for _ in range(self.rounds):
            learner = _soft_logistic(rows, weights * labels, weights * ~labels)
            margins = signs * (2 * learner.predict_proba(rows)[:, 1] - 1)
            alpha = minimize_scalar(_exponential_loss, bounds=(0, 5), args=(weights, margins)).x
            weights = weights * np.exp(-alpha * margins)
            weights /= weights.mean()
            self.learners_.append(learner)
            self.votes_.append(2 * alpha)  # AdaBoost's sum is half the log-odds
        return self

    def probability(self, rows: np.ndarray) -> np.ndarray:
        return expit(np.dot(self.votes_, [2 * one.predict_proba(rows)[:, 1] - 1 for one in self.learners_]))


def _exponential_loss(alpha: float, weights: np.ndarray, margins: np.ndarray) -> float:
    return float(weights @ np.exp(-alpha * margins))


class MixtureOfExperts:
    """Jordan and Jacobs's hierarchy, grown by levels and fitted by EM. Node n has children 2n + 1 and 2n + 2."""

    def __init__(self, depth: int, passes: int) -> None:
        self.depth, self.passes = depth, passes

    def fit(self, rows: np.ndarray, labels: np.ndarray) -> Self:
        self.nodes_ = [_soft_logistic(rows, 1.0 * labels, 1.0 * ~labels)]
        for _ in range(self.depth):
            self._maximise(rows, labels, self._split(rows, self._posteriors(rows, labels)))
            for _ in range(self.passes):
                self._maximise(rows, labels, self._posteriors(rows, labels))
        return self

    def probability(self, rows: np.ndarray) -> np.ndarray:
        priors, chances = self._experts(rows)
        return (priors * chances).sum(axis=0)

    def _experts(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each expert and row: the gates' share, and the expert's own probability."""
        outputs, gates = [node.predict_proba(rows)[:, 1] for node in self.nodes_], len(self.nodes_) // 2
        shares = [np.ones(len(rows))]
        for node in range(gates):
            shares += [shares[node] * (1 - outputs[node]), shares[node] * outputs[node]]
        return np.array(shares[gates:]), np.array(outputs[gates:])

    def _posteriors(self, rows: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
        priors, chances = self._experts(rows)
        joint = priors * np.where(labels, chances, 1 - chances) + 1e-12
        return list(joint / joint.sum(axis=0))

    def _split(self, rows: np.ndarray, posteriors: list[np.ndarray]) -> list[np.ndarray]:
        """Each expert's rows are shared out between two new ones, by how much it takes them for boundaries."""
        halves = []
        for expert, posterior in zip(self.nodes_[len(self.nodes_) // 2 :], posteriors, strict=True):
            odds = expert.decision_function(rows)
            odds -= np.average(odds, weights=posterior)
            upper = expit(2 * odds / (np.sqrt(np.average(odds**2, weights=posterior)) + 1e-9))
            halves += [posterior * (1 - upper), posterior * upper]
        self.nodes_ = [None] * (2 * len(halves) - 1)
        return halves

    def _maximise(self, rows: np.ndarray, labels: np.ndarray, posteriors: list[np.ndarray]) -> None:
        gates = len(posteriors) - 1
        reaching = dict(enumerate(posteriors, gates))
        for node in reversed(range(len(self.nodes_))):
            if node < gates:
                no, yes = reaching[2 * node + 1], reaching[2 * node + 2]
                reaching[node] = no + yes
            else:
                no, yes = reaching[node] * ~labels, reaching[node] * labels
            self.nodes_[node] = _soft_logistic(rows, yes, no, self.nodes_[node])
