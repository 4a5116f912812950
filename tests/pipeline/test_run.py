import shutil
import subprocess
import sys

import numpy as np
import pytest
import rasterio
import shapely
import xarray
from affine import Affine
from scipy import ndimage

from boundreg_dask.storage.cog import needs_bigtiff
from tests.support.drawing import EAST, METRE_GRID, NORTH, UTM, line, on_map, paint, write_raster, write_vectors
from tests.support.results import agreement, contents, differences, printed, read_lines, read_raster, refusal, succeed

FIVE = ["lines.gpkg", "report.html", "ridges.tif", "score.tif", "scores.zarr"]


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture(scope="module")
def whole(ortho, model, tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    result = succeed("run", ortho, "--tiles", "-m", model, "-o", out)
    assert not result.stdout
    assert "left" in result.stderr
    return out


def test_a_run_writes_five_results_that_find_the_roads(whole, countryside):
    assert names(whole) == FIVE
    lines = read_lines(whole)
    assert lines.crs == UTM
    assert agreement(lines.geometry, on_map(countryside.roads)) > 0.95
    assert lines["length"].to_numpy() == pytest.approx(lines.length, rel=0.002, abs=0.01)
    assert lines["confidence"].between(0.1, 1).all()


@pytest.mark.parametrize("name", ["score.tif", "ridges.tif"])
def test_rasters_are_byte_cogs_on_the_inputs_grid(whole, name):
    with rasterio.open(whole / name) as file:
        assert (file.shape, file.transform, file.crs, file.dtypes) == ((520, 640), METRE_GRID, UTM, ("uint8",))
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"


def test_ridges_are_the_score_on_a_thin_crest(whole):
    score, ridges = read_raster(whole / "score.tif"), read_raster(whole / "ridges.tif")
    assert np.array_equal(ridges[ridges > 0], score[ridges > 0])
    assert ndimage.binary_erosion(ridges > 0, np.ones((2, 2))).sum() < 5
    assert (ridges > 0).sum() == pytest.approx(read_lines(whole)["length"].sum(), rel=0.15)


@pytest.mark.filterwarnings("error")
def test_xarray_finds_the_stores_coordinates_and_crs(whole):
    score = xarray.open_zarr(whole / "scores.zarr", decode_coords="all")["score"]
    assert score.dims == ("radius", "y", "x")
    assert score.rio.crs == UTM
    assert (score.x[0], score.y[1]) == (EAST + 1, NORTH - 3)
    assert 0.6 < score.max() <= 1


def test_a_folder_gives_a_folder_for_each_image(ortho, whole, model, tmp_path):
    write_raster(tmp_path / "in/grass.tif", paint([], (40, 40)))
    (tmp_path / "in/a b.c.tif").write_bytes(ortho.read_bytes())
    (tmp_path / "in/._grass.tif").write_bytes(b"litter")
    succeed("run", tmp_path / "in", "-m", model, "-o", tmp_path / "out")
    assert names(tmp_path / "out") == ["a b.c", "grass", "report.html"]
    assert not differences(contents(whole), contents(tmp_path / "out/a b.c"))


@pytest.mark.parametrize("place", [{}, {"crs": None, "transform": None}])
def test_no_roads_is_a_success_with_empty_layers(model, tmp_path, place):
    image = write_raster(tmp_path / "in.tif", np.full((3, 64, 64), 128, np.uint8), **place)
    succeed("run", image, "-m", model, "-o", tmp_path / "out")
    assert names(tmp_path / "out") == FIVE
    assert list(read_lines(tmp_path / "out").columns) == [
        "line",
        "from_node",
        "to_node",
        "length",
        "confidence",
        "bridged",
        "geometry",
    ]
    assert read_lines(tmp_path / "out").empty
    assert read_lines(tmp_path / "out", "nodes").empty


def test_vertices_map_through_the_transform_and_the_tile_offset(model, tmp_path):
    image = write_raster(
        tmp_path / "in.tif",
        paint([line((east, 0), (east, 256)) for east in (62, 200)], (512, 512), 0.5, noise=0),
        METRE_GRID @ Affine.scale(0.5),
    )
    succeed("run", image, "-m", model, "-o", tmp_path / "out", "--tile-size", 256)
    # The lattice of 4 m pulls a line a little, and these two lie so that it pulls them opposite ways.
    errors = np.sort(read_lines(tmp_path / "out").centroid.x) - EAST - [62, 200]
    assert np.abs(errors).max() < 0.35
    assert errors.mean() == pytest.approx(0, abs=0.1)


def test_a_crossroads_on_the_corner_of_four_tiles_is_one_node(model, tmp_path):
    image = write_raster(
        tmp_path / "in.tif", paint([line((0, 128), (256, 128)), line((128, 0), (128, 256))], (256, 256))
    )
    succeed("run", image, "-m", model, "-o", tmp_path / "out", "--tile-size", 128)
    assert sorted(read_lines(tmp_path / "out", "nodes")["degree"]) == [1, 1, 1, 1, 4]
    assert len(read_lines(tmp_path / "out")) == 4


def test_bounds_give_that_part_of_the_whole(ortho, whole, model, tmp_path):
    bounds = EAST + 101, NORTH - 400, EAST + 500, NORTH - 51
    succeed("run", ortho, "-m", model, "-o", tmp_path, "--bounds", *bounds)
    with rasterio.open(tmp_path / "score.tif") as file:
        assert tuple(file.bounds) == bounds
        assert np.array_equal(file.read(1), read_raster(whole / "score.tif")[51:400, 101:500])
    lines = read_lines(tmp_path)
    assert lines.within(shapely.box(*bounds).buffer(1)).all()
    assert agreement(lines.geometry, read_lines(whole).clip_by_rect(*bounds), 1) > 0.97


def test_an_aoi_in_another_crs_limits_every_result(ortho, whole, model, tmp_path):
    triangle = shapely.Polygon([(50, 50), (600, 80), (200, 480)])
    succeed(
        "run",
        ortho,
        "-m",
        model,
        "-o",
        tmp_path / "out",
        "--aoi",
        write_vectors(tmp_path / "aoi.geojson", [triangle], 4326),
    )
    assert read_raster(tmp_path / "out/score.tif").count() == pytest.approx(triangle.area, rel=0.002)
    lines = read_lines(tmp_path / "out")
    assert lines.within(on_map(triangle).buffer(1)).all()
    assert agreement(lines.geometry, read_lines(whole).intersection(on_map(triangle))) > 0.95


def test_outputs_and_out_res_keep_results_small(ortho, whole, model, tmp_path):
    succeed("run", ortho, "-m", model, "-o", tmp_path, "--outputs", "score", "--out-res", 4)
    assert names(tmp_path) == ["score.tif"]
    with rasterio.open(tmp_path / "score.tif") as file:
        assert file.transform == METRE_GRID @ Affine.scale(4)
        assert np.abs(file.read(1) - read_raster(whole / "score.tif").reshape(130, 4, 160, 4).mean((1, 3))).mean() < 1


def test_each_stage_is_stored_on_request(ortho, model, tmp_path):
    succeed("run", ortho, "-m", model, "-o", tmp_path, "--outputs", "stages", "--tile-size", 400)
    stored = xarray.open_zarr(tmp_path / "scores.zarr")
    assert np.array_equal(stored["stages"][2], stored["score"])
    assert not np.array_equal(stored["stages"][0], stored["score"])


def test_blocks_under_a_vrt_equal_single_files(countryside, model, tmp_path, monkeypatch):
    monkeypatch.setattr("boundreg_dask.pipeline.raster_export.BLOCK", 256)
    monkeypatch.setattr("boundreg_dask.pipeline.raster_export.FILE_BLOCKS", 2)
    image = write_raster(tmp_path / "in.tif", countryside.pixels, mask=np.tile(np.arange(640) < 400, (520, 1)))
    succeed("run", image, "-m", model, "-o", tmp_path / "one")
    succeed("run", image, "-m", model, "-o", tmp_path / "many", "--blocks")
    assert names(tmp_path / "many/score.blocks") == ["0_0.tif", "512_0.tif"]
    assert not differences(contents(tmp_path / "one"), contents(tmp_path / "many", ".vrt"))
    assert printed("info", tmp_path / "many")["lines"]["count"] == len(read_lines(tmp_path / "one"))


def test_bigtiff_is_chosen_from_the_uncompressed_size():
    assert needs_bigtiff((40_000, 40_000), itemsize=4)
    assert not needs_bigtiff((40_000, 40_000))


def test_info_describes_images_models_and_results(ortho, whole, model):
    image = printed("info", ortho, "-m", model, "--tile-size", 256)
    assert (image["width"], image["crs"], image["bands"], image["plan"]["tiles"]) == (
        640,
        UTM,
        ["red", "green", "blue"],
        9,
    )
    assert min(image["plan"][need] for need in ("seconds", "disk_mb", "memory_per_thread_mb")) > 0
    assert printed("info", whole)["model"]["digest"] == printed("info", model)["digest"]
    assert "Mnih" in printed("info", "roads")["origin"]


def test_running_does_without_lightgbm_and_help_without_numpy(ortho, model, tmp_path):
    for arguments, unwanted in (
        (["--help"], "numpy"),
        (["run", str(ortho), "-m", str(model), "-o", str(tmp_path)], "lightgbm"),
    ):
        script = (
            f"import sys; from boundreg_dask.cli.main import main; main({arguments}, standalone_mode=False); "
            f"print({unwanted!r} in sys.modules)"
        )
        assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("False\n")


def test_a_store_with_other_chunks_is_never_written_into(ortho, whole, model, tmp_path):
    xarray.Dataset({"score": (("y", "x"), np.ones((260, 320)))}).chunk(64).to_zarr(
        tmp_path / "scores.zarr", consolidated=False
    )
    command = "run", ortho, "-m", model, "-o", tmp_path, "--tile-size", 100, "--workers", 4
    assert "not a result" in refusal(*command, "--overwrite")
    shutil.rmtree(tmp_path / "scores.zarr")
    succeed(*command)
    assert not differences(contents(whole), contents(tmp_path))
    stored = xarray.open_zarr(tmp_path / "scores.zarr")["score"][0]
    assert stored.chunks[0][0] == 50
    exported = read_raster(tmp_path / "score.tif").reshape(260, 2, 320, 2).mean((1, 3)) / 255
    assert np.abs(exported - ndimage.gaussian_filter(stored, 0.95)).max() < 0.02
