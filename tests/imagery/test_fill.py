"""Fill that is not declared is masked, and saturated ground is not."""

import geopandas
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import rasterio.warp
import rioxarray
from affine import Affine
from PIL import Image

from boundreg_dask import ingest, open_image
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.images import open_imagery, open_source, open_sources
from boundreg_dask.imagery.source import ReadOptions
from tests.support.drawing import METRE_GRID, UTM, write_raster
from tests.support.results import contents, differences, read_raster, succeed

ROWS, COLUMNS = np.mgrid[:520, :640]
SHAPES = {
    "collar": (ROWS > 150 - COLUMNS // 5) & (COLUMNS < 560 - ROWS // 7),
    "thin frame": (ROWS > 2) & (ROWS < 519) & (COLUMNS > 11),
    "wedge": ROWS > 9 - COLUMNS // 50,
    "diamond": np.abs(ROWS - 260) / 260 + np.abs(COLUMNS - 320) / 320 < 1,
    "missing tile": (np.abs(ROWS - 250) > 60) | (np.abs(COLUMNS - 300) > 70),
}


def filled(countryside, valid, value, dtype="uint8"):
    return np.where(valid, countryside.pixels.clip(1, 254).astype(dtype), np.array(value, dtype))


def valid_by_tiles(source, side):
    valid = np.zeros(source.grid.shape, bool)
    for tile in source.grid.window.tiles(side):
        valid[tile.slices] = source.part(tile).read(tile, [1])[1]
    return valid


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("dtype", "value"),
    [("uint8", 0), ("uint8", 255), ("uint16", 65535), ("int16", -9999), ("int16", -32768), ("float32", -3.4e38)],
)
def test_fill_is_found_exactly_in_any_window(countryside, shape, dtype, value):
    source = open_imagery(filled(countryside, SHAPES[shape], value, dtype))
    for side in (640, 150):
        assert np.array_equal(valid_by_tiles(source, side), SHAPES[shape])


def test_ragged_fill_is_the_same_in_any_window():
    """Here the fill's bounded spread ends in the midst of its value."""
    pixels = np.where(np.random.default_rng(0).random((700, 700)) < 0.5, 255, 90).astype(np.uint8)
    pixels[:120, :120] = 255
    source = open_imagery(np.stack([pixels] * 3))
    whole = valid_by_tiles(source, 700)
    assert 120**2 < (~whole).sum() < 300**2
    assert np.array_equal(valid_by_tiles(source, 97), whole)


def test_roofs_shadows_and_white_roads_are_imagery(countryside, tmp_path):
    pixels = countryside.pixels.copy()
    pixels[:, 100:180, 100:400], pixels[:, :60, 500:570], pixels[:, 300:308] = 255, 255, 255
    pixels[:, 400:490, 200:290], pixels[:, 450:, :70], pixels[2, :, 600:] = 0, 0, 0
    assert open_image(write_raster(tmp_path / "a.tif", pixels), chunks=128)["valid"].all()


@pytest.mark.parametrize(("dtype", "value"), [("uint8", 255), ("float32", -9999)])
def test_results_are_those_of_declared_fill(countryside, model, tmp_path, dtype, value):
    pixels = filled(countryside, SHAPES["collar"], value, dtype)
    declared, plain = write_raster(tmp_path / "a.tif", pixels, nodata=value), write_raster(tmp_path / "b.tif", pixels)
    succeed("run", declared, "-m", model, "-o", tmp_path / "declared")
    succeed("run", plain, "-m", model, "-o", tmp_path / "plain", "--tile-size", 300)
    assert not differences(contents(tmp_path / "declared"), contents(tmp_path / "plain"))


def test_a_white_collar_is_no_field(countryside, tmp_path):
    image = write_raster(tmp_path / "a.tif", filled(countryside, COLUMNS > 300, 255))
    succeed("run", image, "-m", "fields", "-o", tmp_path / "out")
    assert np.array_equal(read_raster(tmp_path / "out/score.tif").mask, COLUMNS <= 300)
    regions = geopandas.read_file(tmp_path / "out/regions.gpkg")
    assert (regions.bounds["minx"] > METRE_GRID.c + 296).all()


