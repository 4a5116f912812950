"""Each pair's two networks as graphs, cut to the ground where both are known."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import dask
import numpy as np
import rasterio.features
import shapely
from affine import Affine
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.evaluation.labelled_results import on_base_grid
from boundreg_dask.evaluation.networks.mask_lines import HALO, block_lines
from boundreg_dask.evaluation.noding import graph_from_lines
from boundreg_dask.evaluation.pairs import Pair
from boundreg_dask.evaluation.road_graph import RoadGraph
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window, crop
from boundreg_dask.imagery.source import Source
from boundreg_dask.labels.label_placing import place_labels
from boundreg_dask.labels.labels import UNLABELLED, Labels, VectorLabels
from boundreg_dask.parallel.workers import Workers, job
from boundreg_dask.results.results import Result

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


def read_networks(pairs: Sequence[Pair], scratch: UPath, workers: Workers) -> list[Any]:
    """Stand-ins for each pair's `Networks`, which stay on the workers. Pixels are read block by block."""
    for pair in pairs:
        if isinstance(pair.proposal, Result) and not pair.proposal.has_lines:
            raise InputError(f"{pair.proposal.folder} has no lines.gpkg. Run it again with lines in --outputs.")
    jobs = []
    for pair, truth in zip(
        pairs, place_labels([one.truth for one in pairs], "centerlines", scratch, workers), strict=True
    ):
        proposal = (
            pair.proposal
            if isinstance(pair.proposal, Result)
            else place_labels([pair.proposed()], "centerlines", scratch, workers)[0]
        )
        sides: tuple[Labels, Any] = truth.within(pair.area), proposal
        blocks = [
            job(
                _read_block,
                sides=[None if _is_lines(side) else side.part(block.grow(HALO)) for side in sides],
                raster=pair.raster,
                base=pair.base,
                block=block,
            )
            for block in _blocks(pair, sides)
        ]
        drawn = [side if _is_lines(side) else None for side in sides]
        ground = sides[0].area & Area(shapely.box(*pair.region.box))
        jobs.append(job(_joined, drawn=drawn, blocks=dask.delayed(list)(blocks), ground=ground, base=pair.base))
    return workers.keep(jobs, "reading networks")


def _is_lines(labels: Any) -> bool:
    """Lines are taken as drawn, which keeps their bridges. Road surfaces have to be thinned like masks."""
    if isinstance(labels, Result):
        return True
    return isinstance(labels, VectorLabels) and bool((shapely.get_dimensions(labels.geometries) == 1).all())


def _blocks(pair: Pair, sides: tuple[Labels, Any]) -> list[Window]:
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


def _joined(drawn: list[Any], blocks: list[list[np.ndarray]], ground: Area, base: Grid) -> Networks:
    """`drawn` has each side that is lines already."""
    *lines, unknown = (np.concatenate([np.empty(0, object), *(block[part] for block in blocks)]) for part in range(3))
    for index, side in enumerate(drawn):
        if side is not None:
            lines[index] = side.lines().on(base)[0] if isinstance(side, Result) else side.geometries
    known = ground.geometry - shapely.union_all(unknown) if len(unknown) else ground.geometry
    return Networks(lines[0], lines[1], known, base)
