"""`lines.gpkg`: a network's two tables."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import shapely
from upath import UPath

from boundreg_dask.geometry.grid import Grid
from boundreg_dask.network.joining import Edge, Node, NodeNumbers
from boundreg_dask.vectors.geopackage import Table, write_geopackage
from boundreg_dask.vectors.ogr_paths import to_read

_BATCH = 20_000


def network_tables(edges: Iterable[Edge], grid: Grid, with_widths: bool = False) -> Iterator[tuple[Table, Table]]:
    """Batches of (lines, nodes) in the grid's CRS, from edges in its (x, y) pixels. There is at least one."""
    numbers, remaining = NodeNumbers(), iter(edges)
    while True:
        nodes: list[Node] = []
        batch = [numbers.attach(edge, nodes) for edge in islice(remaining, _BATCH)]
        points = np.concatenate([np.empty((0, 2)), *(edge.points for edge, _, _ in batch)])
        owners = np.repeat(np.arange(len(batch)), [len(edge.points) for edge, _, _ in batch])
        lines_table = {
            "geometry": shapely.linestrings(grid.to_map(points), indices=owners) if batch else np.empty(0, object),
            "from_node": np.array([start for _, start, _ in batch], np.int64),
            "to_node": np.array([end for _, _, end in batch], np.int64),
            "length": np.array([edge.length for edge, _, _ in batch], float).round(3),
            "confidence": np.array([edge.confidence for edge, _, _ in batch], float).round(3),
            "bridged": np.array([edge.bridged for edge, _, _ in batch], bool),
        }
        if with_widths:
            lines_table["width"] = np.array([edge.width for edge, _, _ in batch], float).round(2)
        nodes_table = {
            "geometry": shapely.points(grid.to_map(np.array([node.point for node in nodes]).reshape(-1, 2))),
            "node": np.array([node.number for node in nodes], np.int64),
            "degree": np.array([node.degree for node in nodes], np.int32),
        }
        yield lines_table, nodes_table
        if len(batch) < _BATCH:
            return


def count_lines(path: UPath) -> int:
    import pyogrio  # it imports pandas, which is slow

    with to_read(path) as local:
        return int(pyogrio.read_info(local, layer="lines")["features"])


def write_network(path: UPath, edges: Iterable[Edge], grid: Grid, with_widths: bool, record: dict[str, Any]) -> None:
    batches = ({"lines": lines, "nodes": nodes} for lines, nodes in network_tables(edges, grid, with_widths))
    write_geopackage(path, batches, grid.crs, record)
