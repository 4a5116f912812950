"""A vector layer with all its fields, as Arrow tables of a bounded number of rows."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow
import pyarrow.parquet
import pyogrio
import pyproj

from boundreg_dask.errors import InputError
from boundreg_dask.storage.paths import is_path, locate
from boundreg_dask.vectors.geoparquet import matching_rows
from boundreg_dask.vectors.vector_files import OgrLayer, is_geoparquet, layer_crs, ogr_layers, reading
from boundreg_dask.vectors.vector_query import VectorQuery

ROWS = 16_384
_ROW_NUMBER = "OGC_FID"  # GDAL's name for the numbers of a format that stores none
_CURVES = range(8, 18)  # WKB's types that GEOS cannot read


class Batch(NamedTuple):
    fields: pyarrow.Table
    shapes: list[bytes | None]  # WKB
    crs: str | None
    key: str | None = None  # the field that holds the format's own numbers of the features


def feature_batches(vectors: Any, query: VectorQuery) -> Iterator[Batch]:
    """From a file, a GeoDataFrame or a GeoSeries."""
    if not is_path(vectors):
        yield from _frame_batches(vectors, query)
        return
    path = locate(vectors)
    with reading(path, query) as local:
        if is_geoparquet(path):
            yield from _parquet_batches(local, query)
            return
        with ogr_layers(path, local, query, only_polygons=False) as layers:
            for layer in layers:
                yield from _ogr_batches(layer)


def _batch(rows: Any, geometry: str, crs: str | None) -> Batch:
    table = pyarrow.table(rows).replace_schema_metadata()
    table.validate(full=True)  # text that is not UTF-8 would otherwise be passed on
    at = table.schema.get_all_field_indices(geometry)[-1]
    return Batch(table.remove_column(at), table[at].to_pylist(), crs)


def _frame_batches(vectors: Any, query: VectorQuery) -> Iterator[Batch]:
    if query.layer or query.where:
        raise InputError("`layer` and `where` choose from a file. Filter a GeoDataFrame before passing it.")
    frame = vectors.to_frame("geometry") if vectors.ndim == 1 else vectors
    frame = frame.reset_index() if any(frame.index.names) else frame
    plain = frame.to_wkb(flavor="iso").rename(columns=str)
    for name in plain.columns[plain.dtypes == "object"]:
        if plain[name].dropna().map(type).nunique() > 1:  # OSMnx gives a list where it has merged ways that differ
            plain[name] = plain[name].map(str, na_action="ignore")
    for rows in pyarrow.Table.from_pandas(plain, preserve_index=False).to_batches(ROWS):
        yield _batch(rows, frame.geometry.name, frame.crs and frame.crs.to_wkt())


def _parquet_batches(path: Path, query: VectorQuery) -> Iterator[Batch]:
    with pyarrow.parquet.ParquetFile(path) as file:
        if b"geo" not in (file.schema_arrow.metadata or {}):
            raise ValueError("it is plain Parquet, which does not say where its geometries are")
        about = json.loads(file.schema_arrow.metadata[b"geo"])
        geometry = about["primary_column"]
        column = about["columns"][geometry]
        crs = column.get("crs", "OGC:CRS84")
        boxes = column.get("covering", {}).get("bbox", {}).get("xmin", [])[:1]  # an index, which moving would outdate
        for rows in file.iter_batches(ROWS):
            if query.where:
                asked = rows.select(query.fields_among(rows.column_names)).to_pandas(ignore_metadata=True)
                rows = rows.take(pyarrow.array(matching_rows(asked, query.where), "int64"))
            if column["encoding"] != "WKB":
                rows = _with_wkb(rows, geometry, column["encoding"])
            yield _batch(rows.drop_columns(boxes), geometry, crs and pyproj.CRS(crs).to_wkt())


def _with_wkb(rows: pyarrow.RecordBatch, geometry: str, encoding: str) -> pyarrow.RecordBatch:
    import geopandas

    field = rows.schema.field(geometry).with_metadata({"ARROW:extension:name": f"geoarrow.{encoding}"})
    native = geopandas.GeoDataFrame.from_arrow(pyarrow.table([rows[geometry]], schema=pyarrow.schema([field])))
    return rows.drop_columns([geometry]).append_column(geometry, pyarrow.array(native.geometry.to_wkb(), "binary"))


def _ogr_batches(layer: OgrLayer) -> Iterator[Batch]:
    source, name, query, options = layer
    asked = {"where": query.where, "return_fids": True, "batch_size": ROWS, "use_pyarrow": True}
    with pyogrio.open_arrow(source, layer=name, **asked, **options) as (meta, reader):
        crs = layer_crs(meta, name)
        key = None if meta["fid_column"] == _ROW_NUMBER else meta["fid_column"]
        # GDAL takes a GeoJSON feature's own `id` for its number, and shows it in no field.
        has_ids = source.startswith("GeoJSON:") and "id" not in meta["fields"] and _has_own_numbers(layer)
        for rows in reader:
            fields, shapes, *_ = _batch(rows, meta["geometry_name"] or "wkb_geometry", crs)
            for row, shape in enumerate(shapes):
                if shape and int.from_bytes(shape[1:5], "little") % 1000 in _CURVES:  # this way of reading unbends them
                    shapes[row] = pyogrio.raw.read(source, layer=name, columns=[], fids=[fields[0][row].as_py()])[2][0]
            if not key:
                fields = fields.set_column(0, "id", fields[0]) if has_ids else fields.remove_column(0)
            yield Batch(fields, shapes, crs, key)


def _has_own_numbers(layer: OgrLayer) -> bool:
    numbers = pyogrio.raw.read(layer.source, columns=[], read_geometry=False, return_fids=True, max_features=2)[1]
    return numbers.tolist() != list(range(len(numbers)))
