"""The stretches of found lines that the old layer lacks, and where their ends could join it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow
import shapely
from upath import UPath

from boundreg_dask.updating.found_lines import read_portion
from boundreg_dask.updating.nearest import BESIDE, nearest_on, none_near
from boundreg_dask.updating.old_layer import write_table
from boundreg_dask.updating.survey import Survey
from boundreg_dask.vectors.geopackage import Table

END = np.dtype(
    [
        ("node", "i8"),  # the found network's, or -1 where the line goes on
        ("distance", "f4"),  # to where it would join the old layer,
        ("feature", "i8"),  # which is on this feature,
        ("place", "f8"),  # at this place among its batch's vertices
        ("cut", "?"),  # the line goes on along an old one
        ("outer", "?"),  # the imagery ends here
        ("point", "f8", 2),
    ]
)
CANDIDATE = np.dtype([("ends", END, 2), *((name, "f4") for name in ("length", "confidence", "score", "furthest"))])

# Lengths are in base pixels.
_STEP = 4
_ON = 4  # a line this near an old one is that one
_BY = 8  # and so is one this near that goes its way
_STRETCH = 50  # or one that stays beside it for so long
_APPROACH = 4  # points of a line, once it is on an old one, among which it may join


class Candidates(NamedTuple):
    rows: np.ndarray
    mapped_nodes: np.ndarray  # those that lie off the old lines, on a road that one of them stands for
    mapped_score: tuple[float, int]  # the sum of the scores at the points on old lines, and their count


class _Points(NamedTuple):
    """Along the found lines, one line after another."""

    pixels: np.ndarray
    lines: np.ndarray
    first: np.ndarray  # which begin their line
    last: np.ndarray
    lengths: np.ndarray  # of line that each stands for
    nearest: np.ndarray  # on the old layer
    scores: np.ndarray
    outer: np.ndarray  # which end their line where the imagery ends

    @classmethod
    def along(cls, lines: np.ndarray, survey: Survey) -> _Points:
        pixels, owners = shapely.get_coordinates(shapely.segmentize(lines, _STEP), return_index=True)
        first, last = np.diff(owners, prepend=-1) != 0, np.diff(owners, append=-1) != 0
        index = np.arange(len(pixels))
        directions = pixels[index + ~last] - pixels[index - ~first]
        nearest, scores, outer = none_near(len(pixels)), np.zeros(len(pixels)), np.zeros(len(pixels), bool)
        for block, own in survey.by_block(pixels):
            nearest[own] = nearest_on(survey.pieces(block), pixels[own], directions[own])
            score, tips = survey.score(survey.window(block).grow(16)), own[(first | last)[own]]
            scores[own], outer[tips] = np.nan_to_num(score.at(pixels[own])), score.ends_near(pixels[tips])
        return cls(pixels, owners, first, last, np.hypot(*directions.T) / 2, nearest, scores, outer)


def find_candidates(
    survey: Survey, portion: tuple[UPath, int], earlier: Sequence[Survey], keep_geometry: bool, path: UPath
) -> Candidates:
    """Their lines go to `path`, in the old layer's CRS. Ground that an `earlier` image shows is left to that."""
    found = read_portion(*portion)
    lines = survey.base.geometry_to_pixels(found["geometry"])
    points = _Points.along(lines, survey)
    from_nodes, to_nodes = found["from_node"][points.lines], found["to_node"][points.lines]
    mapped = _mapped(points)
    repeated = _twins(lines, found)[points.lines] | survey.shown_by(earlier, points.pixels)
    runs, starts, stops = _runs(~mapped & ~repeated, points.first)

    rows = _measured(points, runs, len(starts))
    rows["confidence"] = found["confidence"][points.lines[starts]]
    rows["ends"][:, 0] = _ends(points, starts, -1, mapped, from_nodes)
    rows["ends"][:, 1] = _ends(points, stops, 1, mapped, to_nodes)

    corners = _corners(points.pixels, runs)
    placed = survey.to_layer(_moved_back(points.pixels[corners], survey) if keep_geometry else points.pixels[corners])
    rows["ends"]["point"] = placed[np.searchsorted(corners, np.column_stack([starts, stops]))]
    write_table(path, pyarrow.table({"candidate": runs[corners], "x": placed[:, 0], "y": placed[:, 1]}))

    off = mapped & (points.nearest["distance"] >= _ON)
    mapped_nodes = np.concatenate([from_nodes[points.first & off], to_nodes[points.last & off]])
    return Candidates(rows, mapped_nodes, (points.scores[mapped].sum(), mapped.sum()))


