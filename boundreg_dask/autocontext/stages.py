"""A stage of trees, and how the stages of a model read a tile."""

from dataclasses import dataclass
from typing import NamedTuple

from boundreg_dask.autocontext.context_planes import CONTEXT_REACH
from boundreg_dask.autocontext.planes import Planes
from boundreg_dask.filters.stencil import FeatureSet
from boundreg_dask.forest.tables import Forest

MAX_REACH, MAX_STAGES = 128, 8


class Layer(NamedTuple):
    """One radius of the score. Its chain of stages sees the image with pixels `factor` times as large."""

    radius: float
    chain: int
    factor: float


SINGLE_SCALE = Layer(0.0, 0, 1.0)


def make_layers(trained: tuple[float, ...], radii: tuple[float, ...]) -> list[Layer]:
    """A radius that was not trained is the nearest trained one, on the image rescaled (Sironi et al., 3.1)."""
    if not trained:
        return [SINGLE_SCALE]
    nearest = [min((abs(own - radius), chain) for chain, own in enumerate(trained))[1] for radius in radii]
    return [Layer(radius, chain, radius / trained[chain]) for radius, chain in zip(radii, nearest, strict=True)]


@dataclass(frozen=True)
class Stage:
    features: FeatureSet
    forest: Forest

    def __post_init__(self) -> None:
        if self.forest.features.max() >= len(self.features.table) or self.features.reach > MAX_REACH:
            raise ValueError("the trees do not match their features")

    def reads_within(self, planes: int) -> bool:
        return bool(self.features.table[:, 0].max() < planes)


@dataclass(frozen=True)
class Layout:
    """How every stage of a model reads a tile."""

    planes: Planes
    stencil_reach: int
    steered: bool
    plain: bool  # no feature combines two points
    gate: float
    logistic: bool
    sparse: bool = False

    @property
    def reach(self) -> int:
        """How far from a pixel its score reads the planes."""
        return self.stencil_reach + self.sparse

    @property
    def step(self) -> int:
        """How much further each stage looks than the one before, in working pixels."""
        return self.reach + CONTEXT_REACH
