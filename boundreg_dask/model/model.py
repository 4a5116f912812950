"""A trained model: its stages, and all that is needed to apply them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from boundreg_dask.autocontext.context_planes import CONTEXT_REACH
from boundreg_dask.autocontext.planes import Planes
from boundreg_dask.autocontext.stages import Layout, Stage
from boundreg_dask.crests.settings import LineSettings
from boundreg_dask.frozen import Frozen
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.imagery.base.radiometry import Normalisation, Radiometry
from boundreg_dask.pb.scorer import Pb
from boundreg_dask.tracer.settings import Tracer

MAX_MODEL_BANDS, MAX_STAGES = 32, 8
Radius = Annotated[float, Field(ge=1, le=60)]  # base pixels


class Layer(NamedTuple):
    """One radius of the score. Its chain of stages sees the image with pixels `factor` times as large."""

    radius: float
    chain: int
    factor: float


def make_layers(trained: tuple[float, ...], radii: tuple[float, ...]) -> list[Layer]:
    """A radius that was not trained is the nearest trained one, on the image rescaled (Sironi et al., 3.1)."""
    if not trained:
        return [Layer(0.0, 0, 1.0)]
    nearest = [min((abs(own - radius), chain) for chain, own in enumerate(trained))[1] for radius in radii]
    return [Layer(radius, chain, radius / trained[chain]) for radius, chain in zip(radii, nearest, strict=True)]


class Description(Frozen):
    task: Literal["centerlines", "boundaries"]
    bands: tuple[str, ...] = Field(min_length=1, max_length=MAX_MODEL_BANDS)
    resolution: float = Field(gt=0)  # metres, of the base grid; the working grid has twice that
    photographs: bool  # an image with no pixel size is taken at the working grid's, and not the base grid's
    radiometry: Radiometry | Normalisation
    steered: bool
    gate: float = Field(ge=0, lt=1)
    sparse: bool = False  # the trees score a lattice of a quarter of the pixels
    logistic: bool  # the trees sum to log-odds, and not to the score itself
    trained_radii: tuple[Radius, ...]  # one for each chain; none in a single-scale model
    radii: tuple[Radius, ...] = Field(max_length=40)
    lines: LineSettings
    region_threshold: float | None = Field(gt=0, lt=1)  # the mean score of a border that keeps two regions apart
    origin: str
    terms: str
    training: dict[str, Any]  # a record for people, and the settings that adapting starts from

    @property
    def normalised(self) -> bool:
        return isinstance(self.radiometry, Normalisation)


@dataclass(frozen=True)
class Model:
    description: Description
    planes: Planes
    chains: tuple[tuple[Stage, ...], ...]
    combiners: tuple[Stage, ...] = ()  # the paper's Phi: one for each radius, reading every radius's score
    interior: Stage | None = None  # whether a pixel lies in a region of interest, from the last stage's planes
    tracer: Tracer | None = None  # without one, the lines are the plain crests
    pb: Pb | None = None  # scores in place of the chains, of which there are then none

    def __post_init__(self) -> None:
        about = self.description
        if isinstance(about.radiometry, Radiometry) and len(about.radiometry.scaling.low) != len(about.bands):
            raise ValueError("the scaling does not match the bands")
        if self.pb:
            if self.stages or about.radii:
                raise ValueError("Pb has no stages or radii")
            return
        if len(self.chains) != max(1, len(about.trained_radii)) or bool(about.radii) != bool(about.trained_radii):
            raise ValueError("the chains do not match the radii")
        if len({len(chain) for chain in self.chains}) > 1 or not 1 <= self.stage_count <= MAX_STAGES:
            raise ValueError("the number of stages is out of range")
        readable = [
            stage.reads_within(self.planes.count(index > 0))
            for chain in self.chains
            for index, stage in enumerate(chain)
        ]
        readable += [stage.reads_within(len(self.layers)) for stage in self.combiners]
        readable += [
            not self.interior
            or (self.interior.reads_within(self.planes.count(self.stage_count > 1)) and not about.radii)
        ]
        if not all(readable) or len(self.combiners) not in (0, len(about.radii)):
            raise ValueError("a feature reads a plane that does not exist")

    def sized_for(self, grid: Grid) -> Model:
        """The model for an image on this grid of its own. Only Pb on photographs depends on it."""
        if not (self.pb and self.description.photographs):
            return self
        return replace(self, pb=self.pb.sized_for(grid))

    @property
    def stage_count(self) -> int:
        return 1 if self.pb else len(self.chains[0])

    @property
    def stages(self) -> list[Stage]:
        """Every forest, in the order of the model file."""
        return [*(stage for chain in self.chains for stage in chain), *self.combiners, *filter(None, [self.interior])]

    @cached_property
    def layers(self) -> list[Layer]:
        return make_layers(self.description.trained_radii, self.description.radii)

    @cached_property
    def layout(self) -> Layout:
        about, features = self.description, [stage.features for stage in self.stages]
        reach, plain = max(one.reach for one in features), all(one.plain for one in features)
        return Layout(self.planes, reach, about.steered, plain, about.gate, about.logistic, about.sparse)

    @property
    def halo(self) -> int:
        """How many working pixels away the image can still change a score."""
        if self.pb:
            return self.pb.halo
        layout = self.layout
        chain = self.stage_count * layout.step - CONTEXT_REACH + self.planes.reach
        if not self.description.radii:
            return chain
        return (
            math.ceil((chain + 3) * max(layer.factor for layer in self.layers)) + 3 + layout.step * bool(self.combiners)
        )
