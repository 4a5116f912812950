"""From chains of pixels to smooth curves on the score's crest, with one node per junction."""

from typing import NamedTuple

import numpy as np

from boundreg_dask.crests.chains import Chains, groups
from boundreg_dask.jit import compiled

JUNCTION = 9  # thinning splits a crossroads into forks up to this many pixels apart
_SMOOTHING, _PROFILE = 10, 3  # passes of a binomial filter; pixels of score read to each side


class Curves(NamedTuple):
    chains: Chains
    points: np.ndarray  # (row, column) of each chain pixel, where a pixel's centre is its index
    nodes: np.ndarray  # (chain, end, 2): one pixel that names the node at each end
    degrees: np.ndarray  # (chain, end); 2 where the line merely goes on


def fit_curves(chains: Chains, score: np.ndarray) -> Curves:
    """The `score` is on a grid half as fine as the chains', with one pixel more on every side."""
    pixels, pairs = chains.nodes()
    forks = (np.bincount(pairs.ravel(), minlength=len(pixels))[pairs] > 2).all(axis=1)
    junction = groups(pairs[forks & (chains.lengths <= JUNCTION)], len(pixels))
    ring = ~forks & (pairs[:, 0] == pairs[:, 1])
    pairs = junction[pairs]
    kept = (pairs[:, 0] != pairs[:, 1]) | (chains.lengths > 2 * JUNCTION)
    chains, pairs, ring = chains.select(kept), pairs[kept], ring[kept]

    members = np.bincount(junction)
    centres = np.column_stack([np.bincount(junction, axis) / members for axis in pixels.T])
    degrees = np.bincount(pairs.ravel(), minlength=len(members))[pairs]
    points = chains.pixels.astype(np.float64, order="C")
    points[chains.ends] = centres[pairs]
    _settle(points, chains.starts, ring, degrees == 1, np.ascontiguousarray(score, np.float32))
    return Curves(chains, points, pixels[np.unique(junction, return_index=True)[1]][pairs], degrees)


@compiled
def _settle(points: np.ndarray, starts: np.ndarray, ring: np.ndarray, free: np.ndarray, score: np.ndarray) -> None:
    """Smooth each chain, slide it sideways onto the crest, and smooth again. Junctions stay where they are."""
    spare = np.empty_like(points)
    flat_spare = spare.reshape(-1)
    for chain in range(len(ring)):
        first, last = starts[chain], starts[chain + 1] - 1
        flat = points.reshape(-1)[2 * first : 2 * last + 2]
        for turn in range(3):
            for _ in range(_SMOOTHING if turn != 1 else 0):
                _smooth(flat, flat_spare, ring[chain])
            if turn == 2:
                break
            for index in range(first, last + 1):
                before = last - 1 if ring[chain] and index == first else max(index - 1, first)
                after = first + 1 if ring[chain] and index == last else min(index + 1, last)
                down, east = points[after, 1] - points[before, 1], points[before, 0] - points[after, 0]
                norm = max(np.sqrt(down * down + east * east), 1e-9)
                down, east = down / norm, east / norm
                # Beside a junction the other line's score would pull this one aside.
                head = JUNCTION if ring[chain] or free[chain, 0] else index - first
                tail = JUNCTION if ring[chain] or free[chain, 1] else last - index
                pull = min(head, tail, JUNCTION) / JUNCTION
                slide = pull * _crest_offset(score, points[index, 0], points[index, 1], down, east)
                spare[index, 0], spare[index, 1] = points[index, 0] + slide * down, points[index, 1] + slide * east
            for index in range(first, last + 1):
                points[index, 0], points[index, 1] = spare[index, 0], spare[index, 1]


@compiled
def _smooth(points: np.ndarray, spare: np.ndarray, ring: bool) -> None:
    """Rows and columns alternate in both arrays, so that the loops run over plain vectors."""
    count = len(points) - 4
    before, middle, after = points[:count], points[2:], points[4:]
    for index in range(count):
        spare[index] = (before[index] + after[index] + 2 * middle[index]) / 4
    for axis in range(2 * ring):
        points[axis] = points[count + 2 + axis] = (points[count + axis] + middle[axis] + 2 * points[axis]) / 4
    for index in range(count):
        middle[index] = spare[index]


@compiled
def _crest_offset(score: np.ndarray, row: float, column: float, down: float, east: float) -> float:
    """How far along (down, east) the top of the score's profile lies, by a parabola, up to one pixel."""
    slope = bend = 0.0
    for step in range(-_PROFILE, _PROFILE + 1):
        y = min(max((row + step * down) / 2 + 0.75, 0.0), score.shape[0] - 1.001)
        x = min(max((column + step * east) / 2 + 0.75, 0.0), score.shape[1] - 1.001)
        top, left = int(y), int(x)
        upper = score[top, left] + (x - left) * (score[top, left + 1] - score[top, left])
        lower = score[top + 1, left] + (x - left) * (score[top + 1, left + 1] - score[top + 1, left])
        value = upper + (y - top) * (lower - upper)
        slope += value * step / 28  # least squares over the seven steps
        bend += value * (step * step - 4) / 84
    return min(max(slope / max(-2 * bend, 0.002), -1.0), 1.0)
