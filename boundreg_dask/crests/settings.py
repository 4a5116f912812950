"""The settings of plain crests."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from boundreg_dask.errors import InputError
from boundreg_dask.frozen import Frozen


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
