"""Whether a model is out of its depth, as far as its own scores can tell.

A model that knows the imagery scores a line high or not at all. One that does not leaves many faint traces.
"""

from typing import NamedTuple

import numpy as np

from boundreg_dask.geometry.windows import Window
from boundreg_dask.report.preview import Preview
from boundreg_dask.storage.score_store import FULL, MASKED

UNSURE = 0.3  # a sureness below this goes with poor lines
_TRACE, _SURE = 0.4, 1.2  # of the threshold: the least score that counts as a trace of a line, and as a sure one
_CELL, _FEWEST_CELLS = 256, 24  # a cell's side in base pixels, and at least in the preview's
_LEAST_TRACES = 0.02  # of a cell: with fewer, there is too little to be unsure of
_REMEDY = "label a few lines there and adapt the model with `train --from`"


class Doubt(NamedTuple):
    sureness: float | None  # the share of the traces that are sure; None if there are none, or it was not asked for
    unsure_cells: list[Window]  # in the preview's pixels
    found_nothing: bool

    @classmethod
    def of(cls, preview: Preview, threshold: float, line_count: int | None, judged: bool) -> "Doubt":
        """Only centerlines are `judged`: the score of a boundary is its strength, and may rightly be faint."""
        scores = preview.layers[3] * (preview.layers[3] != MASKED)
        nothing = bool(scores.max() < threshold * FULL) if line_count is None else not line_count
        traces, sure = scores >= _TRACE * threshold * FULL, scores >= min(_SURE * threshold, 0.9) * FULL
        if not (judged and traces.any()):
            return cls(None, [], nothing)
        side = max(_FEWEST_CELLS, _CELL // (2 * preview.grid.stride or 1))
        cells = [
            cell
            for cell in Window.of_shape(scores.shape).tiles(side)
            if (count := np.count_nonzero(traces[cell.slices])) > _LEAST_TRACES * cell.size
            and np.count_nonzero(sure[cell.slices]) < UNSURE * count
        ]
        return cls(np.count_nonzero(sure) / np.count_nonzero(traces), cells, nothing)

    @property
    def notes(self) -> list[str]:
        if self.found_nothing:
            return [f"nothing was found; if something should be, check --res and --bidx, or {_REMEDY}"]
        if self.sureness is not None and self.sureness < UNSURE:
            return [f"the model is unsure of this imagery, and the report shows where; {_REMEDY}"]
        return []
