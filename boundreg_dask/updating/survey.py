"""One image's results as an update sees them: blocks of its base grid, and the way there from the old layer."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyproj
import shapely
from upath import UPath

from boundreg_dask.alignment.displacement import Displacement
from boundreg_dask.alignment.line_points import Plane
from boundreg_dask.errors import InputError
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window, crop, tiles_under
from boundreg_dask.results.results import Result
from boundreg_dask.storage.score_store import FULL, MASKED, ScoreStore
from boundreg_dask.updating.old_layer import OldLayer
from boundreg_dask.vectors.geometries import projection_onto

SIDE = 2048  # base pixels of a block
MARGIN = 64  # base pixels beyond the scores, where a line that is off may still belong on them
_COLUMNS = 2**20  # more blocks than any scene has across


@dataclass(frozen=True, eq=False)
class Survey:
    result: Result
    store: ScoreStore
    area: Area
    blocks: np.ndarray  # the numbers of those near any score, sorted
    projection: Any  # from the old layer's CRS, or None
    folder: UPath  # for what is found in each block

    @classmethod
    def of(cls, result: Result, old: OldLayer, folder: UPath) -> Survey:
        store = ScoreStore.open(result.folder / "scores.zarr", result.record["model"]["resolution"])
        extent = store.extent.scale(2).grow(MARGIN)
        blocks = tiles_under((one.scale(2).grow(MARGIN) for one in store.footprints()), extent, SIDE)
        numbers = _block_numbers(np.array([(one.left, one.top) for one in blocks]), extent)
        survey = cls(result, store, result.area, numbers, projection_onto(result.grid, old.crs, old.name), folder)
        if survey.projection and pyproj.CRS(old.crs).is_geographic and np.ptp(survey.bounds[:, 0]) > 180:
            raise InputError(f"{result.folder} straddles the antimeridian. Save {old.name} in the image's CRS.")
        return survey

    @cached_property
    def base(self) -> Grid:
        return self.result.base

    @property
    def extent(self) -> Window:
        return self.store.extent.scale(2).grow(MARGIN)

    @cached_property
    def bounds(self) -> np.ndarray:
        """Of all the blocks, in the old layer's CRS."""
        box = shapely.segmentize(shapely.box(*self.extent.grow(MARGIN).box), max(self.extent.shape) / 16)
        outline = self.to_layer(shapely.get_coordinates(box))
        if not np.isfinite(outline).all():
            raise InputError(f"{self.result.folder} lies outside the area of the old layer's CRS. Check both CRSs.")
        return np.array([outline.min(axis=0), outline.max(axis=0)])

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        """From (x, y) in the old layer's CRS."""
        with np.errstate(invalid="ignore"):  # far places have no coordinates in a local CRS
            return self.base.to_pixels(self._projected(points, "FORWARD"))

    def to_layer(self, pixels: np.ndarray) -> np.ndarray:
        return self._projected(self.base.to_map(pixels), "INVERSE")

    @property
    def pixel(self) -> float:
        """About how long a base pixel is in the layer's units."""
        corner, opposite = self.to_layer(self.base.centre + np.array([(0, 0), (1, 1)]))
        return float(np.linalg.norm(opposite - corner) / 2**0.5)

    def _projected(self, points: np.ndarray, direction: str) -> np.ndarray:
        if self.projection is None:
            return points
        return np.column_stack(self.projection.transform(*points.T.tolist(), direction=direction)).reshape(-1, 2)

    def window(self, block: int) -> Window:
        row, column = divmod(block, _COLUMNS)
        return Window(row, column, row + 1, column + 1).scale(SIDE).shift(*self.extent[:2]).clip(self.extent)

    def blocks_at(self, pixels: np.ndarray) -> np.ndarray:
        """The block that holds each (x, y), or -1."""
        numbers, inside = np.full(len(pixels), -1), self.extent.holds(pixels[:, ::-1])
        numbers[inside] = _block_numbers(pixels[inside], self.extent)
        return np.where(np.isin(numbers, self.blocks), numbers, -1)

    def by_block(self, pixels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Each block that holds any of the points, with their indexes."""
        numbers = self.blocks_at(pixels)
        order = np.argsort(numbers, kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            if len(own) and numbers[own[0]] >= 0:
                yield int(numbers[own[0]]), own

    def score(self, window: Window) -> Plane:
        """Under a window of the base grid, with NaN outside the run's area."""
        working = window.scale(0.5)
        inside, values = working.clip(self.store.extent), np.full(working.shape, np.nan, np.float32)
        if inside.size:
            stored = self.store.read(inside).max(axis=0)
            seen = (stored != MASKED) & self.area.scaled(0.5, 0.5).near(inside).mask(inside)
            crop(values, working, inside)[...] = np.where(seen, stored / np.float32(FULL), np.nan)
        return Plane(values, working)

    def shown_by(self, others: Sequence[Survey], pixels: np.ndarray) -> np.ndarray:
        """Which of this image's (x, y) lie on the imagery of any of the others."""
        shown = np.zeros(len(pixels), bool)
        for other in others:
            theirs = other.to_pixels(self.to_layer(pixels))
            for _, own in other.by_block(theirs):
                around = Window.around(*theirs[own].min(axis=0), *theirs[own].max(axis=0)).grow(4)
                shown[own] |= ~np.isnan(other.score(around).at(theirs[own]))
        return shown

    def save(self, block: int, displacement: Displacement, pieces: np.ndarray) -> None:
        """With the old lines in and around the block, moved."""
        for name, arrays in (("displacement", vars(displacement)), ("pieces", {"pieces": pieces})):
            packed = io.BytesIO()
            np.savez(packed, **arrays)
            (self.folder / f"{block}-{name}").write_bytes(packed.getvalue())

    def displacement(self, block: int) -> Displacement:
        arrays = self._load(block, "displacement")
        return Displacement(Window(*arrays["lattice"].tolist()), arrays["vectors"], arrays["presence"])

    def pieces(self, block: int) -> np.ndarray:
        return self._load(block, "pieces")["pieces"]

    def _load(self, block: int, name: str) -> Any:
        return np.load(io.BytesIO((self.folder / f"{block}-{name}").read_bytes()))


def _block_numbers(pixels: np.ndarray, extent: Window) -> np.ndarray:
    return ((pixels - (extent.left, extent.top)) // SIDE).astype(np.int64) @ (1, _COLUMNS)
