"""Pictures of any part of a raster, at any size and angle, for a bounded amount of reading."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from affine import Affine
from PIL import Image

from boundreg_dask.geometry.grid import Grid, pixel_units
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.bands import RGB
from boundreg_dask.imagery.base.base_image import BaseImage
from boundreg_dask.imagery.ingest import SMALL
from boundreg_dask.imagery.mosaic import Mosaic
from boundreg_dask.imagery.source import Source
from boundreg_dask.report.pages import as_image, picture_url

BACKGROUND = 43, 48, 56  # the map's
_PIECE, _OPENING = 2048, 512**2  # pixels: along what is read at once, and that take as long as opening a file


class Picture(NamedTuple):
    box: Sequence[float]  # left, top, right and bottom, in the pixels of the map's grid
    url: str

    @classmethod
    def of(cls, box: Sequence[float], image: Image.Image, background: tuple[int, int, int] = BACKGROUND) -> Picture:
        """JPEG has no transparency, so what is masked gets the background's colour."""
        if image.mode == "RGBA":
            image, masked = Image.new("RGB", image.size, background), image
            image.paste(masked, mask=masked)
        return cls(box, picture_url(image))


@dataclass(frozen=True, eq=False)
class Raster:
    source: Source
    levels: np.ndarray | None = None  # the values that are black and white; without them, each read has its own

    @property
    def _bands(self) -> list[int]:
        names = self.source.bands
        if set(RGB) <= set(names):
            return [names.index(name) for name in RGB]
        return [0, 1, 2] if len(names) >= 3 else [0]

    def surveyed(self) -> Raster:
        """With one stretch for all its pictures, so that they meet without seams."""
        if self.source.dtype == "uint8":
            return self
        spots = islice(BaseImage(self.source, (0,), (1, 1), self.source.grid.window).spots(), 32)
        reads = (self.source.read(spot, self._bands) for spot in spots)
        samples = np.hstack([values[:, valid] for values, valid in reads])
        return replace(self, levels=_levels(samples) if samples.size else None)

    def read(self, window: Window) -> Image.Image:
        """As red, green, blue and alpha."""
        values, valid = self.source.read(window, self._bands)
        if values.dtype != np.uint8 and valid.any():
            low, high = _levels(values[:, valid]) if self.levels is None else self.levels
            values = np.clip((np.where(valid, values, low) - low) * (255 / np.maximum(high - low, 1e-30)), 0, 255)
        colours = np.broadcast_to((values if valid.any() else valid).astype(np.uint8, copy=False), (3, *valid.shape))
        return as_image(np.concatenate([colours, valid[None] * np.uint8(255)]))

    def drawn(self, target: Grid, budget: float) -> Image.Image | None:
        """On a grid in the same CRS. None if that takes reading more than so many pixels."""
        source, size = self.source, target.shape[::-1]
        if isinstance(source, Mosaic):
            source = source.part(source.grid.window_of(target))
            if len(source.members) * _OPENING > budget:
                return None
        if not any(one.clip(source.grid.window_of(target)).size for one in source.footprints()):
            return Image.new("RGBA", size)
        source = source.overview(1.01 * _span(source.grid, target))
        step = max(1, int(1.01 * _span(source.grid, target)))
        canvas_window = source.grid.window_of(target).scale(1 / step)
        parts = [one.clip(source.grid.window).clip(canvas_window.scale(step)) for one in source.footprints()]
        if sum(part.size for part in parts) > budget:
            return None
        canvas, own = Image.new("RGBA", canvas_window.shape[::-1]), replace(self, source=source)
        for piece in (piece for part in parts for piece in part.tiles(_PIECE)):
            place = piece.scale(1 / step).within(canvas_window)
            canvas.alpha_composite(own.read(piece).resize(place.shape[::-1], Image.Resampling.BOX), place.box[:2])
        to_canvas = ~source.grid.coarsened(step, step).part(canvas_window).transform @ target.transform
        if to_canvas.almost_equals(Affine.identity()) and canvas.size == size:
            return canvas
        return canvas.transform(size, Image.Transform.AFFINE, list(to_canvas)[:6], Image.Resampling.BILINEAR)


def crop_pictures(windows: Sequence[Window], parts: Sequence[Source]) -> list[Picture]:
    """Each of an image's `parts` can read its window."""

    def read(part: Source, window: Window) -> Image.Image:
        # Finding fill doubles the reading. It may show, unless it hides another file or upsets a stretch.
        plain = part.dtype == "uint8" and len(getattr(part, "members", ())) < 2
        return Raster(part.with_fill_as_data() if plain else part).read(window)

    if parts[0].access != "windows" and parts[0].grid.window.size <= SMALL:  # each would be decoded from the top
        image = read(parts[0], whole := Window.over(windows))
        return [Picture.of(window.box, image.crop(window.within(whole).box)) for window in windows]
    return [Picture.of(window.box, read(part, window)) for window, part in zip(windows, parts, strict=True)]


def _span(grid: Grid, target: Grid) -> float:
    """The pixels of a grid to one of the target's."""
    return float(min(pixel_units(~grid.transform @ target.transform)))


def _levels(samples: np.ndarray) -> np.ndarray:
    thinned = samples[:, :: 1 + samples.shape[1] // 50_000].astype(np.float32)
    return np.percentile(thinned, (1, 99), axis=1)[..., None, None]
