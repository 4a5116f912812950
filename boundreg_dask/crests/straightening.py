"""From smooth curves to few vertices: junctions where their roads would meet, and straight lines between the bends."""

import numpy as np

from boundreg_dask.crests.chains import pixel_keys, set_at, turns
from boundreg_dask.crests.curves import Curves
from boundreg_dask.crests.surface import Surface
from boundreg_dask.jit import compiled

_FARTHEST, _TYPICAL = 2.0, 0.6  # base pixels that a curve may stray from its line: anywhere, and as a root mean square
_NEAR, _FAR = 7, 20  # an arm's direction is taken between these pixels; nearer, the other arms bend it
_INERTIA = 0.15  # what a junction's own place weighs, against 1 for each arm
_THROUGH = 0.8  # the cosine of a turn that is still the same road
_FADED = 0.85  # of the score along the arm
_SWEEPS = 3


def with_square_ends(curves: Curves, surface: Surface, allowed: np.ndarray) -> tuple[Curves, np.ndarray]:
    """Thinning draws a junction into its widest angle, which kinks a straight road, and puts a hook on a dead end.

    Also gives which ends are at a crossing: a junction that two roads go straight through.
    """
    ends, lengths = curves.chains.ends.ravel(), np.repeat(curves.chains.lengths, 2)
    real = curves.degrees.ravel() != 2
    ends, lengths, inward = ends[real], lengths[real], np.tile([1, -1], len(curves.degrees))[real]
    node = np.unique(pixel_keys(curves.nodes).ravel()[real], return_inverse=True)[1]
    near, far = np.minimum(lengths // 3, _NEAR), np.minimum(2 * lengths // 3, _FAR)
    own, inner, outer = (curves.points[ends + inward * step] for step in (0, near, far))
    # Least squares of the distances from the arms' lines. The longer its base, the more an arm weighs.
    normals = (outer - inner)[:, ::-1] * [1, -1] / (_FAR - _NEAR)
    sums, pulls = np.tile(_INERTIA * np.eye(2), (node.max(initial=-1) + 1, 1, 1)), np.zeros((len(own), 2, 1))
    np.add.at(sums, node, normals[:, :, None] * normals[:, None])
    np.add.at(pulls[..., 0], node, normals * (normals * (inner - own)).sum(axis=1, keepdims=True))
    moved = own + np.linalg.solve(sums, pulls[: len(sums)])[node, :, 0]
    tips = curves.degrees.ravel()[real] == 1
    levels = surface.at(
        curves.chains.pixels[(ends[:, None] + inward[:, None] * np.linspace(0, far, _FAR + 1, dtype=int).T)[tips]]
    )
    if not surface.scored.all():  # a working pixel has a score even where it is partly masked
        rows = surface.scored[:-2] & surface.scored[1:-1] & surface.scored[2:]
        allowed = allowed & (rows[:, :-2] & rows[:, 1:-1] & rows[:, 2:]).repeat(2, axis=1).repeat(2, axis=0)
    moved[tips] = _tips(moved[tips], inner[tips], levels, allowed)
    points = curves.points.copy()
    for step in range(_NEAR):
        on = step < np.maximum(near, 1)
        points[(ends + inward * step)[on]] = (moved + (inner - moved) * (step / np.maximum(near, 1))[:, None])[on]
    one, other = turns(node)
    squares = (normals**2).sum(axis=1)
    opposite = (normals[one] * normals[other]).sum(axis=1) < -_THROUGH * np.sqrt(squares[one] * squares[other])
    crossings = np.zeros(len(real), bool)
    crossings[real] = np.bincount(node, np.bincount(one[opposite], minlength=len(node)) > 0)[node] >= 4
    return curves._replace(points=points), crossings.reshape(-1, 2)


def _tips(tips: np.ndarray, inner: np.ndarray, levels: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """A dead end goes back to where its score begins to fade, but on to the edge of the data if that is near."""
    outward = tips - inner
    steps = outward[:, None] * (np.arange(_NEAR + 1) / np.maximum(np.hypot(*outward.T), 1e-9)[:, None])[..., None]
    room = set_at(allowed, np.rint(tips[:, None] + steps).astype(np.int64)).cumprod(axis=1).sum(axis=1)
    faded = (levels[:, : _NEAR - 1] < _FADED * levels.max(axis=1, keepdims=True)).sum(axis=1, keepdims=True)
    onward = steps[np.arange(len(tips)), np.maximum(room - 1, 0)]
    return tips + np.where((room <= _NEAR)[:, None], onward, -outward * faded / _NEAR)


def straightened(points: np.ndarray, starts: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The vertices of lines through these points, and where each line's begin. Only the `free` ends may move."""
    points = np.ascontiguousarray(points)
    corners, vertices = np.zeros(len(points), bool), points.copy()
    _find_corners(points, starts, corners)
    _fit_corners(points, starts, np.flatnonzero(corners), free, vertices)
    return vertices[corners], np.searchsorted(np.flatnonzero(corners), starts)


@compiled
def _bend(points: np.ndarray, first: int, last: int) -> int:
    """The point between two others that lies farthest from their segment, or 0 if that segment will do."""
    dx, dy = points[last, 0] - points[first, 0], points[last, 1] - points[first, 1]
    inverse, found, most, total = 1 / max(dx * dx + dy * dy, 1e-12), 0, 0.0, 0.0
    for index in range(first + 1, last):
        x, y = points[index, 0] - points[first, 0], points[index, 1] - points[first, 1]
        share = min(max((x * dx + y * dy) * inverse, 0.0), 1.0)
        square = (x - share * dx) ** 2 + (y - share * dy) ** 2
        total += square
        if square > most:
            found, most = index, square
    return found if most > _FARTHEST**2 or total > _TYPICAL**2 * (last - first) else 0


@compiled
def _find_corners(points: np.ndarray, starts: np.ndarray, corners: np.ndarray) -> None:
    """Douglas and Peucker's, less those that their neighbours make needless."""
    pending = np.empty(len(points), np.int64)
    for line in range(len(starts) - 1):
        before, first, depth = -1, starts[line], 1
        pending[0], corners[first] = starts[line + 1] - 1, True
        while depth:
            last = pending[depth - 1]
            index = _bend(points, first, last)
            if index > 0:
                pending[depth], depth = index, depth + 1
                continue
            if before >= 0 and _bend(points, before, last) == 0:
                corners[first], first = False, before
            corners[last], before, first, depth = True, first, last, depth - 1


@compiled
def _fit_corners(
    points: np.ndarray, starts: np.ndarray, corners: np.ndarray, free: np.ndarray, vertices: np.ndarray
) -> None:
    """Corners are chosen among the points that stray most, so each moves sideways to fit the points on both sides."""
    for _ in range(_SWEEPS):
        line = 0
        for number, own in enumerate(corners):
            line += own == starts[line + 1]
            first, last = own == starts[line], own == starts[line + 1] - 1
            if (first and not free[line, 0]) or (last and not free[line, 1]):
                continue
            pull_x = pull_y = weight = 0.0
            for side in range(-1 + 2 * first, 2 - 2 * last, 2):
                other = corners[number + side]
                dx, dy = vertices[other, 0] - vertices[own, 0], vertices[other, 1] - vertices[own, 1]
                pull, fade = 0.0, side / (other - own)
                for step in range(abs(other - own)):
                    index, share = own + side * step, 1 - step * fade
                    pull += share * (
                        (points[index, 0] - vertices[own, 0]) * dy - (points[index, 1] - vertices[own, 1]) * dx
                    )
                    weight += share * share
                pull /= max(dx * dx + dy * dy, 1e-12)
                pull_x, pull_y = pull_x + pull * dy, pull_y - pull * dx
            vertices[own, 0] += pull_x / weight
            vertices[own, 1] += pull_y / weight
