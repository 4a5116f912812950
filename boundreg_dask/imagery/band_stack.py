"""Images of the same ground as the bands of one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from boundreg_dask.errors import InputError
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.bands import choose_bands, colour_places, declared_names
from boundreg_dask.imagery.source import Source, check_size
from boundreg_dask.imagery.warping import outline_on, read_onto


@dataclass(frozen=True, kw_only=True, eq=False)
class BandStack(Source):
    members: tuple[Source, ...]
    origins: tuple[tuple[int, int], ...]  # for each band: its member, and its place there

    @property
    def access(self) -> Literal["windows", "strips", "stream"]:
        return "windows" if all(member.access == "windows" for member in self.members) else "strips"

    def read(self, window: Window, bands: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        colours = colour_places(self.bands)
        wanted = list(dict.fromkeys([*bands, *colours]))
        planes: dict[int, np.ndarray] = {}
        masks: dict[int, np.ndarray] = {}
        for index, member in enumerate(self.members):
            if own := [band for band in wanted if self.origins[band][0] == index]:
                values, valid = read_onto(member, self.grid, window, [self.origins[band][1] for band in own], True)
                planes |= zip(own, values, strict=True)
                masks |= dict.fromkeys(own, valid)
        # As within one file, an unsigned band alone at its nodata value is a shadow or a highlight.
        valid = np.any([masks[band] for band in colours], axis=0)
        for band in wanted:
            if not self.members[self.origins[band][0]].dtype.startswith("uint"):
                valid &= masks[band]
        return np.array([planes[band] for band in bands], self.dtype), valid

    def overview(self, factor: float) -> Source:
        members = tuple(one.overview(factor * one.grid.shape[1] / self.grid.shape[1]) for one in self.members)
        return replace(self, grid=_finest(members).grid, members=members)

    def with_fill_as_data(self) -> Source:
        return replace(self, members=tuple(member.with_fill_as_data() for member in self.members))

    def identity(self) -> str:
        return repr(([member.identity() for member in self.members], self.origins))

    def paths(self) -> list[str]:
        return [path for member in self.members for path in member.paths()]


def _finest(members: Sequence[Source]) -> Source:
    return max(members, key=lambda member: member.grid.window.size)


def _same_ground(one: Source, other: Source) -> bool:
    if not (one.grid.placed and other.grid.placed) or bool(one.grid.crs) != bool(other.grid.crs):
        return one.grid == other.grid
    return np.allclose(outline_on(one.grid, other.grid).bounds, one.grid.window.box, atol=0.5, rtol=0)


def make_stack(name: str, members: Sequence[Source], labels: Sequence[object], bidx: Sequence[int] | None) -> BandStack:
    """`labels` has one for each band of each member. Coarser members are interpolated to the finest."""
    finest = _finest(members)
    if not all(_same_ground(finest, member) for member in members):
        raise InputError(f"{name} holds bands ({', '.join(map(str, labels))}) of different ground. Keep one image.")
    origins = [(index, place) for index, member in enumerate(members) for place in range(len(member.bands))]
    places, bands, notes = choose_bands(name, declared_names(labels), bidx, None)
    dtype = str(np.result_type(*(members[origins[place][0]].dtype for place in places)))
    check_size(name, finest.grid.shape, len(bands), dtype)
    return BandStack(
        name=name,
        grid=finest.grid,
        dtype=dtype,
        bands=bands,
        mask_kind=", ".join(dict.fromkeys(filter(None, (member.mask_kind for member in members)))) or None,
        notes=notes,
        members=tuple(members),
        origins=tuple(origins[place] for place in places),
    )
