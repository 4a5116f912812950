"""What a forest learns from: which planes it reads in a tile of training imagery, and what it should say there."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from boundreg_dask.autocontext.stages import Layer, Layout
from boundreg_dask.autocontext.tile_features import Probes, TileFeatures, base_window, layer_probes
from boundreg_dask.filters.measures import coverage
from boundreg_dask.filters.smoothing import trim
from boundreg_dask.geometry.windows import Window, mirror
from boundreg_dask.imagery.base.rescaling import layer_extent, layer_window, to_working_grid
from boundreg_dask.labels.labels import UNLABELLED
from boundreg_dask.training.data.examples import Example
from boundreg_dask.training.data.jitter import JITTER_REACH, jittered, renormalised
from boundreg_dask.training.data.target import distance_target, truth_window
from boundreg_dask.training.settings import Settings

UNKNOWN = -1.0  # the target where there are no labels


class SampleTile(NamedTuple):
    """One tile of one copy of an image, on the grid of one layer. Copy 0 is the image itself."""

    example: Example
    window: Window
    layer: Layer
    copy: int
    seed: tuple[int, ...]  # the same for all tiles of the copy


class ScoreMap(NamedTuple):
    """The out-of-fold scores of one layer, on its own grid, in an example's store."""

    step: str
    layer: Layer

    def name(self, copy: int) -> str:
        return f"{self.step}_radius{self.layer.radius:g}_copy{copy}"

    def region(self, example: Example) -> Window:
        return layer_extent(example.region, self.layer.factor)

    def read(self, example: Example, copy: int, window: Window) -> np.ndarray:
        return example.read(self.name(copy), window, self.region(example))

    def on_working_grid(self, example: Example, copy: int, window: Window) -> np.ndarray:
        own = self.read(example, copy, layer_window(window, self.layer.factor, example.region))
        return to_working_grid(own, self.layer.factor, window, example.region)


@dataclass(frozen=True)
class RegressionProblem(ABC):
    settings: Settings
    layout: Layout
    stage: int

    @property
    @abstractmethod
    def plane_count(self) -> int: ...

    @abstractmethod
    def probes(self, tile: SampleTile) -> Probes: ...

    @abstractmethod
    def targets(self, tile: SampleTile) -> np.ndarray:
        """One plane for each forest that learns from these features."""

    @abstractmethod
    def outputs(self, layer: Layer) -> list[ScoreMap]:
        """Where the forests' scores go, for tiles of this layer."""

    def _distance_targets(self, tile: SampleTile, layers: Sequence[Layer]) -> np.ndarray:
        example, window, factor = tile.example, tile.window, tile.layer.factor
        wanted = truth_window(window, self.settings, factor, max(layer.factor for layer in layers))
        held = wanted.clip(example.base_region)
        truths = example.read("truth", held)
        targets = np.stack(
            [
                distance_target(truths, held, window, self.settings, factor, radius, stretch)
                for radius, _, stretch in layers
            ]
        )
        return np.where(_labelled(tile, truths[0], held), targets, np.float32(UNKNOWN))


def _at_centres(tile: SampleTile, values: np.ndarray, held: Window) -> np.ndarray:
    """Base-grid values at the centres of a tile's pixels."""
    rows, columns = (
        ((np.arange(*span) + 0.49) * 2 * tile.layer.factor - first).astype(int).clip(0, length - 1)
        for span, first, length in zip(tile.window.ranges, held, held.shape, strict=False)
    )
    return values[rows][:, columns]


def _labelled(tile: SampleTile, truth: np.ndarray, held: Window) -> np.ndarray:
    return _at_centres(tile, (truth != UNLABELLED) & tile.example.image.read(held)[1], held)


@dataclass(frozen=True)
class StageProblem(RegressionProblem):
    """One stage of a chain: the image and the last stage's score, to the distance target."""

    @property
    def plane_count(self) -> int:
        return self.layout.planes.count(with_context=self.stage > 0)

    def probes(self, tile: SampleTile) -> Probes:
        example, window, layer, copy, seed = tile
        around = base_window(window, self.layout).grow(JITTER_REACH if copy else 0)
        image = example.image.rescaled(layer.factor)
        base, valid = image.mirrored(around)
        if copy % 4 == 1 and self.settings.normalise and not self.layout.planes.deep:
            base = renormalised(base, valid)
        if copy:
            valid = trim(valid, JITTER_REACH)
            base = jittered(base, np.random.default_rng(seed), self.settings.dark_asphalt) * valid
        features = TileFeatures(base, valid, window, self.layout, image.extent)
        if self.stage:
            last = ScoreMap(f"stage{self.stage - 1}", layer)
            have = window.grow(self.layout.step).clip(last.region(example))
            features.add_context(last.read(example, copy, have), have, window)
        return features

    def targets(self, tile: SampleTile) -> np.ndarray:
        return self._distance_targets(tile, [tile.layer])

    def outputs(self, layer: Layer) -> list[ScoreMap]:
        return [ScoreMap(f"stage{self.stage}", layer)]


@dataclass(frozen=True)
class InteriorProblem(StageProblem):
    """The last stage's planes, to whether a pixel lies in a numbered region."""

    def probes(self, tile: SampleTile) -> Probes:
        probes = super().probes(tile)
        probes.open = probes.valid
        return probes

    def targets(self, tile: SampleTile) -> np.ndarray:
        example, held = tile.example, tile.window.scale(2)
        inside = _at_centres(tile, example.read("interior", held), held).astype(np.float32)
        return np.where(_labelled(tile, example.read("truth", held)[0], held), inside, np.float32(UNKNOWN))[None]


@dataclass(frozen=True)
class CombinerProblem(RegressionProblem):
    """The paper's Phi: every radius's last score, to every radius's target."""

    layers: tuple[Layer, ...]

    @property
    def plane_count(self) -> int:
        return len(self.layers)

    def probes(self, tile: SampleTile) -> Probes:
        example, around = tile.example, tile.window.grow(self.layout.step)
        inside = around.clip(example.region)
        levels = [
            ScoreMap(f"stage{self.stage}", layer).on_working_grid(example, tile.copy, inside) for layer in self.layers
        ]
        covered = coverage(example.image.read(tile.window.scale(2))[1])
        return layer_probes(mirror(np.stack(levels), inside, around), covered, tile.window, self.layout)

    def targets(self, tile: SampleTile) -> np.ndarray:
        return self._distance_targets(tile, self.layers)

    def outputs(self, layer: Layer) -> list[ScoreMap]:
        return [ScoreMap("combined", one._replace(factor=1.0)) for one in self.layers]
