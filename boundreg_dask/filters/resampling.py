"""Resampling between grids whose axes are parallel.

Weights depend on a pixel's index in the whole image, never on the window, so tiles agree to the last bit.
"""

import math
from typing import NamedTuple

import numpy as np

from boundreg_dask.filters.lanes import SHORT, load_short, roomy, store, transpose
from boundreg_dask.jit import compiled

_CUBIC = -1.0  # sharper than the usual -0.5: imagery on such a grid has mostly been resampled once already


class Taps(NamedTuple):
    """Along one axis: which source pixels each new pixel reads, counted from `start`, and their weights."""

    start: int
    stop: int
    places: np.ndarray
    weight: np.ndarray
    step: float


def taps(first: int, last: int, step: float, length: int | None = None, offset: float = 0.0) -> Taps:
    """For new pixels `first` to `last`, of which pixel i starts at `offset + i * step` in a source of `length`.

    Larger pixels average the area that they cover; smaller ones interpolate linearly. With no `length`, the
    source has no edge.
    """
    span = max(step, 1.0)
    begins = (offset + (np.arange(first, last) + 0.5) * step - span / 2)[:, None]
    aligned = float(step).is_integer() and float(offset).is_integer()
    index = np.floor(begins).astype(np.int64) + np.arange(math.ceil(span) + (not aligned))
    weight = np.clip(np.minimum(index + 1, begins + span) - np.maximum(index, begins), 0, None) / span
    index = index if length is None else np.clip(index, 0, length - 1)
    start = int(index.min())
    return Taps(start, int(index.max()) + 1, index - start, weight.astype(np.float32), step)


def keys_cubic(away: np.ndarray, slope: float = -0.5) -> np.ndarray:
    """The weights that interpolate without blurring. `slope` is the curve's at a distance of 1."""
    away = np.minimum(np.abs(away), 2)
    return np.where(away < 1, (away - 1) * ((slope + 2) * away**2 - away - 1), slope * (away - 1) * (away - 2) ** 2)


def cubic_taps(first: int, last: int, step: float, length: int) -> Taps:
    """Keys's cubic, for pixels of about the source's size, which `taps` would blur. Some weights are negative."""
    width = max(step, 1.0)
    centres = ((np.arange(first, last) + 0.5) * step - 0.5)[:, None]
    index = np.floor(centres - 2 * width).astype(np.int64) + 1 + np.arange(math.ceil(4 * width))
    weight = keys_cubic((index - centres) / width, _CUBIC)
    index = np.clip(index, 0, length - 1)
    start = int(index.min())
    return Taps(
        start,
        int(index.max()) + 1,
        index - start,
        (weight / weight.sum(axis=1, keepdims=True)).astype(np.float32),
        step,
    )


