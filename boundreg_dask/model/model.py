"""A trained model: its scorer, and all that is needed to apply it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field

from boundreg_dask.autocontext.stages import Layer, make_layers
from boundreg_dask.crests.settings import LineSettings
from boundreg_dask.frozen import Frozen
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.imagery.base.radiometry import Normalisation, Radiometry
from boundreg_dask.model.scorer import Scorer
from boundreg_dask.tracer.settings import Tracer

MAX_MODEL_BANDS = 32
Radius = Annotated[float, Field(ge=1, le=60)]  # base pixels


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
    scorer: Scorer
    tracer: Tracer | None = None  # without one, the lines are the plain crests

    def __post_init__(self) -> None:
        about = self.description
        if isinstance(about.radiometry, Radiometry) and len(about.radiometry.scaling.low) != len(about.bands):
            raise ValueError("the scaling does not match the bands")
        if self.scorer.radii != about.radii or bool(about.radii) != bool(about.trained_radii):
            raise ValueError("the scorer does not match the radii")

    def sized_for(self, grid: Grid) -> Model:
        """The model for an image on this grid of its own."""
        return replace(self, scorer=self.scorer.sized_for(grid)) if self.description.photographs else self

    @cached_property
    def layers(self) -> list[Layer]:
        return make_layers(self.description.trained_radii, self.description.radii)

    @property
    def stage_count(self) -> int:
        return self.scorer.stage_count

    @property
    def halo(self) -> int:
        return self.scorer.halo
