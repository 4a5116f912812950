"""Many adjacent files as one seamless image."""

from __future__ import annotations

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from boundreg_dask.errors import InputError
from boundreg_dask.geometry.grid import Grid, same_crs
from boundreg_dask.geometry.windows import Window, crop
from boundreg_dask.imagery.bands import RGB
from boundreg_dask.imagery.source import Source, check_size, some_names
from boundreg_dask.imagery.warping import outline_on, pixel_span, read_onto

_ALIKE = 1.15  # pixel sizes within this ratio of the mosaic's are as good as its own


@dataclass(frozen=True, kw_only=True, eq=False)
class Mosaic(Source):
    """Where members overlap, the last with valid pixels wins. One file is open at a time."""

    members: tuple[Source, ...]
    places: np.ndarray  # each member's window
    smooth: bool  # whether members on other grids are interpolated

    def read(self, window: Window, bands: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        values, valid = np.zeros((len(bands), *window.shape), self.dtype), np.zeros(window.shape, bool)
        for index in self._touching(window)[::-1]:
            member, shared = self.members[index], Window(*self.places[index].tolist()).clip(window)
            taken = crop(valid, window, shared)
            if taken.all():
                continue
            own_bands = [member.bands.index(self.bands[band]) for band in bands]
            found, found_valid = read_onto(member, self.grid, shared, own_bands, self.smooth)
            new = found_valid & ~taken
            np.copyto(crop(values, window, shared), found, where=new.all() or new)
            taken |= new
        return values, valid

    def read_valid(self, window: Window) -> np.ndarray:
        return self.read(window, [])[1]

    def _touching(self, window: Window) -> np.ndarray:
        top, left, bottom, right = self.places.T
        return np.flatnonzero(
            (top < window.bottom) & (bottom > window.top) & (left < window.right) & (right > window.left)
        )

    def part(self, window: Window) -> Mosaic:
        touching = self._touching(window)
        return replace(self, members=tuple(self.members[index] for index in touching), places=self.places[touching])

    def overview(self, factor: float) -> Source:
        spans = [round(pixel_span(self.grid, member.grid), 2) for member in self.members]
        members = tuple(member.overview(factor / span) for member, span in zip(self.members, spans, strict=True))
        shrunk = round(min(factor, *(pixel_span(self.grid, member.grid) for member in members)))
        if shrunk < 2:
            return self
        grid = self.grid.coarsened(shrunk, shrunk)
        return replace(self, grid=grid, members=members, places=_places(_outlines(members, grid)))

    def with_fill_as_data(self) -> Source:
        return replace(self, members=tuple(member.with_fill_as_data() for member in self.members))

    def footprints(self) -> list[Window]:
        return [Window(*place) for place in self.places.tolist()]

    def identity(self) -> str:
        return hashlib.sha256("".join(member.identity() for member in self.members).encode()).hexdigest()

    def paths(self) -> list[str]:
        return self.members[0].paths() + self.members[-1].paths()


def make_mosaic(name: str, members: Sequence[Source], smooth: bool = False) -> Mosaic:
    """The mosaic takes the grid that most of its pixels have. Finer files lie over coarser, and later over earlier."""
    for member in members:
        if not member.grid.placed:
            raise InputError(
                f"{member.name} has no position, so it cannot join a mosaic. Add a world file, or drop --mosaic."
            )
    reference = _reference_member(members)
    for member in members:
        _check_fits(member, reference)
    common = tuple(band for band in reference.bands if all(band in member.bands for member in members))
    members = sorted(members, key=lambda member: -_coarseness(member, reference))
    outlines = _outlines(members, reference.grid)
    places = _places(outlines)
    whole = Window.over(places.tolist())
    check_size(name, whole.shape, len(common), reference.dtype)
    return Mosaic(
        name=name,
        grid=reference.grid.part(whole),
        dtype=reference.dtype,
        bands=reference.bands if common == reference.bands else common,
        mask_kind=", ".join(filter(None, [reference.mask_kind, "gaps between files"])),
        notes=_notes(members, reference, outlines),
        members=tuple(members),
        places=places - [whole.top, whole.left] * 2,
        smooth=smooth,
    )


def _reference_member(members: Sequence[Source]) -> Source:
    """In the CRS that has the most pixels, the middling file of the pixel size that has the most."""
    pixels: Counter[str | None] = Counter()
    for member in members:
        crs = next((known for known in pixels if same_crs(known, member.grid.crs)), member.grid.crs)
        pixels[crs] += member.grid.window.size
    usual = pixels.most_common(1)[0][0]
    ranked = sorted(
        (member for member in members if same_crs(member.grid.crs, usual)),
        key=lambda member: abs(member.grid.transform.determinant),
    )
    totals = np.cumsum([member.grid.window.size for member in ranked])
    middle = ranked[np.searchsorted(totals, totals[-1] / 2)]
    alike = [member for member in ranked if not _coarseness(member, middle)]
    return alike[(len(alike) - 1) // 2]


def _coarseness(member: Source, reference: Source) -> int:
    """In steps that ignore the scale errors of projections."""
    return round(math.log(pixel_span(reference.grid, member.grid), _ALIKE**2))


def _check_fits(member: Source, reference: Source) -> None:
    colour = set(RGB) <= set(member.bands) & set(reference.bands)
    if bool(member.grid.crs) != bool(reference.grid.crs):
        what, remedy = "CRS", "Give each a CRS, or state one for all with --crs."
        own, usual = (one.grid.describe_crs() or "none" for one in (member, reference))
    elif member.dtype != reference.dtype:
        what, remedy = "data type", "Run each kind as a mosaic of its own, or make them alike with gdal_translate."
        own, usual = member.dtype, reference.dtype
    elif not colour and set(member.bands) != set(reference.bands):
        what, remedy = "bands", "Run each kind as a mosaic of its own."
        own, usual = (", ".join(one.bands) for one in (member, reference))
    elif not 0 < pixel_span(reference.grid, member.grid) < math.inf:
        what, remedy = "CRS", "The first lies beyond the range of the second's. Run each as a mosaic of its own."
        own, usual = (str(one.grid.describe_crs()) for one in (member, reference))
    else:
        return
    raise InputError(
        f"{member.name} and {reference.name} differ in {what} ({own}; {usual}), "
        f"so they cannot make one mosaic. {remedy}"
    )


def _notes(members: Sequence[Source], reference: Source, outlines: np.ndarray) -> tuple[str, ...]:
    notes = list(dict.fromkeys(note for member in (reference, *members) for note in member.notes))
    moved = [one for one in members if _coarseness(one, reference) or not same_crs(one.grid.crs, reference.grid.crs)]
    if moved:
        notes.append(f"resampled to the CRS and pixel size of {some_names([reference])}: {some_names(moved)}")
    lacking = [one for one in members if set(reference.bands) - set(one.bands)]
    if lacking:
        notes.append(f"only the bands that all its files have are read; these have fewer: {some_names(lacking)}")
    tree, hidden = shapely.STRtree(outlines), []
    for index, outline in enumerate(outlines):
        above = outlines[[other for other in tree.query(outline) if other > index]]
        if shapely.area(shapely.intersection(above, outline)).sum() > 0.99 * outline.area > 0:
            hidden += [members[index]] * ((outline - shapely.union_all(above)).area < 0.01 * outline.area)
    if hidden:
        notes.append(f"under finer or later files, and seen only where those are masked: {some_names(hidden)}")
    return tuple(notes)


def _outlines(members: Sequence[Source], grid: Grid) -> np.ndarray:
    return np.array([outline_on(grid, member.grid) for member in members])


def _places(outlines: np.ndarray) -> np.ndarray:
    """The pixels whose centres lie within each outline's bounds."""
    return np.ceil(shapely.bounds(outlines)[:, [1, 0, 3, 2]] - 0.5 - 1e-4).astype(np.int64)
