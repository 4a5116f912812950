"""Arrays as they are after ordinary steps in a notebook."""

import numpy as np
import pytest
import rasterio
import rioxarray
from affine import Affine

from boundreg_dask import InputError, ingest, load, open_image
from boundreg_dask.imagery.images import open_source
from tests.support.drawing import METRE_GRID, UTM, write_raster


@pytest.mark.parametrize("opener", [rioxarray.open_rasterio, open_image])
@pytest.mark.parametrize("angle", [0, 30])
def test_slicing_flipping_and_thinning_move_the_grid(countryside, tmp_path, opener, angle):
    transform = METRE_GRID @ Affine.rotation(angle)
    part = opener(write_raster(tmp_path / "in.tif", countryside.pixels, transform))[:, 399:99:-1, 100::3]
    assert open_source(part).grid.transform.almost_equals(transform @ Affine(3, 0, 99, 0, -1, 400), 1e-5)


def test_a_stated_pixel_size_follows_thinning_and_ingesting(ortho, tmp_path):
    image = open_image(ortho, res=0.25)
    assert open_source(image[:, ::4, ::2]).grid.pixel_metres() == (1, 0.5)
    ingest(image, tmp_path / "in.zarr")
    assert open_source(tmp_path / "in.zarr").grid.pixel_metres() == (0.25, 0.25)


@pytest.mark.parametrize("chunks", [None, True])
def test_rioxarrays_bands_and_alpha_are_the_files(countryside, tmp_path, chunks):
    alpha = np.uint8(255) * np.tri(520, 640, dtype=np.uint8)
    pixels = np.concatenate([countryside.pixels[::-1], alpha[None]])
    path = write_raster(
        tmp_path / "in.tif", pixels, colours=["blue", "green", "red", "alpha"], photometric="minisblack"
    )
    image = open_image(rioxarray.open_rasterio(path, chunks=chunks))
    assert np.array_equal(image.sel(band="red"), countryside.pixels[0])
    assert np.array_equal(image["valid"], alpha > 0)


def test_an_array_that_has_lost_its_band_numbers_keeps_its_colours(countryside, ortho):
    image = open_image(rioxarray.open_rasterio(ortho).drop_vars("band"))
    assert np.array_equal(image.sel(band=["red", "green", "blue"]), countryside.pixels)


def test_nodata_survives_slicing_and_reprojecting(countryside, tmp_path):
    path = write_raster(tmp_path / "in.tif", countryside.pixels * (np.arange(640) >= 160), nodata=0)
    assert float(open_image(rioxarray.open_rasterio(path, chunks=True))[:, 9:]["valid"].mean()) == 0.75
    assert 0.65 < open_image(open_image(path).rio.reproject("EPSG:32617"))["valid"].mean() < 0.75


def test_another_band_order_of_a_store_is_another_image(ortho, tmp_path):
    ingest(ortho, tmp_path / "in.zarr")
    one, other = (open_image(tmp_path / "in.zarr", bidx=order).data for order in ([1, 2, 3], [3, 2, 1]))
    assert (one != other).any().compute()


def test_values_are_scaled_even_where_the_data_is_a_speck_in_the_scene(countryside, detector, scaling_model, tmp_path):
    path, profile = tmp_path / "in.tif", {"tiled": True, "sparse_ok": True}
    with rasterio.open(path, "w", "GTiff", 40_000, 40_000, 3, UTM, METRE_GRID, "uint16", 0, **profile) as file:
        file.write(countryside.pixels[:, :200, :200] * np.uint16(16), window=((0, 200), (0, 200)))
    for one in (detector, load(scaling_model)):
        assert one.predict(path, tile_size=400)["score"][0, :100, :100].max() > 0.5
    with pytest.raises(InputError, match="ingest"):
        load(scaling_model).predict(rioxarray.open_rasterio(path, chunks=2048))["score"][0, 0, 0].compute()


def test_numbered_variables_are_known_by_their_descriptions(countryside, tmp_path):
    with rasterio.open(write_raster(tmp_path / "in.tif", countryside.pixels[::-1]), "r+") as file:
        file.descriptions = "Blue", "Green", "Red"
    image = open_image(rioxarray.open_rasterio(tmp_path / "in.tif", band_as_variable=True))
    assert np.array_equal(image.sel(band="red"), countryside.pixels[0])


def test_a_palettes_numbers_are_not_taken_for_grey(countryside, tmp_path):
    with rasterio.open(write_raster(tmp_path / "in.tif", countryside.pixels[0]), "r+") as file:
        file.write_colormap(1, {number: (255 - number, number, 0) for number in range(256)})
    with pytest.raises(InputError, match="palette"):
        open_image(rioxarray.open_rasterio(tmp_path / "in.tif"))
