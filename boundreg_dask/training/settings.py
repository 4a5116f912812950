"""The settings of training, and the presets that they start from."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from boundreg_dask.autocontext.planes import PlaneKind
from boundreg_dask.autocontext.stages import MAX_STAGES
from boundreg_dask.errors import InputError
from boundreg_dask.filters.stencil import STENCILS
from boundreg_dask.forest.tables import MAX_DEPTH
from boundreg_dask.model.model import Radius
from boundreg_dask.training.common_settings import CommonSettings

FEWEST_SAMPLES, MOST_SAMPLES = 40_000, 400_000  # where the labels decide


class Settings(CommonSettings):
    """Lengths other than `resolution` are in base pixels, so that they scale with it."""

    task: Literal["centerlines", "boundaries"] = "centerlines"
    normalise: bool = Field(True, description=CommonSettings.model_fields["normalise"].description)
    planes: tuple[PlaneKind, ...] = Field(
        ("basic",), min_length=1, description="Any of `basic`, `bands`, `edges`, `pb` and `learned`"
    )
    filters: int = Field(
        121, ge=6, le=400, description="Learned filters on the image, shared out among channels and scales"
    )
    context_filters: int = Field(
        36, ge=2, le=121, description="Filters learned on the target, for the last stage's score"
    )
    luv: bool = Field(False, description="Learn filters on L, u and v where there is colour, and not on grey")
    filter_scales: tuple[Annotated[int, Field(ge=1, le=4)], ...] = Field(
        (1,), min_length=1, description="Pixels between the taps of learned filters"
    )
    steered: bool = Field(True, description="Turn the stencil with the line, and do not fix it to the axes")
    points: int = Field(41, description="Points in the stencil: 25, 41, or 529 for every offset within 13 pixels")
    probes: int = Field(
        250, ge=10, le=10_000, description="The most (plane, point) features that one round of trees draws"
    )
    pairs: int = Field(1500, ge=0, le=10_000, description="Summaries of several points, drawn beside the plain probes")
    keep: int = Field(240, ge=0, description="Features kept after a quick trial fit; 0 for all")
    refresh: int = Field(0, ge=0, description="Draw fresh features after so many trees; 0 for never")
    stages: int = Field(3, ge=1, le=MAX_STAGES, description="Regressors in the auto-context chain: the paper's N + 1")
    trees: int = Field(200, ge=1, le=5000, description="Trees in each stage")
    depth: int = Field(5, ge=1, le=MAX_DEPTH, description="Depth of each tree")
    learning_rate: float = Field(0.2, gt=0, le=1, description="Share of each tree's fit that is kept")
    l2: float = Field(30.0, ge=0, description="L2 penalty on leaves")
    feature_share: float = Field(0.17, gt=0, le=1, description="Share of the kept features that each tree may use")
    loss: Literal["l2", "l1", "exponential", "logistic"] = Field(
        "l2", description="`l2` or `l1` on the distance target; `exponential` or `logistic` on binary labels"
    )
    samples: int | None = Field(
        None,
        ge=1000,
        le=50_000_000,
        description="Pixels drawn afresh for each stage, half near lines; by default 40,000 to 400,000, by the labels",
    )
    busy: float = Field(
        1.0, ge=0, le=3, description="How far tiles with many lines give more samples; 0 for not at all"
    )
    copies: int | None = Field(
        None, ge=0, le=32, description="Jittered copies of each image; by default 1 to 7, more for fewer labels"
    )
    dark_asphalt: float = Field(
        0.0, ge=0, le=1, description="Share of those copies in which all that is grey is darkened"
    )
    folds: bool = Field(True, description="Make context out of fold; without, an eighth of the labels is held out")
    sharpness: float = Field(2.0, gt=0, le=20, description="The target's a, in equation 1 of Sironi et al.")
    target_reach: float = Field(10.0, ge=2, le=100, description="The target's dM")
    people: Literal["mean", "merged"] = Field(
        "mean", description="Take the `mean` of people's targets, or the target of their `merged` labels"
    )
    gate: float = Field(0.03, ge=0, lt=1, description="Later stages skip pixels whose line response is below this")
    sparse: bool | None = Field(
        None, description="Score a quarter of the pixels and interpolate; by default where the target is wide enough"
    )
    radii: tuple[Radius, ...] = Field((), max_length=8, description="Radii to train at, for a model that gives widths")
    radius_range: tuple[Radius, Radius] | None = Field(
        None, description="Least and greatest radius to score; by default those of the labels"
    )
    combine: bool = Field(True, description="End a multiscale model with the paper's regressor over all radii")
    ridges: Literal["thin", "suppress"] = Field(
        "thin", description="Make `ridges.tif` by thinning, or by non-maximum suppression"
    )
    region_share: float = Field(
        1.1, gt=0, le=1.15, description="A border keeps regions apart from this share of the threshold"
    )

    @field_validator("planes", "filter_scales", "radii", "radius_range", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value

    @field_validator("planes", "filter_scales", "radii")
    @classmethod
    def _each_once_in_order(cls, value: Any) -> Any:
        return tuple(sorted(set(value)))

    @field_validator("radius_range")
    @classmethod
    def _in_order(cls, value: Any) -> Any:
        return value and tuple(sorted(value))

    @field_validator("points")
    @classmethod
    def _known_stencil(cls, points: int) -> int:
        if points not in STENCILS:
            raise ValueError(f"it must be one of {', '.join(map(str, STENCILS))}")
        return points

    @property
    def on_lattice(self) -> bool:
        smooth = self.target_reach >= 10 and not (self.photographs or self.classifies)
        return smooth if self.sparse is None else self.sparse

    @property
    def classifies(self) -> bool:
        return self.loss in ("exponential", "logistic")


_ACCURATE = {
    "stages": 4,
    "trees": 400,
    "depth": 7,
    "learning_rate": 0.06,
    "l2": 100,
    "samples": 1_000_000,
    "pairs": 2400,
    "keep": 600,
    "feature_share": 0.18,
}
_PAPER = {
    "samples": 400_000,
    "normalise": False,
    "planes": "learned",
    "luv": True,
    "steered": False,
    "points": 529,
    "probes": 400,
    "refresh": 25,
    "pairs": 0,
    "keep": 0,
    "gate": 0,
    "busy": 0,
    "sparse": False,
    "copies": 0,
    "folds": False,
    "trees": 250,
    "depth": 7,
    "learning_rate": 0.1,
    "feature_share": 0.25,
    "sharpness": 6,
    "target_reach": 21,
    "people": "merged",
    "ridges": "suppress",
}
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "accurate": _ACCURATE,
    "paper": _PAPER,
}
_MORE_FEATURES = {"keep": 360, "feature_share": 0.35}
_BOUNDARIES = _MORE_FEATURES | {"normalise": False, "planes": "basic,edges", "busy": 0, "target_reach": 8}
_BOUNDARIES |= {"learning_rate": 0.15}
_WIDTHS = _MORE_FEATURES | {"normalise": False}  # a wide road is much of the ground that it is set against
# A photograph's pixel is two base pixels.
_PHOTOGRAPHS = {
    "normalise": False,
    "resolution": 0.5,
    "filter_scales": (1, 3),
    "samples": 600_000,
    "trees": 300,
    "depth": 6,
    "learning_rate": 0.07,
    "feature_share": 0.3,
    "copies": 0,
    "gate": 0.02,
    "sharpness": 1,
    "target_reach": 10,
    "ridges": "suppress",
}
_PAPER_PHOTOGRAPHS = {"samples": 1_000_000, "stages": 4, "target_reach": 20}


def make_settings(task: str, preset: str, changes: Mapping[str, Any], photographs: bool = False) -> Settings:
    """`photographs` is what the labels suggest; a change may overrule it."""
    asked = Settings.checked(
        {"photographs": changes.get("photographs", photographs), "radii": changes.get("radii", ())}
    )
    photographs = asked.photographs
    values = {"task": task, "photographs": photographs} | (_BOUNDARIES if task == "boundaries" else {})
    values |= _WIDTHS if asked.radii else {}
    values |= (_PHOTOGRAPHS if photographs else {}) | PRESETS[preset]
    settings = Settings.checked(
        values | (_PAPER_PHOTOGRAPHS if photographs and preset == "paper" else {}) | dict(changes)
    )
    if settings.radii and settings.task == "boundaries":
        raise InputError("Boundaries have no width, so --radii does not go with --task boundaries.")
    return settings
