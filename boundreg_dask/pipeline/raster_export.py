"""`score.tif`, `ridges.tif`, `radius.tif` and `mask.tif`, made from the stored scores block by block."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import TaskRef
from upath import UPath

from boundreg_dask.crests.drawing import draw, draw_discs
from boundreg_dask.crests.settings import LineSettings
from boundreg_dask.crests.surface import BLOCK, Scores, score_window, surface_of
from boundreg_dask.errors import InputError
from boundreg_dask.filters.smoothing import to_bytes
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window, crop
from boundreg_dask.imagery.mosaic import Mosaic
from boundreg_dask.imagery.source import Source
from boundreg_dask.parallel.allocator import release_freed_memory
from boundreg_dask.parallel.graph import Graph, inline, together
from boundreg_dask.pipeline.scene import Scene
from boundreg_dask.pipeline.scene_scores import SceneScores
from boundreg_dask.pipeline.scoring import occupied
from boundreg_dask.pipeline.shard_files import needed_tables, save_tables, saved_tables
from boundreg_dask.storage.cog import Block, vrt_over, write_cogs
from boundreg_dask.storage.paths import write_whole

RIDGE_THRESHOLD = 0.8  # of the model's, so that users can still trade precision for recall
MAX_SINGLE_FILE = 4 * 10**9  # pixels; beyond this, one writer would hold up a cluster
_EDGE, _FINE = 256, 3  # input pixels: in a file's rim, and across a base pixel of fine imagery
FILE_BLOCKS = 4  # blocks along the side of one file under a VRT


@dataclass(frozen=True)
class OutputGrid:
    grid: Grid
    corner: tuple[int, int]  # in input pixels
    factor: tuple[float, float]  # input pixels to an output pixel
    scale: tuple[float, float]  # input pixels to a base pixel

    @classmethod
    def of(cls, scene: Scene, out_res: float | None) -> OutputGrid:
        region, factor = scene.region, (1.0, 1.0)
        if out_res is not None:
            height, width = scene.grid.pixel_metres()
            if not min(height, width, height * scene.scale[0]) * 0.98 <= out_res <= 100 * height * scene.scale[0]:
                raise InputError(
                    f"--out-res {out_res:g} is finer than the image and the model, "
                    "or over 100 times coarser than the model."
                )
            # In a CRS of metres or feet, 2 m should be 2 m of the map, whatever its small scale error.
            factor = _tidy(out_res / height), _tidy(out_res / width)
        return cls(scene.grid.part(region).coarsened(*factor), (region.top, region.left), factor, scene.scale)

    @property
    def step(self) -> tuple[float, float]:
        """Base pixels to an output pixel."""
        return self.factor[0] / self.scale[0], self.factor[1] / self.scale[1]

    @property
    def offset(self) -> tuple[float, float]:
        """The corner, in base pixels."""
        return self.corner[0] / self.scale[0], self.corner[1] / self.scale[1]

    @property
    def block(self) -> int:
        return 2 ** math.floor(math.log2(BLOCK / max(*self.step, 1)))

    def base_window(self, window: Window) -> Window:
        (top, left), (down, across) = self.offset, self.step
        return Window.around(
            left + window.left * across,
            top + window.top * down,
            left + window.right * across,
            top + window.bottom * down,
        )


def _tidy(factor: float) -> float:
    return float(round(factor)) if abs(factor - round(factor)) < 0.002 * factor else factor


@dataclass(frozen=True, eq=False)
class RasterExport:
    names: tuple[str, ...]
    out: OutputGrid
    settings: LineSettings
    base_extent: Window
    masked: bool
    record: dict[str, Any]
    folder: UPath

    @classmethod
    def of(
        cls, scene: Scene, out: OutputGrid, names: Sequence[str], settings: LineSettings, record: Any, folder: UPath
    ) -> RasterExport:
        area = scene.area.scaled(1 / out.factor[0], 1 / out.factor[1], *out.corner)
        masked = bool(scene.source.mask_kind) or area.near(out.grid.window).geometry is not None
        return cls(tuple(names), out, settings, scene.base.window, masked, record, folder)


class _Inputs(NamedTuple):
    """What one window of the rasters is made from."""

    window: Window
    scores: Scores
    area: Area  # in output pixels
    source: Source | None  # for its mask


def add_rasters(
    graph: Graph,
    scene: Scene,
    mask_source: Source,
    scores: SceneScores,
    export: RasterExport,
    as_blocks: bool,
    scratch: UPath | None,
    threads: int,
) -> TaskRef:
    """The last task. A single file has one writer, with so many threads.

    Other tasks leave its blocks in `scratch`; with none, it makes them itself.
    """
    out, shared = export.out, graph.share(export)
    per_input = 1 / out.factor[0], 1 / out.factor[1]
    area = scene.area.scaled(*per_input, *out.corner)
    side = out.block * (FILE_BLOCKS if as_blocks else 1)
    windows = occupied(scene, out.grid.window, side, per_input, area, out.corner)

    def inputs(window: Window) -> Any:
        source = mask_source.part(window.shift(*out.corner)) if mask_source.mask_kind and out.factor == (1, 1) else None
        source = graph.share(source) if source is mask_source else graph.argument(source)
        near = scores.near(score_window(out.base_window(window), export.settings))
        return inline(_Inputs, window, near, area.near(window), source)

    if as_blocks:
        files = (graph.add(_write_files, counted=True, export=shared, inputs=inputs(window)) for window in windows)
        return graph.add(_write_vrts, export=shared, windows=together(files))
    if scratch is None or len(windows) == 1:
        return graph.add(_write_whole, export=shared, inputs=together(map(inputs, windows)), threads=threads)
    saved = (
        graph.add(_save_block, counted=True, export=shared, inputs=inputs(window), folder=scratch) for window in windows
    )
    return graph.add(_write_saved, export=shared, saved=together(saved), windows=windows, threads=threads)


def _write(export: RasterExport, blocks: Iterable[Block | None], threads: int) -> None:
    paths = {name: export.folder / f"{name}.tif" for name in export.names}
    write_cogs(paths, export.out.grid, export.masked, export.record, filter(None, blocks), threads)


def _write_whole(export: RasterExport, inputs: list[_Inputs], threads: int) -> None:
    if len(inputs) > FILE_BLOCKS**2:  # in a folder of small images, the next would only take it back
        release_freed_memory()
    _write(export, (_block(export, one) for one in inputs), threads)


def _save_block(export: RasterExport, inputs: _Inputs, folder: UPath) -> UPath | None:
    path = folder / f"{inputs.window.name}.npz"
    if saved_tables(path) is None:
        if (block := _block(export, inputs)) is None:
            return None
        layers = {name: block.layers[name] for name in export.names}
        save_tables(path, {"layers": layers, "mask": {"bits": np.packbits(block.valid)}})
    return path


def _write_saved(export: RasterExport, saved: list[UPath | None], windows: list[Window], threads: int) -> None:
    def block(path: UPath, window: Window) -> Block:
        tables = needed_tables(path)
        valid = np.unpackbits(tables["mask"]["bits"], count=window.size).reshape(window.shape).view(bool)
        return Block(window, tables["layers"], valid)

    _write(export, (block(path, window) for path, window in zip(saved, windows, strict=True) if path), threads)


def _file_name(name: str, window: Window) -> str:
    return f"{name}.blocks/{window.name}.tif"


def _write_files(export: RasterExport, inputs: _Inputs) -> Window | None:
    """Write one window's COGs, unless they are there already. Returns the window, or None if it is all masked."""
    window = inputs.window
    paths = {name: export.folder / _file_name(name, window) for name in export.names}
    if all(path.exists() for path in paths.values()):
        return window
    blocks = filter(None, (_block(export, inputs._replace(window=part)) for part in window.tiles(export.out.block)))
    if (first := next(blocks, None)) is None:
        return None
    shifted = (block._replace(window=block.window.within(window)) for block in chain([first], blocks))
    write_cogs(paths, export.out.grid.part(window), export.masked, export.record, shifted, threads=1)
    return window


