"""Fitting each of the seven classifiers, and turning it into plain arrays."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import PolynomialFeatures
from sklearn.svm import NuSVC
from sklearn.tree import DecisionTreeClassifier

from boundreg_dask.errors import InputError
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.pb.classifiers import CLASSIFIERS, Classifier
from boundreg_dask.training.pb.ensembles import BoostedLogistic, CellDensity, MixtureOfExperts
from boundreg_dask.training.pb.regression import regress
from boundreg_dask.training.pb.sampling import some_rows
from boundreg_dask.training.searching import grid_search, scheduled_on

CELLS, RUNS, ROUNDS, EXPERT_DEPTH, FEWEST_TO_SPLIT = 128, 10, 10, 3, 400  # as in the paper
SVM_GRID = {"nu": [0.2, 0.5, 0.7, 0.85], "gamma": [1 / (2 * sigma**2) for sigma in (0.2, 1, 3, 8)]}
# The most rows for what is fitted in one process.
_CELL_ROWS, _TREE_ROWS, _BOOSTING_ROWS, _EXPERT_ROWS = 40_000, 2_000_000, 500_000, 200_000
_SVM_ROWS, _PLATT_ROWS = 3000, 30_000
_FEWEST_OF_A_CLASS = 30


class Fitted(NamedTuple):
    arrays: dict[str, Any]
    probability: Callable[[np.ndarray], np.ndarray]  # of rows, as the library that did the fit gives it


class _Samples(NamedTuple):
    rows: Any  # dask arrays
    labels: Any
    seed: int
    workers: Workers

    def some(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        rows, labels = some_rows(self.rows, self.labels, count)
        return rows.astype(np.float64), labels


def fit_classifier(name: str, rows: Any, labels: Any, seed: int, workers: Workers) -> Classifier:
    """From dask arrays of (sample, feature) values and labels of 0 or 1. Features are scaled to unit variance."""
    with scheduled_on(workers):
        spread = rows.std(axis=0, dtype=np.float64).compute()
    spread = np.where(spread > 1e-12, spread, 1).astype(np.float32)
    return CLASSIFIERS[name]({"spread": spread, **fit_scaled(name, rows / spread, labels, seed, workers).arrays})


def fit_scaled(name: str, rows: Any, labels: Any, seed: int, workers: Workers) -> Fitted:
    samples = _Samples(rows, labels, seed, workers)
    with scheduled_on(workers):
        marks = some_rows(labels, labels, _PLATT_ROWS)[1]
        if min(marks.sum(), (~marks).sum()) < _FEWEST_OF_A_CLASS:
            raise InputError(
                f"{marks.mean():.2%} of the samples lie on a boundary, which leaves too few of one kind to learn from. "
                "Give an --aoi around what is labelled, or change the setting label_reach."
            )
        return _FITS[name](samples)


def _weights(model: Any) -> np.ndarray:
    return np.append(model.coef_, model.intercept_)


def _density(samples: _Samples) -> Fitted:
    model = CellDensity(CELLS, RUNS, samples.seed)
    model.fit(some_rows(samples.rows, samples.labels, _CELL_ROWS)[0], samples.rows, samples.labels)
    centres = np.array([one.cluster_centers_ for one in model.quantisers])
    return Fitted({"centres": centres, "chances": model.chances_}, model.probability)


def _tree(samples: _Samples) -> Fitted:
    """A cell is split only if it holds over 400 samples of each class, which bounds its estimate's error at 5%."""
    model = DecisionTreeClassifier(criterion="entropy", min_samples_leaf=FEWEST_TO_SPLIT, random_state=samples.seed)
    tree = model.fit(*some_rows(samples.rows, samples.labels, _TREE_ROWS)).tree_
    shares = tree.value[:, 0]
    ends = (shares.min(axis=1) * tree.n_node_samples).round() <= FEWEST_TO_SPLIT
    tree.children_left[ends] = tree.children_right[ends] = -1
    children = np.column_stack([tree.children_left, tree.children_right]).clip(0)
    reached = np.zeros(tree.node_count, bool)
    reached[0] = True
    for node, own in enumerate(children):
        reached[own] |= reached[node]
    # Rounding down keeps every float32 on the side of the threshold that it was on.
    thresholds = tree.threshold.astype(np.float32)
    thresholds = np.where(thresholds > tree.threshold, np.nextafter(thresholds, -np.inf), thresholds)
    arrays = {
        "features": tree.feature.clip(0),
        "thresholds": thresholds,
        "children": (np.cumsum(reached) - 1)[children],
        "chances": shares[:, 1],
    }
    return Fitted(
        {name: array[reached] for name, array in arrays.items()}, lambda rows: model.predict_proba(rows)[:, 1]
    )


