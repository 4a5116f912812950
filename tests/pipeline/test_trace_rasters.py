"""Another model's probabilities through the tracer, and measuring networks that are not a run's."""

import geopandas
import numpy as np
import pytest
import rioxarray
import shapely
from affine import Affine

import boundreg_dask
from tests.support.drawing import (
    EAST,
    METRE_GRID,
    NORTH,
    UTM,
    line,
    on_map,
    paint,
    surface,
    write_raster,
    write_vectors,
)
from tests.support.results import agreement, printed, read_lines, refusal, succeed

ROADS = [line((0, 100), (400, 130)), line((200, 115), (190, 300))]
TRUTH = on_map(np.array(ROADS))


@pytest.fixture(scope="module")
def roads():
    return boundreg_dask.load("roads").set_params(progress=False, workers=1)


def chance(pixel=1.0, half_width=4.0):
    return surface(ROADS, (round(300 / pixel), round(400 / pixel)), pixel, half_width, fine=1)


def check(lines, tolerance=1.5):
    assert len(lines) == 3
    assert agreement(lines.to_crs(UTM).geometry, TRUTH, tolerance) > 0.96


@pytest.mark.parametrize(
    ("dtype", "full", "nodata", "pixel", "half_width"),
    [
        ("float32", 0.95, np.nan, 1, 4),
        ("float32", 255, -9999, 1, 15),
        ("uint8", 240, 0, 0.3, 0.2),
        ("uint8", 1, 255, 0.5, 8),
        ("uint8", 100, None, 1, 1),
        ("uint16", 9000, 65535, 2.5, 3),
    ],
)
def test_any_raster_of_probabilities_is_traced(tmp_path, dtype, full, nodata, pixel, half_width):
    values = (chance(pixel, half_width) * full).astype(dtype)
    values[:20, :20] = nodata or 0
    raster = write_raster(tmp_path / "in.tif", values, METRE_GRID @ Affine.scale(pixel), nodata=nodata)
    succeed("trace", raster, "-o", tmp_path / "lines.gpkg")
    check(read_lines(tmp_path), 1.5 * max(pixel, 1, half_width / 8))


def test_an_array_in_any_crs_and_chunks_gives_the_lines_of_its_file(roads, tmp_path):
    values = chance().astype("float32")
    values[:, 80:100] *= 0.1
    array = rioxarray.open_rasterio(write_raster(tmp_path / "in.tif", values, nodata=0))
    network = roads.trace(tmp_path / "in.tif")
    check(network.to_geopandas())
    assert network.to_geopandas("gaps").intersects(on_map(line((90, 0), (90, 300)))).tolist() == [True]
    assert roads.trace(array.squeeze().chunk(70)).to_geopandas().equals(network.to_geopandas())
    check(roads.trace(array.rio.reproject("EPSG:4326")).to_geopandas(), 2)


def test_the_threshold_is_a_probability(roads):
    assert [len(roads.trace(chance() * 0.4, threshold=one).lines["line"]) for one in (0.25, 0.8)] == [3, 0]


def test_a_road_crosses_from_one_tile_to_the_next(tmp_path):
    road = line((0, 20), (2200, 70))
    values = (surface([road], (100, 2200), half_width=10, fine=1) * 255).astype("uint8")
    for left in (0, 1100):
        write_raster(
            tmp_path / f"in/{left}.tif", values[:, left : left + 1100], METRE_GRID @ Affine.translation(left, 0)
        )
    succeed("trace", tmp_path / "in", "--mosaic", "-o", tmp_path / "lines.gpkg")
    (found,) = read_lines(tmp_path).geometry
    assert shapely.hausdorff_distance(found, on_map(road)) < 1.5


@pytest.mark.parametrize(
    ("values", "words"), [(paint(ROADS, (64, 64)), "--bidx"), (np.linspace(-8, 8, 64 * 64).reshape(64, 64), "sigmoid")]
)
def test_what_is_not_a_probability_is_refused(tmp_path, values, words):
    assert words in refusal("trace", write_raster(tmp_path / "in.tif", values), "-o", tmp_path / "a.gpkg")
    assert [path.name for path in tmp_path.iterdir()] == ["in.tif"]


@pytest.mark.parametrize("metric", ["centerline", "apls"])
def test_a_network_measures_the_same_in_memory_and_in_a_file(roads, tmp_path, metric):
    network = roads.trace(write_raster(tmp_path / "in.tif", chance()))
    labels = write_vectors(tmp_path / "roads.gpkg", [*ROADS, line((300, 0), (300, 80))], "EPSG:4326")
    network.to_file(tmp_path / "found.geojson")
    expected = printed("evaluate", tmp_path / "found.geojson", labels, "--metric", metric)[metric]
    assert 0.85 < expected < 0.99
    for proposed in (network, network.to_geopandas(), tmp_path / "in.tif"):
        found = boundreg_dask.evaluate(proposed, geopandas.read_file(labels), metric=metric, progress=False)
        assert found[metric] == pytest.approx(expected, abs=0.03)


def test_a_network_is_judged_only_where_it_was_traced(roads, tmp_path):
    network = roads.trace(write_raster(tmp_path / "in.tif", chance()))
    labels = geopandas.GeoSeries([*TRUTH, line((EAST + 500, NORTH), (EAST + 500, NORTH - 900))], crs=UTM)
    assert boundreg_dask.evaluate(network, labels, progress=False)["recall"] > 0.98


def test_score_pairs_arrays_with_their_labels_in_order(detector):
    plans = [[line((0, row), (160, row))] for row in (120, 40)]
    images, masks = [paint(plan, (160, 160)) for plan in plans], [surface(plan, (160, 160)) > 0.5 for plan in plans]
    assert detector.score(images, masks) > 0.9
    assert detector.score(images, masks[::-1]) < 0.1
