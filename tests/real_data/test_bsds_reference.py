"""The evaluator against the official benchmark's own results."""

import numpy as np
import pytest

from boundreg_dask.evaluation.boundaries.bsds import evaluate_bsds
from boundreg_dask.evaluation.boundaries.bsds_measure import bsds_figures, count_agreement
from boundreg_dask.labels.people import read_people
from boundreg_dask.parallel.workers import Workers

pytestmark = pytest.mark.real_data


@pytest.fixture(scope="module")
def bsds(data):
    return data / "bsds500"


def official(reference, name):
    return np.loadtxt(str(reference / f"eval_bdry{name}.txt"))


def test_the_benchmarks_own_maps_give_the_official_figures(bsds):
    reference = bsds / "reference/five"
    (*_, ods, _, _, ois, ap), curve = official(reference, ""), official(reference, "_thr")
    figures = evaluate_bsds(reference / "maps", reference / "labels", None, len(curve), Workers(2))
    assert [point["f"] for point in figures["curve"]] == pytest.approx(curve[:, 3], abs=0.003)
    assert (figures["ods"], figures["ois"]) == pytest.approx((ods, ois), abs=0.003)
    assert figures["ap"] == pytest.approx(ap, abs=0.01)


def test_gpb_gives_the_official_curve_at_every_tenth_threshold(bsds):
    figures = evaluate_bsds(bsds / "reference/gpb/maps", bsds / "test/labels", None, 9, Workers(2))
    curve = official(bsds / "reference/gpb", "_thr")[9::10]
    assert [point["f"] for point in figures["curve"]] == pytest.approx(curve[:, 3], abs=0.003)


def test_every_twentieth_map_of_gpb_has_its_official_best_f(bsds):
    maps = sorted((bsds / "reference/gpb/maps").iterdir())[::20]
    found = [evaluate_bsds(one, bsds / f"test/labels/{one.stem}.mat", None, 99, Workers())["ods"] for one in maps]
    assert found == pytest.approx(official(bsds / "reference/gpb", "_img")[::20, 4], abs=0.003)


def test_people_agree_as_well_as_is_published(bsds):
    counts = np.concatenate([count_agreement(read_people(path)) for path in (bsds / "test/labels").glob("*.mat")])
    assert bsds_figures(counts[:, None], np.ones(1))["ods"] == pytest.approx(0.80, abs=0.015)
