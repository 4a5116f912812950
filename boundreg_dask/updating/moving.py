"""A batch of old features, moved onto the imagery and given the vertices at which new roads join them."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow

from boundreg_dask.updating.old_layer import OldLayer, write_table
from boundreg_dask.updating.pieces import piece_places
from boundreg_dask.updating.support import judged
from boundreg_dask.updating.survey import Survey
from boundreg_dask.updating.vertices import Vertices
from boundreg_dask.updating.wkb import parsed, redrawn

_BEND = 0.5  # base pixels: a segment gains vertices only if it would otherwise miss its place by more


class Moved(NamedTuple):
    junctions: np.ndarray  # x, y, z and m
    statuses: Counter[str]
    shifts: np.ndarray  # those of the confirmed features


class _Shifts(NamedTuple):
    """A row for each point."""

    vectors: np.ndarray  # in the layer's CRS
    pixels: np.ndarray  # the same, in base pixels
    metres: np.ndarray  # their lengths


@np.errstate(invalid="ignore", over="ignore")  # a layer may hold coordinates that are no numbers
def move_batch(
    old: OldLayer,
    batch: int,
    surveys: Sequence[Survey],
    evidence: np.ndarray,
    joints: np.ndarray,
    junctions: np.ndarray,
    keep_geometry: bool,
) -> Moved:
    """`junctions` are the places among the batch's vertices at which new roads join."""
    shapes = old.shapes(batch)
    geometries = parsed(shapes)
    dense, places, is_joint = _densified(Vertices.of(geometries), surveys, joints, junctions)
    lengths = np.bincount(dense.features, dense.spans(), len(shapes))
    status, support = judged(evidence, lengths / (surveys[0].pixel if surveys else 1))
    free = (status != "unseen")[dense.features] | is_joint
    shifts = _shifts(dense.coordinates[:, :2], free, surveys)
    shift = _integrals(shifts.metres, dense, len(shapes)) / np.maximum(lengths, 1e-30)

    is_vertex = places % 1 == 0
    added, moves = np.isin(places, junctions) & ~is_vertex, np.zeros(len(places), bool)
    if not keep_geometry:
        dense.coordinates[:, :2] += shifts.vectors
        moves = np.isin(dense.features, dense.features[shifts.vectors.any(axis=1)])
        added |= moves & (is_joint | (_bent(places, shifts.pixels) & free))
    changed = np.unique(dense.features[added | moves])  # the other features keep their very bytes
    shapes[changed] = np.fromiter(redrawn(geometries, dense.chosen(added | is_vertex), changed), object)

    columns = {"status": status, "support": support, "shift": shift.round(2)}
    write_table(old.folder / f"moved-{batch}", pyarrow.table(columns | {"wkb": pyarrow.array(shapes, "large_binary")}))
    on_junctions = dense.coordinates[np.searchsorted(places, junctions)]
    return Moved(on_junctions, Counter(status.tolist()), shift[status == "confirmed"].astype(np.float16))


def _densified(
    vertices: Vertices, surveys: Sequence[Survey], joints: np.ndarray, junctions: np.ndarray
) -> tuple[Vertices, np.ndarray, np.ndarray]:
    """With every point that may become a vertex; the places of them all; and which are joints."""
    on_joints = vertices.places_of(joints["point"], joints["vertex"])
    cuts = (places.ravel() for places in piece_places(vertices, surveys))
    places = np.unique(np.concatenate([np.arange(len(vertices.parts)), *cuts, on_joints, junctions]))
    dense = vertices.at(places)
    dense.coordinates[np.searchsorted(places, on_joints), :2] = joints["point"]
    return dense, places, np.isin(places, on_joints)


def _shifts(points: np.ndarray, free: np.ndarray, surveys: Sequence[Survey]) -> _Shifts:
    """A free point's follows from its coordinates alone, so shared vertices stay shared.

    Where images meet, it is a mean.
    """
    sums, presence = np.zeros((len(points), 5)), np.zeros((len(points), 1))
    for survey in surveys:
        near = np.flatnonzero(free & ((points >= survey.bounds[0]) & (points <= survey.bounds[1])).all(axis=1))
        pixels = survey.to_pixels(points[near])
        for block, own in survey.by_block(pixels):
            displacement, starts = survey.displacement(block), pixels[own]
            vectors = displacement.at(starts)
            middle = np.reshape(survey.window(block).box, (2, 2)).mean(axis=0, keepdims=True)
            metres = np.linalg.norm(vectors * survey.base.pixel_metres_at(middle)[:, ::-1], axis=1)
            in_layer = survey.to_layer(starts + vectors) - survey.to_layer(starts)
            sums[near[own]] += np.column_stack([in_layer, vectors, metres])
            presence[near[own], 0] += displacement.presence_at(starts)
    sums /= np.maximum(presence, 1)
    return _Shifts(sums[:, :2], sums[:, 2:4], sums[:, 4])


def _integrals(values: np.ndarray, vertices: Vertices, count: int) -> np.ndarray:
    """Along each of so many features, of values at their vertices."""
    spans = vertices.spans()
    return np.bincount(vertices.features, (spans + np.roll(spans, 1)) / 2 * values, count)


def _bent(places: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Which points lie on a segment that the displacement bends."""
    whole, segments = places % 1 == 0, places.astype(int)
    if not whole.any():
        return whole
    straight = np.column_stack([np.interp(places, places[whole], axis[whole]) for axis in vectors.T])
    return (np.bincount(segments, np.linalg.norm(vectors - straight, axis=1) > _BEND) > 0)[segments]
