"""The old layer's fields, under names and in types that a GeoPackage holds without loss."""

import json
import logging
from collections.abc import Iterable, Sequence

import pyarrow
from pyarrow import types

log = logging.getLogger(__name__)
ADDED = pyarrow.schema({"status": "string", "support": "float64", "shift": "float64"})
_DIGITS = 15  # that a float keeps


def storable(table: pyarrow.Table) -> pyarrow.Table:
    """With no name twice, as a shapefile may have once its names are cut short."""
    for at, (field, column) in enumerate(zip(table.schema, table.columns, strict=True)):
        name = unused(field.name, table.column_names) if field.name in table.column_names[:at] else field.name
        column = _storable(column)
        table = table.set_column(at, field.with_name(name).with_type(column.type), column)
    return table


def _storable(column: pyarrow.ChunkedArray) -> pyarrow.ChunkedArray | pyarrow.Array:
    kind = column.type
    if types.is_dictionary(kind):
        return _storable(column.cast(kind.value_type))
    if types.is_timestamp(kind) and kind.tz:  # GDAL drops a zone that goes by a place's name
        return column.cast(pyarrow.timestamp(kind.unit, "UTC"))
    if types.is_uint64(kind):  # GDAL would round it to a float
        return column.cast("int64" if column.drop_null().to_numpy().max(initial=0) < 2**63 else "string")
    if types.is_nested(kind):
        return pyarrow.array(map(_json, column.to_pylist()), "string")
    too_long = types.is_decimal(kind) and kind.precision > _DIGITS
    if too_long or types.is_null(kind) or types.is_time(kind) or types.is_duration(kind):
        return pyarrow.array([None if one is None else str(one) for one in column.to_pylist()], "string")
    return column


def _json(value: object) -> str | None:
    return None if value is None else json.dumps(value, ensure_ascii=False, default=str)


def common_schema(schemas: Iterable[pyarrow.Schema]) -> pyarrow.Schema:
    """A field whose type differs between them, as between the folders of a KML file, becomes text."""
    fields: dict[str, pyarrow.Field] = {}
    for field in (field for schema in schemas for field in schema):
        if fields.setdefault(field.name, field).type != field.type:
            fields[field.name] = pyarrow.field(field.name, "string")
    return pyarrow.schema(fields.values())


def result_names(names: Sequence[str], layer: str) -> list[str]:
    """What a layer's fields are called in the result, where case does not count and three names are ours."""
    given, taken = [], set(ADDED.names)
    for own in names:
        name = own if own.lower() not in taken else unused(f"old_{own}", [*taken, *names])
        if name != own:
            log.warning("The field %s of %s is kept as %s.", own, layer, name)
        given.append(name)
        taken.add(name.lower())
    return given


def unused(name: str, names: Iterable[str]) -> str:
    taken = {one.lower() for one in names}
    forms = (name, *(f"{name}_{number}" for number in range(2, len(taken) + 2)))
    return next(form for form in forms if form.lower() not in taken)
