"""Scoring a scene of many degrees, whose base grid has the model's pixel size only at its centre.

Where the size is over 5% out, the model reads the image at the right one, and its score is brought back to the
scene's grid. Zones are whole cells of that grid, so the result is the same for any tiling.
"""

import math
from dataclasses import replace

import numpy as np

from boundreg_dask.filters.resampling import cubic_taps, resample
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window, crop
from boundreg_dask.imagery.base.base_image import BaseImage
from boundreg_dask.imagery.base.rescaling import BaseReader
from boundreg_dask.model.model import Model
from boundreg_dask.model.tile_scores import score_tile
from boundreg_dask.storage.score_store import MASKED, score_bytes, score_levels

_CELL = 256  # working pixels
_STEP, _MOST = 1.05, 3.0  # the ratio between neighbouring zones, and the greatest of any
_SPARE = 512  # working pixels that scaling an image's values may read beyond the model's halo

Factors = tuple[float, float]  # the scene's pixels to one of a zone's, down and across
Layers = dict[str, np.ndarray]  # score bytes, by their names in the store


def zone_margin(model: Model, image: BaseImage) -> int:
    """How many working pixels a tile may read beyond the model's halo."""
    rows, columns = (np.linspace(*span, 17) for span in image.extent.scale(0.5).grow(_CELL).ranges)
    factors = _factors(model, image, np.stack(np.meshgrid(columns, rows), axis=-1).reshape(-1, 2))
    return 0 if (factors == 1).all() else math.ceil((_STEP * factors.max() - 1) * (model.halo + _SPARE)) + 16


def zoned_scores(model: Model, image: BaseImage, core: Window, names: tuple[str, ...]) -> Layers | None:
    """None for a tile that is all at the model's own scale, as nearly every tile is."""
    cells = list(core.scale(1 / _CELL).scale(_CELL).tiles(_CELL))
    factors = _factors(model, image, np.array([[cell.left, cell.top] for cell in cells]) + _CELL / 2)
    if (factors == 1).all():
        return None
    layers: Layers = {}
    for zone in np.unique(factors, axis=0):
        own = [cell.clip(core) for cell, same in zip(cells, (factors == zone).all(axis=1), strict=True) if same]
        around = Window(*np.min(own, axis=0)[:2].tolist(), *np.max(own, axis=0)[2:].tolist())
        # Finer pixels are more, and no piece may need more memory than the tile was planned for.
        for piece in around.tiles(*(math.ceil(side * min(one, 1)) for side, one in zip(core.shape, zone, strict=True))):
            for name, scores in _scored_at(model, image, piece, tuple(zone.tolist()), names).items():
                whole = layers.setdefault(name, np.empty((*scores.shape[:-2], *core.shape), np.uint8))
                for shared in (cell.clip(piece) for cell in own):
                    crop(whole, core, shared)[...] = crop(scores, piece, shared)
    return layers


def _factors(model: Model, image: BaseImage, points: np.ndarray) -> np.ndarray:
    """At (x, y) positions of the working grid. A multiscale model finds each road's scale by itself."""
    working: Grid = image.source.grid.coarsened(2 * image.step[0], 2 * image.step[1])
    if model.description.radii or not working.crs:
        return np.ones((len(points), 2))
    with np.errstate(divide="ignore", invalid="ignore"):  # a corner may lie beyond the range of the CRS
        ratios = np.nan_to_num(np.divide(working.pixel_metres(), working.pixel_metres_at(points)), nan=1)
    steps = np.log(ratios.clip(1 / _MOST, _MOST)) / math.log(_STEP)
    return _STEP ** np.where(np.abs(steps) > 1, steps.round(), 0)


def _scored_at(model: Model, image: BaseImage, window: Window, factors: Factors, names: tuple[str, ...]) -> Layers:
    if factors == (1, 1):
        scores = score_tile(model, BaseReader(image.read, image.extent), window)
        return {name: getattr(scores, name) for name in names}
    extent, step = image.extent.scale(1 / factors[0], 1 / factors[1]), np.multiply(image.step, factors)
    rescaled = replace(image, step=tuple(step.tolist()), extent=extent, doubled=False)
    rows, columns = (
        cubic_taps(*span, 1 / factor, length)
        for span, factor, length in zip(window.ranges, factors, extent.scale(0.5).shape, strict=True)
    )
    own = Window(rows.start, columns.start, rows.stop, columns.stop)
    scores = score_tile(model, BaseReader(rescaled.read, extent), own)

    def brought_back(layers: np.ndarray) -> np.ndarray:
        planes = [
            np.where(
                resample(one == MASKED, rows, columns) > 0.5,
                MASKED,
                score_bytes(resample(score_levels(one), rows, columns)),
            )
            for one in layers.reshape(-1, *own.shape)
        ]
        return np.array(planes, np.uint8).reshape(*layers.shape[:-2], *window.shape)

    return {name: brought_back(getattr(scores, name)) for name in names}
