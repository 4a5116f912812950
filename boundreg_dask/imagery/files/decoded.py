"""A small image that is decoded once, though each tile and the export read it. A run on a PNG is a quarter quicker."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.files.raster_file import RasterFile
from boundreg_dask.imagery.source import Source

_MAX_BYTES = 32 * 2**20


@dataclass(frozen=True, kw_only=True, eq=False)
class Decoded(Source):
    file: RasterFile
    values: np.ndarray
    valid: np.ndarray

    def read(self, window: Window, bands: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        return self.values[(list(bands), *window.slices)], self.valid[window.slices].copy()

    def identity(self) -> str:
        return self.file.identity()


def decoded_if_small(source: Source) -> Source:
    """For tasks in this process only: the pixels would otherwise travel with each."""
    size = source.grid.window.size * len(source.bands) * np.dtype(source.dtype).itemsize
    if not isinstance(source, RasterFile) or size > _MAX_BYTES:
        return source
    values, valid = source.read(source.grid.window, range(len(source.bands)))
    common = {field.name: getattr(source, field.name) for field in fields(Source)}
    return Decoded(**common, file=source, values=values, valid=valid)
