"""A trained model: its stages, and all that is needed to apply them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from boundreg_dask.autocontext.context_planes import CONTEXT_REACH
from boundreg_dask.autocontext.planes import Planes
from boundreg_dask.errors import InputError
from boundreg_dask.filters.stencil import FeatureSet
from boundreg_dask.forest.tables import Forest
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.imagery.base.radiometry import Normalisation, Radiometry
from boundreg_dask.pb.scorer import Pb
from boundreg_dask.tracer.path_features import FEATURE_COUNT

MAX_MODEL_BANDS, MAX_STAGES, MAX_REACH = 32, 8, 128
Radius = Annotated[float, Field(ge=1, le=60)]  # base pixels


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class LineSettings(Frozen):
    """How a score becomes lines. Lengths are in base pixels."""

    threshold: float = Field(gt=0, lt=1)
    spur: int = Field(ge=0, le=200)
    speck: int = Field(ge=0, le=500)
    ridges: Literal["thin", "suppress"] = "thin"

    def at(self, threshold: float | None) -> LineSettings:
        if threshold is not None and not 0 < threshold < 1:
            raise InputError(f"The threshold is {threshold}. Give a score between 0 and 1.")
        return self.model_copy(update={"threshold": threshold or self.threshold})


class TraceSettings(Frozen):
    """Where the tracer looks for paths, and its operating point."""

    seed_score: float = Field(gt=0, lt=1)  # crests down to this score carry seeds
    strong_score: float = Field(gt=0, lt=1)  # the plain crests' threshold in training
    confidence: float = Field(gt=0, lt=1)  # from here up, a path pays for itself
    end_cost: float = Field(ge=0, le=1000)  # of a dead end, in base pixels times log-odds

    def at(self, threshold: float) -> TraceSettings:
        """The operating point that answers to a threshold on the score, so that one option serves every output."""
        ratio = threshold * (1 - self.strong_score) / (self.strong_score * (1 - threshold))
        odds = self.confidence / (1 - self.confidence) * ratio**2
        return self.model_copy(update={"confidence": min(max(odds / (1 + odds), 1e-6), 1 - 1e-6)})


@dataclass(frozen=True)
class Tracer:
    settings: TraceSettings
    forest: Forest  # the log-odds that a path is a line

    def __post_init__(self) -> None:
        if self.forest.features.max() >= FEATURE_COUNT:
            raise ValueError("the path classifier reads a feature that does not exist")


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
