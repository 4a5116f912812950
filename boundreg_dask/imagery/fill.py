"""Fill that an image does not declare: black or white collars, wedges and gaps, and markers such as -9999.

Sand, roofs and shadows reach pure white and black too, so those count only by their shape. Fill starts from a large
square of one such value, or from a long run of it along the image's edge, and spreads a bounded way through that
value. So it depends only on the ground nearby, and any window gives what the whole image would.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window, crop
from boundreg_dask.jit import compiled

Reader = Callable[[Window, Sequence[int]], tuple[np.ndarray, np.ndarray]]

UNDECLARED_FILL = "any undeclared fill"
_MARKERS, _HUGE = (-9999, -32767, -32768, -99999, -999999, -(2**31)), 1e20
_USUAL = {"u": (0, 255, 65535), "i": (0, 255, 32767, 65535, -128, -999), "f": (0, 255, 1, 32767, 65535, -999)}
_METRES, _SIDES = 100, (100, 512)  # of the square and the run: on the ground, and the least and most in pixels
_BEYOND = 64  # pixels that fill spreads beyond the square
_GLANCE = 32  # a margin that settles most windows, since saturated patches are small
_STRIP = 32  # rows that stay in cache
_RINGING, _RINGING_LEVELS = 16, 40  # lossy compression disturbs fill across one block, by up to so many levels


@dataclass(frozen=True)
class Fill:
    bands: tuple[int, ...]  # those that must agree on the value
    lossy: bool = False

    def reach(self, grid: Grid) -> int:
        """How far from a pixel the ground matters."""
        return 2 * _side(grid) + _BEYOND + _RINGING

    def read(self, stored: Reader, grid: Grid, window: Window, bands: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """As `stored`, with the fill masked."""
        wanted = list(dict.fromkeys([*bands, *self.bands]))
        deciding = [wanted.index(band) for band in self.bands]
        ringing = _RINGING if self.lossy else 0
        core = window.grow(ringing).clip(grid.window)

        def look(around: Window) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            values, valid = stored(around, wanted)
            valid = valid & _unmarked(values) if values.dtype.kind in "if" else valid.copy()
            return values, valid, _codes([values[place] for place in deciding], valid)

        for margin in (_GLANCE,) if self.lossy else (0, _GLANCE):
            around = core.grow(margin).clip(grid.window)
            values, valid, codes = look(around)
            if not codes.any() or not (possible := crop(_fill(codes, around, grid, at_most=True), around, core)).any():
                break
        else:
            rows, columns = (np.flatnonzero(possible.max(axis=axis)).tolist() for axis in (1, 0))
            doubted = (
                Window(rows[0], columns[0], rows[-1] + 1, columns[-1] + 1).shift(*core[:2]).grow(ringing).clip(core)
            )
            wider = doubted.grow(self.reach(grid)).clip(grid.window)
            near, _, codes = look(wider)
            fill = _fill(codes, wider, grid, at_most=False)
            if ringing and near.dtype == np.uint8 and fill.any():
                _spread(fill, _nearly(near[deciding]), ringing)
            crop(valid, around, doubted)[crop(fill, wider, doubted) > 0] = False
        values = crop(values, around, window)
        picked = values if wanted == list(bands) else values[[wanted.index(band) for band in bands]]
        return picked, np.ascontiguousarray(crop(valid, around, window))


def _side(grid: Grid) -> int:
    metres = min(grid.pixel_metres())
    return round(np.clip(_METRES / metres, *_SIDES)) if metres > 0 else _SIDES[0]


def _unmarked(values: np.ndarray) -> np.ndarray | bool:
    """No sensor records these values, so one band that holds one is enough."""
    unmarked: np.ndarray | bool = True
    for band in values:
        suspect = (band <= np.float32(max(_MARKERS))) | (band >= np.float64(_HUGE))
        if suspect.any():
            found = band[suspect].astype(np.float64)
            suspect[suspect] = np.isin(found, _MARKERS) | (np.abs(found) >= _HUGE)
            unmarked = unmarked & ~suspect
    return unmarked


def _codes(bands: Sequence[np.ndarray], valid: np.ndarray) -> np.ndarray:
    """For each valid pixel whose bands all hold one of the usual fill values, which value, counted from 1."""
    dtype, codes = bands[0].dtype, np.zeros(valid.shape, np.uint8)
    for code, value in enumerate(_USUAL.get(dtype.kind, ()), 1):
        if dtype.kind != "f" and not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
            continue
        for strip in Window.of_shape(valid.shape).tiles(_STRIP, valid.shape[1]):
            found = bands[0][strip.slices] == value
            for band in bands[1:] if found.any() else ():
                found &= band[strip.slices] == value
            if found.any():
                codes[strip.slices] |= (found & valid[strip.slices]).view(np.uint8) * np.uint8(code)
    return codes


def _nearly(values: np.ndarray) -> np.ndarray:
    """The codes of black and white, for bytes that are close to them."""
    black, white = values.max(axis=0) <= _RINGING_LEVELS, values.min(axis=0) >= 255 - _RINGING_LEVELS
    return black + white * np.uint8(2)


def _fill(codes: np.ndarray, window: Window, grid: Grid, at_most: bool) -> np.ndarray:
    """The codes of the fill in a window. `at_most` adds whatever the ground outside could turn into fill."""
    side, fill = _side(grid), np.zeros_like(codes)
    _mark_squares(codes, side, fill)
    borders: list[Any] = [np.s_[0, :], np.s_[:, 0], np.s_[-1, :], np.s_[:, -1]]
    for border, own, outer, length in zip(borders, window, grid.window, grid.shape[::-1] * 2, strict=True):
        if own == outer:
            fill[border] |= codes[border] * _in_runs(codes[border], min(side, 0.4 * length))
        elif at_most:
            fill[border] = codes[border]
    _spread(fill, codes, codes.size if at_most else side + _BEYOND)
    return fill


def _in_runs(line: np.ndarray, length: float) -> np.ndarray:
    runs = np.diff(np.flatnonzero(np.r_[True, line[1:] != line[:-1], True]))
    return np.repeat(runs >= length, runs)


@compiled
def _count(line: np.ndarray) -> np.int32:
    """Of codes. This loop is made of vectors, so it is the quick way past a row that holds few."""
    count = np.int32(0)
    for index in range(len(line)):
        count = np.int32(count + (line[index] != 0))
    return count


@compiled
def _mark_squares(codes: np.ndarray, side: int, fill: np.ndarray) -> None:
    """Mark the last corner of each square of one code."""
    rows = np.zeros(codes.shape[1], np.int32)  # in each column: how many rows in a row have ended a long run there
    for row in range(codes.shape[0]):
        if _count(codes[row]) < side:
            rows[:] = 0
            continue
        run = 0
        for column in range(codes.shape[1]):
            code = codes[row, column]
            run = 0 if code == 0 else run + 1 if run and code == codes[row, column - 1] else 1
            if run < side:
                rows[column] = 0
                continue
            rows[column] = rows[column] + 1 if rows[column] and code == codes[row - 1, column] else 1
            if rows[column] >= side:
                fill[row, column] = code


@compiled
def _spread(fill: np.ndarray, codes: np.ndarray, steps: int) -> None:
    """Grow the fill into neighbours of its own code, one ring a step."""
    height, width = fill.shape
    ring = [np.int64(0) for _ in range(0)]
    for row in range(height):
        for column in range(width if _count(fill[row]) else 0):
            if fill[row, column] == 0:
                continue
            inner = 0 < row < height - 1 and 0 < column < width - 1
            for y in range(row - 1, row + 2):
                inner = inner and fill[y, column - 1] > 0 and fill[y, column] > 0 and fill[y, column + 1] > 0
            if not inner:
                ring.append(row * width + column)
    for _ in range(steps):
        if not ring:
            break
        outer = ring[:0]
        for place in ring:
            row, column = divmod(place, width)
            for y in range(max(row - 1, 0), min(row + 2, height)):
                for x in range(max(column - 1, 0), min(column + 2, width)):
                    if fill[y, x] == 0 and codes[y, x] == fill[row, column]:
                        fill[y, x] = codes[y, x]
                        outer.append(y * width + x)
        ring = outer