def _twins(lines: np.ndarray, found: Table) -> np.ndarray:
    """Which lines run on top of a surer one between the same two nodes. Both follow one road."""
    nodes = np.sort([found["from_node"], found["to_node"]], axis=0)
    order = np.lexsort([-found["confidence"], *nodes])
    surer, other = order[:-1], order[1:]
    alike = (nodes[:, surer] == nodes[:, other]).all(axis=0)
    twins = np.zeros(len(lines), bool)
    twins[other[alike]] = shapely.hausdorff_distance(lines[surer[alike]], lines[other[alike]]) < _ON
    return twins


def _mapped(points: _Points) -> np.ndarray:
    """Which points an old line stands for. It does so for the far side of a dual carriageway too."""
    distances, alongside = points.nearest["distance"], points.nearest["alongside"]
    runs, *_ = _runs(alongside & (distances < BESIDE), points.first)
    stretches = np.bincount(runs + 1, points.lengths)[runs + 1]
    whole = np.bincount(points.lines, points.lengths)[points.lines]
    beside = (runs >= 0) & (stretches >= np.minimum(_STRETCH, 0.8 * whole))
    return (distances < _ON) | (alongside & (distances < _BY)) | beside


def _measured(points: _Points, runs: np.ndarray, count: int) -> np.ndarray:
    """A row for each run, with its length, its mean score, and how far it strays from the old lines."""
    rows, new = np.zeros(count, CANDIDATE), runs >= 0
    rows["length"] = np.bincount(runs[new], points.lengths[new], count)
    sums = np.bincount(runs[new], (points.lengths * points.scores)[new], count)
    rows["score"] = sums / np.maximum(rows["length"], 1e-6)
    np.maximum.at(rows["furthest"], runs[new], np.minimum(points.nearest["distance"][new], BESIDE))
    return rows


def _ends(points: _Points, tips: np.ndarray, way: int, mapped: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """At the tips of runs, beyond which their lines go on by steps of `way`."""
    limits = points.last if way > 0 else points.first
    ends, goes_on = np.zeros(len(tips), END), ~limits[tips]
    joins = points.nearest[_joining_points(tips, way, limits, mapped, points.nearest)]
    for name in ("distance", "feature", "place"):
        ends[name] = joins[name]
    ends["node"] = np.where(goes_on, -1, nodes[tips])
    ends["cut"] = goes_on & mapped[tips + way * goes_on]
    ends["outer"] = points.outer[tips] | (goes_on & ~ends["cut"])
    return ends


def _moved_back(pixels: np.ndarray, survey: Survey) -> np.ndarray:
    """To where the old layer would have them."""
    back = np.zeros(pixels.shape)
    for block, own in survey.by_block(pixels):
        back[own] = survey.displacement(block).undone_at(pixels[own])
    return pixels + back


def _runs(chosen: np.ndarray, first: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Numbers for the runs of two or more chosen points on one line, or -1; and each run's first and last point."""
    joined = np.append(chosen & np.roll(chosen, 1) & ~first, False)
    starts, stops = ~joined[:-1] & joined[1:], joined[:-1] & ~joined[1:]
    return np.where(joined[:-1] | joined[1:], np.cumsum(starts) - 1, -1), np.flatnonzero(starts), np.flatnonzero(stops)


def _joining_points(
    tips: np.ndarray, way: int, limits: np.ndarray, mapped: np.ndarray, nearest: np.ndarray
) -> np.ndarray:
    """Beyond each tip, where its line ends or is nearest to an old one. Both arms of a crossing find the same.

    A line that comes to an old vertex stops there, or it would double the old line that it continues.
    """
    distances, best, at = nearest["distance"], tips.copy(), tips.copy()
    arrived = (distances < _ON) & (nearest["place"] % 1 == 0)
    for _ in range(_APPROACH):
        ahead = at + way * ~(limits[at] | arrived[at])
        at = np.where(mapped[ahead], ahead, at)
        best = np.where((distances[at] < distances[best]) | limits[at], at, best)
    return best


def _corners(points: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """The indexes of the runs' points, less those that are merely steps along a straight segment."""
    before, after = np.diff(points, axis=0, prepend=points[:1]), np.diff(points, axis=0, append=points[-1:])
    turning = np.abs(before[:, 0] * after[:, 1] - before[:, 1] * after[:, 0]) > 1e-4
    tips = (np.diff(runs, prepend=-1) != 0) | (np.diff(runs, append=-1) != 0)
    return np.flatnonzero((runs >= 0) & (turning | tips))
