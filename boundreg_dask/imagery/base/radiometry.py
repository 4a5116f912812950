"""How an image's values become bytes: by local normalisation, or by one scaling for the whole scene."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

_TAILS = 0.5, 99.5  # the percentiles that stand for a scene's black and white
_FLAT = 24  # of 255: a scene with less range than this has no contrast to restore
_MURKY = 0.55  # of the training imagery's median: a scene whose median is below this has its shadows lifted


class Levels(NamedTuple):
    """Per band, a low and a high value. Of a scene, `middle` is the median; of a scaling, see `curve`."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    middle: tuple[float, ...] = ()

    @classmethod
    def of(cls, *values: np.ndarray) -> Levels:
        return cls(*(tuple(map(float, part)) for part in values))

    def curve(self, band: int) -> np.ndarray | None:
        """For a scaling with a `middle`: the table that bends its bytes so that this value becomes mid-grey."""
        if not self.middle:
            return None
        gamma = math.log(0.5) / math.log((self.middle[band] - self.low[band]) / (self.high[band] - self.low[band]))
        return np.rint(255 * (np.arange(256) / 255) ** gamma).astype(np.uint8)


def measure_levels(samples: np.ndarray) -> Levels | None:
    """From (band, pixel) values. Many pixels at 0, or at the very top, are usually an undeclared collar."""
    if not samples.size:
        return None
    samples = np.ascontiguousarray(samples)
    collar = (samples == 0).all(axis=0) | (samples == samples.max()).all(axis=0)
    kept = samples.compress(~collar, axis=1) if 0.02 < collar.mean() < 0.99 else samples
    return Levels.of(*np.percentile(np.sort(kept), [*_TAILS, 50], axis=1))  # sorting first is the quicker way


class Normalisation(BaseModel):
    """Each band is set against its mean and deviation nearby, so it needs to know nothing of the training imagery."""

    model_config = ConfigDict(frozen=True)

    light_bands: int = Field(ge=0)  # so many bands at the start measure light, and not heights or the like


class Radiometry(BaseModel):
    """One scaling for a whole scene, so that it looks to a model like its training imagery."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    dtype: str
    scaling: Levels  # the training values that became bytes 0 and 255
    typical: Levels  # in bytes: the black, white and median of a middling training scene
    exposed: bool = False  # photographs are exposed one by one, so their darkness or haze is meant

    @model_validator(mode="after")
    def _consistent(self) -> Radiometry:
        counts = {len(part) for part in (*self.scaling[:2], *self.typical[:2])}
        if len(counts) > 1 or self.scaling.middle or (np.subtract(self.scaling.high, self.scaling.low) <= 0).any():
            raise ValueError("the scaling is not sound")
        return self

    def scaling_for(self, dtype: str, levels: Levels | None) -> tuple[Levels, str | None]:
        """The values that become bytes 0 and 255 in a scene, and what to tell the user if they are not the model's."""
        if levels is None or (self.exposed and dtype == self.dtype):
            return self.scaling, None
        scaling, change = self._linear(dtype, levels)
        black, white, median = _in_bytes(levels, scaling).mean(axis=1)
        usual = float(np.mean(self.typical.middle or [0]))
        if 2 < median < _MURKY * usual and white - black > _FLAT and usual < 250:
            gamma = max(math.log(usual / 255) / math.log(median / 255), 0.4)
            middle = np.array(scaling.low) + np.subtract(scaling.high, scaling.low) * 0.5 ** (1 / gamma)
            scaling = Levels.of(*np.array(scaling[:2]), middle)
            change = " and ".join(filter(None, [change, "its shadows are lifted, since most of it is dark"]))
        found = f"its {dtype} values run from {min(levels.low):.5g} to {max(levels.high):.5g}"
        return scaling, change and f"{found}; {change}"

    def _linear(self, dtype: str, levels: Levels) -> tuple[Levels, str | None]:
        if self._familiar(levels, self.scaling):
            return self.scaling, None
        plain = _full_range(dtype, levels)
        converted = plain, f"the model's are {self.dtype}, so 0 to {plain.high[0]:g} is scaled to its range"
        if self.dtype == "uint8" and self._familiar(levels, plain):
            return converted
        low, high = np.array(levels[:2])
        nominal = (self.scaling, None) if dtype == self.dtype else converted
        span = float(np.mean(np.subtract(nominal[0].high, nominal[0].low)))
        if np.mean(high - low) < _FLAT / 255 * min(span, 3 * high.mean()) or (high <= low).all():
            return nominal
        black, white = np.array(self.typical[:2])
        # No band is stretched far beyond the others: a scene may truly lack a colour.
        unit = (high - low) / np.maximum(white - black, 1)
        unit = np.maximum(unit, unit.mean() / 1.5)
        start = (low + high) / 2 - (black + white) / 2 * unit
        return Levels.of(
            start, start + 255 * unit
        ), "that is unlike the model's, so the whole scene is stretched to match"

    def _familiar(self, levels: Levels, scaling: Levels) -> bool:
        black, white = _in_bytes(levels, scaling).mean(axis=1)[:2]
        usual_black, usual_white = np.mean(self.typical[:2], axis=1)
        return bool(-20 <= black <= usual_black + 45 and 0.62 * usual_white <= white <= 280)


def _in_bytes(levels: Levels, scaling: Levels) -> np.ndarray:
    return (np.array(levels) - scaling.low) * 255 / np.subtract(scaling.high, scaling.low)


def _full_range(dtype: str, levels: Levels) -> Levels:
    """The range that such values were most likely recorded on: 0 to 1, or a whole number of bits."""
    top = max(levels.high)
    bits = 8 if dtype == "uint8" else max(8, math.ceil(math.log2(max(top, 1) + 1e-6)))
    white = 1.0 if top <= 1.5 and dtype.startswith("float") else 2.0**bits - 1
    return Levels((0.0,) * len(levels.low), (white,) * len(levels.low))


def learn_radiometry(dtype: str, scenes: Sequence[Levels], colours: int, exposed: bool) -> Radiometry:
    """Bytes stay as they are. Other types get one scaling, shared by the colour bands so that hues survive."""
    low, high, _ = np.array(scenes).swapaxes(0, 1)
    if dtype == "uint8":
        scaling = _full_range(dtype, scenes[0])
    else:
        black, white = np.percentile(low, 10, axis=0), np.percentile(high, 90, axis=0)
        black[:colours], white[:colours] = black[:colours].min(), white[:colours].max()
        span = np.where(white > black, white - black, np.maximum(np.abs(white), 1))
        scaling = Levels.of(black - 0.08 * span, black + 1.2 * span)
    typical = Levels.of(*_in_bytes(Levels.of(*np.median(scenes, axis=0)), scaling))
    return Radiometry(dtype=dtype, scaling=scaling, typical=typical, exposed=exposed)