def _logistic(samples: _Samples) -> Fitted:
    model = regress(samples.rows.astype(np.float64), samples.labels)
    return Fitted({"weights": _weights(model)}, lambda rows: model.predict_proba(rows)[:, 1])


def _quadratic(samples: _Samples) -> Fitted:
    count = samples.rows.shape[1]
    products = PolynomialFeatures(include_bias=False).fit(np.zeros((1, count)))
    rows = samples.rows.rechunk((50_000, -1)).astype(np.float64)
    rows = rows.map_blocks(products.transform, chunks=(rows.chunks[0], (products.n_output_features_,)), dtype=float)
    model = regress(rows, samples.labels.rechunk(50_000))
    weights = np.zeros((count, count + 1))
    weights[:, -1], weights[np.triu_indices(count)] = model.coef_[:count], model.coef_[count:]
    arrays = {"weights": weights, "offset": np.array(model.intercept_)}
    return Fitted(arrays, lambda rows: model.predict_proba(products.transform(rows))[:, 1])


def _boosted(samples: _Samples) -> Fitted:
    model = BoostedLogistic(ROUNDS).fit(*samples.some(_BOOSTING_ROWS))
    arrays = {"weights": np.array([_weights(one) for one in model.learners_]), "votes": np.array(model.votes_)}
    return Fitted(arrays, model.probability)


def _experts(samples: _Samples) -> Fitted:
    model = MixtureOfExperts(EXPERT_DEPTH, passes=6).fit(*samples.some(_EXPERT_ROWS))
    return Fitted({"weights": np.array([_weights(node) for node in model.nodes_])}, model.probability)


def _svm(samples: _Samples) -> Fitted:
    """The margin is fitted on as many boundaries as others, and Platt's sigmoid then restores their true odds."""
    rows, labels = samples.some(_EXPERT_ROWS)
    random, each = np.random.default_rng(samples.seed), min(_SVM_ROWS // 2, labels.sum(), (~labels).sum())
    chosen = np.concatenate([random.choice(np.flatnonzero(labels == side), each, replace=False) for side in (0, 1)])
    search = grid_search(NuSVC(), SVM_GRID, rows[chosen], labels[chosen], samples.workers, scoring="average_precision")
    model = search.best_estimator_
    rows, labels = samples.some(_PLATT_ROWS)
    platt = LogisticRegression().fit(model.decision_function(rows)[:, None], labels)
    slope, shift = _weights(platt)
    arrays = {
        "vectors": model.support_vectors_,
        "weights": slope * model.dual_coef_[0],
        "gamma": np.array(model.gamma),
        "offset": np.array(slope * model.intercept_[0] + shift),
    }
    return Fitted(arrays, lambda rows: platt.predict_proba(model.decision_function(rows)[:, None])[:, 1])


_FITS: dict[str, Callable[[_Samples], Fitted]] = {
    "density": _density,
    "tree": _tree,
    "logistic": _logistic,
    "quadratic": _quadratic,
    "boosted": _boosted,
    "experts": _experts,
    "svm": _svm,
}
