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


@pytest.mark.parametrize(("name", "labels"), [("five", "reference/five/labels"), ("gpb", "test/labels")])
def test_published_maps_give_the_official_figures(bsds, name, labels):
    reference = bsds / "reference" / name
    *_, ods, _, _, ois, ap = np.loadtxt(str(reference / "eval_bdry.txt"))
    curve = np.loadtxt(str(reference / "eval_bdry_thr.txt"))
    figures = evaluate_bsds(reference / "maps", bsds / labels, None, len(curve), Workers(2))
    assert [point["f"] for point in figures["curve"]] == pytest.approx(curve[:, 3], abs=0.003)
    assert (figures["ods"], figures["ois"]) == pytest.approx((ods, ois), abs=0.003)
    assert figures["ap"] == pytest.approx(ap, abs=0.01)


def test_people_agree_as_well_as_is_published(bsds):
    counts = np.concatenate([count_agreement(read_people(path)) for path in (bsds / "test/labels").glob("*.mat")])
    assert bsds_figures(counts[:, None], np.ones(1))["ods"] == pytest.approx(0.80, abs=0.015)
