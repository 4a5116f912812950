"""The displacement that lays lines on a score's crests, by robust least squares.

A point tells only how far its line is off to the side. Lines of other directions, and smoothness, give the rest.
"""

import math
from functools import lru_cache

import numpy as np
from scipy import linalg, ndimage, sparse

from boundreg_dask.alignment.displacement import NONE, Displacement, interpolation, lattice_over
from boundreg_dask.alignment.line_points import LinePoints, Plane
from boundreg_dask.alignment.matching import matching_shifts

HALO = 320  # base pixels around a tile whose lines shape its displacement
_OFFSETS = np.arange(-6.0, 7, 2)  # base pixels across a line, at which the score is read
_TRUST = (4.0, 3.0, 2.0, 1.0)  # for each round, base pixels: a crest this far from the line counts half
# On the field and on each of its derivatives, in base pixels of line on a clear crest
_PENALTIES = (0.001, 0.1, 1.0, 40.0)
_FAINTEST = 0.03  # of a crest above its sides
_EVIDENCE = 1.0  # base pixels of line on a clear crest, for a node to have evidence
_FADING = (2, 4)  # nodes from any evidence, between which the displacement fades to 0
_RIGHT = (1.5, 2.5)  # base pixels: lines that are off by less than the first stay, and from the second they move fully


def fit_displacement(lines: LinePoints, score: Plane, stiffness: float = 1) -> Displacement:
    """The score runs from 0 to 1, and peaks on the lines' true places."""
    lines = lines.chosen(score.window.holds(lines.points[:, ::-1] / 2))
    if not len(lines.points):
        return NONE
    lattice = lattice_over(score.window.scale(2))
    spread = interpolation(lines.points, lattice)
    # Each node's x and y lie side by side, which keeps the system's band narrow.
    entries = spread.data.reshape(-1, 4, 1) * lines.normals[:, None]
    unknowns = 2 * spread.indices[:, None] + (0, 1)
    sideways = sparse.csr_array(
        (entries.ravel(), unknowns.ravel(), 2 * spread.indptr), (len(entries), 2 * lattice.size)
    )
    shifts = matching_shifts(lines, score)
    for trust in _TRUST:
        offsets, clearness = _nearest_crests(lines.moved(shifts), score)
        weights = lines.lengths * clearness / (1 + (offsets / trust) ** 2)
        wanted, weighted = (shifts * lines.normals).sum(axis=1) + offsets, sideways.T * weights
        vectors = _solve(weighted @ sideways + _roughness(*lattice.shape, stiffness), weighted @ wanted).reshape(-1, 2)
        shifts = spread @ vectors
    evidence, field = (spread.T @ weights).reshape(lattice.shape), vectors.reshape(*lattice.shape, 2)
    presence = _presence(evidence)
    return Displacement(lattice, field * (presence * _wrongness(field, evidence))[..., None], presence)


def _nearest_crests(lines: LinePoints, score: Plane) -> tuple[np.ndarray, np.ndarray]:
    """How far along each normal the score peaks, and how far that peak stands above its sides."""
    profiles = score.across(lines, _OFFSETS)
    profiles[np.isnan(profiles).any(axis=1)] = 0
    peaks = 1 + (profiles[:, 1:-1] * (1 - 0.02 * np.abs(_OFFSETS[1:-1]))).argmax(axis=1, keepdims=True)
    before, top, after = np.take_along_axis(profiles, peaks + np.array([-1, 0, 1]), axis=1).T
    curvature = np.maximum(2 * top - before - after, 1e-6)
    offsets = _OFFSETS[peaks[:, 0]] + ((after - before) / curvature).clip(-2, 2)
    clearness = top - np.maximum(profiles[:, 0], profiles[:, -1])
    return offsets, clearness * (clearness > _FAINTEST)


@lru_cache(maxsize=8)
def _roughness(rows: int, columns: int, stiffness: float) -> sparse.csr_array:
    """Mostly of the third derivatives, so that a steady drift or turn costs little. The field is held lightly at 0."""

    def differences(count: int, order: int) -> sparse.csr_array:
        steps = np.diff(np.eye(count), order, axis=0)
        return sparse.csr_array(steps.T @ steps)

    terms = (
        penalty
        * math.comb(order, down)
        * sparse.kron(differences(rows, down), differences(columns, order - down), "csr")
        for order, penalty in enumerate([*_PENALTIES[:2], *np.multiply(_PENALTIES[2:], stiffness)])
        for down in range(order + 1)
    )
    return sparse.kron(sum(terms), sparse.eye_array(2), "csr")


def _solve(matrix: sparse.sparray, vector: np.ndarray) -> np.ndarray:
    lower = sparse.tril(matrix, format="coo")
    bands = np.zeros(((lower.row - lower.col).max() + 1, len(vector)), order="F")
    bands[lower.row - lower.col, lower.col] = lower.data
    return linalg.solveh_banded(bands, vector, overwrite_ab=True, lower=True, check_finite=False)


def _presence(evidence: np.ndarray) -> np.ndarray:
    if evidence.max() < _EVIDENCE:
        return np.zeros(evidence.shape)
    return np.interp(ndimage.distance_transform_edt(evidence < _EVIDENCE), _FADING, (1, 0))


def _wrongness(vectors: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """0 where the lines all around are as near the crests as the score can tell, and 1 where they are not."""
    off, weight = (ndimage.gaussian_filter(one, 4) for one in (np.linalg.norm(vectors, axis=2) * evidence, evidence))
    return np.interp(off / np.maximum(weight, 1e-9), _RIGHT, (0, 1))
