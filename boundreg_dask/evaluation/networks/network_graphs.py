"""Each pair's two networks as graphs, cut to the ground where both are known."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import rasterio.features
import shapely
from affine import Affine
from upath import UPath

from boundreg_dask.evaluation.labelled_results import on_base_grid
from boundreg_dask.evaluation.networks.mask_lines import HALO, block_lines
from boundreg_dask.evaluation.networks.network_pairs import Pair
from boundreg_dask.evaluation.noding import graph_from_lines
from boundreg_dask.evaluation.road_graph import RoadGraph
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window, crop
from boundreg_dask.imagery.source import Source
from boundreg_dask.labels.label_placing import place_labels
from boundreg_dask.labels.labels import UNLABELLED, Labels, VectorLabels
from boundreg_dask.parallel.workers import Workers, job

_BLOCK = 2048
_PINHOLE = 16  # pixels; a smaller hole in a mask would cut one network and miss the other


class Networks(NamedTuple):
    """Both sides' lines, and the ground to judge them on, in base pixels."""

    truth: np.ndarray
    proposal: np.ndarray
    ground: Any
    base: Grid

    def graphs(self, planar: bool = False) -> tuple[RoadGraph, RoadGraph]:
        """In ground metres. In `planar` ones, lines meet wherever they cross."""
        sides = [
            shapely.transform(Area(self.ground).cut(lines), self.base.to_ground)
            for lines in (self.truth, self.proposal)
        ]
        truth, proposal = (graph_from_lines(shapely.union_all(lines) if planar else lines) for lines in sides)
        return truth, proposal


def read_networks(pairs: Sequence[Pair], scratch: UPath, workers: Workers) -> list[Networks]:
    """Pixels are read block by block, so that only vectors of a large scene are ever held."""
    placed = place_labels([pair.truth for pair in pairs], "centerlines", scratch, workers)
    truths = [labels.within(pair.area) for labels, pair in zip(placed, pairs, strict=True)]
    proposed = [pair.truth._replace(labels=pair.proposal, aoi=Area(shapely.box(*pair.region.box))) for pair in pairs]
    sides = list(zip(truths, place_labels(proposed, "centerlines", scratch, workers), strict=True))
    blocks = [_blocks(pair, both) for pair, both in zip(pairs, sides, strict=True)]

    def jobs() -> Iterator[Any]:
        for pair, both, own in zip(pairs, sides, blocks, strict=True):
            for block in own:
                parts = [None if _is_lines(side) else side.part(block.grow(HALO)) for side in both]
                yield job(_read_block, sides=parts, raster=pair.raster, base=_base(pair), block=block)

    read = iter(workers.run(jobs(), sum(map(len, blocks)), "reading networks" if any(blocks) else None))
    return [
        _joined(pair, both, list(islice(read, len(own)))) for pair, both, own in zip(pairs, sides, blocks, strict=True)
    ]


def _base(pair: Pair) -> Grid:
    return pair.truth.grid.coarsened(*pair.truth.scale)


def _is_lines(labels: Labels) -> bool:
    """Lines are taken as drawn, which keeps their bridges. Road surfaces have to be thinned like masks."""
    return isinstance(labels, VectorLabels) and bool((shapely.get_dimensions(labels.geometries) == 1).all())


def _blocks(pair: Pair, sides: tuple[Labels, Labels]) -> list[Window]:
    if pair.raster is None and all(map(_is_lines, sides)):
        return []
    return sides[0].area.tiles(pair.region, _BLOCK)


def _read_block(sides: list[Labels | None], raster: Source | None, base: Grid, block: Window) -> list[np.ndarray]:
    """The lines of each side that has only pixels, and then the polygons of unknown ground."""
    known = np.ones(block.shape, bool) if raster is None else on_base_grid(raster, base, block, False)[1]
    around, lines = block.grow(HALO).clip(base.window), [np.empty(0, object)] * 2
    for index, side in enumerate(sides):
        if side is not None:
            truth = side.truth(around)
            known &= crop(truth, around, block) != UNLABELLED
            lines[index] = block_lines(truth, around, block)
    corner = Affine.translation(block.left, block.top)
    shapes = [] if known.all() else rasterio.features.shapes(known.view(np.uint8), ~known, transform=corner)
    unknown = np.array([shapely.geometry.shape(shape) for shape, _ in shapes], object)
    return [*lines, unknown[shapely.area(unknown) >= _PINHOLE]]


def _joined(pair: Pair, sides: tuple[Labels, Labels], blocks: list[list[np.ndarray]]) -> Networks:
    *lines, unknown = (np.concatenate([np.empty(0, object), *(block[part] for block in blocks)]) for part in range(3))
    for index, side in enumerate(sides):
        if isinstance(side, VectorLabels) and _is_lines(side):
            lines[index] = side.geometries
    ground = (sides[0].area & Area(shapely.box(*pair.region.box))).geometry
    if len(unknown):
        ground -= shapely.union_all(unknown)
    return Networks(lines[0], lines[1], ground, _base(pair))
