import re

import matplotlib
import numpy as np
import pytest
from affine import Affine
from matplotlib import pyplot

from boundreg_dask import CenterlineDetector, InputError, evaluate, load, open_image, plot
from tests.support.drawing import METRE_GRID, line, paint, write_raster, write_vectors

matplotlib.use("agg")
ROAD = line((80, 0), (80, 300))
GRIDS = {
    "north up": {},
    "turned": {"transform": METRE_GRID @ Affine.rotation(30)},
    "no transform": {"transform": None, "crs": None},
}


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")


def colour_at(axes, point):
    axes.figure.canvas.draw()
    picture, (x, y) = np.asarray(axes.figure.canvas.buffer_rgba()), axes.transData.transform(point)
    return picture[len(picture) - 1 - int(y), int(x), :3].astype(int)


@pytest.mark.parametrize("grid", GRIDS)
def test_the_image_the_score_and_the_lines_lie_on_each_other(detector, tmp_path, grid):
    image = open_image(write_raster(tmp_path / "in.tif", paint([ROAD], (300, 400), noise=0), **GRIDS[grid]))
    scores = detector.predict(image).compute()
    network = detector.trace(scores)
    on_road = network.lines["geometry"][0].interpolate(0.4, normalized=True).coords[0]
    assert np.abs(colour_at(plot.overlay(image), on_road) - 160).max() < 6  # asphalt
    assert colour_at(plot.overlay(image, scores=scores), on_road)[0] > 200
    assert colour_at(plot.overlay(image, network), on_road)[2] < 120  # yellow


def test_stages_planes_and_curves_get_a_picture_each(detector, tmp_path):
    image = write_raster(tmp_path / "in.tif", paint([ROAD], (300, 400)))
    titles = [axes.get_title() for axes in plot.stages(detector.predict(image, stages=True)).flat]
    assert titles == ["stage 1", "stage 2", "stage 3"]
    assert plot.layers(detector.features(image))[0, 0].get_title() == "brightness"
    assert len(plot.curves(detector).lines) == 3
    detector.run(image, tmp_path / "out")
    figures = evaluate(tmp_path / "out", write_vectors(tmp_path / "roads.gpkg", [ROAD]))
    assert plot.curves(figures).lines[0].get_label() == f"F {figures['ridges']['f']:.3f}"


def test_what_cannot_be_drawn_is_refused_with_the_remedy(detector, ortho, monkeypatch):
    with pytest.raises(InputError, match="stages=True"):
        plot.stages(detector.predict(ortho))
    with pytest.raises(InputError, match="no learned filters"):
        plot.filters(detector)
    with pytest.raises(InputError, match="no curve"):
        plot.curves({"apls": 0.5})
    with pytest.raises(InputError, match="CRS"):
        detector.trace(detector.predict(paint([ROAD], (300, 400)))).explore()
    with pytest.raises(InputError, match="empty"):
        plot.layers(detector.features(ortho).isel(y=slice(0)))
    monkeypatch.setattr(plot, "MAX_PIXELS", 1000)
    with pytest.raises(InputError, match="Select a window"):
        plot.overlay(ortho)


def test_a_users_text_stays_text_in_what_a_notebook_shows(detector, tmp_path):
    hostile, copy = "<img src=x onerror=alert(1)>", load("roads")
    object.__setattr__(copy.model_, "description", copy.model_.description.model_copy(update={"origin": hostile}))
    folders = detector.run(write_raster(tmp_path / f"{hostile}.tif", paint([ROAD], (300, 400))), tmp_path / hostile)
    for html in (copy._repr_mimebundle_()["text/html"], folders._repr_html_()):
        assert "<img" not in html
        assert "&lt;img src=x" in html


@pytest.mark.parametrize("name", ["roads", "roads-accurate", "fields", "boundaries", "pb"])
def test_every_bundled_model_shows_where_it_comes_from(name):
    model = load(name)
    assert model.info()["terms"] in model._repr_mimebundle_()["text/html"]


def test_a_network_in_pixels_is_shown_the_right_way_up(detector):
    roads = [line((0, 40), (400, 40)), line((100, 250), (220, 250))]
    view = detector.trace(detector.predict(paint(roads, (300, 400))))._repr_html_()
    assert int(re.search(r'd="M\d+ (\d+)', view)[1]) < 20  # the longest line comes first


def test_an_unfitted_detector_and_an_empty_network_show_themselves(detector):
    assert "CenterlineDetector(trees=5)" in CenterlineDetector(trees=5)._repr_mimebundle_()["text/plain"]
    assert "0.00 km" in detector.trace(detector.predict(paint([], (100, 100))))._repr_html_()
