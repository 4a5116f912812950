"""A batch of old features, moved onto the imagery and given the vertices at which new roads join them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow
import shapely

from boundreg_dask.updating.old_layer import OldLayer, write_table
from boundreg_dask.updating.pieces import piece_counts
from boundreg_dask.updating.support import judged
from boundreg_dask.updating.survey import Survey
from boundreg_dask.updating.vertices import Vertices, divided, line_wkb, parsed

_BEND = 0.5  # base pixels: a segment gains vertices only if it would otherwise miss its place by more


class Moved(NamedTuple):
    junctions: np.ndarray  # x, y, z and m
    statuses: dict[str, int]
    shifts: np.ndarray  # a sample of those of the confirmed features


def move_batch(
    old: OldLayer,
    batch: int,
    surveys: Sequence[Survey],
    evidence: np.ndarray,
    joints: np.ndarray,
    junctions: np.ndarray,
    keep_geometry: bool,
) -> Moved:
    """`joints` and `junctions` are places among the batch's vertices."""
    shapes = old.shapes(batch)
    geometries = parsed(shapes)
    vertices = Vertices.of(geometries)
    counts = np.ones(len(vertices.parts), int)
    for segments, needed in piece_counts(vertices, surveys):
        counts[segments] = np.maximum(counts[segments], needed)
    owners, steps = divided(counts)
    places = np.union1d(owners + steps / counts[owners], junctions)
    dense = vertices.at(places)
    vectors, pixels, metres = _displaced(dense.coordinates[:, :2], surveys)

    spans = np.linalg.norm(np.diff(dense.coordinates[:, :2], axis=0, append=0), axis=1) * (
        np.diff(dense.parts, append=-1) == 0
    )
    spans = np.nan_to_num(spans, posinf=0)
    unit = pixel_in_layer(surveys[0]) if surveys else 1
    lengths = np.bincount(dense.features, spans, len(shapes))
    status, support = judged(evidence, lengths / unit)
    still = (status == "unseen")[dense.features] & ~np.isin(places, joints)
    for column in (vectors, pixels, metres):
        column[still] = 0
    shift = np.bincount(dense.features, (spans + np.roll(spans, 1)) / 2 * metres, len(shapes)) / np.maximum(
        lengths, 1e-30
    )

    needed = np.isin(places, junctions)
    if not keep_geometry:
        dense.coordinates[:, :2] += vectors
        needed |= _bent(places, pixels) & ~still
    changed = np.unique(dense.features[(needed & (places % 1 > 0)) | (vectors.any(axis=1) & (not keep_geometry))])
    _rebuild(shapes, geometries, dense.chosen(needed | (places % 1 == 0)), changed)
    columns = {"status": status, "support": support, "shift": shift.round(2)}
    write_table(old.folder / f"moved-{batch}", pyarrow.table(columns | {"wkb": pyarrow.array(shapes, "large_binary")}))
    names, totals = np.unique(status, return_counts=True)
    statuses = dict(zip(names.tolist(), totals.tolist(), strict=True))
    return Moved(
        dense.coordinates[np.searchsorted(places, junctions)], statuses, shift[status == "confirmed"].astype(np.float16)
    )


def _displaced(points: np.ndarray, surveys: Sequence[Survey]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each point's vector in the layer's CRS and in pixels, and its length in metres.

    It follows from the point's coordinates alone, so shared vertices stay shared. Where images meet, it is a mean.
    """
    sums, presence = np.zeros((len(points), 5)), np.zeros((len(points), 1))
    for survey in surveys:
        near = np.flatnonzero(((points >= survey.bounds[0]) & (points <= survey.bounds[1])).all(axis=1))
        pixels = survey.to_pixels(points[near])
        for block, own in survey.by_block(pixels):
            displacement, starts = survey.displacement(block), pixels[own]
            vectors = displacement.at(starts)
            middle = np.reshape(survey.window(block).box, (2, 2)).mean(axis=0, keepdims=True)
            metres = np.linalg.norm(vectors * survey.base.pixel_metres_at(middle)[:, ::-1], axis=1)
            sums[near[own]] += np.column_stack(
                [survey.to_layer(starts + vectors) - survey.to_layer(starts), vectors, metres]
            )
            presence[near[own], 0] += displacement.presence_at(starts)
    sums /= np.maximum(presence, 1)
    return sums[:, :2], sums[:, 2:4], sums[:, 4]


def pixel_in_layer(survey: Survey) -> float:
    """About how long a base pixel is in the layer's units."""
    return float(
        np.linalg.norm(np.diff(survey.to_layer(survey.base.centre + np.array([(0, 0), (1, 1)])), axis=0)) / 2**0.5
    )


def _bent(places: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Which points lie on a segment that the displacement bends."""
    whole, segments = places % 1 == 0, places.astype(int)
    if not whole.any():
        return whole
    straight = np.column_stack([np.interp(places, places[whole], axis[whole]) for axis in vectors.T])
    return (np.bincount(segments, np.linalg.norm(vectors - straight, axis=1) > _BEND) > 0)[segments]


def _rebuild(shapes: list[bytes | None], geometries: np.ndarray, vertices: Vertices, changed: np.ndarray) -> None:
    """The other features keep their very bytes."""
    own = geometries[changed]
    multiple = shapely.get_type_id(own) == shapely.GeometryType.MULTILINESTRING
    starts, stops = (np.searchsorted(vertices.features, changed, side) for side in ("left", "right"))
    columns = changed, starts, stops, multiple, shapely.has_z(own), shapely.has_m(own)
    for feature, start, stop, *kind in zip(*(column.tolist() for column in columns), strict=True):
        coordinates = vertices.coordinates[start:stop]
        parts = (
            np.split(coordinates, np.flatnonzero(np.diff(vertices.parts[start:stop])) + 1) if kind[0] else [coordinates]
        )
        shapes[feature] = line_wkb(parts, *kind)
