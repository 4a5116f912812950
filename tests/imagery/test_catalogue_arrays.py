"""What odc-stac, stackstac, rioxarray and GDAL really return or write says where an image lies and what it holds."""

import datetime
import functools
import http.server
import threading

import numpy as np
import odc.stac
import pystac
import pytest
import rasterio.shutil
import rasterio.warp
import rioxarray
import shapely
import stackstac
import xarray
from affine import Affine

from boundreg_dask import InputError, open_image
from boundreg_dask.imagery.images import open_imagery
from tests.support.drawing import METRE_GRID, UTM, write_raster

VALID = np.broadcast_to(np.arange(640) % 100 > 2, (520, 640))
EXTENSIONS = [f"https://stac-extensions.github.io/{name}/v1.1.0/schema.json" for name in ("projection", "raster", "eo")]


def item(folder, pixels, left=0, day=1):
    """A STAC item with a file for each of Sentinel-2's colours."""
    transform, (height, width) = METRE_GRID @ Affine.translation(left, 0), pixels.shape[1:]
    box = rasterio.warp.transform_bounds(UTM, 4326, *rasterio.transform.array_bounds(height, width, transform))
    placed = {"proj:epsg": 32618, "proj:code": UTM, "proj:shape": [height, width], "proj:transform": transform[:6]}
    outline, taken = shapely.geometry.mapping(shapely.box(*box)), datetime.datetime(2020, 1, day, 9, left % 60)
    made = pystac.Item(f"{left}-{day}", outline, box, taken, placed, stac_extensions=EXTENSIONS)
    for code, band in zip(("B02", "B03", "B04"), pixels[::-1], strict=True):
        path = write_raster(folder / f"{made.id}-{code}.tif", band, transform, nodata=-1)
        about = {"eo:bands": [{"name": code}], "raster:bands": [{"nodata": -1, "data_type": "int16"}]}
        made.add_asset(code, pystac.Asset(str(path), None, None, pystac.MediaType.COG, ["data"], about))
    return made


def stacked(items, **options):
    return stackstac.stack([one.to_dict() for one in items], **options)


LOADERS = {
    "odc": odc.stac.load,
    "lazy odc": functools.partial(odc.stac.load, chunks={"x": 256}),
    "stackstac": stacked,
    "stackstac centres": functools.partial(stacked, xy_coords="center"),
    "stackstac median": lambda items: stacked(items).median("time", keep_attrs=False),
}


def assert_is_the_scene(image, countryside, valid=True):
    opened = open_image(image).compute()
    assert (opened.rio.transform(), opened.rio.crs.to_epsg()) == (METRE_GRID, 32618)
    assert (opened["valid"] == valid).all()
    assert ((opened.sel(band=["red", "green", "blue"]) == countryside.pixels) | ~opened["valid"]).all()


@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize("loader", LOADERS)
def test_two_tiles_of_a_catalogue(countryside, tmp_path, loader):
    pixels = np.where(VALID, countryside.pixels, np.int16(-1))
    items = [item(tmp_path, pixels[..., left : left + 320], left) for left in (0, 320)]
    assert_is_the_scene(LOADERS[loader](items), countryside, VALID)


@pytest.mark.parametrize("loader", ["lazy odc", "stackstac"])
def test_a_catalogues_array_is_scored_like_a_file(countryside, detector, tmp_path, loader):
    pixels = np.where(VALID, countryside.pixels, np.int16(-1))[:, :200, :300]
    expected = detector.predict(write_raster(tmp_path / "a.tif", pixels, nodata=-1))["score"]
    assert detector.predict(LOADERS[loader]([item(tmp_path, pixels)]))["score"].equals(expected)


@pytest.mark.parametrize("loader", ["lazy odc", "stackstac"])
def test_three_dates_are_no_colours(countryside, tmp_path, loader):
    loaded = LOADERS[loader]([item(tmp_path, countryside.pixels[:, :9, :9].astype("i2"), day=day) for day in (1, 2, 3)])
    for array in (loaded, loaded["B04"] if loader == "lazy odc" else loaded.sel(band="B04")):
        with pytest.raises(InputError, match="3 steps along `time`"):
            open_image(array)


def test_each_variable_has_its_own_nodata_and_scale(countryside, ortho):
    dataset = rioxarray.open_rasterio(ortho).assign_coords(band=["red", "green", "blue"]).to_dataset("band")
    for number, name in enumerate(dataset, 1):
        stored = (dataset[name].astype("int16") * 2**number).where(VALID, -number)
        dataset[name] = stored.assign_attrs(nodata=-number, scale_factor=0.5**number)
    assert_is_the_scene(dataset, countryside, VALID)


@pytest.mark.parametrize("opener", [rioxarray.open_rasterio, xarray.open_dataset])
def test_a_netcdf_file_of_gdals(countryside, ortho, tmp_path, opener):
    rasterio.shutil.copy(ortho, tmp_path / "a.nc", "netCDF", write_bottomup=False)
    assert_is_the_scene(opener(tmp_path / "a.nc"), countryside)


@pytest.mark.parametrize("where", ["array", "group"])
def test_a_geozarr_store(countryside, tmp_path, where):
    placed = {"proj:code": UTM, "spatial:transform": METRE_GRID[:6], "spatial:dimensions": ["north", "east"]}
    image = xarray.Variable(
        ("north", "east", "band"), np.dstack(countryside.pixels), placed if where == "array" else {}
    )
    xarray.Dataset({"image": image}, attrs=placed if where == "group" else {}).to_zarr(
        tmp_path / "a.zarr", consolidated=False
    )
    assert_is_the_scene(tmp_path / "a.zarr", countryside)


@pytest.mark.parametrize("single", [True, False])
def test_a_store_of_gdals(countryside, ortho, tmp_path, single):
    rasterio.shutil.copy(ortho, tmp_path / "a.zarr", "Zarr", single_array=single)
    assert_is_the_scene(tmp_path / "a.zarr", countryside)


def test_a_consolidated_store_over_http(countryside, ortho, tmp_path):
    class Unlisted(http.server.SimpleHTTPRequestHandler):
        def list_directory(self, _):
            self.send_error(404)

    rioxarray.open_rasterio(ortho).to_dataset(name="image").to_zarr(tmp_path / "a.zarr", zarr_format=2)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Unlisted, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            assert_is_the_scene(f"http://127.0.0.1:{server.server_port}/a.zarr", countryside)
        finally:
            server.shutdown()


def test_a_position_that_cannot_be_honoured_is_refused(countryside):
    degrees = (("y", "x"), np.zeros((520, 640)))
    with pytest.raises(InputError, match="latitude and longitude for each pixel"):
        open_imagery(xarray.DataArray(countryside.pixels, {"lat": degrees, "lon": degrees}, ("band", "y", "x")))
