"""Field boundaries as GeoParquet that follows fiboa 0.3.0 (https://github.com/fiboa/specification)."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from boundreg_dask.geometry.grid import Grid
from boundreg_dask.vectors.geopackage import Tables

_SCHEMAS = [
    "https://vecorel.org/specification/v0.1.0/schema.yaml",
    "https://fiboa.org/specification/v0.3.0/schema.yaml",
]
_REQUIRED = ("id", "geometry")


def with_fiboa_fields(batches: Iterable[Tables], grid: Grid) -> Iterator[Tables]:
    """From the layer `regions` in the grid's CRS. Its `area` is renamed, since older fiboa takes that for hectares."""
    count = 0
    for batch in batches:
        regions = batch["regions"]
        rings, owners = shapely.get_rings(grid.geometry_to_pixels(regions["geometry"]), return_index=True)
        first, count = count, count + len(regions["area"])
        fields = {
            "id": np.arange(first + 1, count + 1).astype(str),
            "metrics:area": np.maximum(regions["area"], 0.1).astype(np.float32),  # it may not be rounded to 0
            "metrics:perimeter": np.bincount(owners, grid.lengths(rings)).astype(np.float32),
            "determination:method": np.full(count - first, "auto-imagery"),
        }
        yield {"regions": fields | {name: regions[name] for name in ("confidence", "geometry")}}


def copy_as_fiboa(plain: Path, path: Path, collection: str, record: dict[str, Any]) -> None:
    """Copy GeoParquet that has those fields, and add what fiboa asks of the whole file."""
    import pyarrow.parquet

    about = {
        "schemas": {collection: _SCHEMAS},
        "schemas:custom": {
            "$schema": "https://vecorel.org/sdl/v0.2.0/schema.json",
            "properties": {"confidence": {"type": "double"}},
        },
        "collection": collection,
        "determination:details": f"boundreg-dask {record['version']}, from {record['image']['name']}",
    }
    with pyarrow.parquet.ParquetFile(plain) as source:
        fields = [field.with_nullable(field.name not in _REQUIRED) for field in source.schema_arrow]
        schema = pyarrow.schema(fields, source.schema_arrow.metadata | {b"collection": json.dumps(about)})
        with pyarrow.parquet.ParquetWriter(path, schema) as writer:
            for rows in source.iter_batches():
                writer.write_batch(rows.cast(schema))
