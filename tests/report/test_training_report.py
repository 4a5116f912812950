from tests.support.drawing import line, paint, write_raster, write_vectors
from tests.support.results import succeed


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