def _write_vrts(export: RasterExport, windows: list[Window | None]) -> None:
    for name in export.names:
        files = [(_file_name(name, window), window) for window in windows if window]
        write_whole(export.folder / f"{name}.vrt", vrt_over(name, export.out.grid, files, export.masked, export.record))


def _input_mask(source: Source, window: Window, out: OutputGrid, all_scored: bool) -> np.ndarray:
    """Finding undeclared fill means decoding the image again, so that is spared where the scores show none.

    Fill too thin to show in them lies at a file's edge, or is a marker in signed values. In fine imagery it is left.
    """
    if all_scored and min(out.scale) >= _FINE:
        return source.with_fill_as_data().read_valid(window)
    plain = source.dtype.startswith("uint") and source.access == "windows" and not isinstance(source, Mosaic)
    if not (all_scored and plain):
        return source.read_valid(window)
    valid, whole = source.with_fill_as_data().read_valid(window), source.grid.window
    for rim, edge in zip(_rims(whole, _EDGE), _rims(whole, 1), strict=True):
        # That fill spreads from the outermost line, which takes half as long to decode as the rim.
        if (part := rim.clip(window)).size and not source.read_valid(edge.clip(part.grow(_EDGE))).all():
            crop(valid, window, part)[...] = source.read_valid(part)
    return valid


def _rims(whole: Window, width: int) -> list[Window]:
    top, left, bottom, right = whole.grow(-width)
    return [
        whole._replace(bottom=top),
        whole._replace(right=left),
        whole._replace(top=bottom),
        whole._replace(left=right),
    ]


def _block(export: RasterExport, inputs: _Inputs) -> Block | None:
    (window, scores, area, source), out, settings = inputs, export.out, export.settings
    surface = surface_of(scores, out.base_window(window), settings)
    if surface.empty:
        return None
    step, offset = (out.step[0] / 2, out.step[1] / 2), (out.offset[0] / 2, out.offset[1] / 2)
    valid = area.mask(window)
    if source is not None:
        valid &= _input_mask(source, window.shift(*out.corner), out, bool(surface.scored.all()))
    elif export.masked:
        valid &= surface.resampled(surface.scored, window, step, offset) >= 0.5
    layers = {"score": to_bytes(surface.resampled(surface.blurred, window, step, offset), 0, 1)}
    if not valid.all():
        layers["score"] *= valid
    within = export.base_extent, Area()

    def placed(points: np.ndarray) -> np.ndarray:
        return (points + surface.window[:2] + 0.5 - out.offset) / out.step - window[:2]

    if {"ridges", "radius"} & set(export.names):
        if settings.ridges == "suppress":
            chains = surface.maxima(*within)
            points = chains.pixels
        else:
            chains, points, _, _ = surface.curves(RIDGE_THRESHOLD * settings.threshold, *within)
        layers["ridges"] = layers["score"] * draw(placed(points), chains.starts, window.shape).view(np.uint8)
    if "radius" in export.names:
        in_input_pixels = surface.resampled(surface.radius_plane, window, step, offset) * np.float32(np.mean(out.scale))
        layers["radius"] = in_input_pixels * (layers["ridges"] > 0)
    if "mask" in export.names:
        curves = surface.curves(settings.threshold, *within)
        discs = draw_discs(placed(curves.points), surface.radii_along(curves.chains)[:, None] / out.step, window.shape)
        layers["mask"] = (discs & valid) * np.uint8(255)
    return Block(window, layers, valid)
