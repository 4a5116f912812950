"""A network's tables, as in `lines.gpkg`."""

import numpy as np
import shapely

from boundreg_dask.geometry.grid import Grid
from boundreg_dask.network.joining import Edge
from boundreg_dask.network.settling import Node, gap_table, linestrings
from boundreg_dask.vectors.geopackage import Table, Tables


def network_tables(edges: list[Edge], nodes: list[Node], grid: Grid, with_widths: bool, first_line: int = 1) -> Tables:
    """In the grid's CRS, from settled edges and nodes in its (x, y) pixels."""
    lines = {
        "geometry": linestrings(edges, grid.to_map),
        "line": first_line + np.arange(len(edges), dtype=np.int64),
        "from_node": np.array([edge.start.node for edge in edges], np.int64),
        "to_node": np.array([edge.end.node for edge in edges], np.int64),
        "length": np.array([edge.length for edge in edges], float).round(3),
        "confidence": np.array([edge.confidence for edge in edges], float).round(3),
        "bridged": np.array([bool(edge.gaps) for edge in edges], bool),
    }
    if with_widths:
        lines["width"] = np.array([edge.width for edge in edges], float).round(2)
    return {
        "lines": lines,
        "nodes": {
            "geometry": shapely.points(grid.to_map(np.array([node.point for node in nodes]).reshape(-1, 2))),
            "node": np.array([node.number for node in nodes], np.int64),
            "degree": np.array([node.degree for node in nodes], np.int32),
            "crossing": np.array([node.crossing and node.degree > 3 for node in nodes], bool),
        },
        "gaps": _gaps([edge for edge in edges if edge.gaps], lines["line"][lines["bridged"]], grid),
    }


def _gaps(edges: list[Edge], numbers: np.ndarray, grid: Grid) -> Table:
    """Each is its line's own vertices between two new ones."""
    owners, spans = gap_table(edges)
    table = {"geometry": np.empty(0, object), "line": numbers[owners], "length": np.diff(spans).ravel().round(3)}
    if not edges:
        return table
    points, lasts = np.concatenate([edge.points for edge in edges]), np.cumsum([len(edge.points) for edge in edges]) - 1
    mileage = np.append(0, np.hypot(*np.diff(points, axis=0).T).cumsum())  # with the edges laid end to end
    begins = mileage[np.append(0, lasts[:-1] + 1)]
    pace = (mileage[lasts] - begins) / [edge.length for edge in edges]
    ends = begins[owners, None] + spans * pace[owners, None]
    inner = np.searchsorted(mileage, ends + np.array([1e-6, -1e-6]))
    places = [(first, *mileage[after:before], last) for (first, last), (after, before) in zip(ends, inner, strict=True)]
    along, gap = np.concatenate(places), np.repeat(np.arange(len(places)), list(map(len, places)))
    vertices = np.column_stack([np.interp(along, mileage, axis) for axis in points.T])
    return table | {"geometry": shapely.linestrings(grid.to_map(vertices), indices=gap)}
