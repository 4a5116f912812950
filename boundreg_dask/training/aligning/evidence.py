"""The score that labels are aligned to: a model's, if it sees these lines, or else that of their own appearance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from scipy import ndimage

from boundreg_dask.alignment.displacement import NONE, Displacement
from boundreg_dask.alignment.fitting import fit_displacement
from boundreg_dask.alignment.line_points import LinePoints, Plane
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.base.rescaling import BaseReader
from boundreg_dask.model.model import Model
from boundreg_dask.model.tile_scores import score_tile
from boundreg_dask.storage.score_store import score_levels
from boundreg_dask.training.aligning.appearance import Appearance, striking_scores
from boundreg_dask.training.aligning.tile_view import TileView

_ROUNDS = 4
_STIFFNESS = 4  # an appearance is noisier than a model's score
_BETTER, _FAR_BETTER = 1.2, 1.4  # ratios of how far the lines stand out; fitting to noise alone gains a little
_SEEN = 0.55  # the share of the lines that a model must see
_LEAST_LINE = 4000  # base pixels; beside less, a shadow or a hedge may look more like the lines than they do
_CLEAR, _AROUND = 0.55, 4  # a model's score of a clear line, and the working pixels that belong to one
_CELL = 48  # base pixels: squares that are used to fit and to check in turn
_GAIN = 0.12  # of the score along lines, which a displacement must bring to those that it was not fitted to


@dataclass(frozen=True, eq=False)
class Evidence:
    score: Callable[[TileView], Plane]
    is_model: bool  # and not a learned appearance, which is noisier
    off: bool  # the labels as a whole stand out more once they are moved

    def omissions(self, score: Plane, lines: LinePoints) -> np.ndarray:
        """A layer that is off is old, and lacks some lines. These pixels are around the clear ones among them."""
        if not (self.off and self.is_model):
            return np.zeros(score.values.shape, bool)
        far = np.ones(score.values.shape, bool)
        pixels = (lines.points[score.window.holds(lines.points[:, ::-1] / 2), ::-1] // 2 - score.window[:2]).astype(int)
        far[tuple(pixels.T)] = False
        far = ndimage.minimum_filter(far, 2 * _AROUND + 1)
        return far & ndimage.maximum_filter(far & (score.values >= _CLEAR), 2 * _AROUND + 1)

    def displacement(self, lines: LinePoints, score: Plane) -> Displacement:
        """Among labels that are right, a tile's move only if that also suits lines which it was not fitted to."""
        stiffness = 1 if self.is_model else _STIFFNESS
        displacement = fit_displacement(lines, score, stiffness)
        if self.off or not displacement.vectors.any():
            return displacement
        if not self.is_model and lines.lengths.sum() < _LEAST_LINE:
            return NONE
        half, gain = (lines.points // _CELL).sum(axis=1) % 2 == 0, 0.0
        for fitted in (half, ~half):
            points = lines.points[~fitted]
            moved = points + fit_displacement(lines.chosen(fitted), score, stiffness).at(points)
            gain += np.nansum(score.at(moved) - score.at(points))
        return displacement if gain > _GAIN * len(half) else NONE


def choose_evidence(views: Sequence[TileView], model: Model | None) -> Evidence | None:
    """None where there are too few lines to tell."""
    views = [view for view in views if len(view.lines.points)]
    if not views:
        return None
    drawn = [view.lines for view in views]
    as_drawn = cache(lambda: Appearance.learn(views, drawn))
    if model:
        scores = [_model_score(model, view) for view in views]
        moved = _aligned(views, scores, 1)
        along = np.concatenate([score.at(lines.points) for score, lines in zip(scores, moved, strict=True)])
        if np.mean(along >= model.description.lines.threshold) >= _SEEN:
            right = _moved_share(drawn, moved) < 0.5
            # A road model must not draw pavements or rails onto the roads beside them.
            if right or Appearance.learn(views, moved).contrast > _BETTER * as_drawn().contrast:
                return Evidence(partial(_model_score, model), is_model=True, off=not right)
    # From where they lie, labels that are all off in one way can teach the look of a kerb as well as that of a road.
    own = _settled(views, drawn, as_drawn())
    guessed = _aligned(views, striking_scores(views), _STIFFNESS)
    other = _settled(views, guessed, Appearance.learn(views, guessed))
    best = other if other.contrast > _BETTER * own.contrast else own
    return Evidence(best.score, is_model=False, off=best.contrast > _FAR_BETTER * as_drawn().contrast)


def _model_score(model: Model, view: TileView) -> Plane:
    def read(window: Window) -> tuple[np.ndarray, np.ndarray]:
        bands, valid = view.example.image.read(window)
        return bands[: len(model.description.bands)], valid

    scores = score_tile(model, BaseReader(read, view.example.base_region), view.window).score
    return view.as_score(score_levels(scores).max(axis=0))


def _settled(views: Sequence[TileView], lines: list[LinePoints], appearance: Appearance) -> Appearance:
    """Align the lines to their appearance and learn it anew, until they stay."""
    for _ in range(_ROUNDS):
        before, lines = lines, _aligned(views, [appearance.score(view) for view in views], _STIFFNESS)
        if _moved_share(before, lines) < 0.05:
            break
        appearance = Appearance.learn(views, lines)
    return appearance


def _aligned(views: Sequence[TileView], scores: Sequence[Plane], stiffness: float) -> list[LinePoints]:
    return [
        view.lines.moved(fit_displacement(view.lines, score, stiffness).at(view.lines.points))
        for view, score in zip(views, scores, strict=True)
    ]


def _moved_share(before: Sequence[LinePoints], after: Sequence[LinePoints]) -> float:
    vectors = np.concatenate([one.points - other.points for one, other in zip(before, after, strict=True)])
    return float(np.mean(np.hypot(*vectors.T) > 1))
