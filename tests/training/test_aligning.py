"""Labels that are some metres off are moved onto the imagery before anything learns from them."""

import numpy as np
import pytest
import shapely
from upath import UPath

from boundreg_dask.imagery.images import open_source
from boundreg_dask.labels.labels import UNLABELLED
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.training.data.dataset import TrainingSet
from tests.support.drawing import line, paint, surface, write_raster, write_vectors
from tests.support.results import printed, succeed

QUICK = [part for one in ("stages=1", "trees=15", "samples=6000", "pairs=60", "copies=0") for part in ("--set", one)]


def off_by(roads, east, down):
    return shapely.transform(np.array(roads), lambda points: np.add(points, (east, down)))


def prepared(folder, image, labels, roads):
    """How far the stored lines are from the true ones, and the record."""
    data = TrainingSet.of([open_source(image)], labels, None, "default", {}, align=True)
    (tile,), _, record = data.prepare(UPath(folder / "work"), Workers())
    window = tile.window.scale(2)
    pixels = np.argwhere(tile.example.read("truth", window)[0] == 1) + window[:2] + 0.5
    return np.percentile(
        shapely.distance(shapely.points(pixels[:, ::-1]), shapely.MultiLineString(list(roads))), 80
    ), record


@pytest.mark.parametrize("shift", [(0, 0), (12, -9)])
def test_dark_rivers_in_one_band_are_aligned_with_no_model_and_right_ones_stay(countryside, tmp_path, shift):
    image = write_raster(tmp_path / "radar.tif", 255 - countryside.pixels[0])
    labels = write_vectors(tmp_path / "rivers.gpkg", off_by(countryside.roads, *shift))
    distance, record = prepared(tmp_path, image, labels, countryside.roads)
    assert distance < 1.2
    assert record["median"] == pytest.approx(np.hypot(*shift), abs=1.5)
    assert bool(record["arrows"]) == any(shift)


def test_a_mask_is_aligned_too(countryside, ortho, tmp_path):
    mask = surface(off_by(countryside.roads, -5, 6), countryside.pixels.shape[1:], half_width=2) > 0.5
    assert prepared(tmp_path, ortho, write_raster(tmp_path / "mask.tif", np.uint8(mask)), countryside.roads)[0] < 1.2


def test_ditches_are_not_drawn_onto_the_roads_beside_them(countryside, tmp_path):
    ditches = off_by(countryside.roads, 10, 10)
    water = surface(ditches, countryside.pixels.shape[1:], half_width=2)
    pixels = countryside.pixels * (1 - water) + np.reshape([20, 50, 120], (3, 1, 1)) * water
    image = write_raster(tmp_path / "ditches.tif", np.uint8(pixels))
    assert prepared(tmp_path, image, write_vectors(tmp_path / "ditches.gpkg", ditches), ditches)[1]["moved"] == 0


def test_the_command_aligns_unless_told_not_to_and_says_how_far(countryside, ortho, tmp_path):
    labels = write_vectors(tmp_path / "old.gpkg", off_by(countryside.roads, 6, 4))
    told = succeed("train", ortho, labels, "-o", tmp_path / "aligned.boundreg", *QUICK).stderr
    succeed("train", ortho, labels, "-o", tmp_path / "plain.boundreg", "--no-align", *QUICK)
    aligned, plain = (printed("info", tmp_path / f"{name}.boundreg")["training"] for name in ("aligned", "plain"))
    assert "The labels were off" in told and plain["alignment"] is None
    assert np.allclose(np.median([arrow[3:] for arrow in aligned["alignment"]["arrows"]], axis=0), (-6, 4), atol=1)
    assert aligned["validation"][-1]["f"] > plain["validation"][-1]["f"] + 0.1


def test_a_clear_road_that_an_old_layer_lacks_is_not_taught_as_ground(tmp_path):
    roads = [line((0, y), (500, y + 30)) for y in (60, 440)] + [line((x, 0), (x - 20, 500)) for x in (70, 440)]
    image = write_raster(tmp_path / "in.tif", paint([*roads, line((250, 75), (250, 455))], (500, 500)))
    labels = write_vectors(tmp_path / "old.gpkg", off_by(roads, 6, 5))
    (tile,), *_ = TrainingSet.of([open_source(image)], labels, None, "default", {}, align=True).prepare(
        UPath(tmp_path / "work"), Workers()
    )
    truth = tile.example.read("truth", tile.window.scale(2))[0]
    assert (truth[120:400, 246:254] == UNLABELLED).all()
    assert not truth[120:400, 120:220].any()
