import numpy as np
import psutil
import pytest
import rasterio.shutil
from affine import Affine

from boundreg_dask import ingest, open_image
from boundreg_dask.io import mosaic, raster_file
from boundreg_dask.tiling.windows import Window
from tests.support.drawing import METRE_GRID, write_raster
from tests.support.results import contents, differences, read_raster, refusal, succeed


def write_parts(pixels, folder, side, overlap=0, collar=0, skip=()):
    whole = Window.of_shape(pixels.shape)
    for index, tile in enumerate(whole.tiles(side)):
        window = tile.grow(overlap).clip(whole)
        part = np.zeros_like(pixels)
        inner = tile.grow(overlap - collar).clip(whole)
        part[(..., *inner.slices)] = pixels[(..., *inner.slices)]
        if index not in skip:
            corner = METRE_GRID @ Affine.translation(window.left, window.top)
            write_raster(folder / f"{index}.tif", part[(..., *window.slices)], corner, nodata=0)
    return folder


def test_files_with_overlaps_and_collars_make_one_seamless_scene(countryside, ortho, model, tmp_path, monkeypatch):
    succeed("run", ortho, "-m", model, "-o", tmp_path / "one")
    folder = write_parts(countryside.pixels, tmp_path / "parts", 60, overlap=9, collar=5)
    real, counts = raster_file.RasterFile.read_from, []

    def watched(*arguments):
        counts.append(len({file.path for file in psutil.Process().open_files() if "parts" in file.path}))
        return real(*arguments)

    monkeypatch.setattr(raster_file.RasterFile, "read_from", watched)
    succeed("run", folder, "--mosaic", "-m", model, "-o", tmp_path / "many", "--tile-size", 400, "--workers", 2)
    assert not differences(contents(tmp_path / "one"), contents(tmp_path / "many"))
    assert 1 <= max(counts) <= 2


def test_gaps_are_masked(countryside, model, tmp_path):
    succeed(
        "run",
        write_parts(countryside.pixels, tmp_path / "parts", 200, skip=[5]),
        "--mosaic",
        "-m",
        model,
        "-o",
        tmp_path / "out",
    )
    masked = np.ma.getmaskarray(read_raster(tmp_path / "out/score.tif"))
    assert masked[200:400, 200:400].all()
    assert masked.sum() == 200 * 200


def test_a_file_of_another_pixel_size_lands_in_its_place(countryside, tmp_path):
    folder = write_parts(countryside.pixels, tmp_path, 200, skip=[5])
    fine = countryside.pixels[:, 200:400, 200:400].repeat(2, 1).repeat(2, 2)
    write_raster(
        folder / "fine.tif", fine[:, ::-1], METRE_GRID @ Affine.translation(200, 400) @ Affine.scale(0.5, -0.5)
    )
    assert np.array_equal(open_image(folder, mosaic=True, chunks=256), countryside.pixels)


@pytest.mark.parametrize(
    ("change", "named"), [({"crs": "EPSG:32619"}, "CRS"), ({"transform": None, "crs": None}, "no position")]
)
def test_files_that_cannot_join_are_named(countryside, model, tmp_path, change, named):
    write_raster(write_parts(countryside.pixels, tmp_path, 400) / "odd.tif", countryside.pixels, **change)
    message = refusal("run", tmp_path, "--mosaic", "-m", model, "-o", tmp_path / "out")
    assert "odd.tif" in message
    assert named in message


@pytest.mark.parametrize("named", ["views/first.vrt", "views"])
def test_a_vrt_that_is_asked_for_joins_the_mosaic(countryside, tmp_path, monkeypatch, named):
    monkeypatch.chdir(tmp_path)
    first = (write_parts(countryside.pixels, tmp_path / "parts", 400) / "0.tif").rename(tmp_path / "first.tif")
    (tmp_path / "views").mkdir()
    rasterio.shutil.copy(first, tmp_path / "views/first.vrt", "VRT")
    assert np.array_equal(open_image([named, "parts"], mosaic=True), countryside.pixels)


def test_ingesting_skips_the_ground_between_files(countryside, tmp_path, monkeypatch):
    for corner in (0, 10_000):
        write_raster(tmp_path / f"in/{corner}.tif", countryside.pixels, METRE_GRID @ Affine.translation(corner, corner))
    real, windows = mosaic.Mosaic.read, []
    monkeypatch.setattr(mosaic.Mosaic, "read", lambda *arguments: windows.append(arguments[1]) or real(*arguments))
    ingest(open_image(tmp_path / "in", mosaic=True), tmp_path / "in.zarr")
    assert len(windows) == 1 + 4
    stored = open_image(tmp_path / "in.zarr")
    assert np.array_equal(stored[:, 10_000:, 10_000:], countryside.pixels)
    assert not stored["valid"][5000, 5000]
