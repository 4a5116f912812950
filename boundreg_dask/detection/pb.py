"""Martin, Fowlkes and Malik's Pb: the probability of a boundary at each pixel and orientation."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from boundreg_dask.classifiers.kinds import Classifier
from boundreg_dask.features.measures import MEASURES_REACH, measure
from boundreg_dask.features.pb_cues import LONGEST_DIAGONAL, SHORTEST_DIAGONAL, Cues
from boundreg_dask.io.grid import Grid

_LEAST_ZOOM = 0.7  # smaller discs hold so few pixels that their histograms differ by chance


@dataclass(frozen=True)
class Pb:
    cues: Cues
    classifier: Classifier

    def __post_init__(self) -> None:
        if self.classifier.feature_count != len(self.cues.recipe.names):
            raise ValueError("the classifier does not match the cues")

    @property
    def halo(self) -> int:
        return MEASURES_REACH + self.cues.reach

    def oriented(self, base: np.ndarray, valid: np.ndarray) -> Iterator[np.ndarray]:
        """Pb at each orientation in turn, from base-grid bytes. It leaves off `halo` working pixels a side."""
        return map(self.classifier.probability, self.cues.features(measure(base, valid)))


def sized_cues(cues: Cues, grid: Grid) -> Cues:
    """A photograph's scales follow its diagonal. An image with a pixel size, or a large one, keeps fixed lengths."""
    diagonal = math.hypot(*grid.shape)
    if grid.placed or grid.stated_metres or diagonal > LONGEST_DIAGONAL:
        return cues
    return cues.at_diagonal(round(max(diagonal, _LEAST_ZOOM * cues.recipe.diagonal, SHORTEST_DIAGONAL)))
