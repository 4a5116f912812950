"""An image with the grids that a model works on, and the part of it that is asked for."""

from __future__ import annotations

import logging
import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import shapely

from boundreg_dask.errors import InputError, redact
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.bands import match_bands
from boundreg_dask.imagery.base.base_image import BaseImage
from boundreg_dask.imagery.source import Source
from boundreg_dask.model.model import Model
from boundreg_dask.pipeline.part import WHOLE, Part
from boundreg_dask.vectors.geometries import Vectors, area_on, extent_text, missed

log = logging.getLogger(__name__)
COARSEST, FINEST = 3.1, 1 / 250  # pixel sizes that are accepted, over the model's own
_OVERVIEW_SAMPLES = 1.5  # an overview serves if it has this many pixels across a base pixel
_MARGIN = 8  # working pixels shown beyond a part


@dataclass(frozen=True, eq=False)
class Scene:
    source: Source
    grid: Grid  # the input's, always with a pixel size
    scale: tuple[float, float]  # input pixels to a base pixel, down and across
    bands: tuple[int, ...]
    area: Area  # in input pixels
    notes: tuple[str, ...]
    photograph: bool
    part: Part = WHOLE
    scored_area: Area = WHOLE.area  # in working pixels

    @property
    def base(self) -> Grid:
        return self.grid.coarsened(*self.scale)

    @property
    def working(self) -> Grid:
        return self.base.coarsened(2, 2)

    @property
    def region(self) -> Window:
        """The input pixels that the results cover."""
        return self.area.bounds(self.grid.window)

    @property
    def base_area(self) -> Area:
        return self.area.scaled(1 / self.scale[0], 1 / self.scale[1])

    @property
    def scored(self) -> Window:
        return self.scored_area.bounds(self.working.window)

    @property
    def scored_input(self) -> Window:
        return self.scored.scale(2 * self.scale[0], 2 * self.scale[1]).clip(self.grid.window)

    @property
    def footprints(self) -> list[Window]:
        """Working windows outside which nothing is valid."""
        return [one.scale(0.5 / self.scale[0], 0.5 / self.scale[1]).grow(2) for one in self.source.footprints()]

    @property
    def shown(self) -> Window:
        return shown_window(self.base_area, self.working)

    def needed(self, pixels: Source, halo: int) -> Window:
        """What a model with this halo reads of the source, or of an overview of it."""
        return pixels.grid.window_of(self.working.part(self.scored.grow(halo + 2)))

    def reduced(self) -> Source:
        """The source, or its coarsest overview that loses nothing on the base grid."""
        return self.source.overview(min(self.scale) / _OVERVIEW_SAMPLES)

    def base_image(self, pixels: Source) -> BaseImage:
        """`pixels` is the source, or an overview or a copy of it."""
        relative = ~self.grid.transform @ pixels.grid.transform
        step = self.scale[0] / round(relative.e, 9), self.scale[1] / round(relative.a, 9)
        doubled = self.photograph and step == (0.5, 0.5)
        return BaseImage(
            pixels, self.bands, step, self.base.window, doubled, self.scored.scale(2).clip(self.base.window)
        )


def shown_window(area: Area, working: Grid) -> Window:
    """The working pixels in the report of an area of the base grid."""
    return area.scaled(0.5, 0.5).grown(_MARGIN).bounds(working.window)


