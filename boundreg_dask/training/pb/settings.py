"""The settings of the preset `pb`. `docs/pb.md` says what each means."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, get_args

from pydantic import Field, field_validator

from boundreg_dask.errors import InputError
from boundreg_dask.pb.classifiers import ClassifierName
from boundreg_dask.pb.cues import MAX_TEXTONS, CueKind, Form, Recipe
from boundreg_dask.training.common_settings import CommonSettings

PRESET = "pb"


class PbSettings(CommonSettings, Recipe):
    task: Literal["boundaries"] = "boundaries"
    textons: int = Field(default=64, ge=2, le=MAX_TEXTONS)
    classifier: ClassifierName = "quadratic"
    samples: int = Field(default=1_000_000, ge=10_000, le=50_000_000)
    label_reach: float = Field(default=2.0, ge=0.75, le=10)  # working pixels
    ridges: Literal["thin", "suppress"] = "suppress"
    region_share: float = Field(default=0.9, gt=0, le=1.15)

    # What preparing and validating ask of any settings.
    radii: ClassVar[tuple[float, ...]] = ()
    folds: ClassVar[bool] = False
    stages: ClassVar[int] = 1

    @field_validator("cues", "forms", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @field_validator("cues", "forms")
    @classmethod
    def _each_once(cls, value: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in (*get_args(CueKind), *get_args(Form)) if name in value)

    @property
    def recipe(self) -> Recipe:
        return Recipe(**self.model_dump(include=set(Recipe.model_fields)))


def make_pb_settings(task: str, changes: Mapping[str, Any], photographs: bool = False) -> PbSettings:
    """`photographs` is what the labels suggest; a change may overrule it."""
    if task != "boundaries":
        raise InputError("The preset pb finds boundaries. Train it with --task boundaries.")
    settings = PbSettings.checked({"photographs": photographs, **changes})
    # A photograph's pixel is two base pixels.
    halved = settings.photographs and "resolution" not in changes
    return settings.model_copy(update={"resolution": 0.5}) if halved else settings
