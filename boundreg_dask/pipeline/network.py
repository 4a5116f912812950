"""A scene's lines, joined across blocks."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from boundreg_dask.crests.settings import LineSettings
from boundreg_dask.crests.surface import score_window
from boundreg_dask.errors import InputError, with_keywords
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.network.block_edges import block_edges
from boundreg_dask.network.joining import Edge, join_pieces
from boundreg_dask.network.network_exports import claim_export, export_crs, export_network, joined_tables
from boundreg_dask.network.network_file import network_tables
from boundreg_dask.network.network_graph import routing_graph, undirected_graph
from boundreg_dask.parallel.workers import Workers, job
from boundreg_dask.report.notebook_views import network_view
from boundreg_dask.storage.paths import PathLike
from boundreg_dask.tracer.settings import Tracer
from boundreg_dask.tracer.tracing import Traced, trace_block
from boundreg_dask.vectors.geopackage import Table


def scene_edges(
    scores_for: Callable[[Window], Any],
    blocks: Sequence[Window],
    settings: LineSettings,
    base: Grid,
    limit: tuple[float, float],
    area: Area,
    workers: Workers,
    tracer: Tracer | None = None,
) -> Iterator[Edge]:
    """Whole edges in base pixels, as their last piece arrives. Only lines reach the client.

    `blocks` are in reading order. With no `tracer`, the lines are the plain crests.
    """

    def inputs(block: Window) -> dict[str, Any]:
        return {"scores": scores_for(block), "block": block, "area": area.near(block.grow(1024))}

    traced: Iterable[Traced | None] = repeat(None, len(blocks))
    if tracer is not None:
        common = {"lines": settings, "tracer": tracer, "extent": base.window}
        choices = (job(trace_block, **inputs(block), **common) for block in blocks)
        traced = _with_neighbours(blocks, workers.stream(choices, len(blocks), None, ahead=16), settings)
    shared = {"settings": settings, "base": base, "limit": limit}
    jobs = (
        job(block_edges, **inputs(block), traced=near, **shared) for block, near in zip(blocks, traced, strict=True)
    )
    return join_pieces(workers.stream(jobs, len(blocks), "joining lines", ahead=16))


def _with_neighbours(blocks: Sequence[Window], choices: Iterator[Traced], settings: LineSettings) -> Iterator[Traced]:
    """Each block's paths with those around it, so that neighbours fit their curves to the same pixels.

    Only the rows of blocks within reach are held.
    """
    held: deque[tuple[Window, Traced]] = deque()
    coming = deque(blocks)
    for block in blocks:
        around = score_window(block, settings).scale(2)
        while coming and coming[0].top < around.bottom:
            held.append((coming.popleft(), next(choices)))
        while held[0][0].bottom <= around.top:
            held.popleft()
        yield Traced.joined([paths.within(around) for own, paths in held if own.clip(around).size])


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
    crs: str | None
    in_pixels: bool = False  # the image had no transform, so y runs down

    @classmethod
    def of(cls, edges: Iterator[Edge], base: Grid, with_widths: bool = False, placed: bool = True) -> Network:
        return cls(*joined_tables(network_tables(edges, base, with_widths)), base.crs, not placed)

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
        layer : {"lines", "nodes"}

        Returns
        -------
        geopandas.GeoDataFrame

        Examples
        --------
        >>> set(network.to_geopandas("nodes").geom_type)
        {'Point'}
        """
        import geopandas

        return geopandas.GeoDataFrame({"lines": self.lines, "nodes": self.nodes}[layer], crs=self.crs)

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
        export_network(claimed, [(dict(self.lines), dict(self.nodes))], self.crs, crs, {})
