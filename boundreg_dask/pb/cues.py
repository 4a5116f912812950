"""The features of Martin, Fowlkes and Malik's Pb: each cue at three scales and twelve orientations."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from boundreg_dask.filters.centres import nearest_centre
from boundreg_dask.filters.measures import Measures
from boundreg_dask.filters.oriented_filters import ANGLES, oriented_energy, pair_reach
from boundreg_dask.filters.smoothing import trim
from boundreg_dask.filters.textons import sound_textons, texture_responses
from boundreg_dask.pb.half_discs import half_disc_gradient
from boundreg_dask.pb.localisation import SMALLEST_WINDOW, Parabola, fit_parabola

CueKind = Literal["energy", "texture", "brightness", "colour"]
Form = Literal["raw", "smoothed", "localised"]
SHORTEST_DIAGONAL, LONGEST_DIAGONAL, MAX_TEXTONS = 200, 1200, 256
_HALF_OCTAVES = (1, 2**0.5, 2)
_SHORT_NAMES = {"energy": "oe", "texture": "tg", "brightness": "bg", "colour": "cg"}
_BINS, _LEAK = 24, 0.6  # of the histograms of brightness and colour
_WIDEST_WINDOW = 3  # times its signal's scale
_TABLES = ("textons", "windows", "epsilons")


class Signal(NamedTuple):
    name: str
    kind: CueKind
    scale: float  # working pixels


class Recipe(BaseModel):
    """Which features there are. Scales are shares of `diagonal`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    cues: tuple[CueKind, ...] = Field(default=("energy", "texture"), min_length=1, max_length=4)
    forms: tuple[Form, ...] = Field(default=("smoothed", "localised"), min_length=1, max_length=3)
    roots: bool = True
    diagonal: float = Field(default=578.0, ge=SHORTEST_DIAGONAL, le=LONGEST_DIAGONAL)  # working pixels
    energy_scale: float = Field(default=0.007, ge=0.005, le=0.02)
    texture_scale: float = Field(default=0.015, ge=0.005, le=0.04)
    texton_scale: float = Field(default=0.005, ge=0.002, le=0.02)

    @property
    def signals(self) -> list[Signal]:
        finest = dict.fromkeys(("energy", "brightness"), self.energy_scale)
        return [
            Signal(f"{_SHORT_NAMES[kind]}{index}", kind, finest.get(kind, self.texture_scale) * self.diagonal * factor)
            for kind in self.cues
            for index, factor in enumerate(_HALF_OCTAVES)
        ]

    @property
    def names(self) -> list[str]:
        return [f"{signal.name}_{form}" for signal in self.signals for form in self.forms]

    @property
    def texton_reach(self) -> int:
        return pair_reach(self.texton_scale * self.diagonal)

    def responses(self, measures: Measures, margin: int) -> np.ndarray:
        return texture_responses(measures.brightness, self.texton_scale * self.diagonal, margin)

    def reach(self, windows: Sequence[float]) -> int:
        """In working pixels, with each signal fitted over a window of this radius."""
        return max(
            int(window) + (pair_reach(scale) if kind == "energy" else int(scale) + self.texton_reach)
            for (_, kind, scale), window in zip(self.signals, windows, strict=True)
        )

    def measure(self, measures: Measures, textons: np.ndarray, margins: Sequence[int]) -> list[Sequence[np.ndarray]]:
        """Each raw signal at each orientation, less that signal's margin."""
        reach = self.texton_reach
        maps: dict[str, list[np.ndarray]] = {}
        if "texture" in self.cues:
            maps["texture"] = [nearest_centre(self.responses(measures, reach), textons)]
        for kind in {"brightness", "colour"} & set(self.cues):
            maps[kind] = [_binned(trim(plane, reach)) for plane in _channels(measures, kind)]
        signals: list[Sequence[np.ndarray]] = []
        for (_, kind, scale), margin in zip(self.signals, margins, strict=True):
            if kind == "energy":
                energies = (oriented_energy(measures.brightness, scale, angle, margin) for angle in ANGLES)
                signals.append([np.sqrt(energy) if self.roots else energy for energy in energies])
            else:
                bins, leak = (len(textons), 0) if kind == "texture" else (_BINS, _LEAK)
                first, *others = (half_disc_gradient(one, bins, scale, margin - reach, leak) for one in maps[kind])
                signals.append(list(sum(others, first)))
        return signals


