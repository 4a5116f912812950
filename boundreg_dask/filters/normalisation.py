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
        band = np.ascontiguousarray(band, np.uint8 if band.dtype == np.uint8 else np.float32)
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
    samples = np.empty(CELL * CELL // 4)
    for top in range(0, band.shape[0], CELL):
        for left in range(0, band.shape[1], CELL):
            count, first, second, highest = 0, 0.0, 0.0, -np.inf
            for y in range(top, min(top + CELL, band.shape[0]), 2):
                row, known = band[y][left : left + CELL], valid[y][left:]
                for x in range(y // 2 % 2, len(row), 2):
                    samples[np.uint64(count)] = row[np.uint64(x)]
                    value = samples[np.uint64(count)]
                    if known[np.uint64(x)] and value < saturated:
                        count, highest = count + 1, max(highest, value)
                        first, second = first + value, second + value * value
            if not count:
                continue
            ceiling = _ceiling(samples[:count], 2 * first / count) if light and highest * count > 2 * first else np.inf
            if ceiling < highest:
                first = second = 0.0
                for index in range(count):
                    value = min(samples[index], ceiling)
                    first, second = first + value, second + value * value
            first, second = first / count, second / count
            weight = count * (np.sqrt(max(second - first * first, 0.0)) + 1e-30)
            cell = moments[:, top // CELL + 1, left // CELL + 1]
            cell[0], cell[1], cell[2] = weight, weight * first, weight * second


@compiled
def _ceiling(samples: np.ndarray, usual_below: float) -> float:
    count, total = 0, 0.0
    for value in samples:
        if value <= usual_below:
            count, total = count + 1, total + value
    return _GLINT * total / count if total > 0 else np.inf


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
        source, known, target, share = band[top + y][left:], valid[top + y][left:], levels[y], shares[down]
        mean_above, mean_below = wide[0, 0][first:], wide[0, 1][first:]
        gain_above, gain_below = wide[1, 0][first:], wide[1, 1][first:]
        for x in range(width):
            away = np.float32(source[x]) - (mean_above[x] + (mean_below[x] - mean_above[x]) * share)
            level = away * (gain_above[x] + (gain_below[x] - gain_above[x]) * share) + np.float32(MIDDLE + 0.5)
            target[x] = np.int32(min(max(level, np.float32(0)), np.float32(255))) * known[x]
