"""Exported networks in OSMnx, and on a disk that is full."""

import resource
from contextlib import contextmanager

import numpy as np
import osmnx
import pyproj
import pytest

from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.network.joining import Edge, End
from boundreg_dask.network.network_file import network_tables
from boundreg_dask.network.settling import settle
from boundreg_dask.pipeline.network import Network
from tests.support.drawing import METRE_GRID, UTM


def chain(count):
    """Lines of 100 m, end to end."""
    ends = [End(key, 1 if key in (0, count) else 3) for key in range(count + 1)]
    points = np.array([[0, 0], [40, 30], [80, 0]], float)
    edges = (Edge(points + np.array([80 * key, 0]), ends[key], ends[key + 1], 100, 0.5) for key in range(count))
    grid, settled = Grid((100, 80 * count), METRE_GRID, pyproj.CRS(UTM).to_wkt()), settle(edges, 1, True, iter, Area())
    return Network(**network_tables(settled.edges, settled.nodes, grid, with_widths=False), crs=grid.crs)


def test_osmnx_loads_times_and_routes_the_graph(tmp_path):
    network = chain(3)
    network.to_file(tmp_path / "a.graphml")
    for graph in (osmnx.load_graphml(tmp_path / "a.graphml"), network.to_networkx(directed=True)):
        timed = osmnx.add_edge_travel_times(osmnx.add_edge_speeds(graph, fallback=36))
        route = osmnx.routing.route_to_gdf(timed, osmnx.shortest_path(timed, 4, 1, weight="travel_time"))
        assert (route["travel_time"].sum(), route.length.sum(), route.crs) == (30, 300, UTM)
        assert len(osmnx.convert.to_undirected(timed).edges) == 3
        assert osmnx.basic_stats(osmnx.project_graph(timed, to_latlong=True))["street_length_total"] == 300


@contextmanager
def files_limited_to(size):
    """Writing beyond that size fails, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("suffix", ["gpkg", "shp", "geojson", "parquet", "graphml"])
def test_a_file_that_does_not_fit_is_an_error_and_replaces_nothing(tmp_path, suffix):
    network, path = chain(200), tmp_path / f"out/a.{suffix}"
    network.to_file(tmp_path / f"whole/a.{suffix}")
    chain(2).to_file(path)
    earlier, largest = files_in(path.parent), max(map(len, files_in(tmp_path / "whole").values()))
    for lacking in (3, 100, 3000, 5000, largest // 2):
        with pytest.raises(OSError), files_limited_to(largest - lacking):
            network.to_file(path, overwrite=True)
        assert files_in(path.parent) == earlier
