"""A whole model on one tile. The result is a pure function of the image, so it is the same for any tiling."""

from typing import NamedTuple

import numpy as np

from boundreg_dask.autocontext.stages import Layout, Stage
from boundreg_dask.autocontext.tile_features import TileFeatures, base_window, layer_probes
from boundreg_dask.filters.measures import coverage
from boundreg_dask.geometry.windows import Window, crop, mirror
from boundreg_dask.imagery.base.rescaling import BaseReader, layer_window, to_working_grid
from boundreg_dask.model.model import Model
from boundreg_dask.pb.tiles import pb_scores
from boundreg_dask.storage.score_store import MASKED, score_bytes

_FADE = 5  # pixels


class TileScores(NamedTuple):
    """Score bytes on the working grid, by the names that they have in the store."""

    score: np.ndarray  # (radius, y, x)
    stages: np.ndarray  # (stage, radius, y, x)
    interior: np.ndarray  # (y, x)


def tile_input(model: Model, core: Window, extent: Window) -> Window:
    """The pixels of the base grid `extent` that a working window depends on."""
    return core.grow(model.halo).scale(2).clip(extent)


def score_tile(model: Model, image: BaseReader, core: Window) -> TileScores:
    held = tile_input(model, core, image.extent)
    image = BaseReader.holding(*image.read(held), held, image.extent)
    covered, working = coverage(image.mirrored(core.scale(2))[1]), image.extent.scale(0.5)
    stages = np.full((model.stage_count, len(model.layers), *core.shape), MASKED, np.uint8)
    interior = np.full(core.shape, MASKED, np.uint8)
    if not covered.any():
        return TileScores(stages[-1], stages, interior)
    if not model.description.radii:
        if model.pb:
            stages[0, 0] = pb_scores(model.pb, image, core)
        else:
            stages[:, 0], tile = _run_chain(model.chains[0], model.layout, image, core)
            interior = tile.score(model.interior, tile.valid, logistic=False) if model.interior else interior
        if model.description.photographs:
            stages = np.where(stages == MASKED, stages, (stages * _frame_fade(core, working)).astype(np.uint8))
        return TileScores(stages[-1], stages, interior)

    layout = model.layout
    around = core.grow(layout.step * bool(model.combiners))
    inside, last = around.clip(working), []
    for index, (_, chain, factor) in enumerate(model.layers):
        own = _run_chain(model.chains[chain], layout, image.rescaled(factor), layer_window(inside, factor, working))[0]
        levels = [to_working_grid(scores, factor, inside, working) for scores in own]
        stages[:, index] = [
            np.where(covered, score_bytes(crop(level, inside, core)) * (covered > 2), MASKED) for level in levels
        ]
        last.append(levels[-1])
    if not model.combiners:
        return TileScores(stages[-1], stages, interior)
    probes = layer_probes(mirror(np.stack(last), inside, around), covered, core, layout)
    combined = [probes.score(stage, probes.open, final=True) for stage in model.combiners]
    return TileScores(np.stack(combined), stages, interior)


def _frame_fade(core: Window, extent: Window) -> np.ndarray:
    """Scanned photographs often end in a dark rim, which nobody would call a boundary."""
    rows, columns = (
        np.minimum(np.arange(*own) - first, last - 1 - np.arange(*own))
        for own, (first, last) in zip(core.ranges, extent.ranges, strict=True)
    )
    return np.minimum(np.minimum.outer(rows, columns) / _FADE, 1)


def _run_chain(
    chain: tuple[Stage, ...], layout: Layout, image: BaseReader, core: Window
) -> tuple[list[np.ndarray], TileFeatures]:
    """Each stage's scores on `core`. Early stages score a wider window, which is the later ones' context."""
    windows = [core.grow(later * layout.step).clip(image.extent.scale(0.5)) for later in reversed(range(len(chain)))]
    tile, scores = TileFeatures(*image.mirrored(base_window(windows[0], layout)), windows[0], layout, image.extent), []
    for index, stage in enumerate(chain):
        latest = tile.score(stage, tile.open, final=index + 1 == len(chain))
        scores.append(crop(latest, windows[index], core))
        if index + 1 < len(chain):
            tile.add_context(latest, windows[index], windows[index + 1])
    return scores, tile
