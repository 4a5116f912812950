"""What the lazy results say of themselves, and what dask calls them."""

import pickle
import warnings

import numpy as np
import pytest
from distributed import Client

from boundreg_dask import load, open_image
from tests.support.cluster import wait_until
from tests.support.drawing import line, paint, write_raster

PIXELS = paint([line((40, 0), (40, 90))], (90, 120))


@pytest.fixture
def path(tmp_path):
    return write_raster(tmp_path / "in.tif", PIXELS)


def keys(lazy):
    return set(lazy.__dask_graph__())


def test_the_scores_say_that_they_are_on_a_grid_of_their_own(path):
    roads = load("roads")
    for lazy in (roads.predict(path), roads.predict(path)["score"], roads.features(path)):
        assert "grid of 2 m pixels; the image has 1 m" in repr(lazy)
        assert lazy.rio.resolution() == (2, -2)


def test_the_same_call_gives_the_same_keys(path):
    for image in (path, PIXELS):
        assert keys(load("roads").predict(image)) == keys(load("roads").predict(pickle.loads(pickle.dumps(image))))


def test_whatever_changes_the_values_changes_the_keys(path):
    roads, image = load("roads"), open_image(path)
    results = [roads.predict(path, **options)["score"] for options in ({}, {"stages": True}, {"tile_size": 64})]
    results += [roads.features(path), load("fields").predict(path)["score"]]
    others = [open_image(path, **options) for options in ({"res": 2}, {"bidx": [3, 2, 1]}, {"nodata": 7})]
    others += [image[:, 2:], image[:, :-2], PIXELS, PIXELS[::-1], write_raster(path, PIXELS[::-1], compress="none")]
    results += [roads.predict(other)["score"] for other in others]
    assert len({result.data.name for result in results}) == len(results)


def test_a_note_of_a_worker_reaches_the_user():
    lazy = load("boundaries").predict(PIXELS.astype(np.uint16) * 16)
    here = {"processes": False, "n_workers": 1, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with Client(**here) as client, warnings.catch_warnings(record=True, action="always") as heard:
        client.compute(lazy["score"].data).result()
        wait_until(lambda: any(one.filename.endswith("client.py") and "uint16" in str(one.message) for one in heard))
