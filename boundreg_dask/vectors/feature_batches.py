"""A vector layer with all its fields, as Arrow tables of a bounded number of rows."""

import json
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas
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
_NOT_PLAIN = ("mixed", "mixed-integer", "period", "interval", "complex")  # as pandas calls a column's values
_REPEATED_IDS = "Several features with id"  # how GDAL's warning begins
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
    try:
        table.validate(full=True)
    except pyarrow.ArrowInvalid:
        table.to_pylist()  # if the fault is text that is not UTF-8, this names the text
        raise
    at = table.schema.get_all_field_indices(geometry)[-1]
    return Batch(table.remove_column(at), table[at].to_pylist(), crs)


def _frame_batches(vectors: Any, query: VectorQuery) -> Iterator[Batch]:
    if query.layer or query.where:
        raise InputError("`layer` and `where` choose from a file. Filter a GeoDataFrame before passing it.")
    if not hasattr(vectors, "to_wkb"):
        raise InputError(f"The layer is a {type(vectors).__name__}. Give a path, a GeoDataFrame or a GeoSeries.")
    frame = vectors.to_frame("geometry") if vectors.ndim == 1 else vectors
    frame = frame.reset_index([name for name in frame.index.names if name and name not in frame])
    plain = frame.to_wkb(flavor="iso").rename(columns=str)
    for name, column in plain.items():
        values = column.cat.categories if column.dtype == "category" else column
        if pandas.api.types.infer_dtype(values) in _NOT_PLAIN:
            plain[name] = column.astype(object).map(_text, na_action="ignore")
    for rows in pyarrow.Table.from_pandas(plain, preserve_index=False).to_batches(ROWS):
        yield _batch(rows, frame.geometry.name, frame.crs and frame.crs.to_wkt())


def _text(value: object) -> str:
    """OSMnx gives a list among plain values where it has merged ways that differ."""
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | tuple | dict) else str(value)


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
    # As text, each time keeps its own zone, and its field still says that it holds times.
    asked = {"where": query.where, "return_fids": True, "batch_size": ROWS, "datetime_as_string": True}
    is_geojson = source.startswith("GeoJSON:")
    if is_geojson:
        warnings.filterwarnings("ignore", message=_REPEATED_IDS)
        asked["DATE_AS_STRING"] = "YES"  # or GDAL would rewrite any text like 10-12-14 as a date
    with pyogrio.open_arrow(source, layer=name, use_pyarrow=True, **asked, **options) as (meta, reader):
        crs, key = layer_crs(meta, name), meta["fid_column"]
        ids = _geojson_ids(source) if is_geojson and key == _ROW_NUMBER else None
        if is_geojson or (key == _ROW_NUMBER and not source.lower().endswith(".gpkg")):
            key = None
        for rows in reader:
            fields, shapes, *_ = _batch(_with_codes(rows), meta["geometry_name"] or "wkb_geometry", crs)
            numbers = fields[0].to_numpy()
            if not key:
                fields = fields.remove_column(0)
            if ids is not None:
                column = pyarrow.array(ids[numbers], "int64")
                fields = fields.add_column(fields.num_columns if "id" in fields.column_names else 0, "id", column)
            yield Batch(fields, _without_arcs(shapes, numbers, layer), crs, key)


def _with_codes(rows: pyarrow.RecordBatch) -> pyarrow.RecordBatch:
    """GDAL shows the numbers of a coded domain as their descriptions, which some may lack."""
    for at, column in enumerate(rows.columns):
        if pyarrow.types.is_dictionary(column.type):
            rows = rows.set_column(at, rows.column_names[at], column.indices)
    return rows


def _without_arcs(shapes: list[bytes | None], numbers: np.ndarray, layer: OgrLayer) -> list[bytes | None]:
    """pyogrio's other way of reading makes line strings of them."""
    curved = [at for at, shape in enumerate(shapes) if shape and int.from_bytes(shape[1:5], "little") % 1000 in _CURVES]
    if curved:
        lines = pyogrio.raw.read(layer.source, layer=layer.name, columns=[], fids=numbers[curved])[2]
        for at, line in zip(curved, lines, strict=True):
            shapes[at] = line
    return shapes


def _geojson_ids(source: str) -> pandas.Series | None:
    """The features' own ids, by GDAL's numbers. It takes a whole `id` for that number, and shows it in no field."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", message=_REPEATED_IDS)
        numbers = pyogrio.raw.read(source, columns=[], read_geometry=False, return_fids=True)[1]
    if any(str(one.message).startswith(_REPEATED_IDS) for one in caught):  # then it makes numbers up
        text = Path(source.removeprefix("GeoJSON:")).read_bytes()
        ids = json.loads(text, object_hook=lambda member: member.get("features", member.get("id")))
        return pandas.Series([one if isinstance(one, int) else None for one in ids], numbers, "Int64")
    return None if np.array_equal(numbers, np.arange(len(numbers))) else pandas.Series(numbers, numbers)
