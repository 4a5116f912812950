import numpy as np
import pytest

from boundreg_dask import BoundaryDetector, CenterlineDetector, InputError
from tests.support.drawing import surface

SMALL = {"stages": 2, "trees": 15, "points": 25, "pairs": 100, "samples": 8000, "copies": 0, "progress": False}


@pytest.fixture
def labelled(countryside):
    mask = surface(countryside.roads, countryside.pixels.shape[1:], half_width=2) > 0.5
    return countryside.pixels, mask.astype(np.uint8)


@pytest.mark.parametrize(("stage", "folds"), [(1, True), (2, False)])
def test_the_search_prefers_trees_that_have_learned_and_its_answer_can_be_set(labelled, stage, folds):
    detector = CenterlineDetector(**SMALL, folds=folds, workers=1)
    search = detector.tune(*labelled, {"learning_rate": [0.001, 0.25], "depth": ["3"]}, stage=stage)
    assert search.best_params_ == {"learning_rate": 0.25, "depth": 3}
    assert search.n_splits_ == 1 + folds
    assert search.cv_results_["mean_test_score"].min() < 0.1 < 0.5 < search.best_score_
    assert detector.set_params(**search.best_params_).depth == 3


@pytest.mark.parametrize(
    ("detector", "grid", "stage", "message"),
    [
        (CenterlineDetector(), {"samples": [1000]}, 1, "lists for any of: trees"),
        (CenterlineDetector(), [{"depth": [4]}], 1, "lists for any of: trees"),
        (CenterlineDetector(), {"depth": 4}, 1, "lists for any of: trees"),
        (CenterlineDetector(), {"depth": [40]}, 1, "depth cannot be 40"),
        (CenterlineDetector(), {"depth": [4]}, 0, "from 1 to 3"),
        (CenterlineDetector(loss="l1"), {"depth": [4]}, 1, "loss=l2"),
        (BoundaryDetector("pb"), {"depth": [4]}, 1, "boosted trees"),
    ],
)
def test_a_search_that_cannot_work_is_refused_at_once(labelled, detector, grid, stage, message):
    with pytest.raises(InputError, match=message):
        detector.tune(*labelled, grid, stage=stage)