def place_scene(
    source: Source,
    resolution: float,
    bands: Sequence[str],
    photograph: bool,
    bounds: Sequence[float] | None = None,
    aoi: Vectors | None = None,
) -> Scene:
    """The scene for a model of this base resolution and these bands. Its region is empty if the part misses it."""
    if photograph and not source.grid.placed:  # a white sky or a black backdrop is part of the picture
        source = source.with_fill_as_data()
    grid, notes, own = source.grid, list(source.notes), resolution * (2 if photograph else 1)
    if not grid.stated_metres and not grid.placed:
        grid = replace(grid, stated_metres=(own, own))
        notes.append(f"it has no pixel size, so it is taken at the model's own {own:g} m; --res states another")
    elif not grid.stated_metres and not grid.crs:
        notes.append("it has no CRS, so its units are taken as metres; --crs or --res states otherwise")
    metres = grid.pixel_metres()
    _check_pixel_size(source.name, metres, own, grid)
    picked = match_bands(source.name, source.bands, bands)
    area = area_on(aoi, grid)
    if bounds is not None:
        west, south, east, north = bounds
        if not (west < east and south < north and all(map(math.isfinite, bounds))):
            raise InputError(f"--bounds {extent_text(bounds)} encloses nothing. Give west, south, east and north.")
        box = grid.geometry_to_pixels(shapely.box(*bounds))
        area &= Area(shapely.box(*Window.around(*box.bounds).box) if grid.transform.is_rectilinear else box)
    scale = _snapped(resolution / metres[0]), _snapped(resolution / metres[1])
    scene = Scene(source, grid, scale, picked, area, tuple(notes), photograph)
    return replace(scene, scored_area=scene.base_area.scaled(0.5, 0.5).grown(_MARGIN))


def scene_for(
    model: Model,
    source: Source,
    bounds: Sequence[float] | None = None,
    aoi: Vectors | None = None,
    outputs: Collection[str] = (),
) -> Scene:
    """Around a part, as much is scored as makes these outputs those of the whole image."""
    about = model.description
    scene = place_scene(source, about.resolution, about.bands, about.photographs, bounds, aoi)
    part = Part.of(scene.base_area, scene.base.window, about.lines, outputs)
    return replace(scene, part=part, scored_area=part.scored_area(about.lines))


def overlapping(scenes: Sequence[Scene], bounds: Sequence[float] | None, aoi: Vectors | None) -> list[Scene]:
    kept = [scene for scene in scenes if scene.region.size]
    if not kept:
        name, grid = scenes[0].source.name + " or the other images" * (len(scenes) > 1), scenes[0].grid
        if aoi is not None and (bounds is None or not area_on(aoi, grid).bounds(grid.window).size):
            raise aoi.missing(name, grid)
        raise missed("--bounds" + " within --aoi" * (aoi is not None), extent_text(bounds), name, grid)
    if len(kept) < len(scenes):
        log.warning("%d of %d images lie outside the area and are left out.", len(scenes) - len(kept), len(scenes))
    return kept


def tell(notes: Iterable[tuple[str, str]]) -> None:
    """Pass on (image, note) pairs, saying once what holds for many images."""
    pairs = list(notes)
    counts, first = Counter(note for _, note in pairs), {note: name for name, note in reversed(pairs)}
    for note, count in counts.items():
        log.warning("%s%s: %s.", redact(first[note]), f" and {count - 1} more" * (count > 1), note)


def _check_pixel_size(name: str, metres: tuple[float, float], resolution: float, grid: Grid) -> None:
    if not all(0 < size < math.inf for size in metres):
        raise InputError(
            f"{name} lies outside the range of its CRS. State the right one with --crs, or the pixel size with --res."
        )
    misread = "If that is not its true pixel size, state it with --res" + (
        "." if grid.crs else ", or its CRS with --crs."
    )
    if max(metres) > COARSEST * resolution:
        raise InputError(
            f"{name} has pixels of {max(metres):.4g} m, too coarse for a model that works at {resolution:g} m. "
            f"Use finer imagery, or train a model for it with --set resolution={float(f'{max(metres):.2g}'):g}. "
            f"{misread}"
        )
    if min(metres) < FINEST * resolution:
        raise InputError(
            f"{name} has pixels of {min(metres):.3g} m, too fine for a model that works at {resolution:g} m. {misread}"
        )


def _snapped(scale: float) -> float:
    """A projection's scale error is not worth the blur of resampling by 1.001."""
    for simple in (float(round(scale)), 0.5):
        if abs(scale - simple) < 0.015 * scale and simple <= 4:
            return simple
    return round(scale, 4)
