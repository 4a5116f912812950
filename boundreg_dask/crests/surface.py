"""The blurred score around one block of the base grid, and the crests on it.

Blocks have a fixed size and start at the image's corner, so nothing here depends on the tiles.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Protocol

import numpy as np

from boundreg_dask.crests.chains import Chains, find_chains
from boundreg_dask.crests.crests import PASSES, crest_curves, crest_reach
from boundreg_dask.crests.curves import Curves
from boundreg_dask.crests.settings import LineSettings
from boundreg_dask.crests.suppression import local_maxima
from boundreg_dask.crests.thinning import thin_lines
from boundreg_dask.filters.resampling import resample, taps
from boundreg_dask.filters.smoothing import blur, radius
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.windows import Window, crop, mirror
from boundreg_dask.jit import compiled
from boundreg_dask.storage.score_store import MASKED, score_levels

BLOCK = 2048  # base pixels
BLUR, _SURROUNDINGS = 0.8, 1.65  # sigmas, in working pixels
_PROMINENCE = 1.005  # a crest stands this much above its surroundings
_MARGIN = radius(_SURROUNDINGS)
_MIRRORED = PASSES + 3 + _MARGIN  # working pixels beyond the image's edge, from which thinning can still reach it
_FAINTEST = 0.015  # suppression keeps maxima down to this score


class Scores(Protocol):
    @property
    def extent(self) -> Window: ...

    @property
    def radii(self) -> tuple[float, ...]: ...

    def read(self, window: Window) -> np.ndarray:
        """Score bytes as (radius, y, x)."""


@dataclass(frozen=True)
class HeldScores:
    """A part of a score map, in memory."""

    values: np.ndarray
    held: Window
    extent: Window
    radii: tuple[float, ...] = (0.0,)

    def read(self, window: Window) -> np.ndarray:
        return crop(self.values, self.held, window)


@dataclass(frozen=True)
class WholeScores(HeldScores):
    """A whole score map. If it is a single block, its tracing, lines and rasters all start from the same surface."""

    surfaces: dict[tuple[Window, LineSettings], Surface] = field(default_factory=dict, init=False, compare=False)


def held_part(scores: Scores, window: Window) -> Scores:
    """One read for all of a shard's blocks, whose halos would each decode the chunks around them again."""
    if isinstance(scores, HeldScores) or len(scores.radii) > 1:  # many radii would outgrow the memory plan
        return scores
    return HeldScores(scores.read(held := window.clip(scores.extent)), held, scores.extent, scores.radii)


def held_chunks(
    chunks: list[np.ndarray], windows: list[Window], held: Window, extent: Window, radii: tuple[float, ...]
) -> HeldScores:
    values = np.full((len(radii), *held.shape), MASKED, np.uint8)
    for chunk, window in zip(chunks, windows, strict=True):
        crop(values, held, window.clip(held))[...] = crop(chunk, window, window.clip(held))
    return HeldScores(values, held, extent, radii)


def held_whole(scores: Scores) -> Scores:
    """For tasks in this process only: the scores would otherwise travel with each."""
    return WholeScores(scores.read(scores.extent), scores.extent, scores.extent, scores.radii)


def surface_of(scores: Scores, block: Window, settings: LineSettings) -> Surface:
    made = scores.surfaces if isinstance(scores, WholeScores) else {}
    surface = made.pop((block, settings), None) or Surface(scores, block, settings)
    made.clear()  # one is all that the memory plan allows for
    made[block, settings] = surface
    return surface


def score_window(block: Window, settings: LineSettings) -> Window:
    """The working pixels that the lines of a base block depend on."""
    return block.grow(crest_reach(settings.spur, settings.speck)).scale(0.5).grow(1 + _MARGIN)


