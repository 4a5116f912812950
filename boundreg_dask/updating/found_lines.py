"""The lines that a run found, in portions that a worker can read by itself."""

import numpy as np
import pyarrow.parquet
import pyogrio
import shapely
from upath import UPath

from boundreg_dask.results.results import Result
from boundreg_dask.vectors.geopackage import Table
from boundreg_dask.vectors.geoparquet import parts_in
from boundreg_dask.vectors.ogr_paths import to_read

_ROWS = 8192
_FIELDS = ["from_node", "to_node", "confidence"]


def portions(result: Result) -> list[tuple[UPath, int]]:
    """Each as a file and a first row. A run writes its lines shard by shard, so those of a portion lie together."""
    if "lines.parquet" in result.files:
        return [(part, 0) for part in parts_in(result.folder / "lines.parquet")]
    with to_read(result.folder / "lines.gpkg") as local:
        count = pyogrio.read_info(local, layer="lines")["features"]
    return [(result.folder / "lines.gpkg", first) for first in range(0, max(count, 1), _ROWS)]


def read_portion(path: UPath, first: int) -> Table:
    if path.suffix == ".parquet":
        with path.open("rb") as file:
            rows = pyarrow.parquet.ParquetFile(file).read([*_FIELDS, "geometry"], use_threads=False)
        table = {name: rows[name].to_numpy() for name in rows.column_names}
    else:
        with to_read(path) as local:
            meta, _, shapes, values = pyogrio.raw.read(
                local, layer="lines", columns=_FIELDS, skip_features=first, max_features=_ROWS
            )
        table = dict(zip(meta["fields"], values, strict=True)) | {"geometry": shapes}
    return table | {"geometry": shapely.from_wkb(np.asarray(table["geometry"], object))}
