"""The planes that describe the last stage's score (auto-context), and the direction of its lines."""

from typing import NamedTuple

import numpy as np

from boundreg_dask.filters.blocks import by_blocks
from boundreg_dask.filters.lanes import LANES, load, roomy, store
from boundreg_dask.filters.smoothing import blur, radius, trim
from boundreg_dask.filters.stencil import ORIENTATIONS, turned
from boundreg_dask.jit import compiled

FINE, WIDE = 1.2, 4.0  # sigmas, in working pixels
CONTEXT_PLANE_NAMES = ("score", "score_blurred", "score_wide", "line", "line_contrast")
_LINE_REACH = 9
CONTEXT_REACH = max(radius(WIDE), radius(FINE) + _LINE_REACH)

_LINE_POINTS = np.array([(step, 0) for step in range(-_LINE_REACH, _LINE_REACH + 1, 2)])
_LINE_TAPS = np.ascontiguousarray(turned(_LINE_POINTS)[:, :ORIENTATIONS].swapaxes(0, 1)) + _LINE_REACH
_LINE_LENGTH = len(_LINE_POINTS)
_SUBSTEPS = 16  # a blurred score keeps four more bits than a byte; ten taps of it still fit 16 bits


class Context(NamedTuple):
    planes: list[np.ndarray]
    orientation: np.ndarray
    line: np.ndarray  # the strongest line filter's response, in 0..1


def context_planes(level: np.ndarray) -> Context:
    """From a score in 0..1. The results leave off CONTEXT_REACH pixels on every side."""
    *planes, orientation, line = by_blocks(_context_block, level, reach=CONTEXT_REACH)
    return Context(planes, orientation, line)


def _context_block(level: np.ndarray) -> list[np.ndarray]:
    level = np.ascontiguousarray(level)
    fine = blur(level, FINE, CONTEXT_REACH - _LINE_REACH)
    shape = trim(fine, _LINE_REACH).shape
    line, contrast = np.empty((2, *shape), np.float32)
    orientation = np.empty(shape, np.uint8)
    levels, responses = roomy(fine.shape, np.uint16), roomy((ORIENTATIONS, shape[1] + LANES), np.uint16)
    levels[...] = fine * np.float32(255 * _SUBSTEPS)
    _line_filters(levels, _LINE_TAPS @ [fine.shape[1], 1], responses, line, contrast, orientation)
    planes = [trim(root_bytes(level), CONTEXT_REACH), trim(root_bytes(fine), _LINE_REACH)]
    planes += [root_bytes(blur(level, WIDE, CONTEXT_REACH)), root_bytes(line), root_bytes(contrast)]
    return [*planes, orientation, line]


def root_bytes(plane: np.ndarray) -> np.ndarray:
    """The square root spends a byte's levels on faint scores, which is where context has most to add."""
    levels = np.empty(plane.shape, np.uint8)
    _root_to_bytes(plane, levels)
    return levels


@compiled
def _root_to_bytes(plane: np.ndarray, levels: np.ndarray) -> None:
    for y in range(plane.shape[0]):
        for x in range(plane.shape[1]):
            levels[y, x] = np.int32(np.sqrt(plane[y, x]) * np.float32(255))


@compiled
def _line_filters(
    score: np.ndarray,
    taps: np.ndarray,
    responses: np.ndarray,
    line: np.ndarray,
    contrast: np.ndarray,
    orientation: np.ndarray,
) -> None:
    height, width = line.shape
    unit = np.float32(1 / (255 * _SUBSTEPS * _LINE_LENGTH * ORIENTATIONS))
    for y in range(height):
        for step in range(ORIENTATIONS):
            for x in range(0, width, LANES):
                response = load(score, y * score.shape[1] + x + taps[step, 0])
                for tap in range(1, _LINE_LENGTH):
                    response += load(score, y * score.shape[1] + x + taps[step, tap])
                store(responses, step * responses.shape[1] + x, response)
        for x in range(width):
            best = total = np.int32(0)
            for step in range(ORIENTATIONS):
                total = np.int32(total + responses[step, x])
                # The step rides in the low bits, so one maximum finds both.
                best = max(best, np.int32(np.int32(responses[step, x]) * ORIENTATIONS + step))
            orientation[y, x] = best & (ORIENTATIONS - 1)
            strongest = np.int32(best & -ORIENTATIONS)
            line[y, x] = np.float32(strongest) * unit
            contrast[y, x] = np.float32(np.int32(strongest - total)) * unit
