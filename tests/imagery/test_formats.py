"""Formats, sidecars and band names, as GDAL writes them; and damage that its decoders let through."""

import logging

import numpy as np
import pyproj
import pytest
import rasterio
import rasterio.shutil
import rioxarray
import shapely
from PIL import Image

from boundreg_dask import InputError, open_image
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.bands import RGB, match_bands
from boundreg_dask.imagery.images import open_imagery, open_sources
from boundreg_dask.imagery.source import ReadOptions
from tests.support.drawing import METRE_GRID, write_raster, write_vectors
from tests.support.results import agreement, read_lines, refusal, succeed


def described(path, pixels, *names, **profile):
    write_raster(path, pixels, **profile)
    with rasterio.open(path, "r+") as file:
        file.descriptions = names
    return path


@pytest.mark.parametrize(
    ("name", "driver", "options"),
    [
        ("a.img", "HFA", {}),
        ("a.dat", "ENVI", {}),
        ("a", "ENVI", {}),
        ("a.bil", "EHdr", {}),
        ("a.gpkg", "GPKG", {"tile_format": "PNG"}),
        ("a.nc", "netCDF", {}),
    ],
)
def test_other_formats_are_read_alone_and_from_a_folder(countryside, ortho, tmp_path, caplog, name, driver, options):
    rasterio.shutil.copy(ortho, tmp_path / name, driver, **options)
    write_vectors(tmp_path / "roads.gpkg", [shapely.box(0, 0, 9, 9)])
    for image in (open_image(tmp_path / name), open_image(tmp_path)):
        assert np.array_equal(image.sel(band=list(RGB)), countryside.pixels)
        assert (image.rio.transform(), image.rio.crs.to_epsg()) == (METRE_GRID, 32618)
    assert "Left out" not in caplog.text


def test_mbtiles_give_the_same_roads(ortho, model, clean, tmp_path):
    rasterio.shutil.copy(ortho, tmp_path / "a.mbtiles", "MBTiles")
    succeed("run", tmp_path / "a.mbtiles", "-m", model, "-o", tmp_path / "out")
    expected = read_lines(clean)
    assert agreement(read_lines(tmp_path / "out").to_crs(expected.crs).geometry, expected.geometry) > 0.93


def test_a_netcdf_files_axis_names_its_bands_or_is_refused_as_time(countryside, ortho, tmp_path):
    array = rioxarray.open_rasterio(ortho)
    array[::-1].assign_coords(band=["B02", "B03", "B04"]).to_netcdf(tmp_path / "bands.nc")
    assert np.array_equal(open_image(tmp_path / "bands.nc").sel(band=list(RGB)), countryside.pixels)
    array.rename(band="time").to_netcdf(tmp_path / "dates.nc")
    assert "`time`" in refusal("info", tmp_path / "dates.nc")


def test_a_geopackage_of_two_images_names_them(ortho, tmp_path):
    for table in ("SPRING", "AUTUMN"):
        rasterio.shutil.copy(ortho, tmp_path / "a.gpkg", "GPKG", raster_table=table, append_subdataset=True)
    assert "SPRING, AUTUMN" in refusal("info", tmp_path / "a.gpkg")


@pytest.mark.parametrize(
    "names", [("o.TIF", "o.tfw", "o.prj"), ("O.TIF", "o.tfw", "o.prj"), ("o.tif", "O.TFW", "O.PRJ")]
)
def test_sidecars_in_another_case_place_an_image(countryside, tmp_path, names):
    image, world, prj = (tmp_path / name for name in names)
    Image.fromarray(countryside.pixels[0]).save(image)
    world.write_text("\n".join(map(str, [3.2808, 0, 0, -3.2808, 700_000, 2_900_000])))
    prj.write_text(pyproj.CRS("EPSG:2249").to_wkt("WKT1_ESRI"))
    assert open_imagery(image).grid.pixel_metres() == pytest.approx((1, 1), rel=1e-3)


def test_a_files_scale_and_offset_apply_after_its_nodata(countryside, tmp_path):
    stored = (countryside.pixels * np.uint16(10) + 1000) * (np.arange(640) > 20)
    with rasterio.open(write_raster(tmp_path / "a.tif", stored, nodata=0), "r+") as file:
        file.scales, file.offsets = [0.1] * 3, [-100] * 3
    for image in (tmp_path / "a.tif", *(rioxarray.open_rasterio(tmp_path / "a.tif", **how) for how in READINGS)):
        opened = open_image(image)
        assert np.allclose(opened[..., 21:], countryside.pixels[..., 21:], atol=1e-3)
        assert opened["valid"].sum() == 520 * 619


READINGS = [{}, {"chunks": 300}, {"masked": True}, {"mask_and_scale": True}]


