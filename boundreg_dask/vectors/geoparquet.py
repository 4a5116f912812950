"""The features of a GeoParquet file. The GDAL in pyogrio's wheels has no driver for it."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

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
        frame = frame.iloc[_matching_rows(frame[read], query.where)]
    fields = dict.fromkeys(names) | {name: frame[name].to_numpy() for name in read}
    return np.asarray(frame.geometry), fields, frame.crs and frame.crs.to_wkt()


def _matching_rows(fields: Any, where: str) -> list[int]:
    """In SQLite's dialect, as for a GeoPackage."""
    with closing(sqlite3.connect(":memory:")) as database:
        try:
            fields.to_sql("features", database, index_label="_row")
            return [row for (row,) in database.execute(f"SELECT _row FROM features WHERE {where} ORDER BY _row")]
        except (sqlite3.Error, OSError) as error:  # pandas's DatabaseError is an OSError
            raise ValueError(str(error)) from None
