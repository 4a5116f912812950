"""Martin, Fowlkes and Malik's Pb: the probability of a boundary at each pixel and orientation."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from boundreg_dask.filters.measures import MEASURES_REACH, measure
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.pb.classifiers import Classifier
from boundreg_dask.pb.cues import LONGEST_DIAGONAL, SHORTEST_DIAGONAL, Cues

_LEAST_ZOOM = 0.7  # smaller discs hold so few pixels that their histograms differ by chance


@dataclass(frozen=True)
class Pb:
    cues: Cues
    classifier: Classifier
    on_photograph: bool = False

    def __post_init__(self) -> None:
        if self.classifier.feature_count != len(self.cues.recipe.names):
            raise ValueError("the classifier does not match the cues")

    @property
    def halo(self) -> int:
        return MEASURES_REACH + self.cues.reach

    def sized_for(self, grid: Grid) -> "Pb":
        """For an image on this grid of its own, if the model learned from photographs."""
        return replace(self, cues=sized_cues(self.cues, grid), on_photograph=not _is_scene(grid))

    def oriented(self, base: np.ndarray, valid: np.ndarray) -> Iterator[np.ndarray]:
        """Pb at each orientation in turn, from base-grid bytes. It leaves off `halo` working pixels a side."""
        return map(self.classifier.probability, self.cues.features(measure(base, valid)))


def sized_cues(cues: Cues, grid: Grid) -> Cues:
    """A photograph's scales follow its diagonal. An image with a pixel size, or a large one, keeps fixed lengths."""
    least = max(_LEAST_ZOOM * cues.recipe.diagonal, SHORTEST_DIAGONAL)
    return cues if _is_scene(grid) else cues.at_diagonal(round(max(math.hypot(*grid.shape), least)))


def _is_scene(grid: Grid) -> bool:
    return grid.placed or bool(grid.stated_metres) or math.hypot(*grid.shape) > LONGEST_DIAGONAL
