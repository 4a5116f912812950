"""Small pictures of a scene of any size, put together from pieces that the tiles make as they are scored."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.windows import Window, crop
from boundreg_dask.report.map.sheets import reduction, sheets_over
from boundreg_dask.storage.score_store import MASKED


class PreviewGrid(NamedTuple):
    extent: Window  # working pixels
    stride: int  # working pixels to one of the preview's; 0 where the preview has the base grid's own
    sheets: np.ndarray  # the working windows that it shows

    @classmethod
    def covering(cls, extent: Window, footprints: Sequence[Window], area: Area) -> PreviewGrid:
        """Of what lies in both the footprints and the area, all in working pixels."""
        boxes = np.array(footprints).reshape(-1, 4)
        if shapely.get_num_geometries(area.geometry) > 1:
            parts = shapely.get_parts(area.geometry)
            own, part = shapely.STRtree(parts).query(shapely.box(*boxes.T[[1, 0, 3, 2]]))
            limits = np.array([Window.around(*bounds) for bounds in shapely.bounds(parts)])[part]
            boxes = np.clip(boxes[own], np.tile(limits[:, :2], 2), np.tile(limits[:, 2:], 2))
        sheets = sheets_over(boxes, extent)
        factor = reduction(sheets)
        return cls(extent, 0 if factor <= 0.5 else math.ceil(factor), np.array(sheets))

    @property
    def step(self) -> int:
        """Base pixels to one of the preview's."""
        return 2 * self.stride or 1

    def window(self, core: Window) -> Window:
        """The preview's pixels that fall in a working window."""
        core = core.within(self.extent)
        return Window(*(-(-edge // self.stride) for edge in core)) if self.stride else core.scale(2)

    def on_base(self, window: Window) -> Window:
        return window.scale(self.step).shift(*self.extent.scale(2)[:2])

    def shown(self, core: Window) -> dict[int, Window]:
        """The parts of a working window in each sheet."""
        touching = ((self.sheets[:, :2] < core[2:]) & (self.sheets[:, 2:] > core[:2])).all(axis=1)
        return {index: core.clip(Window(*self.sheets[index].tolist())) for index in np.flatnonzero(touching).tolist()}

    def colours(self, core: Window, base: np.ndarray) -> np.ndarray:
        """Red, green and blue, each as one row of the pixels of all the parts that are shown."""
        colours = base[:3] if len(base) >= 3 else base[[0, 0, 0]]
        parts = (self._mean(part, crop(colours, core.scale(2), part.scale(2))) for part in self.shown(core).values())
        return np.hstack([np.empty((3, 0), np.uint8), *(part.reshape(3, -1) for part in parts)])

    def piece(self, core: Window, colours: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """The `colours`, and the score as a fourth row."""
        parts = (self._picked(part, crop(scores, core, part)).ravel() for part in self.shown(core).values())
        return np.vstack([colours, np.hstack([np.empty(0, np.uint8), *parts])])

    def _first(self, core: Window) -> list[int]:
        return [-edge % self.stride for edge in core.within(self.extent)[:2]]

    def _mean(self, core: Window, colours: np.ndarray) -> np.ndarray:
        if not self.stride:
            return colours
        (top, left), step = self._first(core), self.step
        rows = np.add(colours[:, 2 * top :: step], colours[:, 2 * top + 1 :: step], dtype=np.uint16)
        return ((rows[..., 2 * left :: step] + rows[..., 2 * left + 1 :: step]) // 4).astype(np.uint8)

    def _picked(self, core: Window, scores: np.ndarray) -> np.ndarray:
        if not self.stride:
            return scores.repeat(2, axis=1).repeat(2, axis=0)
        top, left = self._first(core)
        return scores[top :: self.stride, left :: self.stride]


class Preview:
    def __init__(self, grid: PreviewGrid) -> None:
        self.grid = grid
        self._windows = [grid.window(Window(*sheet)) for sheet in grid.sheets.tolist()]
        self._layers = [np.full((4, *window.shape), MASKED, np.uint8) for window in self._windows]

    @property
    def sheets(self) -> list[tuple[Window, np.ndarray]]:
        """Each one's window in the preview's pixels, and its red, green, blue and score."""
        return [(window, layers) for window, layers in zip(self._windows, self._layers, strict=True) if window.size]

    def add(self, core: Window, piece: np.ndarray) -> None:
        for index, part in self.grid.shown(core).items():
            window = self.grid.window(part)
            own, piece = np.split(piece, [window.size], axis=1)
            crop(self._layers[index], self._windows[index], window)[...] = own.reshape(4, *window.shape)

    def keep_within(self, area: Area) -> None:
        """`area` is in working pixels."""
        area = area.scaled(2 / self.grid.step, 2 / self.grid.step, *self.grid.extent[:2])
        for window, layers in self.sheets if area.geometry is not None else ():
            layers[3, ~area.mask(window)] = MASKED
