"""How the work of a fit follows its labels and samples."""

import numpy as np
import pytest

from boundreg_dask import CenterlineDetector
from boundreg_dask.training.autocontext import fitting
from boundreg_dask.training.boosting.local_boosting import BoostingRound, Samples, feature_gains
from boundreg_dask.training.settings import Settings
from tests.support.drawing import line, paint, surface

ROADS, SHAPE = [line((0, 70), (300, 90)), line((120, 0), (100, 300))], (300, 300)
SMALL = {"stages": 1, "trees": 20, "pairs": 20, "probes": 40, "copies": 0, "workers": 1}


def fitted(monkeypatch, **settings):
    """The detector, and each call's plan and number of samples."""
    calls, fit = [], fitting.fit_here

    def recorded(jobs, plan, workers, tick):
        calls.append((plan, sum(len(part.folds) for part in workers.run(jobs, None))))
        return fit(jobs, plan, workers, tick)

    monkeypatch.setattr(fitting, "fit_here", recorded)
    mask = np.uint8(surface(ROADS, SHAPE, half_width=2) > 0.5)
    return CenterlineDetector(**SMALL | settings).fit(paint(ROADS, SHAPE), mask), calls


def test_with_few_labels_the_mean_of_the_folds_stands_for_a_third_fit(monkeypatch):
    mean, [(plan, _)] = fitted(monkeypatch)
    assert (plan.fits, plan.trees, mean.info()["stages"][0]["trees"]) == ((False, True), 10, 20)
    whole, [(plan, _)] = fitted(monkeypatch, samples=40_000, trees=10)
    assert plan.fits == (None, False, True)
    one, other = (float(own.predict(paint(ROADS, SHAPE))["score"].max()) for own in (mean, whole))
    assert one == pytest.approx(other, rel=0.1)


def test_rounds_take_half_of_many_samples_each(monkeypatch):
    monkeypatch.setattr(fitting, "_HALVED_ABOVE", 1000)
    detector, calls = fitted(monkeypatch, samples=2000, refresh=10)
    assert [count for _, count in calls] == pytest.approx([1000, 1000], abs=2)
    assert detector.validation_[-1]["f"] > 0.95


def test_the_trial_ranks_the_features_that_tell_the_target_first():
    features = np.random.default_rng(0).integers(256, size=(3000, 30), dtype=np.uint8)
    targets = (2 * (features[:, 7] > 100) + (features[:, 21] > 150)).astype(np.float32) / 3
    samples = Samples(features, targets, np.zeros(3000, bool), np.empty((3000, 0)))
    assert np.argsort(-feature_gains([samples], BoostingRound(Settings(), 80, 30, (None,))))[:2].tolist() == [7, 21]
