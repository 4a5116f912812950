"""What `--bounds` and `--aoi` ask for, and the ground around it that decides its lines and regions.

Those are chosen block by block, on blocks that start at the image's corner. A part is given the same whole blocks
as the whole image, and what they yield is cut to it last.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import shapely

from boundreg_dask.crests.settings import LineSettings
from boundreg_dask.crests.surface import BLOCK, score_window
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.windows import Window
from boundreg_dask.results.output_folder import RASTERS
from boundreg_dask.tracer.tracing import tracing_window

REGION_REACH = 512  # base pixels beyond a part within which a region is seen whole
_POINT = Window(0, 0, 0, 0)
_INSET = 1e-6  # base pixels; a junction on the very rim would otherwise keep the degree of the lines that it lost


@dataclass(frozen=True)
class Part:
    """Areas are in base pixels."""

    area: Area
    block_area: Area
    confined: bool = False  # release 0.1.0 scored only the area: paths keep inside it, and blocks start at its corner

    @classmethod
    def of(cls, area: Area, extent: Window, lines: LineSettings, outputs: Collection[str]) -> Part:
        """With the blocks that these outputs need, in an image of this extent."""
        if area.geometry is None:
            return WHOLE
        reach = max(2 * _crest_margin(lines), REGION_REACH * ("regions" in outputs))
        blocks = [] if set(outputs) <= set(RASTERS) else _blocks_in(area.grown(reach), extent)
        boxes = [shapely.box(*block.box) for block in blocks]
        return cls(area, Area(shapely.union_all(boxes).simplify(0)))

    @property
    def allowed(self) -> Area:
        """Where paths may run."""
        return self.area if self.confined else Area()

    def scored_area(self, lines: LineSettings) -> Area:
        """The working pixels that the part's results depend on."""
        if self.area.geometry is None:
            return self.area
        for_rasters = self.area.scaled(0.5, 0.5).grown(_crest_margin(lines))
        for_blocks = self.block_area.scaled(0.5, 0.5).grown(tracing_window(_POINT, lines).right)
        return Area(for_rasters.geometry | for_blocks.geometry)

    def near(self, window: Window) -> Part:
        """All that a task on this window needs to trace and cut its lines."""
        return Part(self.area.near(window), Area(), self.confined)

    @cached_property
    def kept(self) -> Area:
        """Where lines are kept."""
        return Area() if self.confined else self.area.grown(-_INSET)


WHOLE = Part(Area(), Area())


def _crest_margin(lines: LineSettings) -> float:
    """In working pixels: how far from a curve the score bears on it, along a diagonal."""
    return math.sqrt(2) * (score_window(_POINT, lines).right + 1)


def _blocks_in(area: Area, extent: Window) -> list[Window]:
    """The whole blocks that an area touches."""
    bounds = area.bounds(extent)
    return [block for block in bounds.scale(1 / BLOCK).scale(BLOCK).tiles(BLOCK) if area.touches(block)]
