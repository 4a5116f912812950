"""Figures are ground metres everywhere in a scene whose pixels change their size across it."""

import geopandas
import numpy as np
import pyproj
import pytest
import shapely
from affine import Affine

from boundreg_dask.crests.settings import LineSettings
from boundreg_dask.crests.surface import HeldScores
from boundreg_dask.evaluation.networks.network_graphs import Networks
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.labels.label_placing import Labelled, place_labels
from boundreg_dask.network.joining import Edge, End
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.pipeline.lines import TraceOptions
from boundreg_dask.pipeline.regions import region_table
from boundreg_dask.storage.score_store import score_bytes
from boundreg_dask.vectors.geometries import Vectors
from tests.support.drawing import line
from tests.support.tracing import network_of

GEOD = pyproj.Geod(ellps="WGS84")
# Each reaches from 42° N, where the things below lie, to 32° N. Pixels are about 1 m in the middle.
GRIDS = {
    "Web Mercator": Grid((1_118_000, 256), Affine(1.25, 0, -1e7, 0, -1.25, 5_160_979), pyproj.CRS(3857).to_wkt()),
    "degrees": Grid((1_111_000, 256), Affine(1.12e-5, 0, -90, 0, -9e-6, 42), pyproj.CRS(4326).to_wkt()),
    "sinusoidal": Grid((1_111_000, 256), Affine(1, 0, -5e6, 0, -1, 4_651_637), pyproj.CRS("ESRI:54008").to_wkt()),
}


@pytest.fixture(params=GRIDS)
def grid(request):
    return GRIDS[request.param]


def in_degrees(grid, shape):
    return geopandas.GeoSeries([grid.geometry_to_map(shape)], crs=grid.crs).to_crs(4326)[0]


def square_metres(grid, polygon):
    return abs(GEOD.geometry_area_perimeter(in_degrees(grid, polygon))[0])


def test_a_regions_area(grid):
    field = shapely.box(20, 30, 200, 130)
    regions = region_table(np.array([field]), np.ones(1), grid, Area(shapely.box(*grid.window.box)))
    assert regions["area"] == pytest.approx([square_metres(grid, field)], rel=1e-3)


@pytest.mark.parametrize("road", [line((0, 100), (256, 100)), line((100, 0), (100, 256))])
def test_a_lines_length_and_width(grid, road):
    centres = shapely.points(*np.meshgrid(np.arange(1, 256, 2), np.arange(1, 256, 2)))
    score, extent = score_bytes(np.exp(-((shapely.distance(centres, road) / 4) ** 2)))[None], Window(0, 0, 128, 128)
    scores, settings = HeldScores(score, extent, extent, (5.0,)), LineSettings(threshold=0.35, spur=12, speck=30)
    found, length = network_of(scores, grid, settings).lines, GEOD.geometry_length(in_degrees(grid, road))
    assert found["length"] == pytest.approx([length], rel=0.005)
    assert found["width"] == pytest.approx([square_metres(grid, road.buffer(5, cap_style="flat")) / length], rel=0.002)


def test_the_networks_that_are_judged():
    grid, roads = GRIDS["Web Mercator"], np.array([line((0, 100), (256, 100)), line((9, 200), (9, 900))])
    truth, _ = Networks(roads, roads, None, grid).graphs()
    assert truth.length == pytest.approx(sum(GEOD.geometry_length(in_degrees(grid, one)) for one in roads), rel=0.002)


def test_a_labels_width():
    grid = GRIDS["Web Mercator"]
    roads = grid.geometry_to_map(np.array([line((0, row), (256, row)) for row in (100, grid.shape[0] - 100)]))
    labelled = Labelled("image", grid, (1, 1), Vectors("roads", roads, np.array([40.0, 40.0]), grid.crs), Area())
    (placed,) = place_labels([labelled], "centerlines", None, Workers())
    assert placed.widths.tolist() == [round(40 / (1.25 * np.cos(np.radians(north)))) for north in (42, 32)]


def test_the_tolerance_of_simplifying():
    grid = GRIDS["Web Mercator"]
    kinks = (np.array([[0, row], [50, row + 3], [100, row]], float) for row in (100, grid.shape[0] - 100))
    edges = (Edge(points, End(0, 1), End(1, 1), 100, 1) for points in kinks)
    assert [len(edge.points) for edge in TraceOptions(simplify=3).tidied(edges, grid)] == [2, 3]
