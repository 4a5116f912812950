import os
import pickle

import filelock
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from boundreg_dask import CenterlineDetector
from boundreg_dask.demo.scene import draw_scene
from boundreg_dask.training import OPENMP
from tests.support.drawing import line, paint, ring, surface, write_raster
from tests.support.results import succeed

os.environ.update(OPENMP)  # some tests import LightGBM before the product does
# The tests' schedulers and workers spend less while they wait.
os.environ.update(DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED="False", DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL="500ms")
settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")
# The install compiles kernels of its own, while the other worker compiles those that all the rest share.
LONGEST_FIRST = "test_installed.py", "test_demo.py", "notebooks", "real_data", "cluster", "training", "pb", "pipeline"


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would leave the files of a few long tests to the end


def pytest_collection_modifyitems(config, items):
    def rank(item):
        top = item.path.relative_to(config.rootpath / "tests").parts[0]
        return LONGEST_FIRST.index(top) if top in LONGEST_FIRST else len(LONGEST_FIRST)

    items.sort(key=rank)


@pytest.fixture(autouse=True)
def prompt_retries(monkeypatch):
    monkeypatch.setattr("boundreg_dask.storage.retrying.PAUSES", (0, 0, 0))


@pytest.fixture(scope="session")
def countryside():
    """A drawn scene of 520 x 640 m with its true roads."""
    return draw_scene(520, 640, seed=1)


@pytest.fixture(scope="session")
def ortho(countryside, tmp_path_factory):
    return write_raster(tmp_path_factory.mktemp("ortho") / "ortho.tif", countryside.pixels)


def small_detector(**changes):
    """A small model of three stages that knows both the countryside and plain painted roads."""
    scene = draw_scene(700, 700, seed=2)
    plain = [line((0, 40), (400, 90)), line((60, 0), (61, 400)), line((0, 390), (400, 130)), line((0, 201), (400, 201))]
    plain += [ring(300, 320, 24), ring(160, 125, 30), line((330, 0), (330, 200)), line((150, 400), (190, 270))]
    images = [scene.pixels, paint(plain, (400, 400))]
    masks = [
        (surface(roads, image.shape[1:], half_width=2) > 0.5).astype(np.uint8)
        for roads, image in zip((scene.roads, plain), images, strict=True)
    ]
    small = {"trees": 50, "depth": 4, "learning_rate": 0.25, "points": 25, "pairs": 100, "samples": 50_000, "copies": 3}
    return CenterlineDetector(**small | changes, workers=2, progress=False).fit(images, masks).set_params(workers=None)


def trained_once(tmp_path_factory, name, **changes):
    """By whichever of xdist's workers asks first."""
    own = tmp_path_factory.getbasetemp()
    path = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / f"{name}.pickle"
    with filelock.FileLock(path.with_suffix(".lock")):
        if not path.exists():
            path.write_bytes(pickle.dumps(small_detector(**changes)))
    return pickle.loads(path.read_bytes())


@pytest.fixture(scope="session")
def detector(tmp_path_factory):
    return trained_once(tmp_path_factory, "detector")


@pytest.fixture(scope="session")
def scaling_model(tmp_path_factory):
    """The file of a model that scales whole scenes, and does not normalise."""
    path = tmp_path_factory.mktemp("model") / "scaling.boundreg"
    trained_once(tmp_path_factory, "scaling", normalise=False, copies=2).save(path)
    return path


@pytest.fixture(scope="session")
def model(detector, tmp_path_factory):
    """The file of `detector`."""
    path = tmp_path_factory.mktemp("model") / "small.boundreg"
    detector.save(path)
    return path


@pytest.fixture(scope="module")
def clean(ortho, model, tmp_path_factory):
    """The results of `model` on `ortho`."""
    out = tmp_path_factory.mktemp("clean")
    succeed("run", ortho, "-m", model, "-o", out)
    return out