def test_a_lazy_array_gives_the_scores_of_its_file(countryside, detector, tmp_path):
    image = write_raster(tmp_path / "a.tif", filled(countryside, SHAPES["diamond"], 0))
    expected = detector.predict(image)["score"].compute()
    assert np.isnan(expected[0, :40, :40]).all()
    assert detector.predict(rioxarray.open_rasterio(image, chunks=200), tile_size=300)["score"].equals(expected)


@pytest.mark.parametrize("value", [0, 255])
def test_a_jpegs_collar_is_masked_with_its_ringing(countryside, tmp_path, value):
    valid = SHAPES["collar"]
    Image.fromarray(np.moveaxis(filled(countryside, valid, value), 0, -1)).save(tmp_path / "a.jpg", quality=85)
    source = open_imagery(tmp_path / "a.jpg")
    found = valid_by_tiles(source, 640)
    assert (found != valid).sum() < 200  # along a rim of 1,000 pixels
    assert np.array_equal(valid_by_tiles(source, 170), found)


def test_the_wedges_of_warped_tiles_hide_nothing(countryside, tmp_path):
    for tile in Window(0, 0, 510, 630).tiles(170, 210):
        pixels, place = countryside.pixels[(..., *tile.slices)].clip(1), Affine.translation(tile.left, tile.top)
        warped, transform = rasterio.warp.reproject(
            pixels, src_transform=METRE_GRID @ place, src_crs=UTM, dst_crs="EPSG:32619"
        )
        write_raster(tmp_path / f"{tile.name}.tif", warped, transform, "EPSG:32619")
    plain, stated = (open_image(tmp_path, mosaic=True, nodata=nodata).compute() for nodata in (None, 0))
    assert 0.8 < stated["valid"].mean() < 0.95
    assert plain.equals(stated)


def test_a_stated_nodata_is_the_only_fill(countryside):
    (source,) = open_sources(filled(countryside, SHAPES["collar"], 0), ReadOptions(nodata=np.nan))
    assert source.read_valid(source.grid.window).all()


def test_the_background_of_labels_is_no_fill(tmp_path):
    mask = write_raster(tmp_path / "mask.tif", np.uint8(255) * (np.abs(ROWS - 200) < 3))
    ingest(mask, tmp_path / "mask.zarr")
    for labels in (mask, tmp_path / "mask.zarr", open_image(mask), open_image(mask)[:, 1:]):
        source = open_source(labels)
        assert source.read_valid(source.grid.window).all()


def test_each_band_of_a_vrt_has_its_own_nodata(countryside, tmp_path):
    marks = np.array([7, 200, 31], np.uint8)
    write_raster(tmp_path / "a.tif", np.where(SHAPES["collar"], countryside.pixels, marks[:, None, None]))
    rasterio.shutil.copy(tmp_path / "a.tif", tmp_path / "a.vrt", "VRT")
    text = (tmp_path / "a.vrt").read_text()
    for mark, colour in zip(marks, ("Red", "Green", "Blue"), strict=True):
        text = text.replace(f"<ColorInterp>{colour}", f"<NoDataValue>{mark}</NoDataValue><ColorInterp>{colour}")
    (tmp_path / "a.vrt").write_text(text)
    with rasterio.open(tmp_path / "a.vrt") as file:
        assert np.array_equal(file.dataset_mask() > 0, SHAPES["collar"])
    assert np.array_equal(open_image(tmp_path / "a.vrt")["valid"], SHAPES["collar"])


@pytest.mark.parametrize("shape", ["thin frame", "missing tile"])
def test_the_results_mask_is_exact_in_blocks_at_the_edge_and_inland(countryside, model, tmp_path, monkeypatch, shape):
    monkeypatch.setattr("boundreg_dask.pipeline.raster_export.OutputGrid.block", 128)
    monkeypatch.setattr("boundreg_dask.pipeline.raster_export._EDGE", 16)
    image = write_raster(tmp_path / "a.tif", filled(countryside, SHAPES[shape], 0))
    succeed("run", image, "-m", model, "-o", tmp_path / "out", "--outputs", "score")
    assert np.array_equal(read_raster(tmp_path / "out/score.tif").mask, ~SHAPES[shape])
