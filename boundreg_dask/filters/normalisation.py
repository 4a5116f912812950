"""Local normalisation: each band in units of its own deviation nearby, so that exposure, haze and casts cancel.

The statistics live on a grid of cells that is anchored to the image, so a pixel's value does not depend on its tile.
"""

import math

import numpy as np
from scipy.ndimage import correlate1d

from boundreg_dask.jit import compiled

CELL = 16  # base pixels
_RADIUS = 13  # cells
REACH = CELL * (_RADIUS + 1)  # base pixels around whole cells
MIDDLE, DEVIATION = 102, 38  # in bytes: the local mean, and one deviation from it
# Shares of the mean that are added to the deviation, so that the noise of flat ground stays faint. Heights and other
# bands that do not measure light have no natural zero, and get only enough to absorb rounding.
_LIGHT_FLOOR, _OTHER_FLOOR = 0.06, 1e-5
_GLINT = 5  # light above so many times its cell's usual level counts as no more than that


def normalised(
    values: np.ndarray,
    valid: np.ndarray,
    light_bands: int,
    part: tuple[slice, slice],
    saturated: float = math.inf,
    radius: int = _RADIUS,
) -> np.ndarray:
    """Bytes for a `part` of (band, row, column) values, 0 where masked. The first `light_bands` measure light.

    The values must begin at the corner of a cell, and go REACH beyond the part's cells or to the image's edge.
    Those from `saturated` up are left out of the statistics. `radius` is in cells.
    """
    rows, columns = part
    levels = np.empty((len(values), *valid[part].shape), np.uint8)
    valid = np.ascontiguousarray(valid)
    for index, band in enumerate(values):
        band = np.asarray(band, np.uint8 if band.dtype == np.uint8 else np.float32)
        mean, gain = _local_statistics(band, valid, index < light_bands, saturated, radius)
        _standardise(band, valid, mean, gain, rows.start, columns.start, levels[index])
    return levels


