"""The stretches of found lines that the old layer lacks, and where their ends could join it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow
import shapely
from scipy.spatial import KDTree
from upath import UPath

from boundreg_dask.updating.found_lines import read_portion
from boundreg_dask.updating.old_layer import write_table
from boundreg_dask.updating.pieces import points_along
from boundreg_dask.updating.survey import Survey

# The nearest point of the old layer, as a feature and a place among its batch's vertices
_NEAREST = np.dtype([("distance", "f4"), ("feature", "i8"), ("place", "f8"), ("alongside", "?")])
# `node` is the found network's, or -1 where the line was cut. `outer` ends are at the imagery's edge.
END = np.dtype(
    [
        ("node", "i8"),
        ("distance", "f4"),
        ("feature", "i8"),
        ("place", "f8"),
        ("cut", "?"),
        ("outer", "?"),
        ("point", "f8", 2),
    ]
)
CANDIDATE = np.dtype([("ends", END, 2), *((name, "f4") for name in ("length", "confidence", "score", "furthest"))])

# Lengths are in base pixels.
_STEP = 4
_ON, _BY, BESIDE = (
    4,
    8,
    24,
)  # a line is an old one within the first; going its way, the second; for a stretch, the third
_STRETCH = 50
_ALONGSIDE = np.cos(np.radians(20))
_SNAP = 4  # a junction this near an old vertex uses it
_APPROACH = 4  # points of a line, once it is on an old one, among which it may join


class Candidates(NamedTuple):
    rows: np.ndarray
    mapped_nodes: np.ndarray  # those that lie off the old lines, on a road that one of them stands for
    mapped_score: tuple[float, int]  # the sum of the scores at the points on old lines, and their count


def find_candidates(
    survey: Survey, portion: tuple[UPath, int], earlier: Sequence[Survey], keep_geometry: bool, path: UPath
) -> Candidates:
    """Their lines go to `path`, in the old layer's CRS. Ground that an `earlier` image shows is left to that."""
    found = read_portion(*portion)
    lines = survey.base.geometry_to_pixels(found["geometry"])
    points, owners = shapely.get_coordinates(shapely.segmentize(lines, _STEP), return_index=True)
    first, last = np.diff(owners, prepend=-1) != 0, np.diff(owners, append=-1) != 0
    index = np.arange(len(points))
    directions = points[index + ~last] - points[index - ~first]
    steps = np.hypot(*directions.T) / 2
    nearest = np.zeros(len(points), _NEAREST)
    nearest["distance"], scores, outer, back = (
        np.inf,
        np.zeros(len(points)),
        np.zeros(len(points), bool),
        np.zeros(points.shape),
    )
    for block, own in survey.by_block(points):
        nearest[own] = _nearest(points[own], directions[own], survey.pieces(block))
        score = survey.score(survey.window(block).grow(16))
        scores[own], tips = np.nan_to_num(score.at(points[own])), own[(first | last)[own]]
        outer[tips] = score.ends_near(points[tips])
        back[own] = survey.displacement(block).undone_at(points[own]) if keep_geometry else 0

    mapped, taken = _mapped(nearest, steps, owners, first), _shown_by(earlier, survey, points)
    runs, starts, stops = _runs(~mapped & ~taken, first)
    new = np.flatnonzero(runs >= 0)
    rows = np.zeros(len(starts), CANDIDATE)
    rows["length"] = np.bincount(runs[new], steps[new], len(rows))
    rows["score"] = np.bincount(runs[new], (steps * scores)[new], len(rows)) / np.maximum(rows["length"], 1e-6)
    rows["confidence"] = found["confidence"][owners[starts]]
    np.maximum.at(rows["furthest"], runs[new], np.minimum(nearest["distance"][new], BESIDE))
    placed = survey.to_layer(points[new] + back[new])
    for side, (tips, limits, nodes, way) in enumerate([(starts, first, "from_node", -1), (stops, last, "to_node", 1)]):
        ends, whole = rows["ends"][:, side], limits[tips]
        joins = nearest[_joining_points(tips, way, limits, mapped, nearest["distance"])]
        for name in ("distance", "feature", "place"):
            ends[name] = joins[name]
        ends["node"], ends["cut"] = (
            np.where(whole, found[nodes][owners[tips]], -1),
            ~whole & mapped[tips + way * ~whole],
        )
        ends["outer"], ends["point"] = outer[tips] | ~(whole | ends["cut"]), placed[np.searchsorted(new, tips)]

    kept = new[_corners(points[new], runs[new])]
    x, y = placed[np.searchsorted(new, kept)].T
    write_table(path, pyarrow.table({"candidate": runs[kept], "x": x, "y": y}))
    off = mapped & (nearest["distance"] >= _ON)
    return Candidates(
        rows,
        np.concatenate([found["from_node"][owners[first & off]], found["to_node"][owners[last & off]]]),
        (scores[mapped].sum(), mapped.sum()),
    )


