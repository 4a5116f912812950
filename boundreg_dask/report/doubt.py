"""Whether a model is out of its depth, as far as its own scores can tell.

A model that knows the imagery scores a line high or not at all. One that does not leaves many faint traces.
"""

import math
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
    sureness: float | None  # the mean score of the traces, each weighted by itself; None if there are none to judge
    unsure_cells: list[Window]  # in base pixels, those with the most traces first
    all_faint: bool  # no score reaches the threshold

    @classmethod
    def of(cls, preview: Preview, threshold: float, judged: bool) -> "Doubt":
        """Only centerlines are `judged`: the score of a boundary is its strength, and may rightly be faint."""
        side = max(_FEWEST_CELLS, _CELL // preview.grid.step)
        highest, cells, sums = 0, list[Window](), [np.empty((0, 3))]
        for window, layers in preview.sheets:
            marked = (layers[3] >= math.ceil(_TRACE * FULL)) & (layers[3] != MASKED)
            traces = layers[3] * marked
            highest = max(highest, int(traces.max()))
            cells += window.tiles(side)
            powers = marked, traces, np.square(traces, dtype=np.uint16)
            sums.append(np.column_stack([_cell_sums(power, side) for power in powers]))
        faint = highest < threshold * FULL
        counts, weights, squares = np.vstack(sums).T
        if not (judged and counts.any()):
            return cls(None, [], faint)
        own = squares / np.maximum(weights, 1) / FULL
        unsure = (counts > _LEAST_TRACES * np.array([cell.size for cell in cells])) & (own < UNSURE)
        ranked = [preview.grid.on_base(cells[index]) for index in np.argsort(-squares, kind="stable") if unsure[index]]
        return cls(float(squares.sum() / weights.sum() / FULL), ranked, faint)


def doubt_notes(sureness: float | None, found_nothing: bool) -> list[str]:
    if found_nothing:
        return [NOTHING_NOTE]
    return [UNSURE_NOTE] if sureness is not None and sureness < UNSURE else []


def _cell_sums(values: np.ndarray, side: int) -> np.ndarray:
    bands = np.stack([values[top : top + side].sum(axis=0, dtype=np.uint32) for top in range(0, len(values), side)])
    return np.add.reduceat(bands, np.arange(0, values.shape[1], side), axis=1, dtype=np.int64).ravel()
