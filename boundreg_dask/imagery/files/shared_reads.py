"""A large file whose tiles are all read in this process, so that they can pass on what they have decoded.

Otherwise their halos would be decoded twice or four times, and the export would decode the image again for its mask.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, fields, replace
from itertools import groupby
from typing import Any

import numpy as np

from boundreg_dask.geometry.windows import Window, crop
from boundreg_dask.imagery.files.gdal_dataset import opened
from boundreg_dask.imagery.files.raster_file import RasterFile
from boundreg_dask.imagery.source import Source
from boundreg_dask.storage.paths import is_local
from boundreg_dask.storage.retrying import retried

_CELL = 512  # pixels; whole blocks of most files
_MAX_BYTES = 2**28


class Halos:
    """Cells that wait for their other readers. If they outgrow their room, the oldest are dropped."""

    def __init__(self, room: float) -> None:
        self._room, self._lock = min(room, _MAX_BYTES), threading.Lock()
        self._cells: OrderedDict[Any, tuple[np.ndarray, int]] = OrderedDict()

    def put(self, key: Any, pixels: np.ndarray, readers: int) -> None:
        with self._lock:
            if key not in self._cells:
                self._cells[key], self._room = (pixels, readers), self._room - pixels.nbytes
            while self._room < 0:
                self._room += self._cells.popitem(last=False)[1][0].nbytes

    def take(self, key: Any) -> np.ndarray | None:
        with self._lock:
            if key not in self._cells:
                return None
            pixels, readers = self._cells.pop(key)
            if readers > 1:
                self._cells[key] = pixels, readers - 1
            else:
                self._room += pixels.nbytes
            return pixels


@dataclass(frozen=True, kw_only=True, eq=False)
class SharedReads(Source):
    file: RasterFile
    halos: Halos
    needed: Window
    readers: tuple[np.ndarray, np.ndarray]  # how many rows of tiles read each row of cells, and the same of columns
    unmasked: set[Window]  # cells that are known to be all valid
    noting: bool = True

    @retried
    def read(self, window: Window, bands: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        with opened(self.file.path, self.file.level, self.file.variable) as dataset:
            values, valid = self.file.read_from(_Dataset(dataset, self), window, bands)
        for cell in _cells(window, self.grid.window) if self.noting and 0 in bands else ():
            if cell.clip(window) == cell and crop(valid, window, cell).all():
                self.unmasked.add(cell)
        return values, valid

    def read_valid(self, window: Window) -> np.ndarray:
        valid = np.ones(window.shape, bool)
        if unknown := [cell for cell in _cells(window, self.grid.window) if cell not in self.unmasked]:
            part = Window.over(unknown).clip(window)
            crop(valid, window, part)[...] = self.file.read_valid(part)
        return valid

    def with_fill_as_data(self) -> Source:
        file: Any = self.file.with_fill_as_data()
        return replace(self, file=file, mask_kind=file.mask_kind, noting=False)

    def identity(self) -> str:
        return self.file.identity()


def with_shared_reads(source: Source, rows: Sequence[Window], columns: Sequence[Window], halos: Halos) -> Source:
    """For tiles in these rows and columns, with their halos. A remote file is left to GDAL, which merges requests."""
    if not isinstance(source, RasterFile) or source.access != "windows" or not all(map(is_local, source.files)):
        return source
    down, across = (np.zeros(-(-length // _CELL), int) for length in source.grid.shape)
    for row in rows:
        down[row.scale(1 / _CELL).slices[0]] += 1
    for column in columns:
        across[column.scale(1 / _CELL).slices[1]] += 1
    common = {field.name: getattr(source, field.name) for field in fields(Source)}
    return SharedReads(
        **common, file=source, halos=halos, needed=Window.over(rows), readers=(down, across), unmasked=set()
    )


def _cells(window: Window, within: Window) -> list[Window]:
    return [cell.clip(within) for cell in window.scale(1 / _CELL).scale(_CELL).tiles(_CELL)]


class _Dataset:
    """Rasterio's, for one tile. The search for fill may read a cell again, which must not count as another reader."""

    def __init__(self, dataset: Any, source: SharedReads) -> None:
        self._dataset, self._source = dataset, source
        self._taken: dict[Any, np.ndarray | None] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dataset, name)

    def read(self, indexes: int | Sequence[int], window: Any) -> np.ndarray:
        if isinstance(indexes, int):
            return self.read([indexes], window)[0]
        source, wanted = self._source, Window(*np.transpose(window).ravel().tolist())
        cells = _cells(wanted, Window.over([source.needed, wanted]))
        whole, layer = Window.over(cells), (source.file.path, source.file.level, source.file.variable, *indexes)
        values = np.empty((len(indexes), *whole.shape), self._dataset.dtypes[0])
        new = [cell for cell in cells if (layer, cell) not in self._taken]
        self._taken |= {(layer, cell): source.halos.take((layer, cell)) for cell in new}
        for (_, missing), run in groupby(cells, lambda cell: (cell.top, self._taken[layer, cell] is None)):
            if missing:
                self._decode(indexes, part := Window.over(list(run)), crop(values, whole, part))
                continue
            for cell in run:
                crop(values, whole, cell)[...] = self._taken[layer, cell]
        for cell in new:
            readers = source.readers[0][cell.top // _CELL] * source.readers[1][cell.left // _CELL]
            if readers > 1 and self._taken[layer, cell] is None:
                source.halos.put((layer, cell), crop(values, whole, cell).copy(), readers - 1)
            self._taken[layer, cell] = crop(values, whole, cell)
        return crop(values, whole, wanted)

    def _decode(self, indexes: Sequence[int], window: Window, values: np.ndarray) -> None:
        """GDAL keeps a copy of each block until its file is closed. A GeoTIFF opens quickly enough to spare that."""
        file, dataset = self._source.file, self._dataset
        anew = dataset.driver == "GTiff" and _CELL % dataset.block_shapes[0][0] == 0
        with opened(file.path, file.level) if anew else nullcontext(dataset) as own:
            own.read(indexes, window=window.ranges, out=values)
