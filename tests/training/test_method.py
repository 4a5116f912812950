"""Each part of Sironi et al., on drawn scenes, through the command."""

import geopandas
import numpy as np
import pytest
import rasterio.features
import scipy.io
import shapely
import xarray
from scipy import ndimage
from skimage.segmentation import find_boundaries

from boundreg_dask import CenterlineDetector, load
from boundreg_dask.demo.scene import draw_scene
from tests.support.drawing import line, on_map, paint, surface, write_raster, write_vectors
from tests.support.results import agreement, contents, differences, printed, read_lines, read_raster, refusal, succeed

QUICK = {"stages": 2, "trees": 40, "learning_rate": 0.3, "samples": 20_000}
SMALL = QUICK | {"points": 25, "pairs": 60, "copies": 0}
PAPER = QUICK | {"filters": 24, "context_filters": 4, "probes": 120, "refresh": 20}


def train(image, labels, folder, settings, *options):
    succeed(
        "train",
        image,
        labels,
        "-o",
        folder / "m.boundreg",
        "--no-align",
        *options,
        *(f"--set={name}={value}" for name, value in settings.items()),
    )
    return folder / "m.boundreg"


def run_tiled_and_not(image, model, folder, tile_size=170):
    """Returns the results, once they are known not to depend on the tiling."""
    succeed("run", image, "-m", model, "-o", folder / "whole", "--no-tiles")
    succeed("run", image, "-m", model, "-o", folder / "tiled", "--tile-size", tile_size)
    assert not differences(contents(folder / "whole"), contents(folder / "tiled"))
    return folder / "tiled"


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("paper", PAPER),
        (
            "paper",
            PAPER
            | {
                "luv": False,
                "filters": 12,
                "steered": True,
                "points": 25,
                "folds": True,
                "planes": "basic,learned",
                "pairs": 20,
            },
        ),
        ("accurate", SMALL),
        ("default", SMALL | {"steered": False, "planes": "basic,edges"}),
        *(("default", SMALL | {"loss": loss}) for loss in ("l1", "exponential", "logistic")),
    ],
    ids=["paper", "mixed", "accurate", "unsteered", "l1", "exponential", "logistic"],
)
def test_every_preset_and_loss_learns_roads_and_tiles_exactly(ortho, countryside, tmp_path, preset, settings):
    model = train(
        ortho, write_vectors(tmp_path / "roads.gpkg", countryside.roads), tmp_path, settings, "--preset", preset
    )
    unseen = draw_scene(333, 401, seed=9)
    out = run_tiled_and_not(write_raster(tmp_path / "unseen.tif", unseen.pixels), model, tmp_path)
    assert preset != "paper" or load(model).model_.scorer.planes.luv == settings.get("luv", True)
    assert agreement(read_lines(out).geometry, on_map(unseen.roads)) > 0.8
    assert printed("evaluate", out, write_vectors(tmp_path / "unseen.gpkg", unseen.roads))["ridges"]["f"] > 0.8


def test_the_paper_preset_spends_all_its_filters_on_the_one_band_of_grey_imagery(countryside):
    mask = np.uint8(surface(countryside.roads, (520, 640), half_width=2) > 0.5)
    few = PAPER | {"stages": 1, "filters": 8, "samples": 5000}
    detector = CenterlineDetector(preset="paper", **few).fit(paint(countryside.roads, (520, 640))[2], mask)
    assert [len(bank.mix) for bank in detector.model_.scorer.planes.banks] == [8]
    assert detector.validation_[-1]["f"] > 0.9


