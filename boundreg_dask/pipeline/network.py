"""A scene's lines in memory, as the Python API gives them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from boundreg_dask.errors import InputError, with_keywords
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.network.network_exports import claim_export, export_crs, export_network, joined_tables
from boundreg_dask.network.network_graph import routing_graph, undirected_graph
from boundreg_dask.parallel.graph import Graph
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.pipeline.lines import TraceOptions, traced_tables
from boundreg_dask.pipeline.scene_scores import SceneScores
from boundreg_dask.report.notebook_views import network_view
from boundreg_dask.storage.paths import PathLike
from boundreg_dask.vectors.geopackage import Table

_LAYERS = ("lines", "nodes", "gaps")


@dataclass(frozen=True, repr=False)
class Network:
    """Lines that meet only at nodes, in the image's CRS, as a detector's `trace` gives them. Lengths are in metres.

    Examples
    --------
    >>> roads = boundreg_dask.load("roads")
    >>> roads.trace(roads.predict("ortho.tif"))
    <Network of ... lines, ... km>
    """

    lines: Table
    nodes: Table
    gaps: Table
    crs: str | None
    in_pixels: bool = False  # the image had no transform, so y runs down
    ground: Any = None  # the polygon that was traced
    task: str = "centerlines"

    @classmethod
    def of(
        cls, graph: Graph, scores: SceneScores, options: TraceOptions, workers: Workers, task: str = "centerlines"
    ) -> Network:
        """`graph` holds any tasks that give the scores."""
        tables = joined_tables(traced_tables(graph, scores, options, workers), *_LAYERS)
        ground = scores.base.geometry_to_map(scores.ground.geometry)
        return cls(**tables, crs=scores.grid.crs, in_pixels=not scores.grid.placed, ground=ground, task=task)

    def __repr__(self) -> str:
        return f"<Network of {len(self.lines['length']):,} lines, {self.lines['length'].sum() / 1000:,.1f} km>"

    def _repr_html_(self) -> str:
        return network_view(self.lines, self.nodes, Grid((1, 1), crs=self.crs).describe_crs(), self.in_pixels)

    def explore(self, **options: Any) -> Any:
        """The lines on an interactive map. It fetches Leaflet and, unless `tiles=None`, OpenStreetMap's tiles.

        Parameters
        ----------
        **options
            Those of `GeoDataFrame.explore`.

        Returns
        -------
        folium.Map

        Examples
        --------
        >>> network.explore(color="red").save("map.html")
        """
        if self.crs is None:
            raise InputError("A map needs lines with a CRS. Use `plot.overlay`, or state one with open_image(crs=).")
        if not len(self.lines["length"]):
            raise InputError("The network has no lines to put on a map. Try a lower threshold in `trace`.")
        return self.to_geopandas().explore(**{"color": "#e6007e", "style_kwds": {"weight": 3}} | options)

    def to_geopandas(self, layer: str = "lines") -> Any:
        """One layer as a table, with the fields that it has in `lines.gpkg`.

        Parameters
        ----------
        layer : {"lines", "nodes", "gaps"}
            The gaps are the stretches of the lines that were bridged where the score is faint.

        Returns
        -------
        geopandas.GeoDataFrame

        Examples
        --------
        >>> set(network.to_geopandas("nodes").geom_type)
        {'Point'}
        >>> list(network.to_geopandas("gaps"))
        ['geometry', 'line', 'length']
        """
        import geopandas

        if layer not in _LAYERS:
            raise InputError(f"A network has no layer {layer}. Choose from: {', '.join(_LAYERS)}.")
        return geopandas.GeoDataFrame(getattr(self, layer), crs=self.crs)

    def to_networkx(self, directed: bool = False) -> Any:
        """The network as a graph, for routing.

        Parameters
        ----------
        directed : bool
            Give the graph that OSMnx works on, with an edge for each way.

        Returns
        -------
        networkx.MultiGraph or networkx.MultiDiGraph

        Examples
        --------
        >>> network.to_networkx().number_of_edges() == len(network.to_geopandas())
        True
        """
        return (routing_graph if directed else undirected_graph)(self.lines, self.nodes, self.crs)

    @with_keywords
    def to_file(self, path: PathLike, to_crs: str | None = None, overwrite: bool = False) -> None:
        """Write the network as `boundreg-dask trace` does.

        Parameters
        ----------
        path : path
            A .gpkg, .shp, .geojson, .parquet or .graphml file.
        to_crs : str, optional
            The file's CRS. By default it is the image's, or WGS 84 for GeoJSON.
        overwrite : bool
            Replace a file that exists.

        Examples
        --------
        >>> network.to_file("found.gpkg", to_crs="EPSG:4326")
        """
        claimed = claim_export(path, overwrite)
        crs = export_crs(claimed, self.crs, to_crs)
        export_network(claimed, [{layer: getattr(self, layer) for layer in _LAYERS}], self.crs, crs, {})
