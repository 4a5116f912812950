"""GeoParquet files, and folders of them that are one layer. The GDAL in pyogrio's wheels has no driver for it."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import shapely
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.storage.cog import RECORD_TAG
from boundreg_dask.storage.paths import drafting
from boundreg_dask.vectors.geopackage import GEOMETRY_TYPES, Table
from boundreg_dask.vectors.vector_query import VectorQuery


def read_geoparquet(path: Path, query: VectorQuery) -> tuple[np.ndarray, dict[str, Any], str | None]:
    """The geometries, the fields and the CRS. Fields that the query does not name have None for values."""
    import geopandas
    import pyarrow.parquet

    schema = pyarrow.parquet.read_schema(path)
    if b"geo" not in (schema.metadata or {}):
        raise ValueError("it is plain Parquet, which does not say where its geometries are")
    geometry = json.loads(schema.metadata[b"geo"])["primary_column"]
    names = [name for name in schema.names if name != geometry]
    read = query.fields_among(names)
    frame = geopandas.read_parquet(path, columns=[geometry, *read], to_pandas_kwargs={"ignore_metadata": True})
    if query.where:
        frame = frame.iloc[matching_rows(frame[read], query.where)]
    fields = dict.fromkeys(names) | {name: frame[name].to_numpy() for name in read}
    return np.asarray(frame.geometry), fields, frame.crs and frame.crs.to_wkt()


def matching_rows(fields: Any, where: str) -> list[int]:
    """In SQLite's dialect, as for a GeoPackage."""
    with closing(sqlite3.connect(":memory:")) as database:
        try:
            fields.to_sql("features", database, index_label="_row")
            return [row for (row,) in database.execute(f"SELECT _row FROM features WHERE {where} ORDER BY _row")]
        except (sqlite3.Error, OSError) as error:  # pandas's DatabaseError is an OSError
            raise ValueError(str(error)) from None


def arrow_batch(table: Table) -> Any:
    import pyarrow

    return pyarrow.record_batch(table | {"geometry": pyarrow.array(shapely.to_wkb(table["geometry"]), "binary")})


@cache
def _projjson(crs: str | None) -> Any:
    return crs and pyproj.CRS(crs).to_json_dict()


def geo_metadata(layer: str, crs: str | None, shapes: Any = ()) -> str:
    """With the bounds of any `shapes`."""
    column = {
        "encoding": "WKB",
        "geometry_types": [GEOMETRY_TYPES[layer]],
        "crs": _projjson(crs),
    } | ({"bbox": shapely.total_bounds(shapes).tolist()} if len(shapes) else {})
    return json.dumps({"version": "1.0.0", "primary_column": "geometry", "columns": {"geometry": column}})


def write_geoparquet(path: UPath, layer: str, table: Table, crs: str | None, record: dict[str, Any]) -> None:
    import pyarrow.parquet

    columns = sorted(table, key=lambda name: name == "geometry")  # last, as in a GeoDataFrame from any other file
    about = {"geo": geo_metadata(layer, crs, table["geometry"]), RECORD_TAG: json.dumps(record)}
    rows = pyarrow.Table.from_batches([arrow_batch(table)]).select(columns).replace_schema_metadata(about)
    with drafting(path) as draft, draft.open("wb") as file:
        pyarrow.parquet.write_table(rows, file)


def parts_in(folder: UPath) -> list[UPath]:
    """In the order in which geopandas reads them. It too passes over hidden files."""
    return sorted((path for path in folder.iterdir() if not path.name.startswith(".")), key=lambda path: path.name)


def part_record(path: UPath) -> dict[str, Any]:
    import pyarrow.parquet

    with path.open("rb") as file:
        return json.loads(pyarrow.parquet.read_schema(file).metadata[RECORD_TAG.encode()])


def part_bounds(path: UPath) -> list[float] | None:
    """None if it is empty."""
    with _opened(path) as file:
        return json.loads(file.schema_arrow.metadata[b"geo"])["columns"]["geometry"].get("bbox")


def read_parts(folder: UPath, columns: list[str] | None = None) -> Iterator[Table]:
    return (read_part(path, columns) for path in parts_in(folder))


def read_part(path: UPath, columns: list[str] | None = None) -> Table:
    with _opened(path) as file:
        rows = file.read(columns, use_threads=False)
    table = {name: rows[name].to_numpy() for name in rows.column_names}
    return table | ({"geometry": shapely.from_wkb(table["geometry"])} if "geometry" in table else {})


@contextmanager
def _opened(path: UPath) -> Iterator[Any]:
    import pyarrow.parquet

    try:
        with path.open("rb") as file:
            yield pyarrow.parquet.ParquetFile(file)
    except pyarrow.ArrowInvalid as error:
        raise InputError(f"{path} is damaged ({error}). Run the image again with --overwrite.") from None
