"""Straight sides and square corners. A score rounds a corner off, so it is put back where the sides' lines meet.

Lengths are in working pixels.
"""

import numpy as np

from boundreg_dask.crests.outlines.arcs import Arcs
from boundreg_dask.jit import compiled

TOLERANCE = 0.75  # of a straight side
_SIDE = 8  # the least length that gives a line
_ROUNDED = 8  # points on each side of a corner that may belong to its rounding
_REACH = 3.0  # the furthest that a corner moves
_SHARP = 0.5  # the sine of the least turn that is a corner
_STIFFNESS = 0.02  # holds a node where its lines do not
_CROSSING = 1.5  # two junctions this near are one


@compiled
def vertices(points: np.ndarray, starts: np.ndarray, tolerance: float) -> np.ndarray:
    """Which points Douglas and Peucker keep, less those that their neighbours make needless."""
    kept = np.zeros(len(points), np.bool_)
    for arc in range(len(starts) - 1):
        first, last = starts[arc], starts[arc + 1] - 1
        kept[first] = kept[last] = True
        before, start, stop = -1, first, last
        while start < last:
            furthest = _furthest(points, start, stop, tolerance)
            if furthest >= 0:
                kept[furthest], stop = True, furthest
                continue
            if before >= 0 and _furthest(points, before, stop, tolerance) < 0:
                kept[start], start = False, before
            before, start, stop = start, stop, stop + 1
            while stop < last and not kept[stop]:
                stop += 1
    return kept


@compiled
def _furthest(points: np.ndarray, start: int, stop: int, tolerance: float) -> int:
    """The point furthest from a chord, or -1 if all are within the tolerance."""
    dx, dy = points[stop, 0] - points[start, 0], points[stop, 1] - points[start, 1]
    found, most, scale = -1, tolerance**2, 1 / max(dx * dx + dy * dy, 1e-12)
    for index in range(start + 1, stop):
        x, y = points[index, 0] - points[start, 0], points[index, 1] - points[start, 1]
        share = min(max((x * dx + y * dy) * scale, 0.0), 1.0)
        distance = (x - share * dx) ** 2 + (y - share * dy) ** 2
        if distance > most:
            found, most = index, distance
    return found


