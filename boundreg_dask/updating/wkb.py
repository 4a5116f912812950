"""Lines from and to well-known binary, in the cases that shapely leaves."""

import struct
from collections.abc import Iterator, Sequence

import numpy as np
import shapely

from boundreg_dask.updating.vertices import Vertices

_HEAD = struct.Struct("<BII")  # the byte order, the type, and a count of points or parts
_LINE, _MULTILINE, _COLLECTION = 2, 5, 7
_Z, _M = 1000, 2000  # added to a type


def parsed(shapes: np.ndarray) -> np.ndarray:
    """With None for what is no geometry, such as a line of one point."""
    with np.errstate(invalid="ignore"):
        geometries = shapely.from_wkb(shapes, on_invalid="ignore")
    for at in np.flatnonzero(shapely.is_missing(geometries)):
        if shape := shapes[at]:
            geometries[at] = shapely.from_wkb(_with_lone_points_doubled(shape), on_invalid="ignore")
    return geometries


def _with_lone_points_doubled(shape: bytes) -> bytes | None:
    """Shapely refuses all the parts of a line if one is a single point, which shapefiles allow."""
    if int.from_bytes(shape[1:5], "little") % _Z != _MULTILINE:
        return None
    chunks, start = [shape[: _HEAD.size]], _HEAD.size
    while start + _HEAD.size <= len(shape):
        order, kind, count = _HEAD.unpack_from(shape, start)
        axes = 2 + (kind // _Z).bit_count()
        points = shape[start + _HEAD.size : start + _HEAD.size + 8 * axes * count]
        chunks += (
            [_HEAD.pack(order, kind, 2), points, points] if count == 1 else [_HEAD.pack(order, kind, count), points]
        )
        start += _HEAD.size + len(points)
    return b"".join(chunks)


def line_wkb(parts: Sequence[np.ndarray], multiple: bool, has_z: bool, has_m: bool) -> bytes:
    """From rows of x, y, z and m. Shapely cannot make a line with measures, which road authorities' layers have."""
    kind, axes = _Z * has_z + _M * has_m, [True, True, has_z, has_m]
    head = _HEAD.pack(1, kind + _MULTILINE, len(parts)) if multiple else b""
    return head + b"".join(
        _HEAD.pack(1, kind + _LINE, len(part)) + part[:, axes].astype("<f8").tobytes() for part in parts
    )


def redrawn(geometries: np.ndarray, vertices: Vertices, features: np.ndarray) -> Iterator[bytes]:
    """Those of the geometries, with these vertices for their lines."""
    own = geometries[features]
    starts, stops = (np.searchsorted(vertices.features, features, side) for side in ("left", "right"))
    columns = own, starts, stops, shapely.get_type_id(own), shapely.has_z(own), shapely.has_m(own)
    for geometry, start, stop, kind, has_z, has_m in zip(*(column.tolist() for column in columns), strict=True):
        parts = [vertices.coordinates[start:stop]]
        if kind != shapely.GeometryType.LINESTRING:
            parts = np.split(parts[0], np.flatnonzero(np.diff(vertices.parts[start:stop])) + 1)
        if kind == shapely.GeometryType.GEOMETRYCOLLECTION:
            yield _with_lines(geometry, iter(parts))
        else:
            yield line_wkb(parts, kind == shapely.GeometryType.MULTILINESTRING, has_z, has_m)


def _with_lines(geometry: shapely.Geometry, lines: Iterator[np.ndarray]) -> bytes:
    """A collection or a member of one, with the next of `lines` for each of its own."""
    has_z, has_m = geometry.has_z, geometry.has_m
    if geometry.geom_type == "LineString" and not geometry.is_empty:
        return line_wkb([next(lines)], False, has_z, has_m)
    if kind := {"MultiLineString": _MULTILINE, "GeometryCollection": _COLLECTION}.get(geometry.geom_type):
        members = [_with_lines(member, lines) for member in geometry.geoms]
        return _HEAD.pack(1, kind + _Z * has_z + _M * has_m, len(members)) + b"".join(members)
    return shapely.to_wkb(geometry, output_dimension=4, flavor="iso")
