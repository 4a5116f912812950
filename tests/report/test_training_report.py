import geopandas
import pytest

from boundreg_dask.report.misses import Miss
from boundreg_dask.report.training_report import write_training_report
from boundreg_dask.storage.paths import locate
from tests.support.drawing import UTM, line, on_map, paint, write_raster, write_vectors
from tests.support.results import succeed


def test_the_training_report_shows_the_curve_and_the_worst_misses(page, tmp_path):
    roads = [line((0, y), (500, y + 40)) for y in range(30, 440, 70)]
    image = write_raster(tmp_path / "in.tif", paint(roads[1:], (500, 500)))
    small = [f"--set={setting}" for setting in ("stages=2", "trees=20", "points=25", "samples=10000", "copies=0")]
    succeed("train", image, write_vectors(tmp_path / "roads.gpkg", roads), "-o", tmp_path / "m.boundreg", *small)
    page.goto((tmp_path / "m.report.html").as_uri())
    assert page.locator("#curve polyline").count() == 2
    assert all(told in page.inner_text("aside") for told in ("within 3 m", "APLS", UTM))
    assert f"4649872 ({UTM})" in page.locator("figcaption").first.inner_text()
    misses = geopandas.read_file(tmp_path / "m.misses.gpkg", layer="misses").query("kind == 'missed'")
    assert (
        misses.within(on_map(roads[0]).buffer(1.5)).all() and misses.length.sum() > 250
    )  # it is labelled, but not drawn
    assert page.locator("figure img").first.evaluate("picture => picture.naturalWidth") > 400


def test_the_delivered_network_the_alignment_and_misses_that_are_never_lost(page, detector, tmp_path):
    network = {"f": 0.8, "precision": 0.9, "recall": 0.7, "apls": 0.6, "traced": True, "crs": [UTM, None]}
    arrows = [["<b>a.tif", x, 5, 3.0, 4.0] for x in range(3)]
    training = detector.model_.description.training | {
        "network": network | {"tolerance": 1.5, "apls_tolerance": 2.0},
        "alignment": {"median": 5.0, "p90": 5.0, "moved": 0.75, "arrows": arrows},
    }
    road, square = line((0, 0), (9, 0)), line((0, 0), (9, 9)).envelope
    misses = [Miss("<b>a.tif", "", 9, 0, "data:,", crs, square, [("missed", 9.0, road)]) for crs in (UTM, None)]
    report, vectors = locate(tmp_path / "m.report.html"), tmp_path / "m.misses.gpkg"
    for own in ([], misses):
        write_training_report(report, "m", training, own)
    page.goto(report.as_uri())
    for told in ("0.800 within 1.5 m", "0.600, with nodes matched within 2 m", f"{UTM}, none", "75%", "in <b>a.tif"):
        assert told in page.inner_text("body")
    target, dot = (page.locator(f"#alignment circle[r='{r}']").first.bounding_box() for r in (100, 2))
    shift = [dot[axis] + dot["width"] / 2 - target[axis] - target["width"] / 2 for axis in "xy"]
    assert shift == pytest.approx([100 * 3 / 6, -100 * 4 / 6], abs=1)

    saved = [geopandas.read_file(vectors, layer=layer) for layer in ("misses", "squares_2")]
    assert [(one.crs, one["rank"][0], one.geometry[0]) for one in saved] == [(UTM, 1, road), (None, 2, square)]
    saved[0].to_file(vectors, layer="misses", mode="a")
    write_training_report(report, "m", training, misses)
    assert len(geopandas.read_file(vectors, layer="misses")) == 2
