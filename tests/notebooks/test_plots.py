import re

import matplotlib
import numpy as np
import pytest
import rasterio
from affine import Affine
from matplotlib import pyplot

from boundreg_dask import CenterlineDetector, InputError, evaluate, load, open_image, plot
from tests.support.drawing import (
    ASPHALT,
    EAST,
    GROUND,
    METRE_GRID,
    NORTH,
    UTM,
    line,
    paint,
    write_raster,
    write_vectors,
)

matplotlib.use("agg")
ROAD = line((80, 0), (80, 300))
GRIDS = {
    "north up": {},
    "turned": {"transform": METRE_GRID @ Affine.rotation(30)},
    "south up": {"transform": METRE_GRID @ Affine.scale(1, -1)},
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


@pytest.mark.parametrize("grid", GRIDS)
def test_a_window_is_found_where_there_is_imagery_and_crops_scores_alike(detector, tmp_path, grid):
    pixels = np.zeros((3, 700, 900), np.uint8)
    pixels[:, 540:, 740:] = paint([ROAD], (160, 160))
    image = open_image(write_raster(tmp_path / "in.tif", pixels, nodata=0, **GRIDS[grid]))
    bounds = plot.find_bounds(image, 200)
    window, scores = plot.crop(image, bounds), plot.crop(detector.predict(image), bounds)
    assert window["valid"].sum() == 160**2 > window["valid"].size / 3  # the box around a turned square is larger
    assert np.abs(np.multiply(scores["score"].shape[1:], 2) - window.shape[1:]).max() <= 2
    network = detector.trace(scores)
    axes = plot.overlay(window, network)
    assert colour_at(axes, network.lines["geometry"][0].interpolate(0.4, normalized=True).coords[0])[2] < 120
    assert axes.yaxis_inverted() == (grid == "no transform")


def test_the_gaps_of_a_mosaic_are_not_searched_and_a_sliver_is_passed_over(tmp_path):
    for name, side, away in (("a", 200, 0), ("sliver", 8, 400_000), ("b", 20, 800_000)):
        write_raster(tmp_path / f"{name}.tif", paint([], (side, side)), METRE_GRID @ Affine.translation(away, away))
    assert plot.find_bounds(open_image(tmp_path, mosaic=True), 200) == (EAST, NORTH - 200, EAST + 200, NORTH)


def test_a_window_is_found_on_an_overview(tmp_path):
    with rasterio.open(
        tmp_path / "in.tif", "w", "GTiff", 3000, 1200, 1, UTM, METRE_GRID, "uint8", 0, tiled=True
    ) as file:
        file.write(paint([], (100, 100))[:1], window=((500, 600), (2200, 2300)))
        file.build_overviews([4])
    assert plot.find_bounds(tmp_path / "in.tif", 1100) == (EAST + 2200, NORTH - 600, EAST + 2300, NORTH - 500)


@pytest.mark.parametrize("opened", [str, lambda path: open_image(path)[:, 2:]], ids=["file", "window"])
@pytest.mark.parametrize("bands", ["blue green red", "nir blue green red", "green red nir"])
def test_the_picture_follows_the_names_of_the_bands(tmp_path, bands, opened):
    names, levels = bands.split(), {"red": 200, "green": 100, "blue": 30, "nir": 240}
    path = write_raster(
        tmp_path / "in.tif",
        np.multiply.outer([levels[name] for name in names], np.ones((9, 9))).astype("u1"),
        colours=[name.replace("nir", "undefined") for name in names],
        photometric="MINISBLACK",
    )
    if "nir" in names:
        with rasterio.open(path, "r+") as file:
            file.descriptions = names
    shown = colour_at(plot.overlay(opened(path)), (EAST + 5, NORTH - 5))
    assert np.abs(shown - ([200, 100, 30] if "blue" in names else [240, 200, 100])).max() <= 1


def test_a_picture_in_degrees_has_the_shape_of_its_ground(tmp_path):
    path = write_raster(tmp_path / "in.tif", paint([], (20, 20)), Affine(1e-5, 0, 10, 0, -1e-5, 60), "EPSG:4326")
    assert plot.overlay(path).get_aspect() == pytest.approx(2, rel=0.01)


def test_undeclared_fill_does_not_wash_the_picture_out(tmp_path):
    pixels = paint([ROAD], (200, 300)).astype(np.int16)
    pixels[:, :, 200:] = -9999
    axes = plot.overlay(write_raster(tmp_path / "in.tif", pixels))
    road, ground = (colour_at(axes, (EAST + x, NORTH - 100)) for x in (80, 150))
    assert np.abs(road - ground).max() > np.abs(np.subtract(ASPHALT, GROUND)).max()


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
    with pytest.raises(InputError, match=r"no valid pixel.*`nodata`"):
        plot.find_bounds(np.full((3, 50, 50), np.nan))
    with pytest.raises(InputError, match="lie outside"):
        plot.crop(open_image(ortho), (0, 0, 10, 10))
    with pytest.raises(InputError, match="no file"):
        plot.report(ortho.with_suffix(".html"))
    monkeypatch.setattr(plot, "MAX_PIXELS", 1000)
    with pytest.raises(InputError, match="Select a window"):
        plot.overlay(ortho)


def test_a_users_text_stays_text_in_what_a_notebook_shows(detector, tmp_path):
    hostile, copy = "<img src=x onerror=alert(1)>", load("roads")
    object.__setattr__(copy.model_, "description", copy.model_.description.model_copy(update={"origin": hostile}))
    folders = detector.run(write_raster(tmp_path / f"{hostile}.tif", paint([ROAD], (300, 400))), tmp_path / hostile)
    page = plot.report(folders[0] / "report.html")
    for html in (copy._repr_mimebundle_()["text/html"], folders._repr_html_(), page._repr_html_()):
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