def _channels(measures: Measures, kind: str) -> list[np.ndarray]:
    """In 0..1. The opponent colours are stretched near grey, where most of them lie."""
    if kind == "brightness":
        return [measures.brightness]
    red, green, blue = measures.colours
    opponents = red - green, (red + green) * np.float32(0.5) - blue
    return [np.float32(0.5) + np.float32(0.65) * plane / (np.abs(plane) + np.float32(0.3)) for plane in opponents]


def _binned(plane: np.ndarray) -> np.ndarray:
    return np.clip(plane * np.float32(_BINS), 0, _BINS - 1).astype(np.uint8)


@dataclass(frozen=True, eq=False)
class Cues:
    """A recipe with all that is fitted: the textons, and for each signal equation 1's r and epsilon."""

    recipe: Recipe
    textons: np.ndarray
    windows: np.ndarray  # working pixels
    epsilons: np.ndarray
    zoom: float = 1.0  # pixels to one of those that the cues were fitted on

    def __post_init__(self) -> None:
        scales = np.array([signal.scale for signal in self.recipe.signals])
        if not sound_textons(self.textons):
            raise ValueError("the textons do not match the filters")
        if not ("texture" in self.recipe.cues) <= len(self.textons) <= MAX_TEXTONS:
            raise ValueError("the number of textons is out of range")
        if not self.windows.shape == self.epsilons.shape == scales.shape:
            raise ValueError("the localisation does not match the cues")
        sound = (self.windows >= SMALLEST_WINDOW) & (self.windows <= _WIDEST_WINDOW * scales + SMALLEST_WINDOW)
        if not (sound & (self.epsilons > 0) & np.isfinite(self.epsilons)).all():
            raise ValueError("the localisation is out of range")

    def parts(self) -> dict[str, Any]:
        return {
            "cues": self.recipe.model_dump(mode="json"),
            **{f"cues/{name}": getattr(self, name) for name in _TABLES},
        }

    @classmethod
    def from_parts(cls, parts: Mapping[str, Any]) -> Cues:
        return cls(Recipe.model_validate(parts["cues"]), *(parts[f"cues/{name}"] for name in _TABLES))

    def at_diagonal(self, diagonal: float) -> Cues:
        """The same features of an image that is so much larger or smaller."""
        factor, recipe = diagonal / self.recipe.diagonal, self.recipe.model_copy(update={"diagonal": diagonal})
        windows = np.maximum(self.windows * factor, SMALLEST_WINDOW)
        return Cues(recipe, self.textons, windows, self.epsilons, self.zoom * factor)

    @property
    def reach(self) -> int:
        return self.recipe.reach(self.windows.tolist())

    def features(self, measures: Measures) -> Iterator[np.ndarray]:
        """For each orientation in turn, (feature, row, column) less `reach` pixels a side."""
        reach, windows = self.reach, self.windows.tolist()
        signals = self.recipe.measure(measures, self.textons, [reach - int(window) for window in windows])
        for step, angle in enumerate(ANGLES):
            planes = []
            for signal, window, epsilon in zip(signals, windows, self.epsilons, strict=True):
                fit = fit_parabola(signal[step], window, angle, int(window))
                forms = {"raw": trim(signal[step], int(window)), "smoothed": fit.c}
                planes += [
                    forms[form] if form in forms else self._localised(fit, epsilon) for form in self.recipe.forms
                ]
            yield np.stack(planes)

    def _localised(self, fit: Parabola, epsilon: float) -> np.ndarray:
        # The derivatives are per pixel, so they shrink as the image grows.
        sharp = fit.localised(epsilon / self.zoom) * np.float32(self.zoom)
        return np.sqrt(sharp) if self.recipe.roots else sharp
