"""Samples of (pixel, orientation), drawn evenly over the labelled ground, as dask arrays that stay on the workers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask
import dask.array
import numpy as np

from boundreg_dask.filters.measures import MEASURES_REACH, Measures, coverage, measure
from boundreg_dask.filters.oriented_filters import ORIENTATIONS
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import crop
from boundreg_dask.labels.labels import UNLABELLED
from boundreg_dask.parallel.workers import Workers, job
from boundreg_dask.pb.cues import Cues
from boundreg_dask.pb.scorer import sized_cues
from boundreg_dask.training.data.examples import Tile
from boundreg_dask.training.pb.labels import label_margin, oriented_labels

_CHUNK = 250_000  # rows


class PbTile(NamedTuple):
    """A prepared tile, and its image's own grid if the scales are to follow a photograph's diagonal."""

    prepared: Tile
    photograph: Grid | None = None

    def sized(self, cues: Cues) -> Cues:
        return sized_cues(cues, self.photograph) if self.photograph else cues

    def measures(self, reach: int) -> Measures:
        return measure(
            *self.prepared.example.image.mirrored(self.prepared.window.grow(MEASURES_REACH + reach).scale(2))
        )


class Points(NamedTuple):
    """The pixels of a tile that are drawn for one orientation."""

    rows: np.ndarray
    columns: np.ndarray


Reader = Callable[[PbTile, Sequence[Points]], np.ndarray]  # gives a row of values for each point, in order


@dataclass(frozen=True)
class Sampler:
    tiles: Sequence[PbTile]
    samples: int
    label_reach: float
    seed: int
    workers: Workers

    def draw(
        self, read: Reader, label: str | None, most: int | None = None, most_tiles: int | None = None
    ) -> tuple[Any, Any]:
        """Rows of values and their labels, from what is not set aside."""
        count = min(self.samples, most or self.samples)
        tiles = [tile for tile in self.tiles if tile.prepared.contents.labelled and not _all_aside(tile.prepared)]
        tiles = tiles[:: math.ceil(len(tiles) / most_tiles)] if most_tiles else tiles
        share = count / sum(tile.prepared.contents.labelled for tile in tiles)
        shared = {"read": self.workers.share(read), "reach": self.label_reach}
        jobs = [
            job(_sample, tile=tile, count=share * tile.prepared.contents.labelled, seed=(self.seed, number), **shared)
            for number, tile in enumerate(tiles)
        ]
        parts = self.workers.keep(jobs, label)
        shapes = self.workers.run((job(np.shape, a=part) for part in parts), None)
        arrays = [
            dask.array.from_delayed(dask.delayed(part, pure=False), shape, np.float32)
            for part, shape in zip(parts, shapes, strict=True)
        ]
        table = self.workers.persist(dask.array.concatenate(arrays).rechunk((_CHUNK, -1)))
        return table[:, :-1], table[:, -1]


def some_rows(values: Any, labels: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """At most `count` rows from all over the samples, in memory."""
    stride = math.ceil(len(labels) / count)
    rows, marks = dask.compute(values[::stride], labels[::stride])
    return rows, marks > 0


def picked(planes: np.ndarray, points: Points) -> np.ndarray:
    return planes[:, points.rows, points.columns].T


def read_features(cues: Cues, tile: PbTile, points: Sequence[Points]) -> np.ndarray:
    sized = tile.sized(cues)
    return np.concatenate(list(map(picked, sized.features(tile.measures(sized.reach)), points)))


def _all_aside(tile: Tile) -> bool:
    return bool(tile.example.folds(tile.window).all())


def _sample(read: Reader, tile: PbTile, count: float, reach: float, seed: tuple[int, int]) -> np.ndarray:
    example, window, _ = tile.prepared
    around = window.grow(label_margin(reach)).clip(example.region)
    truths = example.read("truth", around.scale(2))
    labels = crop(oriented_labels((truths > 0) & (truths != UNLABELLED), reach), around, window)
    known = crop(truths[0] != UNLABELLED, around.scale(2), window.scale(2)) & example.image.read(window.scale(2))[1]
    pixels = np.flatnonzero((coverage(known) > 2) & ~example.folds(window))
    random, each = np.random.default_rng(seed), min(math.ceil(count / ORIENTATIONS), len(pixels))
    points = [Points(*np.divmod(random.choice(pixels, each, replace=False), window.shape[1])) for _ in labels]
    marks = np.concatenate([plane[own] for plane, own in zip(labels, points, strict=True)])
    return np.column_stack([read(tile, points), marks]).astype(np.float32)
