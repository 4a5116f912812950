import errno

import numpy as np
import pytest
import shapely
from affine import Affine

from boundreg_dask import BoundaryDetector, load
from boundreg_dask.demo.scene import draw_scene
from boundreg_dask.training.autocontext import trainer
from tests.support.drawing import METRE_GRID, line, on_map, paint, surface, write_raster, write_vectors
from tests.support.results import agreement, invoke, printed, read_lines, refusal, succeed

SMALL = [
    f"--set={one}"
    for one in ("stages=2", "trees=30", "learning_rate=0.3", "points=25", "pairs=60", "samples=20000", "copies=1")
] + ["--no-align"]
TAUGHT, UNSEEN = (draw_scene(420, 420, seed).roads for seed in (5, 6))


def f_after_training(tmp_path, draw, taught_pixel=1.0, unseen_pixel=1.0):
    """Train on one drawing and score on another."""
    for name, roads, pixel in (("taught", TAUGHT, taught_pixel), ("unseen", UNSEEN, unseen_pixel)):
        write_raster(
            tmp_path / f"{name}.tif", draw(roads, (round(420 / pixel),) * 2, pixel), METRE_GRID @ Affine.scale(pixel)
        )
    said = succeed(
        "train",
        tmp_path / "taught.tif",
        write_vectors(tmp_path / "roads.shp", TAUGHT, 4326),
        "-o",
        tmp_path / "m.boundreg",
        *SMALL,
    )
    assert "Stage 2/2: F" in said.stderr
    succeed("run", tmp_path / "unseen.tif", "-m", tmp_path / "m.boundreg", "-o", tmp_path / "out")
    return agreement(read_lines(tmp_path / "out").geometry, on_map(UNSEEN))


def test_a_model_trained_at_half_a_metre_runs_on_finer_imagery(tmp_path):
    assert f_after_training(tmp_path, paint, 0.5, 0.125) > 0.95
    assert sorted(path.name for path in tmp_path.glob("*m.*")) == ["m.boundreg", "m.misses.gpkg", "m.report.html"]


def test_twelve_bit_imagery_trains(tmp_path):
    assert f_after_training(tmp_path, lambda *where: paint(*where) * np.uint16(16)) > 0.95
    assert printed("info", tmp_path / "m.boundreg")["radiometry"] == {"light_bands": 3}


@pytest.mark.parametrize(("bands", "shown"), [(1, 0), (2, 1), (4, 3), (9, 7)])
def test_roads_that_show_in_only_one_band_are_learned(tmp_path, bands, shown):
    def draw(roads, shape, _):
        pixels = np.resize(draw_scene(*shape, seed=len(roads) + 50).pixels, (bands, *shape))  # other roads, as decoys
        pixels[shown] = paint(roads, shape)[2]
        return pixels

    assert f_after_training(tmp_path, draw) > 0.9


def test_one_label_file_serves_many_images_and_folders_pair_by_name(countryside, tmp_path):
    mask = np.uint8(surface(countryside.roads, (520, 640), half_width=2) > 0.5)
    for name, left in (("west", 0), ("east", 320)):
        write_raster(
            tmp_path / f"images/{name}.tif",
            countryside.pixels[..., left : left + 320],
            METRE_GRID @ Affine.translation(left, 0),
        )
        write_raster(tmp_path / f"masks/{name}.png", mask[:, left : left + 320], None, None)
    write_raster(tmp_path / "images/far.tif", paint([], (50, 50)), METRE_GRID @ Affine.translation(9000, 0))
    for labels in (write_vectors(tmp_path / "roads.gpkg", countryside.roads), tmp_path / "masks"):
        assert (
            "1 of 3 images"
            in succeed(
                "train", tmp_path / "images", labels, "-o", tmp_path / "m.boundreg", "--overwrite", *SMALL
            ).stderr
        )
        assert printed("info", tmp_path / "m.boundreg")["training"]["images"] == 2
        succeed("run", tmp_path / "images", "-m", tmp_path / "m.boundreg", "-o", tmp_path / "out", "--overwrite")
        assert printed("evaluate", tmp_path / "out", labels)["centerline"] > 0.93


def test_boundaries_are_learned_from_region_numbers():
    def patchwork(seed):
        random = np.random.default_rng(seed)
        sites = random.random((14, 2)) * 400
        numbers = np.linalg.norm(np.stack(np.mgrid[:400, :400][::-1], -1)[..., None, :] + 0.5 - sites, axis=-1).argmin(
            -1
        )
        pixels = np.moveaxis(random.uniform(30, 220, (14, 3))[numbers], -1, 0) + random.normal(0, 4, (400, 400))
        return (
            pixels.astype(np.uint8),
            numbers,
            shapely.voronoi_polygons(
                shapely.multipoints(sites), extend_to=shapely.box(0, 0, 400, 400), only_edges=True
            ),
        )

    detector = BoundaryDetector(stages=2, trees=30, learning_rate=0.3, points=25, samples=20_000, copies=1).fit(
        *patchwork(0)[:2]
    )
    pixels, _, edges = patchwork(1)
    assert (
        agreement(
            detector.trace(detector.predict(pixels)).to_geopandas().geometry, [edges & shapely.box(0, 0, 400, 400)]
        )
        > 0.9
    )


def test_a_rerun_goes_on_from_the_last_stage_and_gives_the_same_model(ortho, countryside, tmp_path, monkeypatch):
    labels = write_vectors(tmp_path / "roads.gpkg", countryside.roads)
    succeed("train", ortho, labels, "-o", tmp_path / "clean.boundreg", *SMALL, "--workers", 1)
    real, fits = trainer.fit_problem, []

    def second_fails(*arguments):
        fits.append(arguments[-2])
        if len(fits) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments)

    monkeypatch.setattr(trainer, "fit_problem", second_fails)
    command = (
        "train",
        ortho,
        labels,
        "-o",
        tmp_path / "m.boundreg",
        *SMALL,
        "--work-dir",
        tmp_path / "work",
        "--workers",
        1,
    )
    assert invoke(*command).exit_code == 2
    assert not (tmp_path / "m.boundreg").exists()
    succeed(*command)
    assert fits == ["stage 1/2", "stage 2/2", "stage 2/2"]
    assert (tmp_path / "m.boundreg").read_bytes() == (tmp_path / "clean.boundreg").read_bytes()
    assert load(tmp_path / "m.boundreg").threshold_ == load(tmp_path / "m.boundreg").validation_[-1]["threshold"]
    assert any(tmp_path.glob("work/*/0.zarr/stage0_radius0_copy1/c"))
    succeed(*command, "--set", "seed=1", "--overwrite")
    assert len(fits) == 5


def test_one_straight_road_is_enough(tmp_path):
    road = [line((0, 100), (200, 100))]
    image = write_raster(tmp_path / "in.tif", paint(road, (200, 200)))
    succeed("train", image, write_vectors(tmp_path / "a.gpkg", road), "-o", tmp_path / "m.boundreg")
    assert load(tmp_path / "m.boundreg").validation_[-1]["f"] > 0.95


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--set", "tres=3"], "trees"),
        (["--set", "trees"], "no value"),
        (["--set", "points=9"], "25, 41"),
        (["--preset", "x"], "accurate"),
        ([], "marks no line"),
        (["--where", "a=1"], "vector labels"),
    ],
)
def test_what_cannot_be_trained_is_explained(ortho, tmp_path, options, named):
    empty = write_raster(tmp_path / "mask.tif", np.zeros((520, 640), np.uint8))
    assert named in refusal("train", ortho, empty, "-o", tmp_path / "m.boundreg", *options)
