"""The planes of one tile, and the stages applied to them. Training and running both go through here."""

from collections.abc import Iterable, Sequence

import numpy as np

from boundreg_dask.autocontext.context_planes import CONTEXT_REACH, context_planes, root_bytes
from boundreg_dask.autocontext.deep_bank import Placing
from boundreg_dask.autocontext.stages import Layout, Stage
from boundreg_dask.filters.lattice import filled_in, lattice_around
from boundreg_dask.filters.measures import coverage
from boundreg_dask.filters.smoothing import trim
from boundreg_dask.filters.stencil import FeatureSet, poses, turned
from boundreg_dask.forest import kernel
from boundreg_dask.forest.rows import RowStack
from boundreg_dask.geometry.windows import Window, crop, mirror
from boundreg_dask.storage.score_store import FULL, MASKED, score_bytes, score_levels

_NEAR_A_CREST = round(0.2 * FULL)
_HALFWAY = (np.arange(FULL) + 0.5) / FULL
_LOG_ODDS = np.log(_HALFWAY / (1 - _HALFWAY)).round(5).astype(np.float32)  # where each byte of a probability ends


def base_window(window: Window, layout: Layout) -> Window:
    """The base pixels behind the planes that a stage reads for a working window."""
    return window.grow(layout.reach + layout.planes.reach).scale(2)


class Probes:
    """Planes around `window`, which holds the working pixels that can be asked about."""

    def __init__(
        self,
        planes: Sequence[np.ndarray],
        room: int,
        orientation: np.ndarray,
        covered: np.ndarray,
        window: Window,
        layout: Layout,
    ) -> None:
        self.window, self._first_window, self._frame, self._layout = window, window, window.grow(layout.reach), layout
        in_rows = layout.plain and not (layout.steered or layout.sparse)
        self._stack = (RowStack if in_rows else kernel.PlaneStack)(room, self._frame.shape)
        self._stack.put(0, planes)
        self._orientation, self._covered = orientation, covered
        self.open = self.valid  # the pixels that the next stage scores

    @property
    def valid(self) -> np.ndarray:
        return crop(self._covered, self._first_window, self.window) > 2

    def _call(self, features: FeatureSet, chosen: np.ndarray, turn: int) -> tuple:
        """The kernel's arguments. `turn` shifts the pattern of poses, for copies of one image that should differ."""
        top, left = self.window.within(self._frame)[:2]
        stencil, table = turned(features.points), features.table
        if isinstance(self._stack, RowStack):
            return chosen, top, left, np.column_stack([table[:, 0], stencil[table[:, 1], 0]])
        pose = np.zeros(chosen.shape, np.uint8)
        if self._layout.steered:
            orientation = trim(self._orientation, self._layout.reach)
            pose = poses(orientation, self.window.top + turn // 2, self.window.left + turn)
        return self._stack, kernel.Pixels(chosen, pose, top, left), stencil, table

    def sample(self, features: FeatureSet, chosen: np.ndarray, turn: int = 0) -> tuple[np.ndarray, np.ndarray]:
        gather = self._stack.gather if isinstance(self._stack, RowStack) else kernel.gather
        return gather(*self._call(features, chosen, turn))

    def score(
        self, stage: Stage, chosen: np.ndarray, turn: int = 0, logistic: bool | None = None, final: bool = False
    ) -> np.ndarray:
        """Score bytes: 0 where not chosen, and MASKED where no pixel is valid.

        A lattice would pull a line towards its own points, so a `final` score is exact around the crests.
        """
        logistic = self._layout.logistic if logistic is None else logistic
        if not self._layout.sparse:
            scores = self._bytes(self._call(stage.features, chosen, turn), stage, logistic) * chosen
        else:
            lattice = self._bytes(self._lattice_call(stage.features, chosen, turn), stage, logistic)
            scores = filled_in(lattice, *self.window[:2], chosen.shape) * chosen
            if final:
                high = scores > _NEAR_A_CREST
                high[self.window.top % 2 :: 2, self.window.left % 2 :: 2] = False  # these are exact already
                np.copyto(scores, self._bytes(self._call(stage.features, high, turn), stage, logistic), where=high)
        scores[crop(self._covered, self._first_window, self.window) == 0] = MASKED
        return scores

    def _bytes(self, call: tuple, stage: Stage, logistic: bool) -> np.ndarray:
        predict = self._stack.predict if isinstance(self._stack, RowStack) else kernel.predict
        prediction = predict(*call, stage.forest)  # type: ignore[call-arg]
        return np.searchsorted(_LOG_ODDS, prediction).astype(np.uint8) if logistic else score_bytes(prediction)

    def _lattice_call(self, features: FeatureSet, chosen: np.ndarray, turn: int) -> tuple:
        """As `_call`, for the lattice around the chosen pixels. It may reach one pixel outside the window."""
        (top, left), reach = self.window[:2], self._layout.reach
        wanted = lattice_around(chosen, top, left)
        orientation = self._orientation[reach - top % 2 :: 2, reach - left % 2 :: 2][: len(wanted), : wanted.shape[1]]
        pose = poses(orientation, top // 2 + turn // 2, left // 2 + turn) * self._layout.steered
        corner = top - top % 2 - self._frame.top, left - left % 2 - self._frame.left
        return self._stack, kernel.Pixels(wanted, pose, *corner, 2), turned(features.points), features.table


class TileFeatures(Probes):
    """The image's planes, with room for the last stage's. The window shrinks as context is added."""

    def __init__(self, base: np.ndarray, valid: np.ndarray, window: Window, layout: Layout, extent: Window) -> None:
        """`extent` is the whole image's base grid."""
        place = Placing(base_window(window, layout)[:2], extent.ranges)
        planes, orientation, hinted = layout.planes.of_image(base, valid, place)
        covered = trim(coverage(valid), layout.reach + layout.planes.reach)
        super().__init__(planes, layout.planes.count(with_context=True), orientation, covered, window, layout)
        if hinted is not None and layout.gate:
            self.open = self.valid & trim(hinted, layout.reach)

    def add_context(self, scores: np.ndarray, have: Window, window: Window) -> None:
        """Take in the last stage's scores, on the window and a step around it, as far as the image goes."""
        layout = self._layout
        context = layout.planes.of_score(score_levels(mirror(scores, have, window.grow(layout.step))))
        corner = window.grow(layout.reach).within(self._frame)
        self._stack.put(layout.planes.count(with_context=False), context.planes, corner.top, corner.left)
        self.window, self._orientation = window, context.orientation
        self.open = self.valid & (trim(context.line, layout.reach) >= layout.gate)


def layer_probes(levels: Iterable[np.ndarray], covered: np.ndarray, window: Window, layout: Layout) -> Probes:
    """What the paper's Phi reads: every radius's raw score, on the window and a step around it, and no image."""
    planes, highest = [], np.zeros(window.grow(layout.step).shape, np.float32)
    for level in levels:  # one at a time, since as floats they are large
        planes.append(trim(root_bytes(level), CONTEXT_REACH))
        np.maximum(highest, level, out=highest)
    context = context_planes(highest)
    probes = Probes(planes, len(planes), context.orientation, covered, window, layout)
    probes.open &= trim(context.line, layout.reach) >= layout.gate
    return probes
