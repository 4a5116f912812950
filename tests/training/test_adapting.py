import numpy as np
import pytest
import shapely

from boundreg_dask import BoundaryDetector, CenterlineDetector, InputError, load
from boundreg_dask.demo.scene import draw_scene
from tests.support.drawing import on_map, paint, surface, write_raster, write_vectors
from tests.support.results import agreement, printed, read_lines, refusal, succeed

QUICK = {"samples": 20_000, "copies": 1, "pairs": 100, "trees": 40}
OPTIONS = [f"--set={name}={value}" for name, value in QUICK.items()]


def with_tracks(seed):
    """The lines of a drawing of roads and of tracks that are dark, and its pixels."""
    roads, tracks = draw_scene(500, 500, seed).roads, draw_scene(500, 500, seed + 20).roads
    pixels, cover = paint(roads, (500, 500)), surface(tracks, (500, 500)) * (1 - surface(roads, (500, 500)))
    pixels = (pixels + cover * (np.reshape([50, 55, 50], (3, 1, 1)) - pixels)).astype(np.uint8)
    return np.concatenate([roads, tracks]), pixels


def f_of(model, image, roads, out):
    succeed("run", image, "-m", model, "-o", out, "--outputs", "lines", "--overwrite")
    return agreement(read_lines(out).geometry, on_map(roads))


def test_an_adapted_model_learns_the_new_place_and_keeps_the_old(model, ortho, countryside, tmp_path):
    start, adapted, out = model, tmp_path / "mine.boundreg", tmp_path / "out"
    (roads, pixels), (unseen_roads, unseen_pixels) = with_tracks(5), with_tracks(6)
    taught = write_raster(tmp_path / "taught.tif", pixels), write_vectors(tmp_path / "roads.gpkg", roads)
    said = succeed("train", *taught, "--from", start, "-o", adapted, *OPTIONS).stderr
    assert "The model to start from: F" in said
    unseen = write_raster(tmp_path / "unseen.tif", unseen_pixels)
    assert f_of(adapted, unseen, unseen_roads, out) > max(0.9, f_of(start, unseen, unseen_roads, out) + 0.05)
    assert f_of(adapted, ortho, countryside.roads, out) > f_of(start, ortho, countryside.roads, out) - 0.05

    before, after = printed("info", start), printed("info", adapted)
    assert [stage["trees"] + 40 for stage in before["stages"]] == [stage["trees"] for stage in after["stages"]]
    assert before["origin"] in after["origin"] and before["terms"] in after["terms"]
    assert after["training"]["start"]["digest"] == before["digest"]
    assert "before adapting" in (tmp_path / "mine.report.html").read_text()


def test_the_bundled_model_adapts_with_its_bank_unchanged(ortho, countryside, tmp_path):
    scene, adapted, out = draw_scene(500, 500, 5), tmp_path / "mine.boundreg", tmp_path / "out"
    taught = write_raster(tmp_path / "taught.tif", scene.pixels), write_vectors(tmp_path / "roads.gpkg", scene.roads)
    succeed("train", *taught, "--from", "roads", "-o", adapted, *OPTIONS)
    assert f_of(adapted, ortho, countryside.roads, out) > f_of("roads", ortho, countryside.roads, out) - 0.05
    assert load(adapted).features(ortho).equals(load("roads").features(ortho))


def test_python_adapts_a_detector_and_leaves_it_as_it_was(detector, countryside):
    mask, digest = np.uint8(surface(countryside.roads, (520, 640), half_width=2) > 0.5), detector.info()["digest"]
    adapted = CenterlineDetector(**QUICK, progress=False).fit(countryside.pixels, mask, start=detector)
    assert adapted.validation_[-1]["f"] >= adapted.info()["training"]["start"]["f"] - 0.005
    assert detector.info()["digest"] == digest != adapted.info()["digest"]


def test_a_loaded_boundary_model_adapts_too(tmp_path):
    numbers = np.kron(np.arange(1, 17).reshape(4, 4), np.ones((90, 90), np.uint8)).astype(np.uint8)
    random = np.random.default_rng(0)
    pixels = random.integers(60, 200, (3, 17))[:, numbers] + random.normal(0, 2, numbers.shape)
    fields = load("fields").set_params(**QUICK, progress=False)
    fields.fit(pixels.astype(np.uint8), numbers, start="fields")
    assert fields.validation_[-1]["f"] > 0.9
    assert fields.model_.scorer.interior is not None


def test_what_cannot_be_adapted_is_refused_by_name(ortho, model, tmp_path):
    labels = write_vectors(tmp_path / "roads.gpkg", [shapely.LineString([(0, 0), (400, 400)])])
    command = "train", ortho, labels, "-o", tmp_path / "m.boundreg", "--from"
    assert "no trees" in refusal(*command, "pb")
    assert "depth must stay" in refusal(*command, model, "--set", "depth=7")
    assert "preset" in refusal(*command, model, "--preset", "accurate")
    assert "neither a model file" in refusal(*command, "rivers")
    with pytest.raises(InputError, match="finds centerlines"):
        BoundaryDetector().fit(ortho, labels, start=model)
