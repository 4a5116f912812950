"""The nearest point of the old layer to each point of a found line."""

import numpy as np
from scipy.spatial import KDTree

from boundreg_dask.updating.pieces import points_along

# `place` is among the vertices of the feature's batch, and `alongside` says that the two lines go the same way.
_NEAREST = np.dtype([("distance", "f4"), ("feature", "i8"), ("place", "f8"), ("alongside", "?")])
# Lengths are in base pixels.
BESIDE = 24  # old lines further away are of no account
_STEP = 4
_SNAP = 4  # a junction this near an old vertex uses it
_ALONGSIDE = np.cos(np.radians(20))


def none_near(count: int) -> np.ndarray:
    nearest = np.zeros(count, _NEAREST)
    nearest["distance"] = np.inf
    return nearest


def nearest_on(pieces: np.ndarray, points: np.ndarray, directions: np.ndarray) -> np.ndarray:
    along, of_piece = points_along(pieces, _STEP)
    gaps, found = KDTree(along.points, balanced_tree=False).query(points, distance_upper_bound=BESIDE + _STEP)
    near = np.isfinite(gaps)
    pieces, directions = pieces[of_piece[found[near]]], directions[near]

    spans, offsets = np.diff(pieces["ends"], axis=1)[:, 0], points[near] - pieces["ends"][:, 0]
    lengths = np.hypot(*spans.T)
    reach = (offsets * spans).sum(axis=1) / lengths
    shares = (reach / lengths).clip(0, 1)
    distances = np.hypot(*(offsets - shares[:, None] * spans).T)
    parallel = np.abs((spans * directions).sum(axis=1)) >= _ALONGSIDE * lengths * np.hypot(*directions.T)
    abreast = np.abs(reach - shares * lengths) <= distances / 2  # and not beyond the old line's end

    nearest, places = none_near(len(points)), _snapped_places(pieces, shares, lengths)
    nearest[near] = np.rec.fromarrays([distances, pieces["feature"], places, parallel & abreast], _NEAREST)
    return nearest


def _snapped_places(pieces: np.ndarray, shares: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    starts, stops = pieces["places"][:, 0], pieces["places"][:, 1]
    nearer = np.where(shares < 0.5, starts, stops)
    snaps = (nearer % 1 == 0) & (np.minimum(shares, 1 - shares) * lengths <= _SNAP)
    return np.where(snaps, nearer, starts + shares * (stops - starts))
