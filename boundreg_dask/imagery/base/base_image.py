"""An image as a model sees it: its bands, averaged to its base grid and scaled to bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from boundreg_dask.errors import InputError
from boundreg_dask.filters import normalisation
from boundreg_dask.filters.resampling import Taps, cubic_taps, doubling_taps, resample, taps
from boundreg_dask.filters.smoothing import to_bytes
from boundreg_dask.geometry.windows import Window, crop
from boundreg_dask.imagery.base.radiometry import Levels, Normalisation, measure_levels
from boundreg_dask.imagery.source import Source
from boundreg_dask.parallel.workers import job

READ_SIDE = 4096  # input pixels read at once, along a side
_SHARP_BELOW = 1.5  # source pixels to a base pixel
_SPOT, _SPOTS, _MAX_SPOTS = 128, 24, 1000  # a survey's windows: their side, how many if all is valid, and at most


class Pictured(NamedTuple):
    base: np.ndarray  # the bytes that a model reads, 0 where masked
    valid: np.ndarray
    picture: np.ndarray  # the bytes to show to a person


@dataclass(frozen=True, eq=False)
class BaseImage:
    source: Source
    bands: tuple[int, ...]
    step: tuple[float, float]  # source pixels to a base pixel, down and across
    extent: Window
    doubled: bool = False  # the source has the working grid's own pixels, and keeps them sharp
    focus: Window | None = None  # the part that is asked for
    scaling: Levels | Normalisation | None = None

    def _taps(self, window: Window, make: Callable[..., Taps]) -> tuple[Taps, Taps, Window]:
        rows, columns = (
            make(*span, step, length)
            for span, step, length in zip(window.ranges, self.step, self.source.grid.shape, strict=True)
        )
        return rows, columns, Window(rows.start, columns.start, rows.stop, columns.stop)

    def part(self, window: Window) -> Any:
        """As little as a task needs to read this window: a `BaseImage`, or a dask `Delayed` of one."""
        part = self.source.part(self.source_window(window))
        if isinstance(part, Source):
            return replace(self, source=part)
        return job(_with_source, image=replace(self, source=None), source=part)  # type: ignore[arg-type]

    def source_window(self, window: Window) -> Window:
        """The source's pixels that a window is made from, and a few more."""
        return self._around(window).grow(2).scale(*self.step).grow(3).clip(self.source.grid.window)

    def _around(self, window: Window) -> Window:
        """What the bytes of a window depend on."""
        if not isinstance(self.scaling, Normalisation):
            return window
        return window.scale(1 / normalisation.CELL).scale(normalisation.CELL).grow(normalisation.REACH)

    @property
    def _saturated(self) -> float:
        """In a type of over 8 bits, the greatest value may lie far above all real ones, and would swamp a mean."""
        dtype = np.dtype(self.source.dtype)
        wide = isinstance(self.scaling, Normalisation) and dtype.kind in "ui" and dtype.itemsize > 1
        return 0.9999 * np.iinfo(dtype).max if wide else np.inf

    def values(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """The source's own values, averaged over its valid pixels."""
        values, valid = self.source.read(self._taps(window, self._make_taps)[2], self.bands)
        plain, found = self._averaged(window, values, valid)
        if self.step == (1, 1) or self._saturated == np.inf or values.max() < self._saturated:
            return plain, found
        clean, some = self._averaged(window, values, valid & (values < self._saturated).all(axis=0))
        return np.where(some, clean, plain), found

    @property
    def _make_taps(self) -> Callable[..., Taps]:
        if self.doubled:
            return doubling_taps
        return cubic_taps if max(self.step) < _SHARP_BELOW and self.step != (1, 1) else taps

    def _averaged(self, window: Window, values: np.ndarray, valid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        make = self._make_taps
        (rows, columns, own), sharp = self._taps(window, make), make is cubic_taps
        if not valid.any():
            return np.zeros((len(values), *window.shape), np.uint8), np.zeros(window.shape, bool)
        values = values if valid.all() else np.where(valid, values, values.dtype.type(0))
        if self.step == (1, 1):
            return values, valid
        if self.doubled:
            return _picked(values, rows, columns), _picked(valid, rows, columns)
        whole = np.stack([resample(band, rows, columns) for band in values])
        if valid.all():
            return whole, np.ones(window.shape, bool)
        # Beside a mask, only the valid pixels are averaged, and with no negative weights.
        touched = resample(~valid, *(one._replace(weight=np.abs(one.weight)) for one in (rows, columns))) > 0
        rows, columns, inner = self._taps(window, taps if sharp else make)
        share = 1 - resample(~crop(valid, own, inner), rows, columns)
        sums = np.stack([resample(band, rows, columns) for band in crop(values, own, inner)]) if sharp else whole
        return np.where(touched, sums / np.maximum(share, np.float32(1e-3)), whole), share > 1e-3

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Bytes, 0 where masked, and which pixels are valid."""
        return self.pictured(window)[:2]

    def pictured(self, window: Window) -> Pictured:
        assert self.scaling is not None
        if isinstance(self.scaling, Normalisation):
            return self._normalised(window, self.scaling)
        base, valid = self._scaled(window, self.scaling)
        return Pictured(base, valid, base)

    def _blocks(self, window: Window) -> Iterator[tuple[Window, np.ndarray, np.ndarray]]:
        """The parts of a window that have valid pixels, with their values and those pixels."""
        # Plain bytes take little room, and each seam between two reads would be decoded twice.
        side = READ_SIDE * (2 if self.step == (1, 1) and self.source.dtype == "uint8" else 1)
        for block in window.tiles(max(8, int(side / max(*self.step, 1)))):
            values, found = self.values(block)
            if found.any():
                yield block, values, found

    def _normalised(self, window: Window, rule: Normalisation) -> Pictured:
        around, in_bytes = self._around(window).clip(self.extent), self.source.dtype == "uint8"
        values = np.zeros((len(self.bands), *around.shape), np.uint8 if in_bytes else np.float32)
        valid = np.zeros(around.shape, bool)
        for block, own, found in self._blocks(around):
            if block == around and own.dtype == values.dtype:
                values, valid = own, found
                break
            crop(valid, around, block)[...] = found
            for target, band in zip(crop(values, around, block), own, strict=True):
                target[...] = to_bytes(band, 0, 255) if in_bytes and band.dtype != np.uint8 else band
        base = normalisation.normalised(values, valid, rule.light_bands, window.within(around).slices, self._saturated)
        return Pictured(base, crop(valid, around, window), crop(values, around, window) if in_bytes else base)

    def _scaled(self, window: Window, scaling: Levels) -> tuple[np.ndarray, np.ndarray]:
        base, valid = np.zeros((len(self.bands), *window.shape), np.uint8), np.zeros(window.shape, bool)
        for block, values, found in self._blocks(window):
            crop(valid, window, block)[...] = found
            for index, (target, band) in enumerate(zip(crop(base, window, block), values, strict=True)):
                low, high, curve = scaling.low[index], scaling.high[index], scaling.curve(index)
                levels = (
                    band if band.dtype == np.uint8 and (low, high) == (0, 255) else to_bytes(band, low, high) * found
                )
                target[...] = levels if curve is None else curve.take(levels)
        return base, valid

    def spots(self) -> Iterator[Window]:
        """Windows that sample the whole scene evenly, in a fixed order."""
        if self.extent.size <= 2048**2 and self.source.grid.window.size <= READ_SIDE**2:
            yield self.extent
            return
        footprints = self.source.footprints()
        for index in islice(count(), _MAX_SPOTS):
            # Steps of irrational length never fall into a pattern.
            which, down, across = (0.5 + index * np.array([0.8191725134, 0.6710436067, 0.5497004779])) % 1
            place = footprints[int(which * len(footprints))].scale(1 / self.step[0], 1 / self.step[1])
            top, left = place.top + int(down * place.shape[0]), place.left + int(across * place.shape[1])
            yield Window(top, left, top, left).grow(_SPOT // 2).clip(self.extent)

    def survey(self) -> Any:
        """A job that measures the scene's levels."""
        if isinstance(self.part(self.extent), BaseImage):
            return job(_survey_whole, image=self)
        samples = {
            f"spot{index}": job(_sample, image=self.part(spot), window=spot)
            for index, spot in enumerate(islice(self.spots(), _SPOTS))
        }
        return job(_survey_samples, name=self.source.name, dtype=self.source.dtype, **samples)


def _picked(pixels: np.ndarray, rows: Taps, columns: Taps) -> np.ndarray:
    return pixels.take(columns.places[:, 0], axis=-1).take(rows.places[:, 0], axis=-2)


def _with_source(image: BaseImage, source: Source) -> BaseImage:
    return replace(image, source=source)


def _sample(image: BaseImage, window: Window) -> np.ndarray:
    values, valid = image.values(window)
    stride = max(1, int(np.sqrt(window.size / 2**17)))
    thinned = values[:, ::stride, ::stride].reshape(len(values), -1)
    return thinned.compress(valid[::stride, ::stride].ravel(), axis=1).astype(np.float32)


def _survey_whole(image: BaseImage) -> Levels | None:
    """Spots can miss a corridor or an island. Bytes can do without levels; other types search on."""
    levels = _levels(_sample(image, spot) for spot in image.spots())
    if levels or image.source.dtype == "uint8":
        return levels
    blocks = (image.focus or image.extent).tiles(max(8, int(READ_SIDE / max(*image.step, 2))))
    return _levels(_sample(image, block) for block in blocks)


def _survey_samples(name: str, dtype: str, **samples: np.ndarray) -> Levels | None:
    levels = _levels(samples.values())
    if levels is None and dtype != "uint8":
        raise InputError(
            f"{name} is too empty for a sample to show how its {dtype} values should be scaled. "
            "Crop it to its data, or store it with `ingest` first."
        )
    return levels


def _levels(samples: Iterable[np.ndarray]) -> Levels | None:
    taken = []
    for sample in samples:
        taken.append(sample)
        if sum(part.shape[1] for part in taken) >= _SPOTS * _SPOT**2:
            break
    return measure_levels(np.hstack(taken))
