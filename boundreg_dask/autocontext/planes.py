"""The set of planes that one model reads, of the image and of the last stage's score."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from boundreg_dask.autocontext.context_planes import CONTEXT_PLANE_NAMES, CONTEXT_REACH, Context, context_planes
from boundreg_dask.autocontext.deep_bank import DEEP_NAMES, PER_COSINE, PER_LOG_ODDS, ZERO, DeepBank, Placing
from boundreg_dask.autocontext.filter_banks import FilterBank, channels
from boundreg_dask.autocontext.fixed_planes import (
    BASIC_REACH,
    EDGE_NAMES,
    EDGE_REACH,
    band_planes,
    basic_names,
    basic_planes,
    edge_planes,
)
from boundreg_dask.autocontext.pb_planes import PB_NAMES, PB_REACH, PB_TEXTONS, pb_planes
from boundreg_dask.filters.blocks import by_blocks
from boundreg_dask.filters.measures import MEASURES_REACH, colour_count, measure
from boundreg_dask.filters.smoothing import trim
from boundreg_dask.filters.structure import STRUCTURE_REACH, orientation_of, structure
from boundreg_dask.filters.textons import sound_textons

PlaneKind = Literal["basic", "bands", "edges", "pb", "learned"]
_HINT = ZERO - 4 * PER_LOG_ODDS  # a deep bank that gives lower odds of a line nearby sees no hint of one


class ImagePlanes(NamedTuple):
    planes: list[np.ndarray]
    orientation: np.ndarray
    hinted: np.ndarray | None = None  # where there may be a line, if the planes can tell


@dataclass(frozen=True, eq=False)
class Planes:
    bands: tuple[str, ...]
    kinds: tuple[PlaneKind, ...] = ("basic",)
    luv: bool = False
    banks: tuple[FilterBank, ...] = ()
    context_bank: FilterBank | None = None
    textons: np.ndarray | None = None  # of the kind `pb`, once they are learned
    deep: DeepBank | None = None

    def __post_init__(self) -> None:
        available = (3 if self.luv else 1) + len(self.bands) - colour_count(len(self.bands))
        if any(bank.channel >= available for bank in self.banks) or not self.names:
            raise ValueError("the filters do not match the bands")
        if self.deep and self.deep.bands != len(self.bands):
            raise ValueError("the deep filter bank does not match the bands")
        if self.context_bank and self.context_bank.reach > CONTEXT_REACH:
            raise ValueError("the context filters are too large")
        if self.textons is not None and (len(self.textons) != PB_TEXTONS or not sound_textons(self.textons)):
            raise ValueError("the textons do not match the filters")

    @property
    def reach(self) -> int:
        """In working pixels."""
        return max(self._shallow_reach, self.deep.reach if self.deep else 0)

    @property
    def _shallow_reach(self) -> int:
        reaches = [reach for kind, reach in (("edges", EDGE_REACH), ("pb", PB_REACH)) if kind in self.kinds]
        return MEASURES_REACH + max(BASIC_REACH, STRUCTURE_REACH, *reaches, *(bank.reach for bank in self.banks))

    @property
    def names(self) -> list[str]:
        fixed = {"basic": basic_names(self.bands), "edges": EDGE_NAMES, "pb": PB_NAMES}
        names = [name for kind, own in fixed.items() if kind in self.kinds for name in own]
        names += [f"filter_{number}" for number in range(sum(len(bank.mix) for bank in self.banks))]
        if "bands" in self.kinds:
            names += ["light", "red_less_green", "blue_less_green", *self.bands[3:]] if self.bands[2:] else self.bands
        return names + DEEP_NAMES if self.deep else names

    def count(self, with_context: bool) -> int:
        context = len(CONTEXT_PLANE_NAMES) * self._fixed_context + (
            len(self.context_bank.mix) if self.context_bank else 0
        )
        return len(self.names) + context * with_context

    @property
    def _fixed_context(self) -> bool:
        return self.kinds != ("learned",)

    def of_image(self, base: np.ndarray, valid: np.ndarray, place: Placing | None = None) -> ImagePlanes:
        """From base-grid bytes, whose `place` only a deep bank needs. The results leave off `reach` working pixels."""
        if not self.deep:
            planes, orientation = self._shallow(base, valid)
            return ImagePlanes(planes + self._bands(base, valid), orientation)
        assert place is not None
        _, near, cosine, sine = deep = self.deep.planes(base, valid, place, self.reach)
        planes = [] if self.kinds == ("bands",) else self._shallow(base, valid)[0]
        (orientation,) = by_blocks(_deep_orientation, cosine, sine)
        return ImagePlanes(planes + self._bands(base, valid) + deep, orientation, near > _HINT)

    def _bands(self, base: np.ndarray, valid: np.ndarray) -> list[np.ndarray]:
        return band_planes(base, valid, self.reach) if "bands" in self.kinds else []

    def _shallow(self, base: np.ndarray, valid: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        spare = 2 * (self.reach - self._shallow_reach)
        pixels = trim(base, spare), trim(valid, spare)
        *planes, orientation = by_blocks(self._shallow_block, *pixels, reach=self._shallow_reach, scale=2)
        return planes, orientation

    def _shallow_block(self, base: np.ndarray, valid: np.ndarray) -> list[np.ndarray]:
        measures, margin = measure(base, valid), self._shallow_reach - MEASURES_REACH
        coherence, orientation = structure(measures, margin)
        planes = basic_planes(measures, coherence, margin) if "basic" in self.kinds else []
        planes += edge_planes(measures, margin) if "edges" in self.kinds else []
        planes += [] if self.textons is None else pb_planes(measures, self.textons, margin)
        if self.banks:
            sources = channels(measures, self.luv)
            planes += [plane for bank in self.banks for plane in bank.planes(sources[bank.channel], margin)]
        return [*planes, orientation]

    def of_score(self, level: np.ndarray) -> Context:
        """From a score in 0..1. The results leave off CONTEXT_REACH pixels."""
        context = context_planes(level)
        learned = self.context_bank.planes(level, CONTEXT_REACH) if self.context_bank else []
        return context._replace(planes=context.planes * self._fixed_context + learned)


def _deep_orientation(*responses: np.ndarray) -> list[np.ndarray]:
    return [orientation_of(*((plane - np.float32(ZERO)) / np.float32(PER_COSINE) for plane in responses))]
