"""The regressors of a model, fitted one after another. Each finished step is a checkpoint."""

import json
import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from upath import UPath

from boundreg_dask.autocontext.scorer import AutoContext
from boundreg_dask.autocontext.stages import SINGLE_SCALE, Layer, Layout, Stage
from boundreg_dask.autocontext.stored import stage_parts, stages_of
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.base.rescaling import layer_extent
from boundreg_dask.model.model import Model
from boundreg_dask.parallel.workers import Workers, job
from boundreg_dask.storage.paths import write_whole
from boundreg_dask.training.autocontext.fitting import Fitted, fit_bytes, fit_problem, problem_samples
from boundreg_dask.training.autocontext.problems import (
    CombinerProblem,
    InteriorProblem,
    RegressionProblem,
    SampleTile,
    ScoreMap,
    StageProblem,
)
from boundreg_dask.training.autocontext.sampling import (
    allocate_samples,
    count_pixels,
    create_score_maps,
    store_model_scores,
    store_scores,
)
from boundreg_dask.training.autocontext.validation import Validator
from boundreg_dask.training.checkpoints import checkpointed
from boundreg_dask.training.data.examples import Example, Tile, tiles_over
from boundreg_dask.training.settings import FEWEST_SAMPLES, MOST_SAMPLES, Settings
from boundreg_dask.training.side_by_side import side_by_side

log = logging.getLogger(__name__)
_WANTED_PIXELS = 24_000_000  # labelled base pixels, copies included, beyond which more copies add nothing
_SAMPLES_PER_LINE_PIXEL = 5  # more would only repeat their neighbours


