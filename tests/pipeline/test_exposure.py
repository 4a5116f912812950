"""The bundled road model's result depends on the ground near a point, and not on the light or on ground far away."""

import subprocess

import numpy as np
import pytest
import shapely
from affine import Affine

from boundreg_dask import CenterlineDetector, load
from boundreg_dask.demo.scene import draw_scene
from tests.support.drawing import METRE_GRID, line, on_map, paint, surface, write_raster, write_vectors
from tests.support.results import agreement, contents, differences, read_lines, succeed

SHAPE = 520, 640


def lines_of(image, out, *options):
    succeed("run", image, "-o", out, "--outputs", "lines", *options)
    return read_lines(out).geometry


def times(pixels, *gains):
    return (pixels * np.array(gains).reshape(-1, 1, 1)).round().clip(0, 255).astype(np.uint8)


def with_glints(pixels):
    return np.where(np.random.default_rng(0).random(SHAPE) < 0.01, np.uint16(65535), pixels * np.uint16(8))


@pytest.fixture(scope="module")
def alone(ortho, countryside, tmp_path_factory):
    found = lines_of(ortho, tmp_path_factory.mktemp("alone"))
    assert agreement(found, on_map(countryside.roads)) > 0.9
    return found


@pytest.mark.parametrize(
    ("change", "least"),
    [
        pytest.param(lambda pixels: times(pixels, 1.1, 1, 0.9), 0.98, id="cast"),
        pytest.param(lambda pixels: times(pixels, 0.3), 0.97, id="dark"),
        pytest.param(lambda pixels: times(pixels, 0.45) + np.uint8(125), 0.95, id="haze"),
        pytest.param(lambda pixels: (pixels * np.linspace(0.4, 1, 640)).astype(np.uint8), 0.95, id="drift"),
        pytest.param(lambda pixels: pixels / np.float32(255), 0.99, id="reflectance"),
        pytest.param(with_glints, 0.93, id="glints"),
    ],
)
def test_other_light_gives_the_same_roads(countryside, alone, tmp_path, change, least):
    image = write_raster(tmp_path / "changed.tif", change(countryside.pixels))
    assert agreement(lines_of(image, tmp_path / "out"), alone) > least


def test_a_grey_print_scanned_in_colour_is_as_its_grey_version(countryside, tmp_path):
    grey = paint(countryside.roads, SHAPE).mean(axis=0).astype(np.uint8)
    plain = lines_of(write_raster(tmp_path / "grey.tif", grey), tmp_path / "grey")
    sepia = lines_of(write_raster(tmp_path / "sepia.tif", times(grey, 1.05, 1, 0.88)), tmp_path / "sepia")
    assert agreement(plain, on_map(countryside.roads)) > 0.9
    assert agreement(sepia, plain) > 0.97


def test_infrared_red_and_green_tagged_as_rgb_give_roads(countryside, tmp_path):
    cover, leaves = surface(countryside.roads, SHAPE), np.reshape([175, 75, 95], (3, 1, 1))
    pixels = (
        leaves
        + cover * (np.reshape([150, 165, 170], (3, 1, 1)) - leaves)
        + np.random.default_rng(0).normal(0, 4, SHAPE)
    )
    image = write_raster(tmp_path / "false.tif", pixels.astype(np.uint8), colours=["red", "green", "blue"])
    assert agreement(lines_of(image, tmp_path / "out"), on_map(countryside.roads)) > 0.9


def test_a_hazy_flight_between_two_clear_ones_is_as_alone(countryside, alone, tmp_path):
    for step in (-1, 0, 1):
        pixels = countryside.pixels[..., ::-1] if step else times(countryside.pixels, 0.45) + np.uint8(125)
        write_raster(tmp_path / f"in/{step}.tif", pixels, METRE_GRID @ Affine.translation(640 * step, 0))
    found = lines_of(tmp_path / "in", tmp_path / "out", "--mosaic")
    assert agreement(found.intersection(on_map(shapely.box(0, 0, 640, 520))), alone) > 0.9