def doubling_taps(first: int, last: int, step: float, length: int) -> Taps:
    """Each source pixel twice over, so that averaging pairs gives the source back unblurred."""
    index = np.minimum(np.arange(first, last)[:, None] // 2, length - 1)
    return Taps(int(index[0, 0]), int(index[-1, 0]) + 1, index - index[0, 0], np.ones(index.shape, np.float32), step)


def resample(plane: np.ndarray, rows: Taps, columns: Taps) -> np.ndarray:
    """Resample a plane that covers exactly the source pixels that the taps read."""
    if plane.shape != (rows.stop - rows.start, columns.stop - columns.start):
        raise ValueError("the plane does not match its taps")
    source = np.ascontiguousarray(plane, np.uint8 if plane.dtype in (np.uint8, np.bool_) else np.float32)
    if _doubles(rows) and _doubles(columns):
        doubled = np.empty((len(rows.places), len(columns.places)), np.float32)
        _double(source.astype(np.float32, copy=False), _phase(rows), _phase(columns), doubled)
        return doubled
    # Mixing along a row is the slow pass, so it runs on whichever side has fewer rows.
    if rows.step >= 1:
        return _across(_down(source, rows), columns)
    return _down(_across(source.astype(np.float32, copy=False), columns), rows)


def _phase(taps: Taps) -> int:
    return int(taps.weight[0, 0] < 0.5)


def _doubles(taps: Taps) -> bool:
    """Whether they only interpolate to pixels of half the size, as for every score. That needs no gathering."""
    if taps.step != 0.5 or taps.places.shape[1] != 2:
        return False
    index, odd = np.divmod(np.arange(len(taps.places)) + _phase(taps), 2)
    weight = np.array([[0.75, 0.25], [0.25, 0.75]])[odd]
    return np.array_equal(taps.places.T, [index, index + 1]) and np.array_equal(taps.weight, weight)


def _down(source: np.ndarray, rows: Taps) -> np.ndarray:
    mixed = np.empty((len(rows.places), source.shape[1]), np.float32)
    _mix_rows(source, np.ascontiguousarray(rows.places), np.ascontiguousarray(rows.weight), mixed)
    return mixed


def _across(source: np.ndarray, columns: Taps) -> np.ndarray:
    (height, width), count = source.shape, len(columns.places)
    if min(height, width) < SHORT:
        source = np.pad(source, [(0, max(SHORT - length, 0)) for length in source.shape])
    mixed = np.empty((len(source), max(count, SHORT)), np.float32)
    turned = roomy((source.shape[1], SHORT)), roomy((mixed.shape[1], SHORT))
    _mix_columns(source, np.ascontiguousarray(columns.places), np.ascontiguousarray(columns.weight), *turned, mixed)
    return np.ascontiguousarray(mixed[:height, :count])


@compiled
def _double(source: np.ndarray, top: int, left: int, doubled: np.ndarray) -> None:
    """To the last bit what `_mix_columns` and then `_mix_rows` give."""
    near, far = np.float32(0.75), np.float32(0.25)
    wide = np.empty((2, 2 * source.shape[1]), np.float32)
    for y in range(len(source)):
        before, after, line = source[y], source[y][1:], wide[y % 2]
        for x in range(len(after)):
            line[2 * x], line[2 * x + 1] = before[x] * near + after[x] * far, before[x] * far + after[x] * near
        above, below = wide[1 - y % 2][left:], line[left:]
        for place in range(max(2 * y - 2 - top, 0), min(2 * y - top, len(doubled))):
            row, (first, second) = doubled[place], (far, near) if (place + top) % 2 else (near, far)
            for x in range(len(row)):
                row[x] = above[x] * first + below[x] * second


@compiled
def _mix_rows(source: np.ndarray, index: np.ndarray, weight: np.ndarray, mixed: np.ndarray) -> None:
    for y in range(len(mixed)):
        for tap in range(index.shape[1]):
            row, line, share = mixed[y], source[index[y, tap]], weight[y, tap]
            for x in range(len(row)):
                row[x] = (row[x] if tap else np.float32(0)) + np.float32(line[x]) * share


@compiled
def _mix_columns(
    source: np.ndarray, index: np.ndarray, weight: np.ndarray, columns: np.ndarray, sums: np.ndarray, mixed: np.ndarray
) -> None:
    """A few rows at a time are turned, so that their `columns` are runs. The last square lies flush with the edge."""
    (height, width), count = source.shape, mixed.shape[1]
    for row in range(0, height, SHORT):
        y = min(row, height - SHORT)
        for column in range(0, width, SHORT):
            x = min(column, width - SHORT)
            transpose(source, y * width + x, width, columns, x * SHORT, SHORT)
        for x in range(len(index)):
            total = load_short(columns, index[x, 0] * SHORT) * weight[x, 0]
            for tap in range(1, index.shape[1]):
                total += load_short(columns, index[x, tap] * SHORT) * weight[x, tap]
            store(sums, x * SHORT, total)
        for column in range(0, count, SHORT):
            x = min(column, count - SHORT)
            transpose(sums, x * SHORT, SHORT, mixed, y * count + x, count)
