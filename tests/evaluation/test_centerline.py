import numpy as np
import pytest
import shapely
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st

from boundreg_dask import InputError, evaluate
from boundreg_dask.evaluation.centerlines import centerline
from boundreg_dask.evaluation.matching import counts_by_threshold, match
from boundreg_dask.geometry.windows import Window
from tests.support.drawing import METRE_GRID, line, paint, surface, write_raster, write_vectors
from tests.support.results import printed, refusal, succeed

FOUND = [line((0, 60.5), (300, 60.5)), line((0, 150.5), (300, 150.5))]
LABELLED = [FOUND[0], line((0, 155.5), (300, 155.5)), line((0, 240.5), (300, 240.5))]


@pytest.fixture(params=[1, 0.4])
def pixel(request):
    return request.param


@pytest.fixture
def out(model, tmp_path, pixel):
    image = write_raster(
        tmp_path / "in.tif", paint(FOUND, (round(300 / pixel),) * 2, pixel), METRE_GRID @ Affine.scale(pixel)
    )
    succeed("run", image, "-m", model, "-o", tmp_path / "out")
    return tmp_path / "out"


def test_figures_worked_out_by_hand(out, tmp_path, pixel):
    mask = np.uint8(surface(LABELLED, (round(300 / pixel),) * 2, pixel, 2.5) > 0.5)
    for labels in (
        write_vectors(tmp_path / "a.geojson", LABELLED, 4326),
        write_raster(tmp_path / "in.png", mask, None, None),
    ):
        figures = printed("evaluate", out, labels)
        assert [figures[name] for name in ("precision", "recall", "centerline")] == pytest.approx(
            [1 / 2, 1 / 3, 0.4], abs=0.01
        )
        assert figures["ridges"]["f"] >= 0.39
        assert printed("evaluate", out, labels, "--tolerance", 7)["centerline"] == pytest.approx(0.8, abs=0.01)


def test_an_aoi_limits_the_score(out, tmp_path):
    labels = write_vectors(tmp_path / "a.gpkg", LABELLED)
    top, far = (write_vectors(tmp_path / f"{left}.gpkg", [shapely.box(left, 0, left + 300, 100)]) for left in (0, 5000))
    assert printed("evaluate", out, labels, "--aoi", top)["centerline"] > 0.99
    assert "--aoi" in refusal("evaluate", out, labels, "--aoi", far)
    assert "does not exist" in refusal("evaluate", tmp_path / "nowhere", labels)


def test_a_mosaic_is_scored_on_its_own_area_against_all_its_tiles_labels(model, tmp_path):
    for name, top in (("north", 0), ("south", 150)):
        write_raster(
            tmp_path / f"in/{name}.tif", paint([FOUND[0]], (150, 300)), METRE_GRID @ Affine.translation(0, top)
        )
    for name, rows in (("north", [60.5]), ("south", [170.5, 290.5])):
        write_vectors(tmp_path / f"labels/{name}.gpkg", [line((0, row), (300, row)) for row in rows])
    aoi = write_vectors(tmp_path / "aoi.gpkg", [shapely.box(0, 0, 300, 250) | shapely.box(0, 0, 1, 300)])
    images = sorted((tmp_path / "in").iterdir())
    succeed("run", *images, "--mosaic", "-m", model, "-o", tmp_path / "out", "--aoi", aoi, "--outputs", "lines")
    assert printed("evaluate", tmp_path / "out", tmp_path / "labels")["centerline"] == pytest.approx(0.5, abs=0.01)


def test_blocks_outside_the_aoi_are_not_read(out, tmp_path, monkeypatch):
    labels = write_vectors(tmp_path / "a.gpkg", LABELLED)
    aoi = write_vectors(tmp_path / "aoi.gpkg", [shapely.box(0, 0, 90, 90), shapely.box(210, 210, 290, 290)])
    whole, real, blocks = printed("evaluate", out, labels, "--aoi", aoi), centerline._count, []
    monkeypatch.setattr(centerline, "_BLOCK", 100)
    monkeypatch.setattr(centerline, "_count", lambda **given: blocks.append(given["block"]) or real(**given))
    assert printed("evaluate", out, labels, "--aoi", aoi)["lines"] == whole["lines"]
    assert len(blocks) == 2


@pytest.mark.parametrize("metric", ["centerline", "apls"])
def test_a_runs_own_area_does_not_make_the_labels_complete(model, tmp_path, metric):
    image, out = write_raster(tmp_path / "in.tif", paint(FOUND, (300, 300))), tmp_path / "out"
    west = write_vectors(tmp_path / "west.gpkg", [shapely.box(0, 0, 200, 300) | shapely.box(0, 299, 300, 300)])
    succeed("run", image, "-m", model, "-o", out, "--aoi", west)
    command = "evaluate", out, write_vectors(tmp_path / "a.gpkg", FOUND[:1]), "--metric", metric
    assert printed(*command)[metric] > 0.97
    assert printed(*command, "--aoi", west)[metric] < 0.7


def test_lines_away_from_the_labels_are_remarked_on(out, tmp_path):
    assert "50% of the lines" in succeed("evaluate", out, write_vectors(tmp_path / "a.gpkg", FOUND[:1])).stderr
    assert "not judged" not in succeed("evaluate", out, write_vectors(tmp_path / "b.gpkg", FOUND)).stderr


def test_what_a_measure_cannot_take_is_named(out, tmp_path):
    labels = write_vectors(tmp_path / "a.gpkg", FOUND)
    assert "`trace`" in refusal("evaluate", out / "scores.zarr", labels)
    assert printed("evaluate", out / "lines.gpkg", labels)["f"] > 0.95
    assert "--metric centerline" in refusal("evaluate", out, labels, "--metric", "bsds")
    for count in (-1, 0):
        with pytest.raises(InputError, match=f"`thresholds` is {count}"):
            evaluate(out, labels, thresholds=count)


def test_lines_match_themselves_exactly(ortho, model, tmp_path):
    succeed("run", ortho, "-m", model, "-o", tmp_path)
    assert printed("evaluate", tmp_path, tmp_path / "lines.gpkg", "--tolerance", 0)["f"] > 0.99


@given(st.integers(0, 999), st.integers(0, 80), st.integers(1, 20), st.floats(0, 9))
def test_the_whole_curve_at_once_equals_a_match_at_each_threshold(seed, count, steps, tolerance):
    random, block, thresholds = np.random.default_rng(seed), Window(5, 5, 35, 30), np.arange(1, steps + 1) / 20
    truth, found = random.integers(40, size=(seed % 60, 2)), random.integers(40, size=(count, 2))
    strength = random.integers(21, size=count) / 20
    expected = [match(truth, found[strength >= one], block, tolerance).counts for one in thresholds]
    assert counts_by_threshold(truth, found, strength, thresholds, block, tolerance).tolist() == expected
