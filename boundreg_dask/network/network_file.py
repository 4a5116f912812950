"""A network's two tables, as in `lines.gpkg`."""

import numpy as np
import shapely

from boundreg_dask.geometry.grid import Grid
from boundreg_dask.network.joining import Edge
from boundreg_dask.network.settling import Node, linestrings
from boundreg_dask.vectors.geopackage import Tables


def network_tables(edges: list[Edge], nodes: list[Node], grid: Grid, with_widths: bool) -> Tables:
    """In the grid's CRS, from settled edges and nodes in its (x, y) pixels."""
    lines = {
        "geometry": linestrings(edges, grid.to_map),
        "from_node": np.array([edge.start.node for edge in edges], np.int64),
        "to_node": np.array([edge.end.node for edge in edges], np.int64),
        "length": np.array([edge.length for edge in edges], float).round(3),
        "confidence": np.array([edge.confidence for edge in edges], float).round(3),
        "bridged": np.array([edge.bridged for edge in edges], bool),
    }
    if with_widths:
        lines["width"] = np.array([edge.width for edge in edges], float).round(2)
    return {
        "lines": lines,
        "nodes": {
            "geometry": shapely.points(grid.to_map(np.array([node.point for node in nodes]).reshape(-1, 2))),
            "node": np.array([node.number for node in nodes], np.int64),
            "degree": np.array([node.degree for node in nodes], np.int32),
        },
    }