def wide_roads(seed, side=640):
    """Roads of radius 5 to 14 among blobs and short bars of the same grey."""
    random = np.random.default_rng(seed)
    places = np.linspace(50, side - 50, 5)
    roads = [line((0, at + random.uniform(-25, 25)), (side, at + random.uniform(-25, 25))) for at in places]
    roads += [line((at + random.uniform(-40, 40), 0), (at + random.uniform(-40, 40), side)) for at in places]
    radii = random.permutation(np.arange(5, 15))
    cover = np.max(
        [surface([road], (side, side), half_width=radius) for road, radius in zip(roads, radii, strict=True)], axis=0
    )
    clutter = [line(start, start + random.uniform(-12, 12, 2)) for start in random.random((90, 2)) * side]
    shown = np.maximum(cover, 0.8 * surface(clutter, (side, side), half_width=5))
    pixels = paint([], (side, side), noise=8, seed=seed) + np.multiply.outer([64, 40, 86], shown)
    pixels *= 1 + 2 * ndimage.gaussian_filter(random.normal(size=(side, side)), 6)
    return pixels.clip(0, 255).astype(np.uint8), np.uint8(cover > 0.5), roads, radii


@pytest.mark.parametrize("way", ["masks", "width field, not combined", "paper"])
def test_two_trained_radii_give_all_from_5_to_14(tmp_path, way):
    pixels, mask, roads, radii = wide_roads(0)
    labels, options = write_raster(tmp_path / "mask.tif", mask), ["--radii", "6,8"]
    settings = (PAPER if way == "paper" else SMALL) | {"trees": 60, "samples": 40_000, "radius_range": "5,14"}
    if way.startswith("width"):
        labels, settings = (
            write_vectors(tmp_path / "roads.gpkg", roads, width=2.0 * radii),
            settings | {"combine": False},
        )
        options += ["--width-field", "width"]
    model = train(
        write_raster(tmp_path / "taught.tif", pixels),
        labels,
        tmp_path,
        settings,
        *options,
        *["--preset", "paper"] * (way == "paper"),
    )

    pixels, mask, roads, radii = wide_roads(1)
    image = write_raster(tmp_path / "unseen.tif", pixels[:, :601, :599])
    out = run_tiled_and_not(image, model, tmp_path, 330)
    radius = read_raster(out / "radius.tif").data
    nearest = shapely.distance(shapely.points(np.argwhere(radius)[:, ::-1] + 0.5)[:, None], roads).argmin(axis=1)
    error = np.median(np.abs(radius[radius > 0] - radii[nearest]))
    print(f"{way}: median radius error {error:.2f}")
    assert error <= 1
    assert np.array_equal(radius > 0, read_raster(out / "ridges.tif") > 0)
    found, true = read_raster(out / "mask.tif") > 0, mask[:601, :599] > 0
    iou = (found & true).sum() / (found | true).sum()
    assert iou > 0.7
    assert load(model).validation_[-1]["mask_iou"] == pytest.approx(iou, abs=0.15)
    lines = read_lines(out).query("length > 50")
    own = shapely.distance(lines.interpolate(0.5, normalized=True).to_numpy()[:, None], on_map(roads)).argmin(axis=1)
    assert np.median(np.abs(lines["width"] - 2 * radii[own])) <= 2
    stored = xarray.open_zarr(out / "scores.zarr")
    assert stored["radius"].to_numpy().tolist() == [5, 6, 7, 8, 9, 10, 12, 14]
    detector = load(model)
    assert np.allclose(detector.predict(image)["score"], stored["score"])
    assert detector.trace(stored).to_geopandas()["width"].equals(read_lines(out)["width"])


def test_radii_need_widths(ortho, countryside, model, tmp_path):
    assert "--width-field" in refusal(
        "train", ortho, write_vectors(tmp_path / "a.gpkg", countryside.roads), "-o", tmp_path / "m", "--radii", 6
    )
    assert "This model gives" in refusal("run", ortho, "-m", model, "-o", tmp_path / "out", "--outputs", "radius")


