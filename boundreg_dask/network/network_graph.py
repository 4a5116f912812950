"""A network's tables as `networkx` graphs."""

from typing import Any

import pyproj

from boundreg_dask.vectors.geopackage import Table


def undirected_graph(lines: Table, nodes: Table, crs: str | None) -> Any:
    """A `MultiGraph`, so that rings and parallel edges survive. A geometry runs from `from_node` to `to_node`."""
    import networkx

    authority = crs and pyproj.CRS(crs).to_authority(min_confidence=100)
    graph = networkx.MultiGraph(crs=":".join(authority) if authority else crs, simplified=True)
    for node, point, degree, crossing in zip(
        *(nodes[name].tolist() for name in ("node", "geometry", "degree", "crossing")), strict=True
    ):
        graph.add_node(node, x=point.x, y=point.y, street_count=degree, crossing=crossing)
    for row in zip(*(column.tolist() for column in lines.values()), strict=True):
        fields = dict(zip(lines, row, strict=True))
        graph.add_edge(fields["from_node"], fields["to_node"], osmid=fields["line"], **fields)
    return graph


def routing_graph(lines: Table, nodes: Table, crs: str | None) -> Any:
    """A `MultiDiGraph` as OSMnx makes them: every line is a two-way street, with one edge for each way."""
    import networkx

    undirected = undirected_graph(lines, nodes, crs)
    graph = networkx.MultiDiGraph(**undirected.graph)
    graph.add_nodes_from(undirected.nodes(data=True))
    for _, _, fields in undirected.edges(data=True):
        start, end = fields.pop("from_node"), fields.pop("to_node")
        fields["highway"] = "road"  # OpenStreetMap's word for a road of unknown class
        graph.add_edge(start, end, **fields, oneway=False, reversed=False)
        graph.add_edge(end, start, **fields | {"geometry": fields["geometry"].reverse()}, oneway=False, reversed=True)
    return graph
