"""The notebooks as they stand, and on the awkward data that users bring."""

import re
from pathlib import Path

import nbformat
import numpy as np
import pytest
from affine import Affine
from nbclient import NotebookClient

from tests.support.drawing import METRE_GRID, surface, write_raster

FOLDER = Path(__file__).parents[2] / "notebooks"
pytestmark = pytest.mark.notebooks


@pytest.fixture(scope="module")
def kernel():
    """One for all, since importing takes as long as most notebooks do. Its names are cleared before each."""
    client = NotebookClient(nbformat.v4.new_notebook(), timeout=240)
    with client.setup_kernel():
        yield client


@pytest.fixture
def run(kernel, tmp_path):
    def outputs_of(name, more="", **own):
        """`own` and the code `more` follow the cell of parameters."""
        (path,) = FOLDER.glob(f"{name}*.ipynb")
        notebook = kernel.nb = nbformat.read(path, as_version=4)
        assert not any(cell.get("outputs") for cell in notebook.cells)  # they would go stale, and swell the repository
        (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
        assert all(word in parameters.source for word in ("SCHEDULER", *own))
        parameters.source += "".join(f"\n{key} = {value!r}" for key, value in own.items()) + f"\n{more}"
        afresh = f"%reset -f\n%cd -q {tmp_path}\n__spec__ = None"  # a worker is spawned only if that name is there
        notebook.cells.insert(0, nbformat.v4.new_code_cell(afresh))
        kernel.reset_execution_trackers()
        for index, cell in enumerate(notebook.cells):
            kernel.execute_cell(cell, index)
        nbformat.write(notebook, tmp_path / path.name)  # to look at

        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        kinds = {kind for output in outputs for kind in output.get("data", {})}
        assert "image/png" in kinds
        assert not [kind for kind in kinds if "widget" in kind]  # an error, once the saved notebook is reopened
        assert not re.findall(r".*(?:Warning| --[a-z]).*", "".join(output.get("text", "") for output in outputs))
        return "\n".join(output.get("text") or "".join(map(str, output.data.values())) for output in outputs)

    return outputs_of


def kilometres(shown):
    return [float(length) for length in re.findall(r"<Network of [\d,]+ lines, ([\d.]+) km>", shown)]


@pytest.fixture
def pixels(countryside):
    return countryside.pixels[:, :400, :400]


@pytest.fixture
def mask(countryside):
    return np.uint8(surface(countryside.roads, (400, 400), half_width=2) > 0.5) * np.uint8(255)


def in_the_last_corner(values):
    return np.pad(values, [(0, 0)] * (values.ndim - 2) + [(2100, 0)] * 2)


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.ipynb")))
def test_it_runs_from_top_to_bottom_on_drawn_data(run, name):
    rough_filters = "from boundreg_dask.training.autocontext import sparse_coding\nsparse_coding._STEPS = 10"
    assert 0 not in kilometres(run(name, rough_filters))  # good ones would take a fifth of all these tests' time


def test_the_quick_start_on_an_image_with_an_empty_corner_and_no_crs(run, pixels, mask, tmp_path):
    write_raster(tmp_path / "in.tif", in_the_last_corner(pixels), crs=None, nodata=0)
    write_raster(tmp_path / "roads.png", in_the_last_corner(mask), None, None)
    shown = run("1", IMAGE="in.tif", LABELS="roads.png")
    assert kilometres(shown)[0] > 0.5
    assert "the image has no CRS" in shown
    assert (tmp_path / "results/quick-start/out/lines.gpkg").exists()


def test_the_quick_start_on_a_photograph_with_no_roads(run, tmp_path):
    write_raster(tmp_path / "in.jpg", np.random.default_rng(0).integers(60, 70, (3, 200, 200), np.uint8), None, None)
    assert kilometres(run("1", IMAGE="in.jpg")) == [0]


def test_training_on_png_labels_with_no_test_image(run, pixels, mask, tmp_path):
    write_raster(tmp_path / "images/a.png", pixels, None, None)
    write_raster(tmp_path / "labels/a.png", mask, None, None)
    in_the_kernel = """from distributed import LocalCluster
SCHEDULER = LocalCluster(processes=False, n_workers=1, threads_per_worker=1, dashboard_address="127.0.0.1:0")"""
    small = {"stages": 1, "trees": 10, "samples": 4000, "pairs": 50, "copies": 0}
    assert "<iframe" in run("2", in_the_kernel, IMAGES="images", LABELS="labels", SETTINGS=small)
    assert {"training.html", "mine.boundreg"} <= {path.name for path in (tmp_path / "results/training").iterdir()}


def test_a_sparse_mosaic_shows_its_imagery(run, pixels, tmp_path):
    for away in (0, 30_000):
        write_raster(tmp_path / f"county/{away}.tif", pixels, METRE_GRID @ Affine.translation(away, away))
    assert min(kilometres(run("3", FOLDER="county"))) > 0.5


@pytest.mark.parametrize("name", ["4", "5"])
def test_the_methods_on_deep_imagery_with_an_empty_corner_and_no_labels(run, pixels, tmp_path, name):
    write_raster(
        tmp_path / "in.tif", np.pad(pixels[:, :200, :200], [(0, 0), (700, 0), (0, 0)]) * np.uint16(16), nodata=0
    )
    assert "Name " in run(name, IMAGE="in.tif")
