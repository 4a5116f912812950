import threading

import numpy as np
import pytest

from boundreg_dask import CenterlineDetector
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.storage.guard import check_guards
from boundreg_dask.training.autocontext import fitting
from boundreg_dask.training.side_by_side import in_threads, side_by_side
from tests.support.cluster import wait_until
from tests.support.drawing import line, paint, surface


def test_radii_and_their_combiners_are_fitted_at_once_and_give_the_same_model(monkeypatch):
    roads, shape = [line((0, 70), (200, 90)), line((120, 0), (100, 200))], (200, 200)
    taught = paint(roads, shape), np.uint8(surface(roads, shape, half_width=4) > 0.5)
    small = {"radii": (4, 5), "radius_range": (4, 5), "stages": 1, "trees": 9, "pairs": 20, "probes": 40, "copies": 0}
    in_turn = CenterlineDetector(**small, workers=1).fit(*taught)
    together, met, fit = threading.Barrier(2), [], fitting.fit_here
    monkeypatch.setattr(fitting, "fit_here", lambda *given: met.append(together.wait(60)) or fit(*given))
    assert CenterlineDetector(**small, workers=2).fit(*taught).info()["digest"] == in_turn.info()["digest"]
    assert len(met) == 4


@pytest.mark.parametrize(("bytes_each", "threads_each"), [(10, 2), (40, 4), (60, 8), (200, 8)])
def test_no_more_fits_run_at_once_than_memory_holds(bytes_each, threads_each):
    assert side_by_side([lambda share: share.threads] * 4, bytes_each, Workers(8, memory=100)) == [threads_each] * 4


def test_a_fit_that_fails_stops_the_others_and_its_error_is_the_one_raised():
    stopped = []

    def endless():
        try:
            wait_until(check_guards)
        except Exception as error:
            stopped.append(type(error).__name__)
            raise

    with pytest.raises(ZeroDivisionError):
        in_threads([endless, lambda: 1 / 0], 2)
    assert stopped == ["CancelledError"]
