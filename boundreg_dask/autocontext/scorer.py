"""The scorer of Sironi et al.: chains of regressors, each of which reads the image and the last one's score."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from boundreg_dask.autocontext.context_planes import CONTEXT_REACH
from boundreg_dask.autocontext.deep_bank import Placing
from boundreg_dask.autocontext.planes import Planes
from boundreg_dask.autocontext.stages import MAX_STAGES, Layer, Layout, Stage, make_layers
from boundreg_dask.autocontext.stored import bank_parts, banks_of, deep_of, deep_parts, stage_parts, stages_of
from boundreg_dask.autocontext.tile_features import TileFeatures, base_window, layer_probes
from boundreg_dask.filters.measures import coverage
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window, crop, mirror
from boundreg_dask.imagery.base.rescaling import BaseReader, layer_window, to_working_grid
from boundreg_dask.storage.score_store import MASKED, score_bytes

_BLOCK_BYTES = 2**26  # the floats behind one block of planes


class ChainSettings(Protocol):
    """The fields of a model's `Description` that say how its chains are applied."""

    bands: tuple[str, ...]
    steered: bool
    gate: float
    sparse: bool
    logistic: bool
    trained_radii: tuple[float, ...]
    radii: tuple[float, ...]


@dataclass(frozen=True)
class AutoContext:
    """A `Scorer`, with a chain of stages for each trained radius."""

    preset: ClassVar[str] = "default"
    feature_name: ClassVar[str] = "planes"
    feature_dtype: ClassVar[str] = "uint8"

    settings: ChainSettings
    planes: Planes
    chains: tuple[tuple[Stage, ...], ...]
    combiners: tuple[Stage, ...] = ()  # the paper's Phi: one for each radius, reading every radius's score
    interior: Stage | None = None  # whether a pixel lies in a region of interest, from the last stage's planes

    def __post_init__(self) -> None:
        if len(self.chains) != max(1, len(self.settings.trained_radii)):
            raise ValueError("the chains do not match the radii")
        if len({len(chain) for chain in self.chains}) > 1 or not 1 <= self.stage_count <= MAX_STAGES:
            raise ValueError("the number of stages is out of range")
        readable = [
            stage.reads_within(self.planes.count(index > 0))
            for chain in self.chains
            for index, stage in enumerate(chain)
        ]
        readable += [stage.reads_within(len(self.layers)) for stage in self.combiners]
        if self.interior:
            readable.append(self.interior.reads_within(self.planes.count(self.stage_count > 1)) and not self.radii)
        if not all(readable) or len(self.combiners) not in (0, len(self.radii)):
            raise ValueError("a feature reads a plane that does not exist")

    @property
    def radii(self) -> tuple[float, ...]:
        return self.settings.radii

    @property
    def stage_count(self) -> int:
        return len(self.chains[0])

    @property
    def has_interior(self) -> bool:
        return self.interior is not None

    @property
    def stages(self) -> list[Stage]:
        """Every forest, in the order of the model file."""
        return [*(stage for chain in self.chains for stage in chain), *self.combiners, *filter(None, [self.interior])]

    @cached_property
    def layers(self) -> list[Layer]:
        return make_layers(self.settings.trained_radii, self.radii)

    @cached_property
    def layout(self) -> Layout:
        own, features = self.settings, [stage.features for stage in self.stages]
        reach, plain = max(one.reach for one in features), all(one.plain for one in features)
        return Layout(self.planes, reach, own.steered, plain, own.gate, own.logistic, own.sparse)

    @property
    def halo(self) -> int:
        chain = self.stage_count * self.layout.step - CONTEXT_REACH + self.planes.reach
        if not self.radii:
            return chain
        return math.ceil((chain + 3) * max(layer.factor for layer in self.layers)) + 3 + self._combining_reach

    @property
    def _combining_reach(self) -> int:
        return self.layout.step if self.combiners else 0

    def sized_for(self, grid: Grid) -> Self:
        return self

    def score(self, image: BaseReader, core: Window, all_stages: bool = True) -> dict[str, np.ndarray]:
        kept = self.stage_count if all_stages else 1
        if self.radii:
            return self._score_radii(image, core, kept)
        scores, tile = _run_chain(self.chains[0], self.layout, image, core)
        stages = np.stack(scores[-kept:])[:, None]
        interior = {"interior": tile.score(self.interior, tile.valid, logistic=False)} if self.interior else {}
        return {"score": stages[-1], "stages": stages, **interior}

    def _score_radii(self, image: BaseReader, core: Window, kept: int) -> dict[str, np.ndarray]:
        covered, working = coverage(image.mirrored(core.scale(2))[1]), image.extent.scale(0.5)
        stages = np.empty((kept, len(self.layers), *core.shape), np.uint8)
        valid, masked = covered > 2, (covered == 0) * np.uint8(MASKED)
        around = core.grow(self._combining_reach)
        inside = around.clip(working)

        def last_levels() -> Iterator[np.ndarray]:
            for index, (_, chain, factor) in enumerate(self.layers):
                window = layer_window(inside, factor, working)
                own = _run_chain(self.chains[chain], self.layout, image.rescaled(factor), window)[0]
                for stage, scores in zip(stages, own[-kept:], strict=True):
                    level = to_working_grid(scores, factor, inside, working)
                    stage[index] = score_bytes(crop(level, inside, core)) * valid | masked
                yield mirror(level, inside, around)

        if not self.combiners:
            deque(last_levels(), maxlen=0)
            return {"score": stages[-1], "stages": stages}
        probes = layer_probes(last_levels(), covered, core, self.layout)
        combined = [probes.score(stage, probes.open, final=True) for stage in self.combiners]
        return {"score": np.stack(combined), "stages": stages}

    @property
    def feature_axes(self) -> dict[str, Any]:
        return {"plane": self.planes.names}

    def features(self, image: BaseReader, core: Window) -> np.ndarray:
        around = core.grow(self.planes.reach).scale(2)
        return np.stack(self.planes.of_image(*image.mirrored(around), Placing(around[:2], image.extent.ranges)).planes)

    def memory(self, bands: int, extent: Window) -> tuple[float, float]:
        finest = min(1, *(layer.factor for layer in self.layers))
        planes = 32 + 8 * bands + 2 * self.planes.count(with_context=True)
        deep = 4 * self.planes.deep.scratch_bytes if self.planes.deep else 0
        return (planes + deep) / finest**2 + 20 * (len(self.layers) - 1), _BLOCK_BYTES

    @property
    def nanoseconds(self) -> float:
        trees = sum(15 + len(stage.forest.steps) * 2**stage.forest.depth / 130 for stage in self.stages) / 4
        trees = trees * (0.3 if self.settings.sparse else 1) + len(self.planes.names) / 4
        trees += self.planes.deep.products / 220 if self.planes.deep else 0
        return 25 + 1.1 * trees * sum(layer.factor**-2 for layer in self.layers) / len(self.chains)

    def parts(self) -> dict[str, Any]:
        planes = self.planes
        parts = {
            "planes": {"kinds": planes.kinds, "luv": planes.luv, "context_bank": planes.context_bank is not None},
            "stages": {"chains": len(self.chains), "each": self.stage_count, "combiners": len(self.combiners)},
            **bank_parts([*planes.banks, *filter(None, [planes.context_bank])]),
            **stage_parts(self.stages),
        }
        if planes.textons is not None:
            parts["planes/textons"] = planes.textons
        return parts | deep_parts(planes.deep) if planes.deep else parts

    @classmethod
    def from_parts(cls, parts: Mapping[str, Any], settings: ChainSettings) -> Self:
        described, counts, banks, stages = parts["planes"], parts["stages"], banks_of(parts), stages_of(parts)
        context_bank = banks.pop() if described["context_bank"] else None
        textons = parts["planes/textons"] if "pb" in described["kinds"] else None
        kinds, luv = tuple(described["kinds"]), bool(described["luv"])
        planes = Planes(settings.bands, kinds, luv, tuple(banks), context_bank, textons, deep_of(parts))
        chains = tuple(
            tuple(stages.pop(0) for _ in range(counts["each"])) for _ in range(min(counts["chains"], len(stages)))
        )
        combiners = tuple(stages.pop(0) for _ in range(counts["combiners"]))
        (interior,) = stages or (None,)
        return cls(settings, planes, chains, combiners, interior)

    def describe(self) -> dict[str, Any]:
        stages = [
            {
                "trees": len(one.forest.steps),
                "depth": one.forest.depth,
                "points": len(one.features.points),
                "features": len(one.features.table),
            }
            for one in self.chains[0]
        ]
        deep = self.planes.deep
        bank = deep and {"layers": len(deep.layers), "products_per_pixel": round(deep.products)}
        return {"planes": self.planes.kinds, "deep_bank": bank, "stages": stages}


def _run_chain(
    chain: tuple[Stage, ...], layout: Layout, image: BaseReader, core: Window
) -> tuple[list[np.ndarray], TileFeatures]:
    """Each stage's scores on `core`. Early stages score a wider window, which is the later ones' context."""
    windows = [core.grow(later * layout.step).clip(image.extent.scale(0.5)) for later in reversed(range(len(chain)))]
    tile, scores = TileFeatures(*image.mirrored(base_window(windows[0], layout)), windows[0], layout, image.extent), []
    for index, stage in enumerate(chain):
        latest = tile.score(stage, tile.open, final=index + 1 == len(chain))
        scores.append(crop(latest, windows[index], core))
        if index + 1 < len(chain):
            tile.add_context(latest, windows[index], windows[index + 1])
    return scores, tile