def test_an_island_in_a_dark_sea_is_as_alone(countryside, alone, tmp_path):
    sea = np.random.default_rng(0).normal(0, 1.5, (3, 2000, 2400)) + np.reshape([12, 22, 35], (3, 1, 1))
    sea[:, 800:1320, 800:1440] = countryside.pixels
    image = write_raster(tmp_path / "sea.tif", sea.astype(np.uint8), METRE_GRID @ Affine.translation(-800, -800))
    found, island = lines_of(image, tmp_path / "whole"), on_map(shapely.box(0, 0, 640, 520))
    assert agreement(found.intersection(island), alone) > 0.93
    assert found.within(island.buffer(60)).all()
    land = write_vectors(tmp_path / "land.gpkg", [shapely.box(0, 0, 640, 520)])
    assert agreement(lines_of(image, tmp_path / "land", "--aoi", land), alone) > 0.93


def test_distant_tiles_under_a_plain_vrt_are_as_a_mosaic(countryside, tmp_path):
    tiles = [
        write_raster(
            tmp_path / f"in/{east}.tif", countryside.pixels * np.uint16(16), METRE_GRID @ Affine.translation(east, 0)
        )
        for east in (0, 9600)
    ]
    subprocess.run(["gdalbuildvrt", "-q", tmp_path / "both.vrt", *tiles], check=True)
    mosaic = lines_of(tmp_path / "in", tmp_path / "mosaic", "--mosaic")
    assert mosaic.length.sum() > 1.7 * shapely.length(countryside.roads).sum()
    assert agreement(lines_of(tmp_path / "both.vrt", tmp_path / "vrt"), mosaic) > 0.99


def test_a_white_road_through_green_fields_is_found(tmp_path):
    road, random = [line((0, 300), (700, 330))], np.random.default_rng(0)
    fields = (
        np.reshape([85, 135, 90], (3, 1, 1)) + np.kron(random.normal(0, 8, (3, 3)), np.ones((234, 234)))[:700, :700]
    )
    cover = surface(road, (700, 700))
    pixels = fields + cover * (np.reshape([225, 222, 205], (3, 1, 1)) - fields) + random.normal(0, 2, (700, 700))
    image = write_raster(tmp_path / "farm.tif", pixels.astype(np.uint8))
    assert agreement(lines_of(image, tmp_path / "out"), on_map(road)) > 0.95


def test_heights_may_be_counted_from_any_level():
    def with_heights(roads, above):
        heights = above + paint(roads, (420, 420))[2] / np.float32(20)
        return np.concatenate([paint([], (420, 420), seed=1), heights[None]], dtype=np.float32)

    taught, unseen = (draw_scene(420, 420, seed).roads for seed in (5, 6))
    small = {"stages": 1, "trees": 30, "learning_rate": 0.3, "pairs": 60, "samples": 20_000, "copies": 0}
    mask = np.uint8(surface(taught, (420, 420), half_width=2) > 0.5)
    detector = CenterlineDetector(**small, progress=False).fit(with_heights(taught, 0), mask)
    low, high = (detector.trace(detector.predict(with_heights(unseen, above))).lines["geometry"] for above in (0, 50))
    assert agreement(low, unseen) > 0.9
    assert agreement(low, high, 0.5) > 0.995


@pytest.mark.parametrize("name", ["roads", "roads-accurate"])
def test_a_bank_model_in_tiles_equals_it_whole(countryside, tmp_path, name):
    valid = np.ones(SHAPE, bool)
    valid[200:260, 150:400] = False
    image = write_raster(tmp_path / "masked.tif", countryside.pixels, mask=valid)
    succeed("run", image, "-m", name, "-o", tmp_path / "whole", "--no-tiles")
    succeed("run", image, "-m", name, "-o", tmp_path / "tiled", "--tile-size", 230)
    assert not differences(contents(tmp_path / "whole"), contents(tmp_path / "tiled"))
    whole, tiled = (load(name).predict(image, tile_size=size)["score"] for size in (None, 334))
    assert whole.equals(tiled)
