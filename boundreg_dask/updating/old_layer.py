"""The layer to update, copied to the work folder in batches that the workers can read."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow
import pyarrow.feather
import shapely
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.storage.paths import is_path, locate
from boundreg_dask.updating.fields import common_schema, storable
from boundreg_dask.updating.vertices import lines_in
from boundreg_dask.updating.wkb import parsed
from boundreg_dask.vectors.feature_batches import feature_batches
from boundreg_dask.vectors.geometries import believable_crs
from boundreg_dask.vectors.vector_query import VectorQuery

log = logging.getLogger(__name__)


class Kind(NamedTuple):
    name: str
    has_z: bool
    has_m: bool


@dataclass(frozen=True)
class OldLayer:
    name: str
    folder: UPath
    starts: tuple[int, ...]  # the number of each batch's first feature, and then the count of all
    crs: str | None
    bounds: tuple[float, ...]
    schema: pyarrow.Schema  # of its fields, under the names that they had
    key: str | None
    kinds: frozenset[Kind]  # of its geometries

    @classmethod
    def copied(cls, vectors: Any, query: VectorQuery, folder: UPath) -> OldLayer:
        name = str(locate(vectors)) if is_path(vectors) else "the GeoDataFrame"
        starts, schemas, kinds, boxes, blank = [0], [], set[Kind](), [], 0
        for number, batch in enumerate(feature_batches(vectors, query)):
            fields, shapes = storable(batch.fields), np.array(batch.shapes, object)
            write_table(folder / f"fields-{number}", fields)
            write_table(folder / f"shapes-{number}", pyarrow.table({"wkb": pyarrow.array(shapes, "large_binary")}))
            starts.append(starts[-1] + len(shapes))
            schemas.append(fields.schema)
            geometries = parsed(shapes)
            kinds |= _kinds(geometries)
            boxes.append(shapely.bounds(lines_in(geometries)[0]))
            blank += shapely.is_missing(geometries).sum()
        if not sum(map(len, boxes)):
            raise InputError(f"{name} holds no lines. Check the file, --layer and --where.")
        if blank:
            log.warning("%s: %d of %d features have no readable geometry, and are unseen.", name, blank, starts[-1])
        sides = np.concatenate(boxes)
        bounds = (*np.nanmin(sides[:, :2], axis=0), *np.nanmax(sides[:, 2:], axis=0))
        crs = believable_crs(batch.crs, np.nanmedian(sides, axis=0), name)  # one stray point says nothing about it
        return cls(name, folder, tuple(starts), crs, bounds, common_schema(schemas), batch.key, frozenset(kinds))

    @property
    def batches(self) -> range:
        return range(len(self.starts) - 1)

    def shapes(self, batch: int) -> np.ndarray:
        return np.array(read_table(self.folder / f"shapes-{batch}")["wkb"].to_pylist(), object)

    def fields(self, batch: int) -> dict[str, Any]:
        table = read_table(self.folder / f"fields-{batch}")
        return dict(zip(table.column_names, table.columns, strict=True))


def _kinds(geometries: np.ndarray) -> set[Kind]:
    present = geometries[~shapely.is_missing(geometries)]
    traits = np.column_stack([trait(present) for trait in (shapely.get_type_id, shapely.has_z, shapely.has_m)])
    return {Kind(one.geom_type, one.has_z, one.has_m) for one in present[np.unique(traits, True, axis=0)[1]]}


def write_table(path: UPath, table: pyarrow.Table) -> None:
    with path.open("wb") as file:
        pyarrow.feather.write_feather(table, file)


def read_table(path: UPath) -> pyarrow.Table:
    return pyarrow.feather.read_table(pyarrow.py_buffer(path.read_bytes()), use_threads=False)
