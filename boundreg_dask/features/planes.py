"""The set of planes that one model reads, of the image and of the last stage's score."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from boundreg_dask.features.context_planes import CONTEXT_PLANE_NAMES, CONTEXT_REACH, Context, context_planes
from boundreg_dask.features.filter_banks import FilterBank, channels
from boundreg_dask.features.fixed_planes import (
    BASIC_REACH,
    EDGE_NAMES,
    EDGE_REACH,
    basic_names,
    basic_planes,
    edge_planes,
)
from boundreg_dask.features.measures import MEASURES_REACH, colour_count, measure
from boundreg_dask.features.pb_planes import PB_NAMES, PB_REACH, PB_TEXTONS, pb_planes
from boundreg_dask.features.structure import STRUCTURE_REACH, structure
from boundreg_dask.features.textons import sound_textons

PlaneKind = Literal["basic", "edges", "pb", "learned"]


@dataclass(frozen=True, eq=False)
class Planes:
    bands: tuple[str, ...]
    kinds: tuple[PlaneKind, ...] = ("basic",)
    luv: bool = False
    banks: tuple[FilterBank, ...] = ()
    context_bank: FilterBank | None = None
    textons: np.ndarray | None = None  # of the kind `pb`, once they are learned

    def __post_init__(self) -> None:
        available = (3 if self.luv else 1) + len(self.bands) - colour_count(len(self.bands))
        if any(bank.channel >= available for bank in self.banks) or not self.names:
            raise ValueError("the filters do not match the bands")
        if self.context_bank and self.context_bank.reach > CONTEXT_REACH:
            raise ValueError("the context filters are too large")
        if self.textons is not None and (len(self.textons) != PB_TEXTONS or not sound_textons(self.textons)):
            raise ValueError("the textons do not match the filters")

    @property
    def reach(self) -> int:
        """In working pixels."""
        reaches = [BASIC_REACH, STRUCTURE_REACH, EDGE_REACH * ("edges" in self.kinds), PB_REACH * ("pb" in self.kinds)]
        return MEASURES_REACH + max(reaches + [bank.reach for bank in self.banks])

    @property
    def names(self) -> list[str]:
        names = basic_names(self.bands) * ("basic" in self.kinds) + EDGE_NAMES * ("edges" in self.kinds)
        names += PB_NAMES * ("pb" in self.kinds)
        return names + [f"filter_{number}" for number in range(sum(len(bank.mix) for bank in self.banks))]

    def count(self, with_context: bool) -> int:
        context = len(CONTEXT_PLANE_NAMES) * self._fixed_context + (
            len(self.context_bank.mix) if self.context_bank else 0
        )
        return len(self.names) + context * with_context

    @property
    def _fixed_context(self) -> bool:
        return self.kinds != ("learned",)

    def of_image(self, base: np.ndarray, valid: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """The planes and each pixel's orientation, from base-grid bytes. They leave off `reach` working pixels."""
        measures, margin = measure(base, valid), self.reach - MEASURES_REACH
        coherence, orientation = structure(measures, margin)
        planes = basic_planes(measures, coherence, margin) if "basic" in self.kinds else []
        planes += edge_planes(measures, margin) if "edges" in self.kinds else []
        planes += [] if self.textons is None else pb_planes(measures, self.textons, margin)
        if self.banks:
            sources = channels(measures, self.luv)
            planes += [plane for bank in self.banks for plane in bank.planes(sources[bank.channel], margin)]
        return planes, orientation

    def of_score(self, level: np.ndarray) -> Context:
        """From a score in 0..1. The results leave off CONTEXT_REACH pixels."""
        context = context_planes(level)
        learned = self.context_bank.planes(level, CONTEXT_REACH) if self.context_bank else []
        return context._replace(planes=context.planes * self._fixed_context + learned)
