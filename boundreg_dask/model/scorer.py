"""What the rest of the package asks of a way of scoring pixels. `AutoContext` and `Pb` are the two ways."""

from typing import Any, ClassVar, Protocol

import numpy as np

from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.base.rescaling import BaseReader


class Scorer(Protocol):
    """A `core` is a window of the working grid. Results depend on the image alone, so any tiling gives the same."""

    preset: ClassVar[str]  # one that trains this kind
    feature_name: ClassVar[str]
    feature_dtype: ClassVar[str]

    @property
    def halo(self) -> int:
        """How many working pixels away the image can still change a score."""

    @property
    def radii(self) -> tuple[float, ...]:
        """In base pixels. There are none if the score has a single scale."""

    @property
    def stage_count(self) -> int: ...

    @property
    def has_interior(self) -> bool:
        """Whether it also tells which pixels lie in a region of interest."""

    def sized_for(self, grid: Grid) -> "Scorer":
        """For an image on this grid of its own, in a model that learned from photographs."""

    def score(self, image: BaseReader, core: Window, all_stages: bool = True) -> dict[str, np.ndarray]:
        """The bytes of `score` (radius, y, x), `stages` (stage, radius, y, x) and any `interior` (y, x).

        Without `all_stages`, the stages before the last may be left out.
        """

    @property
    def feature_axes(self) -> dict[str, Any]:
        """The labels along each axis of the features, before y and x."""

    def features(self, image: BaseReader, core: Window) -> np.ndarray:
        """What its trees or its classifier read of the image, with all of `feature_axes` as one axis."""

    def memory(self, bands: int, extent: Window) -> tuple[float, float]:
        """Bytes for each working pixel of a tile, and bytes beside those for any tile within `extent`."""

    @property
    def nanoseconds(self) -> float:
        """For each base pixel, roughly, on one core of an AMD Zen 5."""

    def parts(self) -> dict[str, Any]:
        """What the model file keeps of it: arrays, and values for JSON."""

    def describe(self) -> dict[str, Any]:
        """What `info` shows of it."""
