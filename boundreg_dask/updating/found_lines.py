"""The lines that a run found, in portions that a worker can read by itself."""

import pyogrio
import shapely
from upath import UPath

from boundreg_dask.results.results import Result
from boundreg_dask.vectors.geopackage import Table
from boundreg_dask.vectors.geoparquet import parts_in, read_part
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
        return read_part(path, [*_FIELDS, "geometry"])
    with to_read(path) as local:
        meta, _, shapes, values = pyogrio.raw.read(
            local, layer="lines", columns=_FIELDS, skip_features=first, max_features=_ROWS
        )
    return dict(zip(meta["fields"], values, strict=True)) | {"geometry": shapely.from_wkb(shapes)}
