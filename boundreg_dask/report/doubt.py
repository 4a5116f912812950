"""Whether a model is out of its depth, as far as its own scores can tell.

A model that knows the imagery scores a line high or not at all. One that does not leaves many faint traces.
"""

from typing import NamedTuple

import numpy as np

from boundreg_dask.geometry.windows import Window
from boundreg_dask.report.preview import Preview
from boundreg_dask.storage.score_store import FULL, MASKED

UNSURE = 0.33  # a sureness below this goes with poor lines
_TRACE = 0.05  # the least score that counts as a trace of a line
_CELL, _FEWEST_CELLS = 256, 24  # a cell's side in base pixels, and at least in the preview's
_LEAST_TRACES = 0.1  # of a cell: with fewer, there is too little to be unsure of
_REMEDY = "check the pixel size (--res) and the bands, or label a few lines and adapt the model with `train --from`"
NOTHING_NOTE = f"nothing was found; if something should be, {_REMEDY}"
UNSURE_NOTE = f"the model is unsure of this imagery, above all where the report is shaded; {_REMEDY}"


class Doubt(NamedTuple):
    sureness: (
        float | None
    )  # the mean score of the traces, each weighted by itself; None if there are none, or it was not asked for
    unsure_cells: list[Window]  # in the preview's pixels
    found_nothing: bool

    @classmethod
    def of(cls, preview: Preview, threshold: float, line_count: int | None, judged: bool) -> "Doubt":
        """Only centerlines are `judged`: the score of a boundary is its strength, and may rightly be faint."""
        scores = preview.layers[3] * (preview.layers[3] != MASKED)
        nothing = bool(scores.max() < threshold * FULL) if line_count is None else not line_count
        traces = scores * (scores >= _TRACE * FULL)
        if not (judged and traces.any()):
            return cls(None, [], nothing)
        side = max(_FEWEST_CELLS, _CELL // (2 * preview.grid.stride or 1))
        cells = [
            cell
            for cell in Window.of_shape(scores.shape).tiles(side)
            if np.count_nonzero(traces[cell.slices]) > _LEAST_TRACES * cell.size
            and _sureness(traces[cell.slices]) < UNSURE
        ]
        return cls(_sureness(traces), cells, nothing)

    @property
    def unsure(self) -> bool:
        return self.sureness is not None and self.sureness < UNSURE

    @property
    def notes(self) -> list[str]:
        return [NOTHING_NOTE] if self.found_nothing else [UNSURE_NOTE] if self.unsure else []


def _sureness(traces: np.ndarray) -> float:
    return float(np.square(traces, dtype=np.uint16).sum() / traces.sum() / FULL)
