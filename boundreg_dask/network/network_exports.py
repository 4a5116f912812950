"""A network as a file whose extension names the format."""

import os
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import shapely
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.network.network_graph import routing_graph
from boundreg_dask.storage.paths import claim, drafting, remove
from boundreg_dask.vectors.geopackage import GEOMETRY_TYPES, Tables, joined, write_geopackage
from boundreg_dask.vectors.geoparquet import arrow_batch, geo_metadata
from boundreg_dask.vectors.ogr_paths import to_write

Batches = Iterable[Tables]
SUFFIXES = (".gpkg", ".shp", ".geojson", ".parquet", ".graphml")
_WGS84 = pyproj.CRS(4326)
_SIDECARS = (".shx", ".dbf", ".prj", ".cpg", ".qix", ".sbn", ".sbx")


def claim_export(name: Any, overwrite: bool) -> UPath:
    if UPath(name).suffix.lower() not in SUFFIXES:
        raise InputError(f"{name} has no extension that names a format. End it in one of: {', '.join(SUFFIXES)}.")
    path = claim(name, overwrite)
    for suffix in _SIDECARS if path.suffix.lower() == ".shp" else ():
        claim(path.with_suffix(suffix), overwrite)
    return path


def export_crs(path: UPath, own: str | None, asked: str | None) -> str | None:
    """The CRS to write in, as WKT. GeoJSON allows only WGS 84."""
    geojson = path.suffix.lower() == ".geojson"
    if asked is None and not geojson:
        return own
    try:
        wanted = _WGS84 if asked is None else pyproj.CRS(asked)
    except pyproj.exceptions.CRSError:
        raise InputError(f"--to-crs {asked} is not a CRS. Write it like EPSG:4326.") from None
    if geojson and not wanted.equals(_WGS84, ignore_axis_order=True):
        raise InputError(f"{path}: GeoJSON is always in WGS 84. Leave out --to-crs, or write another format.")
    if own is None:
        raise InputError(
            f"{path}: the image had no CRS, so its lines cannot be put in {wanted.name}. "
            "Write a GeoPackage without --to-crs, or run again with --crs."
        )
    try:
        pyproj.Transformer.from_crs(own, wanted)
    except pyproj.exceptions.ProjError:
        raise InputError(f"{path}: there is no way from the image's CRS to {wanted.name}. Choose another.") from None
    return wanted.to_wkt()


def export_network(path: UPath, batches: Batches, own: str | None, crs: str | None, record: dict[str, Any]) -> None:
    """`batches` are in the CRS `own`. A format of one layer takes their first. Only GraphML holds them all at once."""
    batches, suffix = batches if crs == own else _reprojected(path, batches, own, crs), path.suffix.lower()
    if suffix == ".gpkg":
        write_geopackage(path, map(layers_among, batches), crs, record)
        remove_journals(path)
        return
    writers: dict[str, Callable[[Path, Batches, Any], None]] = {
        ".shp": _write_shapefile,
        ".geojson": _write_geojson,
        ".parquet": _write_geoparquet,
        ".graphml": _write_graphml,
    }
    with drafting(path) as draft:
        writers[suffix](draft, batches, crs)
        if suffix == ".shp":
            _replace_sidecars(draft, path)


def remove_journals(path: UPath) -> None:
    """Of a GeoPackage that has been replaced: SQLite would play the old file's edits into the new one."""
    for journal in ("-wal", "-shm"):
        remove(path.with_name(path.name + journal))


def _replace_sidecars(draft: Path, path: UPath) -> None:
    """The old .shp goes first, so that it never stands with another's parts. Renaming needs no room on the disk."""
    with ExitStack() as delivery:
        for part in filter(Path.exists, map(draft.with_suffix, _SIDECARS)):
            part.replace(delivery.enter_context(drafting(path.with_suffix(part.suffix))))
        for stale in (path, *map(path.with_suffix, _SIDECARS)):
            remove(stale)


def layers_among(tables: Tables) -> Tables:
    return {name: dict(table) for name, table in tables.items() if name in GEOMETRY_TYPES}


def joined_tables(batches: Batches, *layers: str) -> Tables:
    held = list(batches)
    return {layer: joined([batch[layer] for batch in held]) for layer in layers}


def _first_layer(batches: Batches) -> tuple[str, Any, Iterator[Any]]:
    """Its name, its schema, and its rows as Arrow batches."""
    first = next(others := iter(batches))
    layer = next(iter(first))
    rows = arrow_batch(first[layer])
    return layer, rows.schema, chain([rows], (arrow_batch(batch[layer]) for batch in others))