def patchwork(seed, side=480, count=16):
    """Smooth fields, and rough woods that are class 0. The first field lies on the middle."""
    random = np.random.default_rng(seed)
    lattice = (np.argwhere(np.ones((4, 4))) + 0.5) * side / 4 + random.uniform(-25, 25, (count, 2))
    sites = np.vstack([[side / 2] * 2, lattice[np.abs(lattice - side / 2).max(axis=1) > side / 4]])
    cells = shapely.get_parts(
        shapely.voronoi_polygons(shapely.multipoints(sites), extend_to=shapely.box(0, 0, side, side), ordered=True)
    )
    cells = shapely.intersection(cells, shapely.box(0, 0, side, side))
    numbers = rasterio.features.rasterize(zip(cells, range(1, 99), strict=False), (side, side), dtype="uint8")
    woods = np.isin(numbers, [3, 8, 12])
    pixels = np.moveaxis(random.uniform(60, 220, (count + 2, 3))[numbers], -1, 0) + random.normal(0, 3, (side, side))
    pixels[:, woods] = 50 + 60 * ndimage.gaussian_filter(random.normal(size=(side, side)), 1)[woods]
    return pixels.clip(0, 255).astype(np.uint8), numbers * ~woods, np.delete(cells, [2, 7, 11])


@pytest.mark.parametrize("labelled_as", ["numbers", "polygons"])
def test_fields_are_whole_polygons_across_tiles_and_woods_are_dropped(tmp_path, monkeypatch, labelled_as):
    monkeypatch.setattr("boundreg_dask.pipeline.scene_scores.BLOCK", 240)
    monkeypatch.setattr("boundreg_dask.pipeline.shards.SIDE", 240)
    pixels, numbers, fields = patchwork(0)
    labels = (
        write_raster(tmp_path / "numbers.tif", numbers)
        if labelled_as == "numbers"
        else write_vectors(tmp_path / "a.gpkg", fields)
    )
    model = train(
        write_raster(tmp_path / "taught.tif", pixels), labels, tmp_path, SMALL | {"copies": 3}, "--task", "boundaries"
    )
    pixels, _, fields = patchwork(1)
    out = run_tiled_and_not(write_raster(tmp_path / "unseen.tif", pixels[:, :479]), model, tmp_path, 240)
    regions, fields = geopandas.read_file(out / "regions.gpkg"), on_map(fields)
    shared = shapely.area(shapely.intersection(fields[:, None], regions.geometry.to_numpy()))
    iou = (shared / (shapely.area(fields)[:, None] + regions.area.to_numpy() - shared)).max(axis=1)
    assert iou[0] > 0.98  # on the corner of four tiles and of four blocks
    assert iou.min() > 0.95
    assert len(regions) == len(fields)
    assert shared.sum() > 0.995 * regions.area.sum()
    assert regions.is_valid.all()
    assert regions.union_all().area == pytest.approx(regions.area.sum())
    assert regions["area"].to_numpy() == pytest.approx(regions.area, rel=0.002)
    assert regions["confidence"].between(0.1, 1).all()


@pytest.mark.parametrize(
    ("preset", "settings"), [("default", SMALL | {"depth": 5}), ("paper", PAPER)], ids=["default", "paper"]
)
def test_photographs_labelled_by_several_people(tmp_path, preset, settings):
    for name, seed in (("taught", 0), ("unseen", 1)):
        pixels, numbers, _ = patchwork(seed, 241)
        write_raster(tmp_path / f"{name}.png", pixels, None, None)
        people = [{"Boundaries": np.roll(find_boundaries(numbers, mode="inner"), shift, axis=0)} for shift in (0, 1, 0)]
        scipy.io.savemat(tmp_path / f"{name}.mat", {"groundTruth": np.array([people], object)})
    model = train(
        tmp_path / "taught.png", tmp_path / "taught.mat", tmp_path, settings, "--task", "boundaries", "--preset", preset
    )
    out = run_tiled_and_not(tmp_path / "unseen.png", model, tmp_path, 100)
    assert xarray.open_zarr(out / "scores.zarr")["score"].shape == (1, 241, 241)
    assert printed("evaluate", out, tmp_path / "unseen.mat", "--metric", "bsds", "--thresholds", 9)["ods"] > 0.6
