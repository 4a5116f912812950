"""Hand-made planes that describe the image: bytes on fixed ranges, never scaled by tile.

Each function leaves off `margin` pixels on every side, which must be at least its reach.
"""

from collections.abc import Sequence

import numpy as np

from boundreg_dask.filters.blocks import by_blocks
from boundreg_dask.filters.measures import Measures, colour_count
from boundreg_dask.filters.normalisation import MIDDLE
from boundreg_dask.filters.smoothing import blur, halve, radius, to_bytes, trim
from boundreg_dask.jit import compiled

FINE, WIDE = 1.5, 5.0  # sigmas, in working pixels
_EDGE_SCALES, _SURROUNDINGS = (1.0, 2.5, 6.0), 4.0
BASIC_REACH = radius(WIDE)
EDGE_REACH = radius(max(_EDGE_SCALES)) + 1 + radius(_SURROUNDINGS)
_COLOUR_PLANES = ("brightness", "red_green", "yellow_blue", "gradient")
EDGE_NAMES = [
    f"{kind}_{scale:g}" for scale in _EDGE_SCALES for kind in ("edge", "relative_edge", "hue_edge", "texture_edge")
]
EDGE_NAMES += ["red_green_wide", "yellow_blue_wide", "gradient_wide", "detail"]


def basic_names(bands: Sequence[str]) -> list[str]:
    names = [name + suffix for name in _COLOUR_PLANES for suffix in ("", "_blurred")]
    names += ["brightness_wide", "saturation", "coherence"]
    further = bands[colour_count(len(bands)) :]
    return names + [band + suffix for band in further for suffix in ("", "_blurred", "_contrast")]


def _hues(measures: Measures) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The two opponent colours, and the factor that makes them hold in shadow."""
    red, green, blue = measures.colours
    dimness = 1 / (measures.brightness + np.float32(0.1))
    return (red - green) * dimness, ((red + green) * np.float32(0.5) - blue) * dimness, dimness


def basic_planes(measures: Measures, coherence: np.ndarray, margin: int) -> list[np.ndarray]:
    def raw_and_blurred(plane: np.ndarray, low: float, high: float) -> list[np.ndarray]:
        return [trim(to_bytes(plane, low, high), margin), to_bytes(blur(plane, FINE, margin), low, high)]

    (red, green, blue), brightness = measures.colours, measures.brightness
    red_green, yellow_blue, dimness = _hues(measures)
    spread = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    planes = [
        *raw_and_blurred(brightness, 0, 1),
        *raw_and_blurred(red_green, -0.3, 0.3),
        *raw_and_blurred(yellow_blue, -0.4, 0.5),
        *raw_and_blurred(np.sqrt(measures.gradient), 0, 0.5),
        to_bytes(blur(brightness, WIDE, margin), 0, 1),
        trim(to_bytes(spread * dimness, 0, 0.6), margin),
        coherence,
    ]
    for band in measures.further:
        contrast = (band - brightness) / (band + brightness + np.float32(0.1))
        planes += [*raw_and_blurred(band, 0, 1), trim(to_bytes(contrast, -0.8, 0.8), margin)]
    return planes


def band_planes(base: np.ndarray, valid: np.ndarray, margin: int) -> list[np.ndarray]:
    """The cheapest: brightness, how red and blue differ from green, and any further bands. From base-grid bytes."""
    return by_blocks(_band_planes, trim(base, 2 * margin), trim(valid, 2 * margin), scale=2)


def _band_planes(base: np.ndarray, valid: np.ndarray) -> list[np.ndarray]:
    bands = [halve(band) for band in (base if valid.all() else np.where(valid, base, np.uint8(MIDDLE)))]
    if len(bands) < 3:
        return [to_bytes(band, 0, 1) for band in bands]
    red, green, blue, *further = bands
    colours = [
        to_bytes(red + green + blue, 0, 3),
        to_bytes(red - green, -0.25, 0.25),
        to_bytes(blue - green, -0.25, 0.25),
    ]
    return colours + [to_bytes(band, 0, 1) for band in further]


def edge_planes(measures: Measures, margin: int) -> list[np.ndarray]:
    """How fast brightness, hue and texture change at three scales, and how far that stands out nearby."""
    red_green, yellow_blue, _ = _hues(measures)
    light, texture, rest = np.sqrt(measures.brightness), np.sqrt(measures.gradient), radius(_SURROUNDINGS)
    planes = []
    for scale in _EDGE_SCALES:
        blurred = tuple(blur(plane, scale, margin - rest - 1) for plane in (light, red_green, yellow_blue, texture))
        slopes = edge, edge_root, hue_root, texture_root = np.empty((4, *trim(blurred[0], 1).shape), np.float32)
        _slopes(blurred, np.float32(scale**2), slopes)
        relative = trim(edge, rest) / (blur(edge, _SURROUNDINGS) + np.float32(0.004))
        planes += [trim(to_bytes(edge_root, 0, 0.7), rest), to_bytes(relative, 0, 5)]
        planes += [trim(to_bytes(hue_root, 0, 0.7), rest), trim(to_bytes(texture_root, 0, 0.4), rest)]
    planes += [
        to_bytes(blur(plane, WIDE, margin), *span)
        for plane, span in ((red_green, (-0.5, 0.8)), (yellow_blue, (-0.7, 0.9)), (texture, (0, 0.4)))
    ]
    return [*planes, to_bytes(blur(light, 1, margin) - blur(light, 3, margin), -0.15, 0.15)]


@compiled
def _slopes(planes: tuple[np.ndarray, ...], gain: float, slopes: np.ndarray) -> None:
    """Of light, two hues and texture: the slope of the first three, its root, and the roots of hue's and texture's."""
    width = slopes.shape[2]
    squares = np.empty((4, width), np.float32)
    light, red_green, yellow_blue, texture = squares[0], squares[1], squares[2], squares[3]
    for y in range(slopes.shape[1]):
        for index in range(4):
            plane, row = planes[index], squares[index]
            above, below, before, after = plane[y][1:], plane[y + 2][1:], plane[y + 1], plane[y + 1][2:]
            for x in range(width):
                across, down = after[x] - before[x], below[x] - above[x]
                row[x] = (across * across + down * down) * gain
        edge, edge_root, hue_root, texture_root = slopes[0, y], slopes[1, y], slopes[2, y], slopes[3, y]
        for x in range(width):
            edge[x] = np.sqrt(light[x] + red_green[x] + yellow_blue[x])
            edge_root[x] = np.sqrt(edge[x])
        for x in range(width):
            hue_root[x] = np.sqrt(np.sqrt(red_green[x] + yellow_blue[x]))
            texture_root[x] = np.sqrt(np.sqrt(texture[x]))
