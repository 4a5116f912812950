"""The layer to update, copied to the work folder in batches that the workers can read."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow
import pyarrow.feather
import shapely
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.storage.paths import is_path, locate
from boundreg_dask.updating.vertices import LINE_TYPES, parsed
from boundreg_dask.vectors.feature_batches import feature_batches
from boundreg_dask.vectors.geometries import believable_crs
from boundreg_dask.vectors.vector_query import VectorQuery

log = logging.getLogger(__name__)
ADDED = pyarrow.schema({"status": "string", "support": "float64", "shift": "float64"})


@dataclass(frozen=True)
class OldLayer:
    name: str
    folder: UPath
    starts: tuple[int, ...]  # the number of each batch's first feature, and then the count of all
    crs: str | None
    bounds: tuple[float, ...]
    schema: pyarrow.Schema  # of its fields, under the names that they had
    key: str | None
    types: frozenset[tuple[str, bool, bool]]  # of its geometries: the name, and whether they have Z and M

    @classmethod
    def copied(cls, vectors: Any, query: VectorQuery, folder: UPath) -> OldLayer:
        name = str(locate(vectors)) if is_path(vectors) else "the GeoDataFrame"
        starts, schemas, boxes, types = [0], list[pyarrow.Schema](), [], set[Any]()
        for batch in feature_batches(vectors, query):
            fields, shapes, geometries = _plain(batch.fields), batch.shapes, parsed(batch.shapes)
            write_table(folder / f"fields-{len(schemas)}", fields)
            write_table(
                folder / f"shapes-{len(schemas)}", pyarrow.table({"wkb": pyarrow.array(shapes, "large_binary")})
            )
            starts.append(starts[-1] + len(shapes))
            schemas.append(fields.schema)
            present = geometries[~shapely.is_missing(geometries)]
            kinds = np.column_stack([test(present) for test in (shapely.get_type_id, shapely.has_z, shapely.has_m)])
            types |= {(present[at].geom_type, *map(bool, kinds[at, 1:])) for at in np.unique(kinds, True, axis=0)[1]}
            lines = present[np.isin(kinds[:, 0], LINE_TYPES) & ~shapely.is_empty(present)]
            boxes += [shapely.box(*shapely.total_bounds(lines))] if len(lines) else []
        if not boxes:
            raise InputError(f"{name} holds no lines. Check the file, --layer and --where.")
        bounds = tuple(shapely.total_bounds(boxes))
        schema = pyarrow.unify_schemas(schemas, promote_options="permissive")
        return cls(
            name,
            folder,
            tuple(starts),
            believable_crs(batch.crs, bounds, name),
            bounds,
            schema,
            batch.key,
            frozenset(types),
        )

    @property
    def batches(self) -> range:
        return range(len(self.starts) - 1)

    def shapes(self, batch: int) -> list[bytes | None]:
        return read_table(self.folder / f"shapes-{batch}")["wkb"].to_pylist()

    def fields(self, batch: int) -> dict[str, Any]:
        table = read_table(self.folder / f"fields-{batch}")
        return dict(zip(table.column_names, table.columns, strict=True))

    def field_names(self) -> list[str]:
        """What its fields are called in the result, where case does not count and three names are ours."""
        names, taken = [], set(ADDED.names)
        for own in self.schema.names:
            name = own if own.lower() not in taken else unused(f"old_{own}", [*taken, *self.schema.names])
            if name != own:
                log.warning("The field %s of %s is kept as %s.", own, self.name, name)
            names.append(name)
            taken.add(name.lower())
        return names


def unused(name: str, names: Iterable[str]) -> str:
    taken = {one.lower() for one in names}
    forms = (name, *(f"{name}_{number}" for number in range(2, len(taken) + 2)))
    return next(form for form in forms if form.lower() not in taken)


def _plain(fields: pyarrow.Table) -> pyarrow.Table:
    """In types that a GeoPackage holds. Lists and records become JSON."""
    for at, column in enumerate(fields.columns):
        kind, name = column.type, fields.column_names[at]
        if pyarrow.types.is_nested(kind):
            texts = [
                None if one is None else json.dumps(one, ensure_ascii=False, default=str) for one in column.to_pylist()
            ]
            fields = fields.set_column(at, name, pyarrow.array(texts, "string"))
        elif pyarrow.types.is_dictionary(kind) and not fields.field(at).metadata:
            fields = fields.set_column(at, name, column.cast(kind.value_type))
        elif pyarrow.types.is_null(kind) or pyarrow.types.is_time(kind) or pyarrow.types.is_duration(kind):
            fields = fields.set_column(
                at, name, pyarrow.array([one if one is None else str(one) for one in column.to_pylist()], "string")
            )
    return fields


def write_table(path: UPath, table: pyarrow.Table) -> None:
    with path.open("wb") as file:
        pyarrow.feather.write_feather(table, file)


def read_table(path: UPath) -> pyarrow.Table:
    return pyarrow.feather.read_table(pyarrow.py_buffer(path.read_bytes()), use_threads=False)