def _local_statistics(
    band: np.ndarray, valid: np.ndarray, light: bool, saturated: float, radius: int
) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and the bytes to one unit of the band, at each cell and in a ring of cells around them."""
    moments = np.zeros((3, *(math.ceil(length / CELL) + 2 for length in band.shape)))
    _cell_moments(band, valid, light, saturated, moments)
    # Nearly a Gaussian, but it fades to nothing: a cut-off one would leave a step in the sea, parallel to the coast.
    taps = (1 - (np.arange(-radius, radius + 1) / (radius + 1)) ** 2) ** 3
    weight, first, second = correlate1d(correlate1d(moments, taps, 1, mode="constant"), taps, 2, mode="constant")
    weight = np.maximum(weight, 1e-300)
    mean = first / weight
    spread = np.sqrt(np.maximum(second / weight - mean**2, 0)) + (_LIGHT_FLOOR if light else _OTHER_FLOOR) * abs(mean)
    return mean.astype(np.float32), np.where(spread > 1e-20, DEVIATION / np.maximum(spread, 1e-20), 0).astype(
        np.float32
    )


@compiled
def _cell_moments(band: np.ndarray, valid: np.ndarray, light: bool, saturated: float, moments: np.ndarray) -> None:
    """A cell weighs as much as it varies, so that sea and other flat ground hardly count beside a town."""
    half = CELL // 2
    length = half * (moments.shape[2] - 2)
    samples = np.empty((half, length), np.float32)  # of a row of cells: every second pixel of every second row, or NaN
    counts, firsts, seconds, highests = np.empty(length), np.empty(length), np.empty(length), np.empty(length)
    for top in range(0, band.shape[0], CELL):
        samples[:], counts[:], firsts[:], seconds[:], highests[:] = np.nan, 0, 0, 0, -np.inf
        for y in range(top, min(top + CELL, band.shape[0]), 2):
            row, known, line = (
                np.ascontiguousarray(band[y])[y // 2 % 2 :],
                valid[y][y // 2 % 2 :].view(np.uint8),
                samples[(y - top) // 2],
            )
            for x in range((len(row) + 1) // 2):
                level = np.float32(row[2 * x])
                line[x] = level if (known[2 * x] != 0) & (level < saturated) else np.float32(np.nan)
            for x in range(length):
                sample = np.float64(line[x])
                value = sample if sample == sample else 0.0
                counts[x] += 1.0 if sample == sample else 0.0
                firsts[x], seconds[x] = firsts[x] + value, seconds[x] + value * value
                highests[x] = sample if sample > highests[x] else highests[x]
        for left in range(0, length, half):
            count, first, second, highest = 0.0, 0.0, 0.0, -np.inf
            for across in range(half):
                at = np.uint64(left + across)
                count, highest = count + counts[at], max(highest, highests[at])
                first, second = first + firsts[at], second + seconds[at]
            if not count:
                continue
            if light and highest * count > 2 * first:
                number, total, _ = _capped_sums(samples, left, 2 * first / count, False)
                if total > 0 and _GLINT * total / number < highest:
                    _, first, second = _capped_sums(samples, left, _GLINT * total / number, True)
            first, second = first / count, second / count
            weight = count * (np.sqrt(max(second - first * first, 0.0)) + 1e-30)
            down, east = top // CELL + 1, left // half + 1
            moments[0, down, east], moments[1, down, east], moments[2, down, east] = (
                weight,
                weight * first,
                weight * second,
            )


@compiled
def _capped_sums(samples: np.ndarray, left: int, cap: float, lowered: bool) -> tuple[int, float, float]:
    """The count, sum and sum of squares of one cell's samples. Those above the cap are `lowered` to it, or left out."""
    count, first, second = 0, 0.0, 0.0
    for y in range(CELL // 2):
        for x in range(CELL // 2):
            sample = np.float64(samples[y, np.uint64(left + x)])
            value = sample if sample <= cap else cap if lowered & (sample > cap) else 0.0
            count, first, second = count + (1 if sample <= cap else 0), first + value, second + value * value
    return count, first, second


@compiled
def _along(cells: np.ndarray, shares: np.ndarray, line: np.ndarray) -> None:
    for column in range(len(cells) - 1):
        before, rise = cells[column], cells[column + 1] - cells[column]
        for across in range(len(shares)):
            line[np.uint64(column * CELL + across)] = before + rise * shares[across]


@compiled
def _standardise(
    band: np.ndarray, valid: np.ndarray, mean: np.ndarray, gain: np.ndarray, top: int, left: int, levels: np.ndarray
) -> None:
    """The statistics are interpolated between the cells' centres."""
    height, width = levels.shape
    shares = ((np.arange(CELL) + 0.5) / CELL).astype(np.float32)
    wide = np.empty((2, 2, mean.shape[1] * CELL), np.float32)  # each statistic, along the rows of cells around a row
    for y in range(height):
        row, down = divmod(top + y + CELL // 2, CELL)
        for side in range(2 if y == 0 or down == 0 else 0):
            _along(mean[row + side], shares, wide[0, side])
            _along(gain[row + side], shares, wide[1, side])
        first = left + CELL // 2
        source, known, target, share = (
            np.ascontiguousarray(band[top + y])[left:],
            valid[top + y][left:],
            levels[y],
            shares[down],
        )
        mean_above, mean_below = wide[0, 0][first:], wide[0, 1][first:]
        gain_above, gain_below = wide[1, 0][first:], wide[1, 1][first:]
        for x in range(width):
            away = np.float32(source[x]) - (mean_above[x] + (mean_below[x] - mean_above[x]) * share)
            level = away * (gain_above[x] + (gain_below[x] - gain_above[x]) * share) + np.float32(MIDDLE + 0.5)
            target[x] = np.int32(min(max(level, np.float32(0)), np.float32(255))) * known[x]
