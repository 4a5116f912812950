"""Each labelled image on the model's grids, in zarr, so that every later pass is cheap and alike."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import zarr
from upath import UPath

from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.base.base_image import BaseImage
from boundreg_dask.imagery.base.rescaling import BaseReader
from boundreg_dask.labels.labels import UNLABELLED, Labels
from boundreg_dask.storage.score_store import MASKED
from boundreg_dask.storage.stores import add_raster, damage_reported, open_array, store_to_write

TILE, CHUNK = 768, 384  # working pixels; fixed, so that a model does not depend on the cluster that trained it
SURROUNDINGS = 96  # working pixels kept around what is labelled
_FOLD_CELL = 128


class Split(NamedTuple):
    """Square cells of the working grid, of which one in `period` is in fold 1."""

    cell: int
    period: int
    phase: int = 0


@dataclass(frozen=True)
class Example:
    """Windows are counted on the whole image's grids. The store covers `region` of the working grid."""

    name: str
    path: UPath
    base: Grid
    region: Window
    split: Split

    @property
    def base_region(self) -> Window:
        return self.region.scale(2)

    @property
    def image(self) -> BaseReader:
        def read(window: Window) -> tuple[np.ndarray, np.ndarray]:
            bands = self.read("image", window)
            return bands[:-1], bands[-1] > 0

        return BaseReader(read, self.base_region)

    def create(self, bands: int, people: int) -> None:
        group = zarr.create_group(store_to_write(self.path), overwrite=True)
        axes = dict(zip("yx", self.base_region.shape, strict=True))
        add_raster(group, "image", {"band": bands + 1} | axes, "uint8", 2 * CHUNK)  # the last band is the mask
        add_raster(group, "truth", {"person": people} | axes, "uint8", 2 * CHUNK, UNLABELLED)
        add_raster(group, "interior", axes, "uint8", 2 * CHUNK)

    def create_scores(self, regions: Mapping[str, Window]) -> None:
        group = zarr.open_group(store_to_write(self.path), mode="r+")
        for name, region in regions.items():
            add_raster(group, name, dict(zip("yx", region.shape, strict=True)), "uint8", CHUNK, MASKED)

    def read(self, name: str, window: Window, region: Window | None = None) -> np.ndarray:
        """`region` is what the array covers, if not the base region."""
        with damage_reported(str(self.path), "Delete the work folder and train again."):
            return open_array(self.path, name)[(..., *window.within(region or self.base_region).slices)]

    def write(self, name: str, window: Window, values: np.ndarray, region: Window | None = None) -> None:
        open_array(self.path, name)[(..., *window.within(region or self.base_region).slices)] = values

    def folds(self, window: Window, factor: float = 1) -> np.ndarray:
        """On a grid whose pixels span `factor` working pixels. A chequerboard puts even one straight road in both."""
        cell, period, phase = self.split
        rows, columns = (
            (((np.arange(*span) + 0.5) * factor - first) // cell).astype(np.int32)
            for span, first in zip(window.ranges, self.region, strict=False)
        )
        return (columns + phase) % period == ((period - 1 - 3 * rows) % period)[:, None]


def make_example(name: str, path: UPath, base: Grid, labels: Labels, period: int) -> Example | None:
    """The example covers what is labelled, and as much around it as a stage looks at."""
    labelled = labels.area.bounds(base.window).scale(0.5)
    if not labelled.size:
        return None
    cell = min(_FOLD_CELL, max(8, math.ceil(max(labelled.shape) / max(5, period))))
    return Example(name, path, base, labelled.grow(SURROUNDINGS).clip(base.window.scale(0.5)), Split(cell, period))


class PixelCounts(NamedTuple):
    """Counts of a tile's base pixels."""

    labelled: int
    interior: int
    lines: tuple[int, int]  # in each fold
    widths: list[int]  # of lines, by their width


class Tile(NamedTuple):
    example: Example
    window: Window
    contents: PixelCounts


def tiles_over(windows: Sequence[Window], factor: float, extent: Window) -> list[Window]:
    """The tiles of `extent`, a grid with pixels of `factor` working pixels, that touch any of the working windows."""
    touching = set()
    for window in windows:
        near = window.grow(1).scale(1 / factor).within(extent).scale(1 / TILE).scale(TILE).shift(*extent[:2])
        touching |= {tile for tile in near.clip(extent).tiles(TILE) if tile.scale(factor).clip(window).size}
    return sorted(touching)


def prepare_tile(example: Example, window: Window, image: BaseImage, labels: Labels) -> PixelCounts | None:
    """Store a tile's image and truth. Returns None if it is all masked."""
    block = window.scale(2)
    base, valid = BaseReader(image.read, image.extent).mirrored(block)
    if not valid.any():
        return None
    example.write("image", block, np.concatenate([base, valid[None]]))
    return store_truth(example, window, labels, valid)


def store_truth(
    example: Example, window: Window, labels: Labels, valid: np.ndarray | None = None, unknown: np.ndarray | None = None
) -> PixelCounts:
    """Of a tile whose image is stored. Its `unknown` base pixels count neither way, unless they are on a line."""
    block, inside = window.scale(2), window.scale(2).clip(labels.extent)
    valid = example.image.read(block)[1] if valid is None else valid
    # Lines stay where the image is masked: they still shape the target beside the mask.
    truths, interior = labels.truths(inside), labels.interior(inside)
    if unknown is not None:
        truths[(truths == 0) & unknown[inside.within(block).slices]] = UNLABELLED
    example.write("truth", inside, truths)
    if interior is not None:
        example.write("interior", inside, interior)
    known = (truths[0] != UNLABELLED) & valid[inside.within(block).slices]
    widths = truths.max(axis=0) * known
    aside = int(np.count_nonzero(widths * example.folds(inside, 0.5)))
    histogram = np.bincount(widths[widths > 0], minlength=UNLABELLED)
    within = 0 if interior is None else int(np.count_nonzero(interior & known))
    return PixelCounts(int(np.count_nonzero(known)), within, (int(histogram.sum()) - aside, aside), histogram.tolist())
