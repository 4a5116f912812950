import io

import dask.array
import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from boundreg_dask import InputError
from boundreg_dask.model.model_file import Parts
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.pb.classifiers import CLASSIFIERS, Classifier, Logistic, Tree
from boundreg_dask.training.pb import classifier_fitting
from boundreg_dask.training.pb.classifier_fitting import fit_classifier, fit_scaled


def gated(count, seed):
    """Rows, labels and true chances, where one cue counts only if another is low."""
    random = np.random.default_rng(seed)
    rows = random.normal(size=(count, 3)).astype(np.float32)
    chances = expit(3 * rows[:, 0] * (rows[:, 1] < 0) + rows[:, 2] - 1.5)
    return rows, (random.random(count) < chances).astype(np.float32), chances


def lazily(rows, labels):
    return dask.array.from_array(rows, (7000, -1)), dask.array.from_array(labels, 7000)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_the_saved_arrays_predict_as_the_library_does_and_near_the_truth(name, monkeypatch):
    monkeypatch.setattr(classifier_fitting, "_SVM_ROWS", 600)
    monkeypatch.setattr(classifier_fitting, "_PLATT_ROWS", 4000)
    monkeypatch.setattr(classifier_fitting, "_CELL_ROWS", 3000)
    fitted = fit_scaled(name, *lazily(*gated(12_000, 0)[:2]), 0, Workers())
    saved = Parts(CLASSIFIERS[name]({"spread": np.ones(3), **fitted.arrays}).parts()).packed()
    rows, _, chances = gated(1500, 1)
    classifier = Classifier.from_parts(Parts.unpacked(io.BytesIO(saved)))
    found = classifier.probability(rows.T)
    np.testing.assert_allclose(found, fitted.probability(rows), atol=2e-4)
    np.testing.assert_array_equal(classifier.probability(rows[7:20].T), found[7:20])
    # All must beat a constant, and those that can learn the gate must beat a linear model.
    linear = LogisticRegression().fit(*gated(12_000, 0)[:2]).predict_proba(rows)[:, 1]
    rival = 0.6 * chances.var() if name in ("logistic", "boosted") else np.mean((linear - chances) ** 2)
    assert np.mean((found - chances) ** 2) < rival


def test_logistic_regression_finds_the_maximum_likelihood_whatever_the_units():
    rows, labels, _ = gated(12_000, 2)
    odd = np.column_stack([rows * np.float32([1e-4, 1, 300]), np.zeros(len(rows), np.float32)])
    expected = LogisticRegression(C=1e9, tol=1e-8).fit(rows, labels).predict_proba(rows)[:, 1]
    found = fit_classifier("logistic", *lazily(odd, labels), 0, Workers()).probability(odd.T)
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize("name", ["logistic", "quadratic"])
def test_regression_converges_on_heavy_tails(name):
    random = np.random.default_rng(5)
    logs = random.normal(size=(12_000, 2))
    rows, labels = np.exp(2.5 * logs).astype(np.float32), 1.0 * (random.random(12_000) < expit(logs.sum(axis=1) - 3))
    found = fit_classifier(name, *lazily(rows, labels), 0, Workers()).probability(rows.T)
    assert found.mean() == pytest.approx(labels.mean(), abs=1e-3)  # as it must at the optimum
    assert np.mean((found - labels) ** 2) < labels.var()


def test_the_tree_splits_only_cells_with_over_400_of_each_class():
    rows, labels, _ = gated(30_000, 3)
    arrays = fit_scaled("tree", *lazily(rows, labels), 0, Workers()).arrays
    cells = {0: np.ones(len(rows), bool)}
    for node, (lower, upper) in enumerate(arrays["children"]):
        if lower:
            assert np.bincount(labels[cells[node]].astype(int)).min() > 400
            above = rows[:, arrays["features"][node]] > arrays["thresholds"][node]
            cells[lower], cells[upper] = cells[node] & ~above, cells[node] & above
    assert len(cells) == len(arrays["children"]) > 15


def test_samples_with_hardly_a_boundary_are_refused():
    rows, labels, _ = gated(5000, 4)
    with pytest.raises(InputError, match="too few of one kind"):
        fit_classifier("logistic", *lazily(rows, labels * (np.arange(5000) < 20)), 0, Workers())


STUMP = {"spread": [1], "features": [0] * 3, "thresholds": [0] * 3, "children": [[1, 2], [0, 0], [0, 0]]}
STUMP |= {"chances": [0.5, 0, 1]}


@pytest.mark.parametrize(
    ("kind", "arrays"),
    [
        (Tree, STUMP | {"children": [[1, 2], [1, 1], [0, 0]]}),
        (Tree, STUMP | {"children": [[1, 3], [0, 0], [0, 0]]}),
        (Tree, STUMP | {"features": [1, 0, 0]}),
        (Tree, STUMP | {"chances": [0, 0, 2]}),
        (Logistic, {"spread": [1, 1], "weights": [1, 1]}),
        (Logistic, {"spread": [0], "weights": [1, 1]}),
        (Logistic, {"spread": [1], "weights": [1, np.nan]}),
    ],
)
def test_unsound_arrays_are_refused(kind, arrays):
    with pytest.raises(ValueError, match="classifier's"):
        kind({name: np.array(values) for name, values in arrays.items()})
