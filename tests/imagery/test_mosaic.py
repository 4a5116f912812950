import shutil

import numpy as np
import psutil
import pytest
import rasterio.shutil
import rasterio.warp
from affine import Affine

from boundreg_dask import ingest, open_image
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery import mosaic
from boundreg_dask.imagery.files import raster_file
from boundreg_dask.imagery.images import open_sources
from tests.support.drawing import METRE_GRID, UTM, write_raster
from tests.support.results import agreement, contents, differences, read_lines, read_raster, refusal, succeed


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
    ("change", "named"), [({"crs": None}, "CRS (none; EPSG:32618)"), ({"transform": None, "crs": None}, "no position")]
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


def test_a_folder_gives_all_its_ground_and_names_what_it_leaves_out(countryside, clean, tmp_path, caplog):
    folder = write_parts(countryside.pixels, tmp_path, 400)
    rasterio.shutil.copy(folder / "0.tif", folder / "0.img", "HFA")
    (folder / "0.tif").unlink()
    rasterio.shutil.copy(folder / "1.tif", folder / "view.vrt", "VRT")
    (folder / "west.ecw").write_bytes(b"?")
    (folder / "more").mkdir()
    shutil.copytree(clean, folder, dirs_exist_ok=True)
    assert np.array_equal(open_image(folder, mosaic=True), countryside.pixels)
    for name in ("score.tif", "ridges.tif", "scores.zarr", "west.ecw", "more", "view.vrt"):
        assert name in caplog.text


@pytest.mark.parametrize("overviews", [1, 5])
def test_finer_pixels_win_and_what_they_hide_is_named(countryside, tmp_path, overviews):
    write_parts(countryside.pixels, tmp_path, 400)
    for number in range(overviews):
        write_raster(
            tmp_path / f"overview{number}.tif", countryside.pixels[:, ::10, ::10], METRE_GRID @ Affine.scale(10)
        )
    assert np.array_equal(open_image(tmp_path, mosaic=True), countryside.pixels)
    assert "masked: overview0.tif" in open_sources(tmp_path, mosaic=True)[0].notes[-1]


def test_a_finer_file_is_averaged(countryside, tmp_path):
    write_parts(countryside.pixels, tmp_path, 200, skip=[5])
    stripes = np.broadcast_to(np.uint8([40, 200] * 200), (3, 400, 400))
    write_raster(tmp_path / "fine.tif", stripes, METRE_GRID @ Affine.translation(200, 200) @ Affine.scale(0.5))
    assert (open_image(tmp_path, mosaic=True)[:, 200:400, 200:400] == 120).all()


def test_a_vertical_datum_makes_no_difference(countryside, tmp_path):
    write_raster(tmp_path / "a.tif", countryside.pixels[..., :300], crs="EPSG:26986")
    write_raster(
        tmp_path / "b.tif", countryside.pixels[..., 300:], METRE_GRID @ Affine.translation(300, 0), "EPSG:26986+5703"
    )
    assert np.array_equal(open_image(tmp_path, mosaic=True), countryside.pixels)


def test_halves_in_two_utm_zones_make_one_scene(countryside, model, clean, tmp_path):
    write_raster(tmp_path / "in/west.tif", countryside.pixels[..., :400])
    east, transform = rasterio.warp.reproject(
        countryside.pixels[..., 380:],
        src_transform=METRE_GRID @ Affine.translation(380, 0),
        src_crs=UTM,
        dst_crs="EPSG:32619",
        resampling=rasterio.enums.Resampling.cubic,
    )
    write_raster(tmp_path / "in/east.tif", east, transform, "EPSG:32619")
    succeed("run", tmp_path / "in", "--mosaic", "-m", model, "-o", tmp_path / "out")
    assert agreement(read_lines(tmp_path / "out").geometry, read_lines(clean).geometry, 1.5) > 0.95
    whole, tiled = (open_image(tmp_path / "in", mosaic=True, chunks=side).compute() for side in (2048, 300))
    assert whole.equals(tiled)


@pytest.mark.parametrize(
    ("names", "mosaic"),
    [
        (["red", "green", "blue"], True),
        (["T18_20200101_B04_10m", "T18_20200101_B03_10m", "T18_20200101_B02_10m"], False),
        (["ortho_b1", "ortho_b2", "ortho_b3"], True),
        (["ortho_1", "ortho_2", "ortho_3"], True),
    ],
)
def test_a_file_for_each_band_is_one_image(countryside, tmp_path, names, mosaic):
    for name, band in zip(names, countryside.pixels, strict=True):
        write_raster(tmp_path / f"{name}.tif", band)
    assert np.array_equal(open_image(tmp_path, mosaic=mosaic).sel(band=["red", "green", "blue"]), countryside.pixels)


def test_sentinel_scenes_are_stacked_and_then_joined(countryside, model, clean, tmp_path):
    for scene, left in (("TUL", 0), ("TUM", 320)):
        corner, pixels = METRE_GRID @ Affine.translation(left, 0), countryside.pixels[..., left : left + 320]
        for code, band in zip(("B04", "B03", "B02"), pixels, strict=True):
            write_raster(tmp_path / f"in/{scene}_{code}_10m.tif", band, corner)
        for code in ("B02", "B11", "SCL"):
            write_raster(tmp_path / f"in/{scene}_{code}_20m.tif", pixels[0, ::2, ::2], corner @ Affine.scale(2))
    said = succeed("run", tmp_path / "in", "--mosaic", "-m", model, "-o", tmp_path / "out").stderr
    assert not differences(contents(clean), contents(tmp_path / "out"))
    assert all(name in said for name in ("TUL_SCL_20m.tif", "TUM_B02_20m.tif", "blue, green, red, b11"))
    chosen = open_image(tmp_path / "in", mosaic=True, bidx=[4, 2, 3])
    assert np.array_equal(chosen[1:], countryside.pixels[[1, 0]])
    assert np.abs(chosen[0] - countryside.pixels[0].astype(int)).mean() < 8


def test_heights_beside_the_colours_are_a_fourth_band(countryside, tmp_path):
    write_raster(tmp_path / "ortho.tif", countryside.pixels)
    write_raster(tmp_path / "dsm.tif", np.full((520, 640), 31.5, np.float32))
    image = open_image(tmp_path, mosaic=True)
    assert np.array_equal(image[:3], countryside.pixels)
    assert (image.sel(band="dsm") == 31.5).all()
