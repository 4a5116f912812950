"""What every kind of plane is made from: the bands and their gradients on the working grid, with masks filled."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from boundreg_dask.filters.smoothing import blur, halve, radius, trim
from boundreg_dask.jit import compiled

FILL = 3.0  # a sigma, in working pixels
NEUTRAL = 0.35  # the grey that a masked area fades to
_FILL_REACH = radius(FILL) + 1
MEASURES_REACH = 1 + _FILL_REACH


class Measures(NamedTuple):
    """All in 0..1 units. The last three are the structure tensor."""

    colours: list[np.ndarray]  # red, green and blue
    further: list[np.ndarray]
    brightness: np.ndarray
    gradient: np.ndarray
    cosine: np.ndarray
    sine: np.ndarray
    energy: np.ndarray


def colour_count(bands: int) -> int:
    """The first three bands serve as red, green and blue; of fewer, the first serves as grey."""
    return 3 if bands >= 3 else 1


def measure(base: np.ndarray, valid: np.ndarray) -> Measures:
    """From (band, row, column) bytes on the base grid. The results leave off MEASURES_REACH working pixels."""
    count = colour_count(len(base))
    raw = [trim(halve(band), 1) for band in base] + _gradient_measures(base, count)
    *bands, gradient, cosine, sine, energy = _fill(raw, valid, len(base))
    red, green, blue = colours = bands[:3] if count == 3 else bands[:1] * 3
    return Measures(colours, bands[count:], (red + green + blue) * np.float32(1 / 3), gradient, cosine, sine, energy)


def _gradient_measures(base: np.ndarray, colours: int) -> list[np.ndarray]:
    """Gradient magnitude and the structure tensor, summed over brightness and each further band."""
    channels = [(reduce(np.add, base[1:colours], base[0].astype(np.int16)), colours)]
    channels += [(band.astype(np.int16), 1) for band in base[colours:]]
    sums = np.zeros((4, base.shape[1] // 2 - 2, base.shape[2] // 2 - 2), np.float32)
    for channel, summed in channels:
        _add_gradients(channel, np.float32(1 / (2 * 255 * summed)), np.float32(1 / (4 * len(channels))), sums)
    return list(sums)


@compiled
def _add_gradients(channel: np.ndarray, unit: float, share: float, sums: np.ndarray) -> None:
    width = sums.shape[2]
    terms = np.empty((4, 2 * width), np.float32)
    magnitude, cosine, sine, energy = terms[0], terms[1], terms[2], terms[3]
    for y in range(2 * sums.shape[1]):
        above, below, before, after = channel[y + 1][2:], channel[y + 3][2:], channel[y + 2][1:], channel[y + 2][3:]
        for x in range(2 * width):
            dx = (np.float32(after[x]) - np.float32(before[x])) * unit
            dy = (np.float32(below[x]) - np.float32(above[x])) * unit
            energy[x] = dx * dx + dy * dy
            magnitude[x] = np.sqrt(dx * dx + dy * dy)
            cosine[x] = dy * dy - dx * dx  # twice the angle of the line, which lies across the gradient
            sine[x] = np.float32(-2) * dx * dy
        for term in range(4):
            row, line = sums[term, y // 2], terms[term]
            for x in range(width):
                row[x] += (line[2 * x] + line[2 * x + 1]) * share


def _fill(measures: list[np.ndarray], valid: np.ndarray, bands: int) -> list[np.ndarray]:
    """Continue the image smoothly into masked pixels, so that a mask's rim is no edge."""
    if valid.all():
        return [np.ascontiguousarray(trim(measure, _FILL_REACH)) for measure in measures]
    coverage = trim(halve(valid * np.uint8(255)), 1)
    # Compression smears a collar's colour into the valid pixels beside it, and gradients reach across the rim.
    covered = coverage > 0.6
    covered = covered[:-2] & covered[1:-1] & covered[2:]
    trusted = covered[:, :-2] & covered[:, 1:-1] & covered[:, 2:] & (trim(coverage, 1) > 0.9)
    fade = np.float32(0.002)
    weight = blur(trusted, FILL) + fade
    filled = []
    for index, measure in enumerate(measures):
        far = fade * np.float32(NEUTRAL if index < bands else 0)
        nearby = (blur(trim(measure, 1) * trusted, FILL) + far) / weight
        filled.append(np.where(trim(trusted, radius(FILL)), trim(measure, _FILL_REACH), nearby))
    return filled


def coverage(valid: np.ndarray) -> np.ndarray:
    """How many of each working pixel's four base pixels are valid."""
    rows = np.add(valid[0::2], valid[1::2], dtype=np.uint8)
    return rows[:, 0::2] + rows[:, 1::2]
