"""Labels of every kind as thin lines on an image's base grid."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import shapely
from scipy import ndimage

from boundreg_dask.crests.thinning import blobs, thin
from boundreg_dask.filters.resampling import Taps, resample, taps
from boundreg_dask.geometry.area import Area, burn, burn_lines
from boundreg_dask.geometry.windows import Window, crop, mirror
from boundreg_dask.imagery.source import Source
from boundreg_dask.labels.mask_labels import MaskRule, read_mask, read_outlines
from boundreg_dask.labels.people import PeopleFile

Task = Literal["centerlines", "boundaries"]
UNLABELLED = 255  # in a truth raster, 0 is background and 1 to 254 a line of that width in pixels (1 if unknown)
_PASSES = 40
_HALO = 2 * _PASSES + 2


@dataclass(frozen=True, kw_only=True, eq=False)
class Labels(ABC):
    extent: Window  # the image's base grid
    area: Area  # where the labels are complete
    surfaces: bool = False  # what is marked has its true width, which is to be measured

    @property
    def people(self) -> int:
        return 1

    @abstractmethod
    def _marks(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Each person's marked pixels as their stated width (or 1), and which pixels are labelled."""

    def interior(self, window: Window) -> np.ndarray | None:
        """Where labels are regions: the pixels that belong to one, and not to class 0."""
        return None

    def part(self, window: Window) -> Labels:
        return replace(self, area=self.area.near(window))

    def within(self, area: Area) -> Labels:
        return replace(self, area=self.area & area)

    def truth(self, window: Window) -> np.ndarray:
        return self.truths(window).max(axis=0)

    def truths(self, window: Window) -> np.ndarray:
        """A truth raster for each person."""
        around = window.grow(_HALO)
        inside = around.clip(self.extent)
        marks, known = self._marks(inside)
        known, truths = crop(known, inside, window) & self.area.mask(window), []
        for widths in mirror(marks, inside, around):
            lines = thin(widths, _PASSES)
            if (wide := blobs(lines)).any():  # too wide to have a centerline
                known &= ~crop(ndimage.maximum_filter(wide, 2 * _PASSES + 1), around, window)
            if self.surfaces:
                widths = _with_measured_widths(widths, lines)
            truths.append(crop(widths * lines, around, window))
        return np.where(known, truths, np.uint8(UNLABELLED))


@dataclass(frozen=True, kw_only=True, eq=False)
class RasterLabels(Labels):
    source: Source
    rule: MaskRule | None  # None for region numbers, and for people's boundaries
    step: tuple[float, float]  # label pixels to a base pixel
    nodata: float | None

    @property
    def people(self) -> int:
        return len(self.source.bands) if isinstance(self.source, PeopleFile) else 1

    def _blocks(self, window: Window) -> Iterator[tuple[Window, Window, Taps, Taps]]:
        """Parts of a window small enough to read, each with its window in the source and the taps between them."""
        height, width = self.source.grid.shape
        for block in window.tiles(max(16, int(4096 / max(self.step)))):
            rows, columns = (
                taps(block.top, block.bottom, self.step[0], height),
                taps(block.left, block.right, self.step[1], width),
            )
            yield block, Window(rows.start, columns.start, rows.stop, columns.stop), rows, columns

    def _marks(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        marked, known = np.empty((self.people, *window.shape), bool), np.empty(window.shape, bool)
        # A line one fine pixel wide must survive, however it falls on the coarser grid.
        least = 0.45 / max(*self.step, 0.9) ** 2
        for block, own, rows, columns in self._blocks(window):
            if isinstance(self.source, PeopleFile):
                found, labelled = self.source.read(own, range(self.people))
            else:
                found, labelled = (
                    read_mask(self.source, self.rule, own)
                    if self.rule
                    else read_outlines(self.source, self.nodata, own)
                )
            crop(marked, window, block)[...] = [
                resample(one, rows, columns) >= least for one in found.reshape(-1, *own.shape)
            ]
            crop(known, window, block)[...] = labelled.all() or resample(labelled, rows, columns) > 0.5
        return marked.view(np.uint8), known

    def interior(self, window: Window) -> np.ndarray | None:
        if self.rule or isinstance(self.source, PeopleFile):
            return None
        interior = np.empty(window.shape, bool)
        for block, own, rows, columns in self._blocks(window):
            numbered = self.source.read(own, range(len(self.source.bands)))[0].max(axis=0) > 0
            crop(interior, window, block)[...] = resample(numbered, rows, columns) > 0.5
        return interior


@dataclass(frozen=True, kw_only=True, eq=False)
class VectorLabels(Labels):
    geometries: np.ndarray  # in base pixels
    widths: np.ndarray
    outlines: bool  # polygons are regions, and not the surfaces of lines

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.geometries)

    def part(self, window: Window) -> Labels:
        near = np.sort(self._tree.query(shapely.box(*window.grow(_HALO).box)))
        return replace(self, area=self.area.near(window), geometries=self.geometries[near], widths=self.widths[near])

    def _marks(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        outlined = self.outlines & (shapely.get_dimensions(self.geometries) == 2)
        drawn = np.where(outlined, shapely.boundary(self.geometries), self.geometries)
        return burn_lines(drawn, window, self.widths)[None], np.ones(window.shape, bool)

    def interior(self, window: Window) -> np.ndarray | None:
        return (
            burn(self.geometries[shapely.get_dimensions(self.geometries) == 2], window) > 0 if self.outlines else None
        )


def _with_measured_widths(marks: np.ndarray, centerlines: np.ndarray) -> np.ndarray:
    """The marks, with the width of their surface along each centerline that states none."""
    depth = np.pad(ndimage.distance_transform_edt(marks), 1, "edge")
    rows, columns = np.nonzero(centerlines & (marks == 1))
    # The depths on both sides of a pixel tell an even width from an odd one, which its own depth cannot.
    spans = [
        depth[rows + 1 + down, columns + 1 + east]
        + depth[rows + 1 - down, columns + 1 - east]
        + 2 * np.hypot(down, east)
        - 1
        for down, east in ((0, 1), (1, 0), (1, 1), (1, -1))
    ]
    measured, widths = np.rint(np.min(spans, axis=0)).clip(1, 2 * _PASSES), marks.copy()
    widths[rows, columns] = np.where(measured > 2, measured, 1)
    return widths
