"""Banks of learned filters, applied as linear combinations of a few separable ones (Sironi et al., 3.2.1)."""

from dataclasses import dataclass

import numpy as np

from boundreg_dask.filters.measures import Measures
from boundreg_dask.filters.smoothing import blur, radius, to_bytes, trim
from boundreg_dask.jit import compiled

_RUN = 256  # columns at a time, so that the separable responses stay in cache
_ENCODED = np.arange(256) / 255
_LINEAR = (
    np.where(_ENCODED > 0.04045, ((_ENCODED + 0.055) / 1.055) ** 2.4, _ENCODED / 12.92).round(7).astype(np.float32)
)
_TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]], np.float32)
_LUMINANCE = np.arange(4096) / 4095
_LIGHTNESS = (
    np.where(_LUMINANCE > 0.008856, 1.16 * np.cbrt(_LUMINANCE) - 0.16, 9.033 * _LUMINANCE).round(6).astype(np.float32)
)


@dataclass(frozen=True)
class FilterBank:
    """Filter j is the sum over k of `mix[j, k] * outer(down[k], across[k])`, with `spacing` pixels between taps."""

    channel: int
    spacing: int
    down: np.ndarray
    across: np.ndarray
    mix: np.ndarray

    def __post_init__(self) -> None:
        tables = self.down, self.across, self.mix
        if any(table.ndim != 2 or table.dtype != np.float32 or not np.isfinite(table).all() for table in tables):
            raise ValueError("a filter bank has the wrong type")
        fits = self.down.shape == self.across.shape and self.mix.shape[1] == len(self.down) and self.down.shape[1] % 2
        if not fits or self.channel < 0 or not 1 <= self.spacing <= 8 or self.reach > 64:
            raise ValueError("a filter bank has the wrong shape")

    @property
    def reach(self) -> int:
        return self.down.shape[1] // 2 * self.spacing + spacing_reach(self.spacing)

    @property
    def filters(self) -> np.ndarray:
        return np.einsum("jk,ky,kx->jyx", self.mix, self.down, self.across)

    def planes(self, channel: np.ndarray, margin: int) -> list[np.ndarray]:
        """The responses as bytes, squeezed by r / (1 + |r|): most are near 0, and a few are very large."""
        source = np.ascontiguousarray(smoothed(trim(channel, margin - self.reach), self.spacing), np.float32)
        planes = np.empty((len(self.mix), *trim(channel, margin).shape), np.uint8)
        _respond(source, *map(np.ascontiguousarray, (self.down, self.across, self.mix)), self.spacing, planes)
        return list(planes)


def spacing_reach(spacing: int) -> int:
    return radius(spacing / 2) if spacing > 1 else 0


def smoothed(channel: np.ndarray, spacing: int) -> np.ndarray:
    """Spaced taps on a blurred channel are a filter at a coarser scale, with no second grid."""
    return blur(channel, spacing / 2) if spacing > 1 else channel


def channels(measures: Measures, luv: bool) -> list[np.ndarray]:
    """Grey, or CIE L*u*v* over 100; then any further bands. Tables stand in for powers, which vary by processor."""
    if not luv:
        return [measures.brightness, *measures.further]
    red, green, blue = (_LINEAR.take(to_bytes(colour, 0, 1)) for colour in measures.colours)
    x, y, z = (red * row[0] + green * row[1] + blue * row[2] for row in _TO_XYZ)
    lightness = _LIGHTNESS.take((y * np.float32(4095) + np.float32(0.5)).astype(np.int32), mode="clip")
    total = x + 15 * y + 3 * z + np.float32(1e-6)
    u, v = 13 * lightness * (4 * x / total - np.float32(0.1978)), 13 * lightness * (9 * y / total - np.float32(0.4683))
    return [lightness, u, v, *measures.further]


@compiled
def _respond(
    source: np.ndarray, down: np.ndarray, across: np.ndarray, mix: np.ndarray, spacing: int, planes: np.ndarray
) -> None:
    count, size = down.shape
    span = (size - 1) * spacing
    line, total = np.empty(_RUN + span, np.float32), np.empty(_RUN, np.float32)
    separable = np.empty((count, _RUN), np.float32)
    for left in range(0, planes.shape[2], _RUN):
        width = min(_RUN, planes.shape[2] - left)
        for y in range(planes.shape[1]):
            for k in range(count):
                for x in range(width + span):
                    line[x] = 0
                for tap in range(size):
                    _add(line, source[y + tap * spacing][left:], down[k, tap], width + span)
                for x in range(width):
                    separable[k, x] = 0
                for tap in range(size):
                    _add(separable[k], line[tap * spacing :], across[k, tap], width)
            for j in range(len(mix)):
                for x in range(width):
                    total[x] = 0
                for k in range(count):
                    _add(total, separable[k], mix[j, k], width)
                row = planes[j, y][left:]
                for x in range(width):
                    row[x] = np.int32(np.float32(128) + np.float32(127) * total[x] / (np.float32(1) + abs(total[x])))


@compiled
def _add(total: np.ndarray, term: np.ndarray, weight: float, count: int) -> None:
    for x in range(count):
        total[x] += term[x] * weight
