"""A tile's candidate paths on its out-of-fold scores, and how far the labels bear each one out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from boundreg_dask.crests.surface import HeldScores
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.windows import Window
from boundreg_dask.labels.labels import UNLABELLED
from boundreg_dask.storage.score_store import MASKED
from boundreg_dask.tracer.path_features import FEATURE_COUNT
from boundreg_dask.tracer.paths import Paths
from boundreg_dask.tracer.settings import TraceSettings
from boundreg_dask.tracer.tracing import Candidates, find_candidates, tracing_window
from boundreg_dask.training.autocontext.validation import ValidationTile, held_scores

_FADE = 4  # base pixels beyond the tolerance over which a path stops counting as the labelled line
_LINK_SLACK = 2  # a link that is a little off still mends a route
_LEAP = 9  # base pixels; if the nearest label jumps so far, a link has crossed from one road to another
_MARGIN = 64
_HOLE_CELL = 44  # working pixels
_HOLE_LINKS = 40  # the most that a tile's made-up gaps weigh, so that real ones prevail where there are any


class PathSamples(NamedTuple):
    features: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    folds: np.ndarray


class LabelledTile(NamedTuple):
    scores: HeldScores
    block: Window
    around: Window  # what the next two cover
    lines: np.ndarray
    known: np.ndarray

    @classmethod
    def of(cls, tile: ValidationTile) -> "LabelledTile":
        example, block = tile.example, tile.window.scale(2)
        held = tracing_window(block, tile.lines).clip(example.region)
        layers = sorted(tile.scores, key=lambda one: one.layer.radius)
        values = np.concatenate([held_scores(example, [one], held).values for one in layers])
        scores = HeldScores(values, held, example.region, tuple(one.layer.radius for one in layers))
        around = block.grow(_MARGIN).clip(example.base_region)
        truth = example.read("truth", around).max(axis=0)
        known = (truth != UNLABELLED) & example.image.read(around)[1]
        if tile.only_aside:
            known &= example.folds(around, 0.5)
        return cls(scores, block, around, (truth > 0) & (truth != UNLABELLED), known)

    def candidates(self, tile: ValidationTile, settings: TraceSettings) -> Candidates | None:
        return find_candidates(self.scores, self.block, tile.lines, settings, tile.example.base_region, Area())

    def places(self, pixels: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple((pixels - self.around[:2]).clip(0, np.array(self.around.shape) - 1).T)


def path_folds(tile: ValidationTile, candidates: Candidates) -> np.ndarray:
    """Cells twice as large as the pixels' folds, so that a held-out eighth has paths in both."""
    cells = (candidates.paths.middles + candidates.corner) // (4 * tile.example.split.cell)
    return cells.sum(axis=1) % 2 == 1


def path_samples(tile: ValidationTile, settings: TraceSettings) -> PathSamples:
    """The tile's paths, and links across holes cut in its score: labels on open ground have no gaps to learn from."""
    labelled = LabelledTile.of(tile)
    shading = _holes(labelled.scores.held)
    values = np.where(labelled.scores.values == MASKED, MASKED, labelled.scores.values * shading).astype(np.uint8)
    holed = labelled._replace(scores=replace(labelled.scores, values=values))
    parts = _samples(tile, labelled, settings, None), _samples(tile, holed, settings, shading < 0.5)
    return PathSamples(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))


def _holes(window: Window) -> np.ndarray:
    """Factors for the score: 0 in soft discs of various sizes, one to each cell of a lattice, and 1 elsewhere."""
    (rows, down), (columns, across) = (np.divmod(np.arange(*span), _HOLE_CELL) for span in window.ranges)
    radii = 4 + (3 * rows[:, None] + 5 * columns) % 11
    return ((np.hypot(down[:, None] - _HOLE_CELL / 2, across - _HOLE_CELL / 2) - radii) / 4).clip(0, 1)


def _samples(
    tile: ValidationTile, labelled: LabelledTile, settings: TraceSettings, holes: np.ndarray | None
) -> PathSamples:
    candidates = labelled.candidates(tile, settings)
    if candidates is None:
        return PathSamples(np.zeros((0, FEATURE_COUNT), np.uint8), np.zeros(0), np.zeros(0), np.zeros(0, bool))
    paths, block = candidates.paths, labelled.block
    middles = paths.middles + candidates.corner
    used = block.holds(middles)
    used &= paths.means(labelled.known[labelled.places(paths.chains.pixels + candidates.corner)]) == 1
    weights = np.sqrt(paths.chains.lengths / 16)
    if holes is not None:
        used[used] = paths.links[used] & holes[tuple((middles[used] // 2 - labelled.scores.held[:2]).T)]
        weights *= min(1, _HOLE_LINKS / max(used.sum(), 1))
    targets = _agreement(paths, np.argwhere(labelled.lines) + labelled.around[:2] - candidates.corner, tile.tolerance)
    samples = candidates.features, targets, weights, path_folds(tile, candidates)
    return PathSamples(*(column[used] for column in samples))


def _agreement(paths: Paths, truth: np.ndarray, tolerance: int) -> np.ndarray:
    """The share of a path that lies on a labelled line, less if it runs across the line and not along it.

    A link is judged by its worst pixel: one from a cul-de-sac to the road behind it is near a line at both ends.
    """
    if not len(truth):
        return np.zeros(len(paths.links))
    tree, pixels = KDTree(truth), paths.chains.pixels
    distances, nearest = tree.query(pixels)
    first, last = truth[nearest[paths.chains.ends.T]]
    progress = (np.hypot(*(last - first).T) + 1) / (0.8 * np.hypot(*paths.chords.T) + 1)
    nearness = ((tolerance + _LINK_SLACK * paths.links[paths.owners] + _FADE - distances) / _FADE).clip(0, 1)
    leaps = np.hypot(*np.diff(truth[nearest], axis=0, prepend=truth[:1]).T)
    leaps[paths.chains.starts[:-1]] = 0
    worst = np.minimum.reduceat(np.minimum(nearness, ((_LEAP - leaps) / _FADE).clip(0)), paths.chains.starts[:-1])
    return np.where(paths.links, worst, paths.means(nearness)) * np.minimum(progress, 1)