class Surface:
    def __init__(self, scores: Scores, block: Window, settings: LineSettings) -> None:
        wanted = score_window(block, settings).clip(scores.extent.grow(_MIRRORED))
        inside = wanted.clip(scores.extent)
        stored = mirror(scores.read(inside), inside, wanted)
        self._working = wanted.grow(-_MARGIN)
        self.window, self._settings = self._working.grow(-1).scale(2), settings
        self.scored = crop(stored[0], wanted, self._working) != MASKED
        self.empty = not self.scored.any()
        if not self.empty:
            self._levels = [score_levels(layer) for layer in stored]
            self._layers, self._radii = [blur(level, BLUR, _MARGIN) for level in self._levels], scores.radii
            self.blurred = reduce(np.maximum, self._layers)

    @cached_property
    def on_base(self) -> np.ndarray:
        return self.resampled(self.blurred, self.window)

    def at(self, pixels: np.ndarray) -> np.ndarray:
        """`on_base` at some (row, column) pixels, or the nearest in the window, without making all of it."""
        return _doubled_at(self.blurred, np.ascontiguousarray(pixels).reshape(-1, 2)).reshape(pixels.shape[:-1])

    @cached_property
    def _smooth(self) -> np.ndarray:
        return reduce(np.maximum, (blur(level, _SURROUNDINGS) for level in self._levels))

    def resampled(
        self,
        plane: np.ndarray,
        window: Window,
        step: tuple[float, float] = (0.5, 0.5),
        offset: tuple[float, float] = (0, 0),
    ) -> np.ndarray:
        """One of this surface's planes on a grid given by its step and corner in working pixels."""
        rows = taps(window.top, window.bottom, step[0], offset=offset[0])
        columns = taps(window.left, window.right, step[1], offset=offset[1])
        return resample(
            mirror(plane, self._working, Window(rows.start, columns.start, rows.stop, columns.stop)), rows, columns
        )

    @cached_property
    def radius_plane(self) -> np.ndarray:
        """In base pixels: the middle of the peak over the radii, which also lies between those that were scored."""
        moments, weights = np.zeros((2, *self.blurred.shape), np.float32)
        for layer, own in zip(self._layers, self._radii, strict=True):
            _add_radius(layer, self.blurred, np.float32(own), moments, weights)
        return moments / weights

    def radii_along(self, chains: Chains) -> np.ndarray:
        return self.radius_plane[tuple((chains.pixels // 2 + 1).T)]

    def high(self, threshold: float) -> np.ndarray:
        """Leaving out the valleys keeps two carriageways apart, where a threshold alone would merge them."""
        pairs = np.empty((self.window.shape[0], self.window.shape[1] // 2), "<u2")
        _high_pairs(self.blurred, self._smooth, np.float32(threshold), pairs)
        return pairs.view(bool)

    def allowed(self, extent: Window, area: Area) -> np.ndarray:
        """The pixels of this surface's window that have a score and lie within `extent` and `area`."""
        allowed = np.zeros(self.window.shape, bool)
        inside = extent.clip(self.window)
        crop(allowed, self.window, inside)[...] = area.geometry is None or (inside.size and area.mask(inside))
        if not self.scored.all():
            allowed &= self.scored[1:-1, 1:-1].repeat(2, axis=1).repeat(2, axis=0)
        return allowed

    def curves(self, threshold: float, extent: Window, area: Area) -> Curves:
        """The thinned crests, in this surface's window of the base grid."""
        high = self.high(threshold)
        return crest_curves(self.blurred, high, self.allowed(extent, area), self._settings.spur, self._settings.speck)

    def maxima(self, extent: Window, area: Area) -> Chains:
        """The crests by non-maximum suppression, however faint."""
        maxima = thin_lines(local_maxima(self.on_base, self.resampled(self._smooth, self.window), _FAINTEST), 4)
        return find_chains(maxima & self.allowed(extent, area))


@compiled
def _add_radius(layer: np.ndarray, peak: np.ndarray, own: np.float32, moments: np.ndarray, weights: np.ndarray) -> None:
    for y in range(layer.shape[0]):
        for x in range(layer.shape[1]):
            weight = max(layer[y, x] - np.float32(0.85) * peak[y, x], np.float32(0)) + np.float32(1e-9)
            moments[y, x] += weight * own
            weights[y, x] += weight


@compiled
def _doubled_at(plane: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """A base pixel lies a quarter of the way from its own working pixel to a neighbour."""
    values = np.empty(len(pixels), np.float32)
    bottom, right = 2 * plane.shape[0] - 5, 2 * plane.shape[1] - 5
    for index in range(len(pixels)):
        row, column = min(max(pixels[index, 0], 0), bottom), min(max(pixels[index, 1], 0), right)
        y, x = np.uint64((row >> 1) + 1), np.uint64((column >> 1) + 1)
        other_y, other_x = np.uint64((row >> 1) + (row & 1) * 2), np.uint64((column >> 1) + (column & 1) * 2)
        values[index] = (9 * plane[y, x] + 3 * (plane[y, other_x] + plane[other_y, x]) + plane[other_y, other_x]) / 16
    return values


@compiled
def _high_pairs(blurred: np.ndarray, smooth: np.ndarray, threshold: np.float32, pairs: np.ndarray) -> None:
    """Interpolates and compares in one pass. Two base pixels are written as one number, so that the loop vectorises."""
    level, excess = np.empty(blurred.shape[1], np.float32), np.empty(blurred.shape[1], np.float32)
    three, prominence, least = np.float32(3), np.float32(_PROMINENCE), np.float32(16) * threshold
    for row in range(len(pairs)):
        y, other, out = row // 2 + 1, row // 2 + row % 2 * 2, pairs[row]
        own, beside, own_smooth, smooth_beside = blurred[y], blurred[other], smooth[y], smooth[other]
        for x in range(len(level)):
            level[x] = three * own[x] + beside[x]
            excess[x] = level[x] - prominence * (three * own_smooth[x] + smooth_beside[x])
        for x in range(len(out)):
            middle, over = three * level[x + 1], three * excess[x + 1]
            west = (middle + level[x] >= least) & (over + excess[x] > 0)
            east = (middle + level[x + 2] >= least) & (over + excess[x + 2] > 0)
            out[x] = np.uint16(west) | np.uint16(east) << 8
