"""Release 0.1.0 trained `drawn.boundreg` on a drawn scene and ran it on `dark.tif`, for `results` and `lines.wkt`.

It also ingested that image, with a nodata value of 40.
"""

from pathlib import Path

import geopandas
import shapely
import xarray

from boundreg_dask import open_image
from tests.support.results import printed, read_lines, succeed

FILES = Path(__file__).parent / "format_1"


def assert_released_lines(found):
    released = shapely.from_wkt((FILES / "lines.wkt").read_text().splitlines())
    assert len(found) == len(released) > 0
    assert shapely.hausdorff_distance(found.geometry.to_numpy(), released).max() < 3  # they are straighter now


def test_the_model_gives_the_scores_and_lines_that_it_gave(tmp_path):
    succeed("run", FILES / "dark.tif", "-m", FILES / "drawn.boundreg", "-o", tmp_path)
    now, then = (xarray.open_zarr(folder / "scores.zarr")["score"] for folder in (tmp_path, FILES / "results"))
    assert now.variable.equals(then.variable)
    assert_released_lines(read_lines(tmp_path))
    assert printed("info", FILES / "drawn.boundreg")["radiometry"]["dtype"] == "uint8"


def test_its_stored_scores_give_the_lines_that_they_gave(tmp_path):
    succeed("trace", FILES / "results", "-o", tmp_path / "again.gpkg")
    assert_released_lines(geopandas.read_file(tmp_path / "again.gpkg", layer="lines"))


def test_an_ingested_store_opens_whole():
    store, image = open_image(FILES / "ingested.zarr"), open_image(FILES / "dark.tif", nodata=40)
    assert store.variable.equals(image.variable)
    assert store["valid"].variable.equals(image["valid"].variable)
    assert (store.rio.crs, store.rio.transform()) == (image.rio.crs, image.rio.transform())
    assert store["band"].to_numpy().tolist() == ["red", "green", "blue"]
