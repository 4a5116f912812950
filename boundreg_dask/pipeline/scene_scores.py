"""A scene's scores with all that tracing needs, whether they are being made, are stored, or are a lazy array."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import shapely

from boundreg_dask.crests.settings import LineSettings
from boundreg_dask.crests.surface import BLOCK, Scores
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window, tiles_under
from boundreg_dask.pipeline.part import WHOLE, Part
from boundreg_dask.pipeline.shards import Shards
from boundreg_dask.tracer.settings import Tracer


@dataclass(frozen=True, eq=False)
class SceneScores:
    near: Callable[[Window], Any]  # the argument that gives a task the `Scores` of a working window
    extent: Window  # working pixels
    radii: tuple[float, ...]
    footprints: Sequence[Window]  # working pixels; nothing outside them has a score
    grid: Grid  # the image's
    scale: tuple[float, float]  # its pixels to a base pixel, down and across
    settings: LineSettings
    tracer: Tracer | None = None  # with none, the lines are the plain crests
    part: Part = WHOLE

    @classmethod
    def whole(cls, scores: Scores, base: Grid, settings: LineSettings, **more: Any) -> SceneScores:
        """Of scores that every task can read as they are."""
        return cls(lambda _: scores, scores.extent, scores.radii, [scores.extent], base, (1, 1), settings, **more)

    @property
    def base(self) -> Grid:
        return self.grid.coarsened(*self.scale)

    @property
    def limit(self) -> tuple[float, float]:
        """The image's far corner as (x, y) on the base grid, whose last pixels may overhang it."""
        return self.grid.shape[1] / self.scale[1], self.grid.shape[0] / self.scale[0]

    @property
    def ground(self) -> Area:
        """Where there may be lines, in base pixels."""
        scored = [shapely.box(*footprint.clip(self.extent).scale(2).box) for footprint in self.footprints]
        return Area(shapely.union_all(scored)) & self.part.area

    def shards(self) -> Shards:
        """With the part's blocks that may have scores."""
        extent, part = self.extent.scale(2), self.part
        corner = (extent.top, extent.left) if part.confined else (0, 0)
        area = part.area if part.confined else part.block_area.grown(-0.5)
        scored = [footprint.scale(2).grow(2).clip(extent) for footprint in self.footprints]
        blocks = tiles_under(scored, Window(*corner, extent.bottom, extent.right), BLOCK)
        return Shards([block.clip(extent) for block in blocks if area.touches(block)], extent, self.base.window, corner)
