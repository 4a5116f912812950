"""What a run is asked for, and what it will need."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from boundreg_dask.errors import InputError
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.ingest import copied_bytes
from boundreg_dask.model.model import Model
from boundreg_dask.parallel.plan import Plan, make_plan
from boundreg_dask.pipeline.raster_export import MAX_SINGLE_FILE, OutputGrid
from boundreg_dask.pipeline.scene import Scene
from boundreg_dask.pipeline.scoring import tile_cost
from boundreg_dask.results.output_folder import PARTS, RASTERS

ALL = ("all",)
_OTHER_FILES = {
    "lines": "lines.gpkg",
    "regions": "regions.gpkg",
    "scores": "scores.zarr",
    "stages": "scores.zarr",
    "report": "report.html",
}


@dataclass(frozen=True)
class RunOptions:
    outputs: Sequence[str] = ALL
    tiles: bool = True
    tile_size: int | None = None
    bounds: Sequence[float] | None = None
    aoi: Any = None
    out_res: float | None = None
    blocks: bool | None = None
    threshold: float | None = None
    stretch: bool = True
    overwrite: bool = False
    crests: bool = False

    def for_model(self, model: Model) -> "RunOptions":
        """With the outputs checked. By default they are all that the model can give, less the single stages."""
        about = model.description
        lacking = ("radius", "mask") * (not about.radii) + ("regions",) * (about.region_threshold is None)
        offered = [name for name in (*RASTERS, *_OTHER_FILES) if name not in lacking]
        asked = self.outputs.split(",") if isinstance(self.outputs, str) else self.outputs
        names = set(offered) - {"stages"} if tuple(asked) == ALL else {name.strip() for name in asked} - {""}
        if not names or not names <= set(offered):
            raise InputError(
                f"--outputs names {', '.join(sorted(names)) or 'nothing'}. This model gives: {', '.join(offered)}."
            )
        return replace(self, outputs=tuple(sorted(names)))

    @property
    def rasters(self) -> list[str]:
        return [name for name in RASTERS if name in self.outputs]

    def as_blocks(self, out: OutputGrid) -> bool:
        return out.grid.window.size > MAX_SINGLE_FILE if self.blocks is None else self.blocks

    def file_names(self, out: OutputGrid) -> list[str]:
        suffixes = (".vrt", ".blocks") if self.as_blocks(out) else (".tif",)
        rasters = [name + suffix for name in self.rasters for suffix in suffixes]
        others = [_OTHER_FILES[name] for name in self.outputs if name in _OTHER_FILES]
        parts = PARTS if self.as_blocks(out) else {}
        return rasters + [part for name in others for part in parts.get(name, [name])]


def plan_scene(model: Model, scene: Scene, options: RunOptions, memory: float, threads: int) -> Plan:
    model = model.sized_for(scene.source.grid)
    try:
        return make_plan(scene.scored, tile_cost(model, scene), memory, threads, options.tiles, options.tile_size)
    except InputError as error:
        raise InputError(f"{scene.source.name}: {error}") from None


def occupied_pixels(scene: Scene, region: Window) -> int:
    """The input pixels of a region, not counting the gaps of a mosaic."""
    return min(region.size, sum(footprint.clip(region).size for footprint in scene.source.footprints()))


def disk_bytes(model: Model, scene: Scene, options: RunOptions) -> tuple[float, float]:
    """About what the results take, and what more is needed while they are made."""
    out, pixels = OutputGrid.of(scene, options.out_res), occupied_pixels(scene, scene.scored_input)
    base, written = pixels / math.prod(scene.scale), occupied_pixels(scene, scene.region) / math.prod(out.factor)
    scores = 0.2 * base * len(model.layers) * (1 + model.stage_count * ("stages" in options.outputs))
    rasters = written * (0.7 * ("score" in options.outputs) + 0.1 * ("ridges" in options.outputs))
    drafts = 0 if options.as_blocks(out) else 2.8 * written * (len(options.rasters) + 3 * ("radius" in options.outputs))
    return scores + rasters + 0.05 * base + 5e6, drafts + copied_bytes(
        scene.source, scene.needed(scene.source, model.halo)
    )


def core_seconds(model: Model, scene: Scene) -> float:
    """A rough estimate, from nanoseconds measured on one core of an AMD Zen 5."""
    pixels = occupied_pixels(scene, scene.scored_input)
    return (30 + model.scorer.nanoseconds / math.prod(scene.scale)) * pixels * 1e-9
