import shutil

import numpy as np
import pytest
import shapely
from playwright.sync_api import sync_playwright

from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.report import run_report
from boundreg_dask.report.preview import LARGEST, Preview, PreviewGrid
from tests.support.drawing import line, paint, write_raster, write_vectors
from tests.support.results import read_lines, succeed

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page, trouble = browser.new_page(viewport={"width": 1140, "height": 800}), []
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: trouble.append(dialog.message))
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request.url))
        yield page
        browser.close()
    assert not trouble


def displayed(page, layer):
    return page.locator(f"#{layer}").evaluate("layer => getComputedStyle(layer).display") != "none"


def view(page):
    return [float(number) for number in page.get_attribute("#map", "viewBox").split()]


def test_the_lines_lie_over_the_image_and_the_controls_work(page, model, tmp_path):
    name = "<img src=x onerror=alert(1)>.tif"
    succeed(
        "run",
        write_raster(tmp_path / name, paint([line((100, 0), (100, 400))], (400, 400))),
        "-m",
        model,
        "-o",
        tmp_path / "out",
    )
    page.goto((tmp_path / "out/report.html").as_uri())
    assert page.inner_text("h1") == name
    assert f"{read_lines(tmp_path / 'out')['length'].sum() / 1000:.2f} km" in page.inner_text("aside")
    image, lines = page.locator("#image").bounding_box(), page.locator("#lines").bounding_box()
    assert (lines["x"] + lines["width"] / 2 - image["x"]) / image["width"] == pytest.approx(0.25, abs=0.004)

    for layer, shown in {"image": True, "score": False, "lines": True, "nodes": False}.items():
        assert displayed(page, layer) == shown
        page.click(f"[data-layer={layer}]")
        assert displayed(page, layer) != shown

    fitted = view(page)
    page.click("#zoom-in")
    assert view(page)[2] == pytest.approx(fitted[2] / 2)
    page.mouse.move(400, 400)
    page.mouse.wheel(0, -300)
    page.locator("#bar", has_text="10 m").wait_for()
    before = view(page)
    page.mouse.down()
    page.mouse.move(300, 400)
    page.mouse.up()
    assert view(page)[0] == pytest.approx(before[0] + 100 * before[2] / 800, abs=1)
    page.click("#fit")
    assert view(page) == fitted


def test_the_report_fits_its_frame_in_a_notebook_that_shows_it_late(page, detector, ortho, tmp_path):
    (tmp_path / "cell.html").write_text(f"<div hidden>{detector.run(ortho, tmp_path / 'out')._repr_html_()}</div>")
    page.goto((tmp_path / "cell.html").as_uri())
    page.evaluate("document.querySelector('div').hidden = false")
    page.frame_locator("iframe").locator("#bar", has_text="100 m").wait_for(timeout=5000)


def test_the_training_report_shows_the_curve_and_the_worst_misses(page, tmp_path):
    roads = [line((0, y), (500, y + 40)) for y in range(30, 440, 70)]
    image = write_raster(tmp_path / "in.tif", paint(roads[1:], (500, 500)))
    small = [f"--set={setting}" for setting in ("stages=2", "trees=20", "points=25", "samples=10000", "copies=0")]
    succeed("train", image, write_vectors(tmp_path / "roads.gpkg", roads), "-o", tmp_path / "m.boundreg", *small)
    page.goto((tmp_path / "m.report.html").as_uri())
    assert page.locator("#curve polyline").count() == 2
    assert (
        "4649872" in page.locator("figcaption").first.inner_text()
    )  # the top row, where a road is labelled but not drawn
    assert page.locator("figure img").first.evaluate("picture => picture.naturalWidth") > 400


def test_the_page_is_bounded_for_any_scene(monkeypatch):
    assert max(Preview(PreviewGrid.covering(Window(0, 0, 700_000, 300_000))).layers.shape) <= LARGEST
    monkeypatch.setattr(run_report, "MAX_VERTICES", 1000)
    zigzags = shapely.linestrings(np.random.default_rng(0).random((500, 10, 2)) * 9000)
    outline, _, drawn = run_report._drawing(zigzags, Grid((9000, 9000)), Window(0, 0, 9000, 9000))
    assert outline.count("M") == drawn < 500
    assert outline.count("l") < 1000
