"""Martin, Fowlkes and Malik's Pb: the probability of a boundary at each pixel and orientation."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, ClassVar, Self

import numpy as np

from boundreg_dask.filters.blocks import even_blocks
from boundreg_dask.filters.measures import MEASURES_REACH, coverage, measure
from boundreg_dask.filters.oriented_filters import ANGLES, ORIENTATIONS
from boundreg_dask.filters.smoothing import trim
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window, crop
from boundreg_dask.imagery.base.rescaling import BaseReader
from boundreg_dask.pb.classifiers import Classifier
from boundreg_dask.pb.cues import LONGEST_DIAGONAL, SHORTEST_DIAGONAL, Cues
from boundreg_dask.storage.score_store import MASKED, score_bytes

_LEAST_ZOOM = 0.7  # smaller discs hold so few pixels that their histograms differ by chance
_BLOCK = 528  # working pixels scored at once, which bounds the memory of the many planes
_FAN = 0.4  # radians to either side of a boundary's normal


@dataclass(frozen=True)
class Pb:
    """A `Scorer`, whose score is the greatest Pb over the orientations."""

    preset: ClassVar[str] = "pb"
    feature_name: ClassVar[str] = "features"
    feature_dtype: ClassVar[str] = "float32"
    radii: ClassVar[tuple[float, ...]] = ()
    stage_count: ClassVar[int] = 1
    has_interior: ClassVar[bool] = False

    cues: Cues
    classifier: Classifier
    on_photograph: bool = False

    def __post_init__(self) -> None:
        if self.classifier.feature_count != len(self.cues.recipe.names):
            raise ValueError("the classifier does not match the cues")

    @property
    def halo(self) -> int:
        return MEASURES_REACH + self.cues.reach

    def sized_for(self, grid: Grid) -> Self:
        return replace(self, cues=sized_cues(self.cues, grid), on_photograph=not _is_scene(grid))

    def score(self, image: BaseReader, core: Window, all_stages: bool = True) -> dict[str, np.ndarray]:
        scores = np.full(core.shape, MASKED, np.uint8)
        for block, base, valid, covered in _blocks(image, core, self.halo):
            best = score_bytes(reduce(np.maximum, self._oriented(image.extent, block, base, valid)))
            crop(scores, core, block)[...] = np.where(covered, best * (covered > 2), MASKED)
        return {"score": scores[None], "stages": scores[None, None]}

    def oriented(self, image: BaseReader, core: Window) -> np.ndarray:
        """Pb as (orientation, row, column), NaN where masked."""
        return _stacked(partial(self._oriented, image.extent), ORIENTATIONS, image, core, self.halo)

    def _oriented(self, extent: Window, block: Window, base: np.ndarray, valid: np.ndarray) -> Iterator[np.ndarray]:
        """In a scene, a boundary needs imagery on both sides: a mask's filling or a mirror has another texture."""
        around, recipe = block.grow(self.halo), self.cues.recipe
        real, inside = np.zeros(around.shape, bool), around.clip(extent.scale(0.5))
        crop(real, around, inside)[...] = crop(coverage(valid) > 2, around, inside)
        depth = min(recipe.texture_scale * recipe.diagonal, self.halo)
        for angle, features in zip(ANGLES, self.cues.features(measure(base, valid)), strict=True):
            plane = self.classifier.probability(features)
            normals = [angle + side + aside for side in (0, math.pi) for aside in (-_FAN, _FAN)]
            shifts = [(round(depth * math.cos(normal)), round(depth * math.sin(normal))) for normal in normals]
            seen = (crop(real, around, block.shift(*shift)) for shift in shifts)
            yield plane if self.on_photograph or real.all() else plane * reduce(np.logical_and, seen)

    @property
    def feature_axes(self) -> dict[str, Any]:
        return {"orientation": np.degrees(ANGLES).round(), "feature": self.cues.recipe.names}

    def features(self, image: BaseReader, core: Window) -> np.ndarray:
        def planes(_: Window, base: np.ndarray, valid: np.ndarray) -> Iterator[np.ndarray]:
            return (plane for features in self.cues.features(measure(base, valid)) for plane in features)

        return _stacked(planes, ORIENTATIONS * len(self.cues.recipe.names), image, core, self.halo)

    def memory(self, bands: int, extent: Window) -> tuple[float, float]:
        """A block holds every signal at every orientation, beside a few dozen planes of scratch."""
        pixels = math.prod(min(length, _BLOCK) + 2 * self.halo for length in extent.shape)
        return 112 + 16 * bands, 4 * pixels * (ORIENTATIONS * len(self.cues.windows) + 48)

    @property
    def nanoseconds(self) -> float:
        return 55 * len(self.cues.windows)

    def parts(self) -> dict[str, Any]:
        return self.cues.parts() | self.classifier.parts()

    @classmethod
    def from_parts(cls, parts: Mapping[str, Any]) -> Self:
        return cls(Cues.from_parts(parts), Classifier.from_parts(parts))

    def describe(self) -> dict[str, Any]:
        """Lengths are in working pixels."""
        cues, name = self.cues, self.classifier.name
        signals = {
            one.name: {"scale": round(one.scale, 2), "r": round(float(window), 2), "epsilon": float(f"{epsilon:.3g}")}
            for one, window, epsilon in zip(cues.recipe.signals, cues.windows, cues.epsilons, strict=True)
        }
        described = {"classifier": name, "textons": len(cues.textons), "signals": signals}
        if name == "logistic":
            weights = self.classifier.arrays["weights"].astype(float).round(3).tolist()
            described["coefficients"] = dict(zip([*cues.recipe.names, "offset"], weights, strict=True))
        return {"pb": described}


def sized_cues(cues: Cues, grid: Grid) -> Cues:
    """A photograph's scales follow its diagonal. An image with a pixel size, or a large one, keeps fixed lengths."""
    least = max(_LEAST_ZOOM * cues.recipe.diagonal, SHORTEST_DIAGONAL)
    return cues if _is_scene(grid) else cues.at_diagonal(round(max(math.hypot(*grid.shape), least)))


def _is_scene(grid: Grid) -> bool:
    return grid.placed or bool(grid.stated_metres) or math.hypot(*grid.shape) > LONGEST_DIAGONAL


def _blocks(image: BaseReader, core: Window, halo: int) -> Iterator[tuple[Window, np.ndarray, np.ndarray, np.ndarray]]:
    """Each block that is not all masked, its base pixels and their validity with the halo, and its coverage."""
    for block in even_blocks(core, _BLOCK):
        base, valid = image.mirrored(block.grow(halo).scale(2))
        if (covered := trim(coverage(valid), halo)).any():
            yield block, base, valid, covered


def _stacked(
    planes: Callable[..., Iterator[np.ndarray]], count: int, image: BaseReader, core: Window, halo: int
) -> np.ndarray:
    stack = np.full((count, *core.shape), np.nan, np.float32)
    for block, base, valid, covered in _blocks(image, core, halo):
        for target, plane in zip(crop(stack, core, block), planes(block, base, valid), strict=True):
            np.copyto(target, plane, where=covered > 2)
    return stack
