"""GeoPackages, written in batches."""

import json
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from upath import UPath

from boundreg_dask.storage.cog import RECORD_TAG
from boundreg_dask.storage.paths import drafting
from boundreg_dask.vectors.ogr_paths import to_write
from boundreg_dask.vectors.styles import add_styles, result_rules

Table = dict[str, np.ndarray]  # columns, of which one is "geometry"
Tables = dict[str, Table]
GEOMETRY_TYPES = {"lines": "LineString", "nodes": "Point", "gaps": "LineString", "regions": "Polygon"}
_BATCH = 20_000  # rows


def joined(tables: Sequence[Table]) -> Table:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def _gathered(batches: Iterable[Tables]) -> Iterator[tuple[str, Table]]:
    """Layers' rows in large batches, since each opens the file again."""
    held: dict[str, list[Table]] = {}
    rows = 0
    for batch in batches:
        for layer, table in batch.items():
            held.setdefault(layer, []).append(table)
            rows += len(table["geometry"])
        if rows >= _BATCH:
            yield from ((layer, joined(tables)) for layer, tables in held.items())
            held, rows = {}, 0
    yield from ((layer, joined(tables)) for layer, tables in held.items())


def write_layer(draft: Path, layer: str, table: Table, kind: str, crs: str | None, **options: Any) -> None:
    """To a GeoPackage from `to_write`. `kind` is the type of its geometries."""
    import pyogrio  # it imports pandas, which is slow

    warnings.filterwarnings("ignore", message="'crs' was not provided")  # the scene's own note says so
    shapes = shapely.to_wkb(table.pop("geometry"))
    options |= {"driver": "GPKG", "layer": layer, "geometry_type": kind, "crs": crs}
    if not draft.exists():  # older GDAL warns about any version after 1.3
        options["dataset_options"] = {"VERSION": "1.3"}
    try:
        pyogrio.raw.write(str(draft), shapes, list(table.values()), list(table), **options)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise OSError(f"{draft.name} could not be written ({error})") from error


def write_geopackage(path: UPath, batches: Iterable[Tables], crs: str | None, record: dict[str, Any]) -> None:
    """Each batch holds rows for some of the layers."""
    import pyogrio

    with drafting(path) as whole, to_write(whole) as draft:
        begun: dict[str, list[str]] = {}  # each layer's fields
        for layer, table in _gathered(batches):
            tags = None if begun else {RECORD_TAG: json.dumps(record)}
            write_layer(draft, layer, table, GEOMETRY_TYPES[layer], crs, append=layer in begun, layer_metadata=tags)
            begun[layer] = list(table)
        # GDAL builds a layer's index as it closes the file, and does not report a failure then.
        for layer in begun:
            if not pyogrio.read_info(draft, layer=layer)["capabilities"]["fast_spatial_filter"]:
                raise OSError(f"{path} could not be written whole. Is the disk full?")
        add_styles(draft, {layer: result_rules(layer, fields, record) for layer, fields in begun.items()})
