"""From chains of pixels to smooth curves on the score's crest, with one node per junction."""

from typing import NamedTuple

import numpy as np

from boundreg_dask.crests.chains import Chains, groups
from boundreg_dask.jit import compiled

JUNCTION = 9  # thinning splits a crossroads into forks up to this many pixels apart
_SMOOTHING, _PROFILE = 10, 3  # passes of a binomial filter; pixels of score read to each side
_BATCH = 256  # points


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
    _settle(points, chains, ring, degrees == 1, np.ascontiguousarray(score, np.float32))
    return Curves(chains, points, pixels[np.unique(junction, return_index=True)[1]][pairs], degrees)


def _settle(points: np.ndarray, chains: Chains, ring: np.ndarray, free: np.ndarray, score: np.ndarray) -> None:
    """Smooth each chain, slide it sideways onto the crest, and smooth again. Junctions stay where they are."""
    ends, spare, pull = chains.ends, np.empty_like(points), np.empty(len(points))
    for turn in range(3):
        if turn != 1:
            _smooth(points.reshape(-1), spare.reshape(-1), ends, ring)
        if turn != 2:
            _find_normals(points, ends, ring, free, spare, pull)
            _slide(points, spare, pull, score)


@compiled
def _smooth(points: np.ndarray, spare: np.ndarray, ends: np.ndarray, ring: np.ndarray) -> None:
    """All chains as one plain vector, in which rows and columns alternate. Then their ends are put right."""
    for _ in range(_SMOOTHING):  # an even number, so that the last pass fills `points`
        middle, after, smoothed = points[2:], points[4:], spare[2:]
        for index in range(len(after)):
            smoothed[index] = (points[index] + after[index] + 2 * middle[index]) / 4
        for chain in range(len(ends)):
            for axis in range(2):
                first, last = 2 * ends[chain, 0] + axis, 2 * ends[chain, 1] + axis
                spare[first], spare[last] = points[first], points[last]
                if ring[chain]:
                    spare[first] = spare[last] = (points[last - 2] + points[first + 2] + 2 * points[first]) / 4
        points, spare = spare, points


@compiled
def _find_normals(
    points: np.ndarray, ends: np.ndarray, ring: np.ndarray, free: np.ndarray, normals: np.ndarray, pull: np.ndarray
) -> None:
    """Of any length. Beside a junction the other line's score would draw this one aside, so the `pull` fades there."""
    for chain in range(len(ends)):
        first, last = ends[chain, 0], ends[chain, 1]
        for index in range(first, last + 1):
            before = np.uint64(last - 1 if ring[chain] and index == first else max(index - 1, first))
            after = np.uint64(first + 1 if ring[chain] and index == last else min(index + 1, last))
            head = JUNCTION if ring[chain] or free[chain, 0] else index - first
            tail = JUNCTION if ring[chain] or free[chain, 1] else last - index
            at = np.uint64(index)
            normals[at, 0], normals[at, 1] = points[after, 1] - points[before, 1], points[before, 0] - points[after, 0]
            pull[at] = min(head, tail, JUNCTION)


@compiled
def _slide(points: np.ndarray, normals: np.ndarray, pull: np.ndarray, score: np.ndarray) -> None:
    """Move each point to the top of the score's profile along its normal, by a parabola, up to one pixel.

    Each step has a loop of its own over a batch of points, so that all but the reading of the score is in vectors.
    """
    row, column, down, east = np.empty(_BATCH), np.empty(_BATCH), np.empty(_BATCH), np.empty(_BATCH)
    below, beside, slope, bend = np.empty(_BATCH), np.empty(_BATCH), np.empty(_BATCH), np.empty(_BATCH)
    places, corners, flat = np.empty(_BATCH, np.uint32), np.empty((4, _BATCH), np.float32), score.reshape(-1)
    north_west, north_east, south_west, south_east = corners[0], corners[1], corners[2], corners[3]
    bottom, right, one, pitch = score.shape[0] - 1.001, score.shape[1] - 1.001, np.uint64(1), np.uint64(score.shape[1])
    for start in range(0, len(points), _BATCH):
        own, normal, pulled = points[start : start + _BATCH], normals[start:], pull[start:]
        for at in range(len(own)):
            row[at], column[at], down[at], east[at] = own[at, 0], own[at, 1], normal[at, 0], normal[at, 1]
        for at in range(len(own)):
            norm = max(np.sqrt(down[at] * down[at] + east[at] * east[at]), 1e-9)
            down[at], east[at], slope[at], bend[at] = down[at] / norm, east[at] / norm, 0.0, 0.0
        for step in range(-_PROFILE, _PROFILE + 1):
            for at in range(len(own)):
                y = min(max((row[at] + step * down[at]) / 2 + 0.75, 0.0), bottom)
                x = min(max((column[at] + step * east[at]) / 2 + 0.75, 0.0), right)
                top, left = np.floor(y), np.floor(x)
                below[at], beside[at], places[at] = y - top, x - left, np.int32(top * score.shape[1] + left)
            for at in range(len(own)):
                place = np.uint64(places[at])
                north_west[at], north_east[at] = flat[place], flat[place + one]
                south_west[at], south_east[at] = flat[place + pitch], flat[place + pitch + one]
            for at in range(len(own)):
                upper = north_west[at] + beside[at] * (north_east[at] - north_west[at])
                lower = south_west[at] + beside[at] * (south_east[at] - south_west[at])
                value = upper + below[at] * (lower - upper)
                slope[at] += value * step / 28  # least squares over the seven steps
                bend[at] += value * (step * step - 4) / 84
        for at in range(len(own)):
            slope[at] = pulled[at] / JUNCTION * min(max(slope[at] / max(-2 * bend[at], 0.002), -1.0), 1.0)
        for at in range(len(own)):
            own[at, 0], own[at, 1] = row[at] + slope[at] * down[at], column[at] + slope[at] * east[at]
