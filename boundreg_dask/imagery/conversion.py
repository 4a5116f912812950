"""From the values that an image stores to those that a model reads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from boundreg_dask.errors import InputError
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.bands import colour_places
from boundreg_dask.imagery.fill import UNDECLARED_FILL, Fill, Reader
from boundreg_dask.imagery.source import ReadOptions, Source, has_data


@dataclass(frozen=True)
class Conversion:
    fill: Fill | None = None
    scaling: tuple[tuple[float, float], ...] | None = None  # each band's scale and offset

    @classmethod
    def of(
        cls,
        name: str,
        options: ReadOptions,
        bands: Sequence[str],
        scaling: Sequence[tuple[float, float]],
        lossy: bool = False,
    ) -> Conversion:
        """Labels are read as they are stored, and a stated nodata is the only fill."""
        if not options.imagery:
            return cls()
        if not np.isfinite(scaling).all() or not all(scale for scale, _ in scaling):
            raise InputError(f"{name} declares a scale of 0, or a scale or offset that is no number. Correct it.")
        fill = Fill(colour_places(bands), lossy) if options.nodata is None else None
        return cls(fill, None if set(scaling) <= {(1, 0)} else tuple(scaling))

    def dtype(self, stored: str) -> str:
        return "float32" if self.scaling else stored

    def mask_kind(self, declared: dict[str, bool]) -> str | None:
        kinds = declared | {UNDECLARED_FILL: self.fill is not None}
        return ", ".join(kind for kind, present in kinds.items() if present) or None

    def read(self, stored: Reader, grid: Grid, window: Window, bands: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        values, valid = self.fill.read(stored, grid, window, bands) if self.fill else stored(window, bands)
        return self.scaled(values, bands), valid

    def scaled(self, values: np.ndarray, bands: Sequence[int]) -> np.ndarray:
        if self.scaling is None:
            return values
        scale, offset = np.array(self.scaling, np.float32)[list(bands)].T[..., None, None]
        with np.errstate(over="ignore"):  # of a marker such as -3.4e38, which is masked
            return values.astype(np.float32) * scale + offset


@dataclass(frozen=True, kw_only=True, eq=False)
class Converted(Source):
    """A source that stores its own values."""

    conversion: Conversion
    nodata: float | None  # the first band's; None turns off the others' too
    band_nodata: tuple[float, ...]

    def has_data(self, values: np.ndarray) -> np.ndarray:
        """Of all the bands' stored values."""
        return has_data(values, None if self.nodata is None else self.band_nodata)

    def with_fill_as_data(self) -> Source:
        return replace(self, conversion=replace(self.conversion, fill=None), mask_kind=declared_mask(self.mask_kind))


def declared_mask(mask_kind: str | None) -> str | None:
    return ", ".join(kind for kind in (mask_kind or "").split(", ") if kind != UNDECLARED_FILL) or None
