"""Copies of an image as another camera on another day might have taken it."""

import numpy as np

from boundreg_dask.filters.measures import colour_count
from boundreg_dask.filters.normalisation import normalised
from boundreg_dask.filters.smoothing import blur, radius, to_bytes, trim

_SOFT = 0.8
JITTER_REACH = radius(_SOFT)
_GREY_SHARE = 0.08  # so that a colour model does not fail outright on grey imagery
_CLOSE = 2  # cells of the normalisation
_GREY_BELOW = np.float32(0.14)


def jittered(base: np.ndarray, random: np.random.Generator, asphalt: float = 0) -> np.ndarray:
    """Change (band, row, column) bytes in colour and sharpness. The result leaves off JITTER_REACH pixels."""
    saturation, gamma, gain = np.exp(random.normal(0, [0.25, 0.2, 0.15])).tolist()
    saturation *= random.random() > _GREY_SHARE
    gains = gain * np.exp(random.normal(0, 0.03 if saturation else 0, len(base)))
    softness = max(0.0, random.uniform(-0.6, 0.9))
    colours = colour_count(len(base))
    if colours == 3 and random.random() < asphalt:
        base = _with_dark_asphalt(base, random.uniform(0.25, 0.6) * np.exp(random.normal(0, 0.05, (3, 1, 1))))
    grey = base[:colours].sum(axis=0, dtype=np.uint16) * np.float32((1 - saturation) / colours)
    bands = []
    for index, band in enumerate(base):
        level = band * np.float32(saturation) + grey if index < colours else band.astype(np.float32)
        sharp = trim(level, JITTER_REACH)
        level = sharp + np.float32(softness) * (blur(level, _SOFT) - sharp) if softness else sharp
        curve = np.rint(255 * gains[index] * (np.arange(256) / 255) ** gamma).clip(0, 255).astype(np.uint8)
        bands.append(curve.take(to_bytes(level, 0, 255)))
    return np.stack(bands)


def renormalised(base: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Normalised bytes, set against their closest surroundings alone.

    Far from any line, normalisation makes plain ground grey and its noise strong. Labels are seldom that far from
    a line, so without such copies the trees would take that ground for something.
    """
    whole = slice(0, valid.shape[0]), slice(0, valid.shape[1])
    return normalised(base, valid, len(base), whole, radius=_CLOSE)


def _with_dark_asphalt(base: np.ndarray, share: np.ndarray) -> np.ndarray:
    """What is grey, as old paving and roofs are, keeps only a `share` of each colour."""
    light = base[:3].mean(axis=0, dtype=np.float32)
    colourfulness = np.ptp(base[:3], axis=0) / (light + np.float32(25))
    grey = np.clip((_GREY_BELOW - colourfulness) * np.float32(2 / _GREY_BELOW), 0, 1)
    return np.concatenate([(base[:3] * (1 - grey * (1 - share).astype(np.float32))).astype(np.uint8), base[3:]])
