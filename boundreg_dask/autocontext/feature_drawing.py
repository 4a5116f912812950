"""Drawing features at random: a plane at one point of the stencil, or a summary of it at several."""

from typing import NamedTuple

import numpy as np

from boundreg_dask.filters.stencil import DIFFERENCE, GAP, LEAST, MAX_POINTS, MEAN, MOST, FeatureSet

_JOINS, _JOIN_ODDS = (MEAN, LEAST, MOST, GAP), (0.32, 0.27, 0.27, 0.14)
_TWO_POINTS, _MIRRORED, _AGAINST_THE_MIDDLE = 0.6, 0.9, 0.4  # shares of the summaries


class _Term(NamedTuple):
    """A part of a feature: its (along, across) points, and its operations level by level."""

    points: tuple[tuple[int, int], ...]
    levels: tuple[tuple[int, ...], ...] = ()

    def joined(self, operation: int, other: "_Term") -> "_Term":
        first, second = self.padded(len(other.points)), other.padded(len(self.points))
        levels = (own + theirs for own, theirs in zip(first.levels, second.levels, strict=True))
        return _Term(first.points + second.points, (*levels, (operation,)))

    def padded(self, count: int) -> "_Term":
        return self if len(self.points) >= count else self.joined(MEAN, self).padded(count)

    def mirrored(self, along: int, across: int) -> "_Term":
        return self._replace(points=tuple((a * along, b * across) for a, b in self.points))


def draw_features(
    points: np.ndarray, planes: int, pairs: int, random: np.random.Generator, probes: int | None = None
) -> FeatureSet:
    """Every plane at every point (or so many `probes` of those), and up to `pairs` summaries of several points."""
    pool, width = planes * len(points), MAX_POINTS if pairs else 2
    drawn = list(range(pool))
    if probes is not None and probes < pool:
        # A small draw would nearly miss the middle, which says most.
        odds = np.tile((2 + np.hypot(*points.T)) ** -1.5, planes) if pool > 2 * probes else None
        drawn = sorted(
            random.choice(pool, probes, replace=False, p=None if odds is None else odds / odds.sum()).tolist()
        )
    rows = [(probe // len(points), *[probe % len(points)] * width, *[MEAN] * (width - 1)) for probe in drawn]
    place = {(along, across): index for index, (along, across) in enumerate(points.tolist())}
    quadrant = [point for point in place if min(point) >= 0]
    middle = [(along, across) for along, across in quadrant if along <= 9 and across <= 1]
    for _ in range(pairs):
        term = _summary(quadrant, random)
        if random.random() < _AGAINST_THE_MIDDLE or len(term.points) == 1:
            term = _summary(middle, random).joined(DIFFERENCE, term)
        read, levels = term.padded(width)
        rows.append((int(random.integers(planes)), *(place[point] for point in read), *sum(levels, ())))
    return FeatureSet(points, np.array(list(dict.fromkeys(rows)), np.int16))


def _summary(quadrant: list[tuple[int, int]], random: np.random.Generator) -> _Term:
    """A point, perhaps with a neighbour, joined to its mirror images.

    A line has no front and no left, so a feature that is the same both ways round is learned from far fewer samples.
    """
    joins = iter(random.choice(_JOINS, 3, p=_JOIN_ODDS).tolist())
    along, across = quadrant[random.integers(len(quadrant))]
    term = _Term(((along, across),))
    if random.random() < _TWO_POINTS:
        nearest = sorted(quadrant, key=lambda point: abs(point[0] - along) + 3 * abs(point[1] - across))[1:4]
        term = term.joined(next(joins), _Term((nearest[random.integers(len(nearest))],)))
    for signs in random.permutation([(-1, 1), (1, -1)]).tolist():
        if term.mirrored(*signs) != term and random.random() < _MIRRORED:
            term = term.joined(next(joins), term.mirrored(*signs))
    return term