@pytest.mark.parametrize(
    ("labels", "bands"),
    [
        (["B02", "B03", "B04", "B08"], "blue green red nir"),
        (["B4, central wavelength 665 nm", "B3, central wavelength 560 nm", "B2"], "red green blue"),
        (["B11", "B8", "B4"], "b11 nir red"),
        (["b1", "b2", "b3"], "red green blue"),
        (["Blue band", "Green band", "Red band"], "blue green red"),
        (["rouge", "vert", "bleu"], "red green blue"),
        (["coastal_blue", "blue", "green_i", "green", "red"], "coastal_blue blue green_i green red"),
        (["red", "green", "blue", "DSM"], "red green blue dsm"),
        ([None, None, None, "dsm"], "red green blue dsm"),
    ],
)
def test_bands_are_known_by_their_names(tmp_path, labels, bands):
    pixels = np.random.default_rng(0).integers(1, 250, (len(labels), 9, 9), np.uint8)
    assert open_imagery(described(tmp_path / "a.tif", pixels, *labels)).bands == tuple(bands.split())


def test_planets_unnamed_bands_start_with_blue(tmp_path):
    image = write_raster(tmp_path / "20200101_0f02_3B_AnalyticMS.tif", np.ones((4, 9, 9), np.uint16))
    assert open_imagery(image).bands == ("blue", "green", "red", "nir")


def test_a_model_of_heights_is_not_given_infrared_unless_the_user_says_so(tmp_path):
    infrared, heights = write_raster(tmp_path / "a.tif", np.ones((4, 9, 9), np.uint16)), (*RGB, "dsm")
    with pytest.raises(InputError, match="reads red, green, blue, dsm"):
        match_bands("a.tif", open_imagery(infrared).bands, heights)
    (chosen,) = open_sources(infrared, ReadOptions(bidx=[1, 2, 3, 4]))
    assert match_bands("a.tif", chosen.bands, heights) == (0, 1, 2, 3)


def test_models_that_know_bands_only_by_number_still_find_them():
    assert match_bands("a", ("coastal", "blue", "green", "red", "nir"), (*RGB, "band1", "nir")) == (3, 2, 1, 0, 4)
    assert match_bands("a", ("nir", "red", "green"), ("band1_nir", "band2_red", "band3_green")) == (0, 1, 2)


@pytest.mark.parametrize(
    ("name", "profile"),
    [
        ("a.jpg", {"quality": 95}),
        ("a.jp2", {}),
        ("a.tif", {"compress": "jpeg", "jpeg_quality": 95}),
        ("a.tif", {"compress": "deflate"}),
        ("a.tif", {"compress": "webp", "webp_level": 98}),
    ],
)
@pytest.mark.parametrize("place", [0.3, 0.55, 0.8])
def test_a_zeroed_stretch_of_a_file_is_an_error(countryside, tmp_path, caplog, name, profile, place):
    caplog.set_level(logging.CRITICAL, "rasterio")
    image = write_raster(tmp_path / name, countryside.pixels, **profile)
    open_image(image).compute()
    content = bytearray(image.read_bytes())
    start = int(place * len(content))
    content[start : start + 4096] = bytes(4096)
    image.write_bytes(content)
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        open_image(image).compute()


@pytest.mark.parametrize(
    "profile", [{}, {"compress": "jpeg"}, {"compress": "jpeg", "photometric": "ycbcr"}, {"driver": "JP2OpenJPEG"}]
)
def test_blank_ground_that_compresses_to_zeros_is_no_damage(tmp_path, profile):
    pixels, name = np.full((3, 1024, 1024), 128, np.uint8), "a.jp2" if "driver" in profile else "a.tif"
    image = write_raster(tmp_path / name, pixels, blockxsize=1024, blockysize=1024, **profile)
    assert (open_image(image) == 128).all()


def test_no_zeroed_stretch_of_a_jpeg_in_a_tiff_is_missed(countryside, tmp_path):
    image = write_raster(tmp_path / "a.tif", countryside.pixels, compress="jpeg", photometric="ycbcr", jpeg_quality=95)
    content = image.read_bytes()
    for start in range(2000, len(content) - 4096, 3000):
        image.write_bytes(content[:start] + bytes(4096) + content[start + 4096 :])
        with pytest.raises(InputError, match="damaged"):
            open_imagery(image).read_valid(Window(0, 0, 520, 640))


def test_a_short_envi_file_is_an_error(ortho, tmp_path):
    rasterio.shutil.copy(ortho, tmp_path / "a.dat", "ENVI")
    (tmp_path / "a.dat").write_bytes((tmp_path / "a.dat").read_bytes()[:-90_000])
    assert "truncated" in refusal("info", tmp_path / "a.dat")
