"""What every kind of image offers: a grid, named bands, and windows of pixels with their mask."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Literal

import numpy as np
import pyproj

from boundreg_dask.errors import InputError, redact
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window

MAX_SIDE, MAX_PIXELS, MAX_BANDS = 4_000_000, 2 * 10**12, 512


@dataclass(frozen=True)
class ReadOptions:
    """What the user states about an image, overriding the file."""

    res: float | None = None
    crs: Any = None
    bidx: Sequence[int] | None = None
    nodata: float | None = None
    alpha: Literal["auto", "mask", "data"] = "auto"
    imagery: bool = False  # not labels or results: so its scale and offset apply, and undeclared fill is masked

    def stated_grid(self, grid: Grid, name: str) -> Grid:
        if self.res is not None:
            if not 0 < self.res < math.inf:
                raise InputError(f"--res is {self.res}: give the pixel size in metres, above 0.")
            grid = replace(grid, stated_metres=(self.res, self.res))
        if self.crs is not None:
            if not grid.placed:
                raise InputError(f"{name} has no position for --crs to describe. Add a world file, or use --res.")
            try:
                grid = replace(grid, crs=pyproj.CRS.from_user_input(self.crs).to_wkt())
            except pyproj.exceptions.CRSError as error:
                raise InputError(f"--crs {self.crs} is not a known CRS. Give a code such as EPSG:26986.") from error
        return grid


AS_SAVED, IMAGERY = ReadOptions(), ReadOptions(imagery=True)


@dataclass(frozen=True, kw_only=True, eq=False)
class Source(ABC):
    """It holds no open file, so that it can travel to a worker."""

    name: str
    grid: Grid
    dtype: str
    bands: tuple[str, ...]
    mask_kind: str | None = None  # what marks pixels as missing, in words
    notes: tuple[str, ...] = ()  # what had to be assumed, for the user

    @abstractmethod
    def read(self, window: Window, bands: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """The (band, row, column) values of a window inside the image, and which pixels are valid."""

    @abstractmethod
    def identity(self) -> str:
        """Text that changes when the pixels do."""

    def read_valid(self, window: Window) -> np.ndarray:
        return self.read(window, [0])[1] if self.mask_kind else np.ones(window.shape, bool)

    def part(self, window: Window) -> Any:
        """As little as a task needs to read this window: a `Source`, or a dask `Delayed` of one."""
        return self

    def overview(self, factor: float) -> Source:
        """The coarsest stored version whose pixels span at most `factor` of this one's."""
        return self

    def with_fill_as_data(self) -> Source:
        """The same image, masked only where it says so itself."""
        return self

    def footprints(self) -> list[Window]:
        """Windows outside which nothing is valid."""
        return [self.grid.window]

    def paths(self) -> list[str]:
        """Files that a worker must be able to see."""
        return []

    @property
    def access(self) -> Literal["windows", "strips", "stream"]:
        """What can be read cheaply: any window, only whole rows, or only everything from the top."""
        return "windows"


def some_names(things: Sequence[Any]) -> str:
    """The last parts of the names of a few sources or paths, for a message."""
    names = [redact(thing.name).replace("\\", "/").rstrip("/").rpartition("/")[2] for thing in things[:8]]
    return ", ".join(names) + f" and {len(things) - 8} more" * (len(things) > 8)


def check_size(name: str, shape: tuple[int, int], bands: int, dtype: str) -> None:
    if max(shape) > MAX_SIDE or math.prod(shape) > MAX_PIXELS or not min(shape):
        raise InputError(
            f"{name} claims {shape[1]:,} x {shape[0]:,} pixels; the limits are {MAX_SIDE:,} a side and "
            f"{MAX_PIXELS:,} in all. If that is its true size, split it with gdal_translate -srcwin."
        )
    if bands > MAX_BANDS:
        raise InputError(f"{name} has {bands:,} bands; the limit is {MAX_BANDS}. Pick some with gdal_translate -b.")
    if "complex" in dtype or np.dtype(dtype).kind not in "buif":
        raise InputError(f"{name} holds {dtype} values. Convert it to integers or floats.")


def nodata_by_band(declared: Sequence[float | None], stated: float | None) -> tuple[float, ...]:
    """Each band's nodata, or nothing if none has any. A band that declares none takes another's."""
    if stated is not None:
        return (float(stated),) * len(declared)
    known = [value for value in declared if value is not None]
    return tuple(float(known[0] if value is None else value) for value in declared) if known else ()


def has_data(values: np.ndarray, nodata: float | Sequence[float] | None) -> np.ndarray:
    """Which pixels of (band, row, column) values are neither NaN nor nodata, which may differ by band.

    Unsigned imagery uses 0 or its maximum for nodata, which one band of a shadow or a bright roof may also reach,
    so there every band must agree.
    """
    valid = np.isfinite(values).all(axis=0) if values.dtype.kind == "f" else np.ones(values.shape[1:], bool)
    if nodata is None or np.isnan(nodata).all():
        return valid
    by_band = np.broadcast_to(np.asarray(nodata, float), len(values)).tolist()
    marks = [int(mark) if mark.is_integer() and abs(mark) < 2**53 else mark for mark in by_band]
    with np.errstate(over="ignore"):
        differs = [band != mark for band, mark in zip(values, marks, strict=True)]
    return valid & reduce(np.logical_or if values.dtype.kind == "u" else np.logical_and, differs)
