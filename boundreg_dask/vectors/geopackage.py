"""GeoPackages, written in batches."""

import json
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import shapely
from upath import UPath

from boundreg_dask.storage.cog import RECORD_TAG
from boundreg_dask.storage.paths import drafting
from boundreg_dask.vectors.ogr_paths import to_write

Table = dict[str, np.ndarray]  # columns, of which one is "geometry"
_GEOMETRY_TYPES = {"lines": "LineString", "nodes": "Point", "regions": "Polygon"}


def write_geopackage(path: UPath, batches: Iterable[dict[str, Table]], crs: str | None, record: dict[str, Any]) -> None:
    """Each batch holds rows for every layer."""
    import pyogrio  # it imports pandas, which is slow

    warnings.filterwarnings("ignore", message="'crs' was not provided")  # the scene's own note says so
    with drafting(path) as whole, to_write(whole) as draft:
        for number, batch in enumerate(batches):
            for layer, table in batch.items():
                shapes = shapely.to_wkb(table.pop("geometry"))
                options: dict[str, Any] = {
                    "layer": layer,
                    "geometry_type": _GEOMETRY_TYPES[layer],
                    "crs": crs,
                    "append": number > 0,
                }
                if not draft.exists():  # older GDAL warns about any version after 1.3
                    options |= {
                        "layer_metadata": {RECORD_TAG: json.dumps(record)},
                        "dataset_options": {"VERSION": "1.3"},
                    }
                try:
                    pyogrio.raw.write(str(draft), shapes, list(table.values()), list(table), driver="GPKG", **options)
                except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
                    raise OSError(f"{path} could not be written ({error})") from error
        # GDAL builds a layer's index as it closes the file, and does not report a failure then.
        for layer in batch:
            if not pyogrio.read_info(draft, layer=layer)["capabilities"]["fast_spatial_filter"]:
                raise OSError(f"{path} could not be written whole. Is the disk full?")
