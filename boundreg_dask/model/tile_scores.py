"""A whole model on one tile. The result is a pure function of the image, so it is the same for any tiling."""

from typing import NamedTuple

import numpy as np

from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.base.rescaling import BaseReader
from boundreg_dask.model.model import Model
from boundreg_dask.storage.score_store import MASKED

_FADE = 5  # pixels


class TileScores(NamedTuple):
    """Score bytes on the working grid, by the names that they have in the store."""

    score: np.ndarray  # (radius, y, x)
    stages: np.ndarray  # (stage, radius, y, x)
    interior: np.ndarray  # (y, x)


def tile_input(model: Model, core: Window, extent: Window) -> Window:
    """The pixels of the base grid `extent` that a working window depends on."""
    return core.grow(model.halo).scale(2).clip(extent)


def score_tile(model: Model, image: BaseReader, core: Window, all_stages: bool = True) -> TileScores:
    image = image.around(core.grow(model.halo).scale(2))
    stages = np.full((model.stage_count if all_stages else 1, len(model.layers), *core.shape), MASKED, np.uint8)
    scores = {"score": stages[-1], "stages": stages, "interior": np.full(core.shape, MASKED, np.uint8)}
    if image.mirrored(core.scale(2))[1].any():
        scores |= model.scorer.score(image, core, all_stages)
    inner = image.extent.scale(0.5).grow(-_FADE)
    if model.description.photographs and not model.description.radii and core.clip(inner) != core:
        stages, fade = scores["stages"].copy(), _frame_fade(core, image.extent.scale(0.5))
        rim = fade < 1
        stages[..., rim] = np.where(stages[..., rim] == MASKED, MASKED, stages[..., rim] * fade[rim])
        scores |= {"score": stages[-1], "stages": stages}
    return TileScores(**scores)


def _frame_fade(core: Window, extent: Window) -> np.ndarray:
    """Scanned photographs often end in a dark rim, which nobody would call a boundary."""
    rows, columns = (
        np.minimum(np.arange(*own) - first, last - 1 - np.arange(*own))
        for own, (first, last) in zip(core.ranges, extent.ranges, strict=True)
    )
    return np.minimum.outer(rows / _FADE, columns / _FADE)
