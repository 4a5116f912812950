"""Pb on a tile of any size, in blocks that bound the memory of its many planes."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from boundreg_dask.filters.measures import MEASURES_REACH, coverage, measure
from boundreg_dask.filters.oriented_filters import ANGLES, ORIENTATIONS
from boundreg_dask.filters.smoothing import trim
from boundreg_dask.geometry.windows import Window, crop
from boundreg_dask.imagery.base.rescaling import BaseReader
from boundreg_dask.pb.cues import Cues
from boundreg_dask.pb.scorer import Pb
from boundreg_dask.storage.score_store import MASKED, score_bytes

_BLOCK = 528  # working pixels
_FAN = 0.4  # radians to either side of a boundary's normal


def block_bytes(pb: Pb, extent: Window) -> int:
    """Every signal is held at every orientation, beside a few dozen planes of scratch."""
    pixels = math.prod(min(length, _BLOCK) + 2 * pb.halo for length in extent.shape)
    return 4 * pixels * (ORIENTATIONS * len(pb.cues.windows) + 48)


def _blocks(image: BaseReader, core: Window, halo: int) -> Iterator[tuple[Window, np.ndarray, np.ndarray, np.ndarray]]:
    """Each block that is not all masked, its base pixels and their validity with the halo, and its coverage."""
    for block in core.tiles(*(-(-length // -(-length // _BLOCK)) for length in core.shape)):
        base, valid = image.mirrored(block.grow(halo).scale(2))
        if (covered := trim(coverage(valid), halo)).any():
            yield block, base, valid, covered


def _oriented(pb: Pb, extent: Window, block: Window, base: np.ndarray, valid: np.ndarray) -> Iterator[np.ndarray]:
    """In a scene, a boundary needs imagery on both sides: a mask's filling or a mirror image has another texture."""
    around, recipe = block.grow(pb.halo), pb.cues.recipe
    real, inside = np.zeros(around.shape, bool), around.clip(extent.scale(0.5))
    crop(real, around, inside)[...] = crop(coverage(valid) > 2, around, inside)
    depth = min(recipe.texture_scale * recipe.diagonal, pb.halo)
    for angle, plane in zip(ANGLES, pb.oriented(base, valid), strict=True):
        normals = [angle + side + aside for side in (0, math.pi) for aside in (-_FAN, _FAN)]
        shifts = [(round(depth * math.cos(normal)), round(depth * math.sin(normal))) for normal in normals]
        seen = np.all([crop(real, around, block.shift(*shift)) for shift in shifts], axis=0)
        yield plane if pb.on_photograph else plane * seen


def pb_scores(pb: Pb, image: BaseReader, core: Window) -> np.ndarray:
    """Score bytes of the greatest Pb over the orientations."""
    scores = np.full(core.shape, MASKED, np.uint8)
    for block, base, valid, covered in _blocks(image, core, pb.halo):
        best = score_bytes(np.max(list(_oriented(pb, image.extent, block, base, valid)), axis=0))
        crop(scores, core, block)[...] = np.where(covered, best * (covered > 2), MASKED)
    return scores


def oriented_pb(pb: Pb, image: BaseReader, core: Window) -> np.ndarray:
    """As (orientation, row, column), NaN where masked."""
    return _stacked(partial(_oriented, pb, image.extent), ORIENTATIONS, image, core, pb.halo)


def oriented_features(cues: Cues, image: BaseReader, core: Window) -> np.ndarray:
    """Every feature of one orientation and then of the next, NaN where masked."""

    def planes(_: Window, base: np.ndarray, valid: np.ndarray) -> Iterator[np.ndarray]:
        return (plane for features in cues.features(measure(base, valid)) for plane in features)

    return _stacked(planes, ORIENTATIONS * len(cues.recipe.names), image, core, MEASURES_REACH + cues.reach)


def _stacked(
    planes: Callable[..., Iterator[np.ndarray]], count: int, image: BaseReader, core: Window, halo: int
) -> np.ndarray:
    stack = np.full((count, *core.shape), np.nan, np.float32)
    for block, base, valid, covered in _blocks(image, core, halo):
        for target, plane in zip(crop(stack, core, block), planes(block, base, valid), strict=True):
            np.copyto(target, plane, where=covered > 2)
    return stack
