"""The settings that every kind of model has, and the messages for wrong ones."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from boundreg_dask.errors import InputError


class CommonSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    photographs: bool = Field(
        default=False, description="Score at the image's own pixels; on for labels from several people"
    )
    resolution: float = Field(default=1.0, gt=0, description="Metres to a pixel of the base grid")
    normalise: bool = Field(
        default=False, description="Set each band against its mean and deviation nearby, and do not scale whole scenes"
    )
    spur: int = Field(default=12, ge=0, le=200, description="Dead ends shorter than this are pruned")
    speck: int = Field(default=40, ge=0, le=500, description="Whole pieces shorter than this are dropped")
    seed: int = Field(default=0, ge=0, lt=2**31, description="Seed of every random choice")
    origin: str = Field(default="the user's own labels", description="Where the training data came from")
    terms: str = Field(default="not stated", description="The terms of the training data")

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        if unknown := [name for name in values if name not in cls.model_fields]:
            raise InputError(
                f"There is no setting {unknown[0]} in this preset. Choose from: {', '.join(cls.model_fields)}."
            )
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(
                f"The setting {problem['loc'][0]} cannot be {problem['input']}. {problem['msg']}."
            ) from None
