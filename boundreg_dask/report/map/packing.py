"""Features as the page's script takes them, in a bounded number of bytes."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import shapely

from boundreg_dask.errors import redact
from boundreg_dask.report.map.layers import SHAPE, Layer, Rows, shapes_of
from boundreg_dask.report.pages import as_json

MAX_VERTICES, MAX_FIELD_BYTES = 500_000, 5_000_000  # of one layer
_SUBPIXELS = 8  # coordinates are whole numbers, so many to a pixel
_LONGEST_TEXT = 300


def without_repeats(tables: Iterable[Rows]) -> Rows:
    import pyarrow

    rows = pyarrow.concat_tables(tables)
    keys = rows.column(0).to_numpy().tolist()
    firsts = dict(zip(reversed(keys), reversed(range(len(keys))), strict=True))
    return rows.take(np.sort(np.array(list(firsts.values()), np.int64)))


def packed(rows: Rows, layer: Layer, exact: int = 0) -> dict[str, Any]:
    """As many of the first rows as fit. To fit more, all but the `exact` first are simplified.

    A feature has paths, which are its lines, rings or points. `steps` leads from vertex to vertex through them all.
    """
    shapes, tolerance = shapes_of(rows), 0.0
    if shapely.get_num_coordinates(shapes).sum() > MAX_VERTICES:
        shapes, to_pixels = shapely.transform(shapes, layer.to_pixels), np.asarray
        rough = np.isfinite(shapely.length(shapes)) & (np.arange(len(shapes)) >= exact)
        while tolerance < 8 and shapely.get_num_coordinates(shapes).sum() > MAX_VERTICES:
            tolerance = 4 * tolerance or 0.5
            shapes[rough] = shapely.simplify(shapes[rough], tolerance, preserve_topology=False)
        shapes = shapes[np.cumsum(shapely.get_num_coordinates(shapes)) <= MAX_VERTICES]
    else:
        to_pixels = layer.to_pixels  # type: ignore[assignment]
    count, fields = _fields(rows.slice(0, len(shapes)))
    paths, owners = shapes[:count], np.arange(count)
    if (shapely.get_dimensions(paths) == 2).any():
        paths = np.where(shapely.get_dimensions(paths) == 2, shapely.boundary(paths), paths)
    if (shapely.get_type_id(paths) > shapely.GeometryType.POLYGON).any():
        paths, owners = shapely.get_parts(paths, return_index=True)
    points, path_of = shapely.get_coordinates(paths, return_index=True)
    points = to_pixels(points)
    placed = np.abs(points).max(axis=1, initial=0) < 1e12
    points = np.rint(points[placed] * _SUBPIXELS).astype(np.int64)
    return {
        "count": count,
        "simplified": bool(tolerance),
        "subpixels": _SUBPIXELS,
        "steps": np.diff(points, axis=0, prepend=0).ravel().tolist(),
        "sizes": np.bincount(path_of[placed], minlength=len(paths)).tolist(),
        "owners": owners.tolist(),
        "fields": fields,
    }


def _fields(rows: Rows) -> tuple[int, list[tuple[str, list[Any]]]]:
    """Of as many of the first rows as fit."""
    rows, count = rows.drop_columns(SHAPE), len(rows)
    count = min(count, MAX_FIELD_BYTES // (4 * rows.num_columns or 1))
    fields = [(name, _values(column[:count])) for name, column in zip(rows.column_names, rows.columns, strict=True)]
    has_text = any(column.to_numpy().dtype.kind not in "biuf" for column in rows.slice(0, 1).columns)
    while (has_text or count * len(fields) > MAX_FIELD_BYTES / 10) and (size := len(as_json(fields))) > MAX_FIELD_BYTES:
        count = int(0.95 * count * MAX_FIELD_BYTES / size)
        fields = [(name, values[:count]) for name, values in fields]
    return count, fields


def _values(column: Any) -> list[Any]:
    if not column.null_count:
        values = column.to_numpy()
        if values.dtype.kind in "biuf" and (np.abs(values.astype(float)) < 2**53).all():
            return values.tolist()
    return [_plain(value) for value in column.to_pylist()]


def _plain(value: Any) -> Any:
    """As JSON holds it, and as a browser reads it without rounding."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, int | float) and abs(value) < 2**53:
        return value
    text = f"{len(value):,} bytes" if isinstance(value, bytes) else str(value)
    text = text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"
    return redact(text) if "://" in text else text
