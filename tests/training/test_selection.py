"""Training's cost follows its samples, however much ground is labelled."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from upath import UPath

from boundreg_dask import CenterlineDetector
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.base.rescaling import layer_extent
from boundreg_dask.imagery.images import open_sources
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.training.data import examples, selection
from boundreg_dask.training.data.dataset import TrainingSet
from tests.support.drawing import METRE_GRID, UTM, line, on_map, paint, write_raster, write_vectors
from tests.support.results import agreement

SIDE = 2 * examples.TILE  # of a tile, in metres
STREETS = [line((0, 100), (256, 100)), line((60, 0), (60, 256))]
BLOCK = paint(STREETS, (256, 256))


@pytest.fixture(autouse=True)
def room_for_two_tiles(monkeypatch):
    monkeypatch.setattr(selection, "_LEAST_GROUND", 2 * SIDE**2)


def county(folder, across):
    """A VRT of so many tiles each way, all of one town, and a layer with every street."""
    write_raster(folder / "town.tif", np.tile(BLOCK, (1, 12, 12)))
    side, corners = across * SIDE, range(0, across * SIDE, 2 * SIDE)
    source = (
        '<SimpleSource><SourceFilename relativeToVRT="1">town.tif</SourceFilename><SourceBand>{0}</SourceBand>'
        '<SrcRect xOff="0" yOff="0" xSize="{3}" ySize="{3}"/><DstRect xOff="{1}" yOff="{2}" xSize="{3}" ySize="{3}"/>'
        "</SimpleSource>"
    )
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{band}">'
        + "".join(source.format(band, x, y, 2 * SIDE) for x in corners for y in corners)
        + "</VRTRasterBand>"
        for band in (1, 2, 3)
    )
    place = f"<SRS>{UTM}</SRS><GeoTransform>{', '.join(map(str, METRE_GRID.to_gdal()))}</GeoTransform>"
    image = folder / "county.vrt"
    image.write_text(f'<VRTDataset rasterXSize="{side}" rasterYSize="{side}">{place}{bands}</VRTDataset>')
    streets = [line((0, y), (side, y)) for y in range(100, side, 256)]
    streets += [line((x, 0), (x, side)) for x in range(60, side, 256)]
    return image, write_vectors(folder / "streets.gpkg", streets)


def prepared(folder, image, labels):
    data = TrainingSet.of(open_sources(image), labels, "centerlines", "default", {"samples": 1000})
    return data.prepare(UPath(folder / "work"), Workers())[0]


def test_a_county_trains_on_a_few_of_its_tiles(tmp_path, monkeypatch):
    looked_at, real = [], selection._labelled_ground
    monkeypatch.setattr(selection, "_labelled_ground", lambda **tile: looked_at.append(tile) or real(**tile))
    small = {"stages": 2, "trees": 20, "learning_rate": 0.3, "points": 25, "pairs": 40, "samples": 5000, "copies": 0}
    detector = CenterlineDetector(**small, progress=False).fit(*county(tmp_path, 14), work_dir=tmp_path / "work")
    assert len(looked_at) == 3  # of 196
    assert len(list(tmp_path.glob("work/*/0.zarr/image/c/*/*/*"))) == 2 * 4  # chunks
    assert 3.6 < detector.info()["training"]["labelled_km2"] < 4.3  # two tiles, less their rims
    found = detector.trace(detector.predict(write_raster(tmp_path / "block.tif", BLOCK))).to_geopandas()
    assert agreement(found.geometry, on_map(np.array(STREETS))) > 0.9


def test_masked_ground_does_not_count_towards_the_limit(tmp_path):
    """Five tiles are labelled, and each has a patch of imagery."""
    valid = np.arange(5 * SIDE) % SIDE < 256
    pixels = np.tile(BLOCK, (1, 4, 30))
    image = write_raster(tmp_path / "strip.tif", pixels, mask=np.broadcast_to(valid, pixels.shape[1:]))
    mask = np.zeros(pixels.shape[1:], np.uint8)
    mask[100::256] = 255
    tiles = prepared(tmp_path, image, write_raster(tmp_path / "mask.tif", mask))
    assert [tile.contents.labelled for tile in tiles] == [1024 * 256] * 5


@pytest.mark.parametrize("lined", [0, 3])
def test_the_only_tile_with_lines_is_chosen(tmp_path, lined):
    image = write_raster(tmp_path / "strip.tif", np.tile(paint([], (256, 256)), (1, 4, 24)))
    mask = np.zeros((1024, 4 * SIDE), np.uint8)
    mask[500, lined * SIDE + 200 : lined * SIDE + 1300] = 255
    tiles = prepared(tmp_path, image, write_raster(tmp_path / "mask.tif", mask))
    assert len(tiles) == 3
    assert sum(sum(tile.contents.lines) for tile in tiles) >= 1090


@given(
    corner=st.tuples(st.integers(0, 900), st.integers(0, 900)),
    shape=st.tuples(st.integers(1, 4000), st.integers(1, 4000)),
    factor=st.sampled_from([1, 0.5, 0.83, 1.17, 4]),
    step=st.integers(1, 7),
)
def test_a_layer_has_exactly_the_tiles_that_touch_a_prepared_one(corner, shape, factor, step):
    region = Window.of_shape(shape).shift(*corner)
    windows, extent = list(region.tiles(examples.TILE))[::step], layer_extent(region, factor)
    touching = [tile for tile in extent.tiles(examples.TILE) if any(tile.scale(factor).clip(w).size for w in windows)]
    assert examples.tiles_over(windows, factor, extent) == touching
