"""A small picture of a scene of any size, put together from pieces that the tiles make as they are scored."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.windows import Window, crop
from boundreg_dask.storage.score_store import MASKED

LARGEST = 2600  # pixels a side


class PreviewGrid(NamedTuple):
    extent: Window  # working pixels
    stride: int  # working pixels to one of the preview's; 0 where the preview has the base grid's own

    @classmethod
    def covering(cls, extent: Window) -> PreviewGrid:
        longest = max(extent.shape)
        return cls(extent, 0 if 2 * longest <= LARGEST else math.ceil(longest / LARGEST))

    def window(self, core: Window) -> Window:
        """The preview's pixels that fall in a working window."""
        core = core.clip(self.extent).within(self.extent)
        return Window(*(-(-edge // self.stride) for edge in core)) if self.stride else core.scale(2)

    def piece(self, core: Window, base: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Red, green, blue and the score."""
        shown = core.clip(self.extent)
        base, scores, core = crop(base, core.scale(2), shown.scale(2)), crop(scores, core, shown), shown
        colours = base[:3] if len(base) >= 3 else base[[0, 0, 0]]
        if not self.stride:
            return np.concatenate([colours, scores.repeat(2, axis=1).repeat(2, axis=0)[None]])
        top, left = (-edge % self.stride for edge in core.within(self.extent)[:2])
        step = 2 * self.stride
        corners = [
            colours[:, 2 * top + y :: step, 2 * left + x :: step].astype(np.uint16) for y in (0, 1) for x in (0, 1)
        ]
        mean = (corners[0] + corners[1] + corners[2] + corners[3]) // 4
        return np.concatenate([mean.astype(np.uint8), scores[None, top :: self.stride, left :: self.stride]])


class Preview:
    def __init__(self, grid: PreviewGrid) -> None:
        self.grid = grid
        self.layers = np.zeros((4, *grid.window(grid.extent).shape), np.uint8)
        self.layers[3] = MASKED

    def add(self, core: Window, piece: np.ndarray) -> None:
        self.layers[(..., *self.grid.window(core).slices)] = piece

    def keep_within(self, area: Area) -> None:
        """`area` is in working pixels."""
        factor = 1 / self.grid.stride if self.grid.stride else 2
        inside = area.scaled(factor, factor, *self.grid.extent[:2]).mask(Window.of_shape(self.layers.shape))
        self.layers[3, ~inside] = MASKED