class Trainer:
    def __init__(
        self,
        tiles: Sequence[Tile],
        settings: Settings,
        layout: Layout,
        layers: list[Layer],
        folder: UPath,
        workers: Workers,
        start: AutoContext | None = None,
    ) -> None:
        self.tiles, self.settings, self.layout, self.layers = tiles, settings, layout, layers
        self.folder, self.workers, self.start = folder, workers, start
        self.windows: dict[Example, list[Window]] = {}
        for example, window, _ in tiles:
            self.windows.setdefault(example, []).append(window)
        self.labelled = sum(tile.contents.labelled for tile in tiles)
        automatic = int(np.clip(_WANTED_PIXELS // (self.labelled * len(layers)) - 1, 1, 7))
        self.copies = automatic if settings.copies is None else settings.copies
        self.combines = settings.combine and len(layers) > 1
        supported = _SAMPLES_PER_LINE_PIXEL * sum(sum(tile.contents.lines) for tile in tiles)
        self.sample_count = settings.samples or int(np.clip(supported, FEWEST_SAMPLES, MOST_SAMPLES))
        self.fits: tuple[bool | None, ...] = (None, False, True) if settings.folds else (False,)
        self._stages_each = len(self.fits)
        if settings.folds and not settings.samples and supported < MOST_SAMPLES:
            self.fits = (False, True)  # where labels are the limit, the folds' mean is as good as a fit on them all
        self.validator = Validator(tiles, settings, workers)
        self.figures: list[dict[str, Any]] = []
        self.latest: list[ScoreMap] = []
        self._counts: dict[Any, np.ndarray] = {}

    def measure_start(self, start: Model) -> dict[str, Any]:
        """How the model to adapt does on these labels as it stands, at its own threshold."""
        output, shared = ScoreMap("start", SINGLE_SCALE), self.workers.share(start)
        create_score_maps(self.validator.examples, [output], 0, self.workers)
        tiles = [tile for tile in self._sample_tiles([SINGLE_SCALE], 0) if tile.example in self.validator.examples]
        jobs = (job(store_model_scores, model=shared, tile=tile, output=output) for tile in tiles)
        self.workers.run(jobs, "scoring the start")
        figures = self.validator.measure_at([output], start.description.lines.threshold)
        log.info("The model to start from: F %.3f on these labels.", figures["f"])
        return figures

    def stage(self, index: int) -> list[Stage]:
        """One stage of every chain."""
        label, problem = f"stage {index + 1}/{self.settings.stages}", StageProblem(self.settings, self.layout, index)
        by_chain = [
            [layer for layer in self.layers if layer.chain == chain]
            for chain in range(max(1, len(self.settings.radii)))
        ]
        earlier = [[chain[index]] for chain in self.start.chains] if self.start else [[]] * len(by_chain)
        fits = [
            partial(self._fit, f"stage{index}_chain{chain}", problem, layers, self.fits, label, earlier[chain])
            for chain, layers in enumerate(by_chain)
        ]
        fitted = side_by_side(fits, fit_bytes(self.settings, self.sample_count), self.workers)
        last = index + 1 == self.settings.stages and not self.combines
        self._validate(f"stage{index}", problem, by_chain, fitted, last, label)
        return [parts.stages[0] for parts in fitted]

    def samples(self, index: int) -> list[Any]:
        """Jobs for the samples of one stage of the first chain, once the stages before it are fitted."""
        for earlier in range(index):
            self.stage(earlier)
        problem, layers = StageProblem(self.settings, self.layout, index), [one for one in self.layers if not one.chain]
        return problem_samples(
            problem, self._sample_tiles(layers, self.copies), self._wanted(problem, layers, self.workers), self.workers
        )

    def combiners(self) -> tuple[Stage, ...]:
        # There is a forest for each radius, and each has only to tidy up.
        trees, pairs, samples = max(1, self.settings.trees // 3), self.settings.pairs // 4, self.sample_count // 3
        settings = self.settings.model_copy(update={"trees": trees, "pairs": pairs, "samples": samples, "refresh": 0})
        problem = CombinerProblem(settings, self.layout, settings.stages - 1, tuple(self.layers))
        earlier = self.start.combiners if self.start else ()
        fitted = self._fit("combiners", problem, [SINGLE_SCALE], self.fits, "combining radii", earlier, self.workers)
        self._validate("combiners", problem, [[SINGLE_SCALE]], [fitted], True, "combining radii")
        return tuple(fitted.stages[:: self._stages_each])

    def interior(self) -> Stage | None:
        """Only where the labels have a class 0 worth learning."""
        earlier = self.start.interior if self.start else None
        if not 0 < sum(tile.contents.interior for tile in self.tiles) < 0.97 * self.labelled:
            return earlier
        settings = self.settings.model_copy(update={"loss": "l2", "samples": self.sample_count // 2})
        problem = InteriorProblem(settings, self.layout, settings.stages - 1)
        fitted = self._fit(
            "interior", problem, [SINGLE_SCALE], (None,), "class 0", [earlier] if earlier else [], self.workers
        )
        return fitted.stages[0]

    def _sample_tiles(self, layers: Sequence[Layer], copies: int) -> list[SampleTile]:
        """Each layer has a grid of its own, tiled wherever a prepared tile lies."""
        return [
            SampleTile(example, window, layer, copy, (self.settings.seed, number, copy))
            for number, (example, prepared) in enumerate(self.windows.items())
            for layer in layers
            for window in tiles_over(prepared, layer.factor, layer_extent(example.region, layer.factor))
            for copy in range(copies + 1)
        ]

    def _wanted(self, problem: RegressionProblem, layers: Sequence[Layer], workers: Workers) -> np.ndarray:
        key, samples = (type(problem), tuple(layers)), problem.settings.samples or self.sample_count
        if key not in self._counts:
            tiles, shared = self._sample_tiles(layers, 0), workers.share(problem)
            self._counts[key] = np.array(
                workers.run((job(count_pixels, problem=shared, tile=tile) for tile in tiles), None)
            )
        counts = np.repeat(self._counts[key], self.copies + 1, axis=0)
        if isinstance(problem, InteriorProblem):  # its score is a share of a region, so the classes keep their odds
            return counts * min(1, samples / max(counts.sum(), 1))
        return allocate_samples(counts, samples, self.settings.busy)

    def _fit(
        self,
        name: str,
        problem: RegressionProblem,
        layers: Sequence[Layer],
        fits: tuple[bool | None, ...],
        label: str,
        earlier: Sequence[Stage],
        workers: Workers,
    ) -> Fitted:
        def fit() -> dict[str, Any]:
            tiles, wanted = self._sample_tiles(layers, self.copies), self._wanted(problem, layers, workers)
            stages, span = fit_problem(problem, tiles, wanted, fits, workers, label, earlier)
            return {"workers": span, **stage_parts(stages)}

        parts = checkpointed(self.folder / f"{name}.zip", fit)
        return Fitted(stages_of(parts), parts["workers"])

    def _validate(
        self,
        name: str,
        problem: RegressionProblem,
        groups: Sequence[Sequence[Layer]],
        fitted: Sequence[Fitted],
        last: bool,
        label: str,
    ) -> None:
        """Store the out-of-fold scores of each group of layers, and measure them."""
        self.latest = [output for layers in groups for layer in layers for output in problem.outputs(layer)]
        record = self.folder / f"{name}.json"
        if not record.exists():
            for layers, parts in zip(groups, fitted, strict=True):
                self._score(problem, layers, parts.stages, last, label)
            figures = self.validator.measure(self.latest, last, label)
            figures["workers"] = min(parts.workers for parts in fitted)
            write_whole(record, json.dumps(figures).encode())
        self.figures.append({"step": label} | json.loads(record.read_text()))
        log.info("%s: F %.3f on the labels set aside.", label.capitalize(), self.figures[-1]["f"])

    def _score(
        self, problem: RegressionProblem, layers: Sequence[Layer], stages: Sequence[Stage], last: bool, label: str
    ) -> None:
        copies, count = 0 if last else self.copies, self._stages_each
        examples = self.validator.examples if last else self.windows.keys()
        tiles = [tile for tile in self._sample_tiles(layers, copies) if tile.example in examples]
        create_score_maps(examples, [one for layer in layers for one in problem.outputs(layer)], copies, self.workers)
        by_fold = [stages[first : first + count][-2:] for first in range(0, len(stages), count)]
        shared = {"problem": self.workers.share(problem), "by_fold": self.workers.share(by_fold)}
        self.workers.run((job(store_scores, tile=tile, **shared) for tile in tiles), f"{label}: scoring")