def _nearest(points: np.ndarray, directions: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    nearest = np.zeros(len(points), _NEAREST)
    nearest["distance"] = np.inf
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
    starts, stops = pieces["places"].T
    vertex = np.where(shares < 0.5, starts, stops)
    snaps = (vertex % 1 == 0) & (np.minimum(shares, 1 - shares) * lengths <= _SNAP)
    places = np.where(snaps, vertex, starts + shares * (stops - starts))
    nearest[near] = np.rec.fromarrays([distances, pieces["feature"], places, parallel & abreast], _NEAREST)
    return nearest


def _mapped(nearest: np.ndarray, steps: np.ndarray, owners: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Which points an old line stands for. It does so for the far side of a dual carriageway too."""
    distances, alongside = nearest["distance"], nearest["alongside"]
    runs, *_ = _runs(alongside & (distances < BESIDE), first)
    stretches = np.bincount(runs + 1, steps)[runs + 1]
    beside = (runs >= 0) & (stretches >= np.minimum(_STRETCH, 0.8 * np.bincount(owners, steps)[owners]))
    return (distances < _ON) | (alongside & (distances < _BY)) | beside


def _shown_by(others: Sequence[Survey], survey: Survey, points: np.ndarray) -> np.ndarray:
    shown = np.zeros(len(points), bool)
    for other in others:
        pixels = other.to_pixels(survey.to_layer(points))
        for block, own in other.by_block(pixels):
            shown[own] |= ~np.isnan(other.score(other.window(block).grow(4)).at(pixels[own]))
    return shown


def _runs(chosen: np.ndarray, first: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Numbers for the runs of two or more chosen points on one line, or -1; and each run's first and last point."""
    joined = np.append(chosen & np.roll(chosen, 1) & ~first, False)
    starts, stops = ~joined[:-1] & joined[1:], joined[:-1] & ~joined[1:]
    return np.where(joined[:-1] | joined[1:], np.cumsum(starts) - 1, -1), np.flatnonzero(starts), np.flatnonzero(stops)


def _joining_points(
    tips: np.ndarray, way: int, limits: np.ndarray, mapped: np.ndarray, distances: np.ndarray
) -> np.ndarray:
    """Beyond each tip, where its line ends or is nearest to an old one. Both arms of a crossing find the same."""
    best, at = tips.copy(), tips.copy()
    for _ in range(_APPROACH):
        ahead = at + way * ~limits[at]
        at = np.where(mapped[ahead], ahead, at)
        best = np.where((distances[at] < distances[best]) | limits[at], at, best)
    return best


def _corners(points: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """Which points are not merely steps along a straight segment."""
    before, after = np.diff(points, axis=0, prepend=points[:1]), np.diff(points, axis=0, append=points[-1:])
    turning = np.abs(before[:, 0] * after[:, 1] - before[:, 1] * after[:, 0]) > 1e-4
    return turning | (np.diff(runs, prepend=-1) != 0) | (np.diff(runs, append=-1) != 0)