def _reprojected(path: UPath, batches: Batches, own: Any, crs: Any) -> Iterator[Tables]:
    transformer = pyproj.Transformer.from_crs(own, crs, always_xy=True)

    def moved(points: np.ndarray) -> np.ndarray:
        points = np.column_stack(transformer.transform(*points.T.tolist()))
        if not np.isfinite(points).all():
            raise InputError(f"{path}: the result lies outside the area that its CRS covers. Choose another --to-crs.")
        return points

    for batch in map(layers_among, batches):
        yield {name: table | {"geometry": shapely.transform(table["geometry"], moved)} for name, table in batch.items()}


def _write_layer(draft: Path, batches: Batches, crs: str | None, driver: str, **options: str) -> None:
    """As one stream of Arrow batches, since appending to a GeoJSON file would read it all each time."""
    import pyogrio

    layer, schema, rows = _first_layer(batches)
    stream = _RowStream(schema, rows)
    shape = {"geometry_name": "geometry", "geometry_type": GEOMETRY_TYPES[layer], "crs": crs}
    try:
        with to_write(draft) as plain:
            pyogrio.write_arrow(stream.reader, str(plain), driver=driver, layer_options=options, **shape)
            if stream.failure:
                raise stream.failure
            written = plain if driver == "GeoJSON" else plain.with_suffix(".shp")
            if not _is_whole(written, stream.count, crs):
                raise OSError(f"{draft.name} could not be written whole. Is the disk full?")
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise OSError(f"{draft.name} could not be written ({error}). Is the disk full?") from error


def _is_whole(path: Path, count: int, crs: str | None) -> bool:
    """GDAL's GeoJSON and shapefile writers do not report what fails as they close a file, so its end is read back."""
    import pyogrio

    if path.suffix == ".shp" and not _has_whole_sidecars(path, count):
        return False
    about, _, shapes, _ = pyogrio.raw.read(path, skip_features=max(count - 1, 0))
    return len(shapes) == min(count, 1) and all(shapes) and bool(about["crs"]) == bool(crs)


def _has_whole_sidecars(path: Path, count: int) -> bool:
    """GDAL reads a short .dbf without complaint. Its header gives the sizes of itself and of a row."""
    with path.with_suffix(".dbf").open("rb") as table:
        header, row = struct.unpack("<8xHH", table.read(12).ljust(12))
        whole = table.seek(0, os.SEEK_END) == header + count * row + 1  # and an end mark
    return whole and all(part.stat().st_size for part in path.parent.glob("*.cpg"))


class _RowStream:
    """An error would lose its type on the way through GDAL, so it ends the stream and is kept as `failure`."""

    def __init__(self, schema: Any, batches: Iterator[Any]) -> None:
        import pyarrow

        self.count = 0
        self.failure: BaseException | None = None
        self.reader = pyarrow.RecordBatchReader.from_batches(schema, self._guarded(batches))

    def _guarded(self, batches: Iterator[Any]) -> Iterator[Any]:
        try:
            for batch in batches:
                self.count += len(batch)
                yield batch
        except BaseException as error:
            self.failure = error


def _write_shapefile(draft: Path, batches: Batches, crs: str | None) -> None:
    _write_layer(draft, batches, crs, "ESRI Shapefile", **{"2GB_LIMIT": "YES"})
    draft.with_suffix(".shp").replace(draft)  # GDAL writes the extension in lower case


def _write_geojson(draft: Path, batches: Batches, crs: str | None) -> None:
    _write_layer(draft, batches, crs, "GeoJSON", RFC7946="YES", COORDINATE_PRECISION="8")


def _write_geoparquet(draft: Path, batches: Batches, crs: str | None) -> None:
    import pyarrow.parquet

    layer, schema, rows = _first_layer(batches)
    with pyarrow.parquet.ParquetWriter(draft, schema.with_metadata({"geo": geo_metadata(layer, crs)})) as writer:
        for batch in rows:
            writer.write_batch(batch)


def _write_graphml(draft: Path, batches: Batches, crs: str | None) -> None:
    import networkx

    graph = routing_graph(**joined_tables(batches, "lines", "nodes"), crs=crs)
    graph.graph["crs"] = graph.graph["crs"] or ""
    # OSMnx parses every value from text, and fails on any other type.
    for *_, fields in chain([(graph.graph,)], graph.nodes(data=True), graph.edges(data=True)):
        fields.update({name: str(value) for name, value in fields.items()})
    networkx.write_graphml(graph, draft)
