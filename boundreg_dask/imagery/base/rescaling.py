"""An image beyond its edges and at other scales, read window by window."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from boundreg_dask.filters.resampling import resample, taps
from boundreg_dask.filters.smoothing import to_bytes
from boundreg_dask.geometry.windows import Window, crop, mirror
from boundreg_dask.storage.score_store import score_levels

_STRIP = 64  # rows that are rescaled at once, and stay in cache


class BaseReader(NamedTuple):
    """`read` gives the (band, row, column) bytes and the valid pixels of any window within `extent`."""

    read: Callable[[Window], tuple[np.ndarray, np.ndarray]]
    extent: Window
    held: Window = Window(0, 0, 0, 0)  # what `read` has at hand; where that lies beyond `extent`, it is mirrored

    @classmethod
    def holding(cls, base: np.ndarray, valid: np.ndarray, held: Window, extent: Window) -> "BaseReader":
        return cls(lambda window: (crop(base, held, window), crop(valid, held, window)), extent, held)

    def mirrored(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Beyond the image lies its mirror image, so that its edge is no edge and roads run on."""
        if window.clip(self.held) == window:
            return self.read(window)
        inside = _nearest_inside(window, self.extent)
        base, valid = self.read(inside)
        return mirror(base, inside, window), mirror(valid, inside, window)

    def around(self, window: Window) -> "BaseReader":
        """One that holds a window, so that it is read and mirrored only once."""
        return BaseReader.holding(*self.mirrored(window), window, self.extent)

    def rescaled(self, factor: float) -> "BaseReader":
        """The image with pixels `factor` times as large."""

        def read(window: Window) -> tuple[np.ndarray, np.ndarray]:
            rows, columns = taps(window.top, window.bottom, factor), taps(window.left, window.right, factor)
            held = Window(rows.start, columns.start, rows.stop, columns.stop)
            base, valid = self.mirrored(held)
            scaled, whole = np.empty((len(base), *window.shape), np.uint8), np.ones(window.shape, bool)
            for strip in window.tiles(_STRIP, window.shape[1]):
                rows = taps(strip.top, strip.bottom, factor)
                source = held._replace(top=rows.start, bottom=rows.stop)
                for target, band in zip(crop(scaled, window, strip), crop(base, held, source), strict=True):
                    target[...] = to_bytes(resample(band, rows, columns), 0, 255)
                if not (known := crop(valid, held, source)).all():
                    crop(whole, window, strip)[...] = resample(~known, rows, columns) == 0
            return scaled if whole.all() else scaled * whole, whole

        return self if factor == 1 else BaseReader(read, layer_extent(self.extent.scale(0.5), factor).scale(2))


def _nearest_inside(window: Window, extent: Window) -> Window:
    """The part of the image that a window and its mirrored overhang show."""
    top, left = min(window.top, 2 * extent.bottom - window.bottom), min(window.left, 2 * extent.right - window.right)
    bottom, right = max(window.bottom, 2 * extent.top - window.top), max(window.right, 2 * extent.left - window.left)
    return Window(top, left, bottom, right).clip(extent)


def layer_extent(working: Window, factor: float) -> Window:
    return working.scale(1 / factor)


def layer_window(window: Window, factor: float, working: Window) -> Window:
    """The pixels of a layer's own grid that `to_working_grid` reads."""
    return window if factor == 1 else window.scale(1 / factor).grow(2).clip(layer_extent(working, factor))


def to_working_grid(scores: np.ndarray, factor: float, window: Window, working: Window) -> np.ndarray:
    """A layer's score in 0..1 on a window within the `working` grid, from its bytes on `layer_window`."""
    if factor == 1:
        return score_levels(scores)
    rows, columns = taps(window.top, window.bottom, 1 / factor), taps(window.left, window.right, 1 / factor)
    wanted = Window(rows.start, columns.start, rows.stop, columns.stop)
    return resample(score_levels(mirror(scores, layer_window(window, factor, working), wanted)), rows, columns)