def squared(arcs: Arcs, kept: np.ndarray, framed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """New places for the points, and which of the `kept` are still needed. The arcs may then cross.

    `framed` has each node's place if it is on the frame, and NaN if it is free.
    """
    moved, kept, tips = arcs.points.copy(), kept.copy(), arcs.tips
    lines, reached = np.zeros((len(tips), 2, 3)), tips.copy()
    _fit_sides(arcs.points, arcs.starts, kept, moved, lines, reached)
    moved[tips] = _junctions(arcs, lines, framed)[arcs.nodes]
    in_line = np.abs((lines[..., :2] * moved[tips]).sum(axis=2) - lines[..., 2]) <= TOLERANCE
    reached, owners, index = np.where(in_line, reached, tips), arcs.owners, np.arange(len(kept))
    kept &= (index > reached[owners, 0]) & (index < reached[owners, 1])
    kept[tips] = True
    return moved, kept


def _junctions(arcs: Arcs, lines: np.ndarray, framed: np.ndarray) -> np.ndarray:
    """Each node at the place that is nearest to the lines of its sides."""
    places, nodes, free = np.empty_like(framed), arcs.nodes, np.isnan(framed[:, 0])
    places[nodes], normals = arcs.points[arcs.tips], lines[..., :2]
    matrices, pulls = np.tile(_STIFFNESS * np.eye(2), (len(places), 1, 1)), np.zeros((len(places), 2))
    np.add.at(matrices, nodes, normals[..., None] * normals[..., None, :])
    np.add.at(pulls, nodes, normals * (lines[..., 2] - (normals * places[nodes]).sum(axis=2))[..., None])
    shifts = np.linalg.solve(matrices, pulls[..., None])[..., 0]
    places = np.where(free[:, None], places + shifts * (np.hypot(*shifts.T) <= _REACH)[:, None], framed)

    # Basins meet in threes, so four fields at one corner give two junctions with a stub between them.
    near = np.hypot(*(places[nodes[:, 0]] - places[nodes[:, 1]]).T) <= _CROSSING
    faces = np.bincount(nodes.ravel(), arcs.faces.sum(axis=1).repeat(2))  # equal if one face lies at both ends
    stubs = nodes[near & (np.diff(arcs.starts) <= _ROUNDED) & free[nodes].all(axis=1) & np.not_equal(*faces[nodes].T)]
    stubs = stubs[(np.bincount(stubs.ravel())[stubs] == 1).all(axis=1)]
    places[stubs] = places[stubs].mean(axis=1, keepdims=True)
    return places


@compiled
def _fit_sides(
    points: np.ndarray, starts: np.ndarray, kept: np.ndarray, moved: np.ndarray, lines: np.ndarray, reached: np.ndarray
) -> None:
    """Put the vertices within each arc on its sides' lines.

    Where a side comes near an arc's end, `lines` gets its (a, b, c) of ax + by = c, and `reached` its nearer vertex.
    """
    for arc in range(len(starts) - 1):
        first, last = starts[arc], starts[arc + 1] - 1
        stop, earlier, ended = first, (0.0, 0.0, 0.0), -1
        for index in range(first + 1, last + 1):
            if not kept[index]:
                continue
            start, stop = stop, index
            if np.hypot(points[stop, 0] - points[start, 0], points[stop, 1] - points[start, 1]) < _SIDE:
                continue
            skipped = min((stop - start) // 4, _ROUNDED // 2)
            line = _line(points[start + skipped : stop + 1 - skipped])
            for end in (start, stop):
                away = line[0] * moved[end, 0] + line[1] * moved[end, 1] - line[2]
                moved[end, 0], moved[end, 1] = moved[end, 0] - away * line[0], moved[end, 1] - away * line[1]
            if ended >= 0 and start - ended <= 2 * _ROUNDED:
                _meet(earlier, line, points[ended : start + 1], moved[ended], kept[ended + 1 : start + 1])
            if ended < 0 and start - first <= _ROUNDED:
                lines[arc, 0, 0], lines[arc, 0, 1], lines[arc, 0, 2] = line
                reached[arc, 0] = start
            earlier, ended = line, stop
        if ended >= 0 and last - ended <= _ROUNDED:
            lines[arc, 1, 0], lines[arc, 1, 1], lines[arc, 1, 2] = earlier
            reached[arc, 1] = ended


@compiled
def _line(points: np.ndarray) -> tuple[float, float, float]:
    """By total least squares."""
    x = y = xx = xy = yy = 0.0
    for index in range(len(points)):
        x, y = x + points[index, 0] / len(points), y + points[index, 1] / len(points)
    for index in range(len(points)):
        dx, dy = points[index, 0] - x, points[index, 1] - y
        xx, xy, yy = xx + dx * dx, xy + dx * dy, yy + dy * dy
    spread = np.sqrt((xx - yy) ** 2 + 4 * xy * xy)
    a, b = (-2 * xy, xx - yy + spread) if xx > yy else (yy - xx + spread, -2 * xy)
    size = np.sqrt(a * a + b * b) + 1e-300
    return a / size, b / size, (a * x + b * y) / size


@compiled
def _meet(one: tuple, other: tuple, rounding: np.ndarray, vertex: np.ndarray, later: np.ndarray) -> None:
    """Where two lines make a corner near the points between them, one vertex takes the place of the later ones."""
    sine = one[0] * other[1] - one[1] * other[0]
    if abs(sine) < _SHARP:
        return
    x, y = (one[2] * other[1] - one[1] * other[2]) / sine, (one[0] * other[2] - one[2] * other[0]) / sine
    nearest, strayed = np.inf, 0.0
    for index in range(len(rounding)):
        u, v = rounding[index, 0] - x, rounding[index, 1] - y
        nearest = min(nearest, u * u + v * v)
        strayed = max(strayed, min(abs(one[0] * u + one[1] * v), abs(other[0] * u + other[1] * v)))
    if nearest <= _REACH**2 and strayed <= _REACH / 1.4:
        vertex[0], vertex[1], later[:] = x, y, False
