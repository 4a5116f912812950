"""Training a whole model. Each finished step is a checkpoint in the work folder."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from upath import UPath

from boundreg_dask.detection.model import Description, Layer, Layout, LineSettings, Model, Stage, make_layers
from boundreg_dask.detection.model_file import Parts
from boundreg_dask.detection.radiometry import Radiometry
from boundreg_dask.detection.rescaling import layer_extent
from boundreg_dask.features.planes import Planes
from boundreg_dask.features.stencil import STENCILS, turned
from boundreg_dask.io.locks import locked
from boundreg_dask.io.storage import write_whole
from boundreg_dask.report.training_report import Miss
from boundreg_dask.tiling.workers import Workers, job
from boundreg_dask.training.checkpoints import checkpointed
from boundreg_dask.training.dataset import TrainingSet, radii_to_score
from boundreg_dask.training.examples import TILE, Tile
from boundreg_dask.training.filter_learning import learn_planes
from boundreg_dask.training.fitting import fit_lesson
from boundreg_dask.training.lessons import CombiningLesson, InteriorLesson, Lesson, LinesLesson, ScoreMap, View
from boundreg_dask.training.path_classifier import train_tracer
from boundreg_dask.training.pb.settings import PbSettings
from boundreg_dask.training.sampling import count_pixels, store_scores
from boundreg_dask.training.settings import Settings
from boundreg_dask.training.validation import Validator
from boundreg_dask.version import __version__, code_version

log = logging.getLogger(__name__)
_WANTED_PIXELS = 96_000_000  # labelled base pixels, copies included, beyond which more copies add nothing
_WHOLE = Layer(0.0, 0, 1.0)


class Trained(NamedTuple):
    model: Model
    misses: list[Miss]


def train(data: TrainingSet, work_dir: UPath, workers: Workers) -> Trained:
    settings = data.settings
    key = hashlib.sha256((data.identity() + settings.model_dump_json() + code_version()).encode()).hexdigest()
    folder = work_dir / key[:16]  # other data or settings get another folder, so nothing can mix
    with locked(folder, work_dir):
        write_whole(folder / "settings.json", settings.model_dump_json().encode())
        workers.check([*data.paths(), str(folder / "settings.json")])
        tiles, radiometry = data.prepare(folder, workers)
        if isinstance(settings, PbSettings):
            return _train_pb(data, settings, tiles, radiometry, folder, workers)
        radii = radii_to_score(tiles, settings)
        planes = learn_planes(tiles, data.bands, settings, work_dir, data.identity() + code_version(), workers)
        if "pb" in settings.planes:
            from boundreg_dask.training.pb.train import plane_textons  # dask-ml is slow to import

            planes = replace(planes, textons=plane_textons(tiles, settings.seed, folder, workers))
        reach = int(np.abs(turned(STENCILS[settings.points])).max())
        layout = Layout(planes, reach, settings.steered, not settings.pairs, settings.gate, settings.classifies)
        trainer = _Trainer(tiles, settings, layout, make_layers(settings.radii, radii), folder, workers)
        chains = tuple(zip(*(trainer.stage(index) for index in range(settings.stages)), strict=True))
        combiners = trainer.combiners() if trainer.combines else ()
        interior = trainer.interior()
        lines = trainer.validator.lines.at(trainer.figures[-1]["threshold"])
        misses = trainer.validator.worst_misses(trainer.latest, lines.threshold)
        tracer, tracing = None, None
        if settings.task == "centerlines":
            checks = [check._replace(lines=lines) for check in trainer.validator.checks(trainer.latest)]
            tracer, tracing = train_tracer(checks, settings.seed, workers)
    record = _record(settings, tiles, trainer.copies, trainer.figures) | {"tracing": tracing}
    description = Description(
        **_shared_description(data, radiometry, lines),
        steered=settings.steered,
        gate=settings.gate,
        logistic=settings.classifies,
        trained_radii=settings.radii,
        radii=radii,
        training=record,
    )
    return Trained(Model(description, planes, chains, combiners, interior, tracer), misses)


def _train_pb(
    data: TrainingSet,
    settings: PbSettings,
    tiles: Sequence[Tile],
    radiometry: Radiometry,
    folder: UPath,
    workers: Workers,
) -> Trained:
    from boundreg_dask.training.pb.train import fit_pb, make_sampler, validate_pb  # dask-ml is slow to import

    sampler = make_sampler(data, tiles, settings, workers)
    pb = fit_pb(settings, sampler, folder)
    lines, figures, misses = validate_pb(pb, settings, sampler)
    description = Description(
        **_shared_description(data, radiometry, lines),
        steered=False,
        gate=0,
        logistic=False,
        trained_radii=(),
        radii=(),
        training=_record(settings, tiles, 0, [figures]),
    )
    return Trained(Model(description, Planes(data.bands), (), pb=pb), misses)


def _shared_description(data: TrainingSet, radiometry: Radiometry, lines: LineSettings) -> dict[str, Any]:
    settings = data.settings
    regions = round(settings.region_share * lines.threshold, 4) if settings.task == "boundaries" else None
    own = settings.model_dump(include={"task", "resolution", "photographs", "origin", "terms"})
    return own | {"bands": data.bands, "radiometry": radiometry, "lines": lines, "region_threshold": regions}


def _record(
    settings: Settings | PbSettings, tiles: Sequence[Tile], copies: int, figures: list[dict[str, Any]]
) -> dict[str, Any]:
    return {
        "version": __version__,
        "images": len({tile.example for tile in tiles}),
        "labelled_km2": round(sum(tile.contents.labelled for tile in tiles) * settings.resolution**2 / 1e6, 3),
        "copies": copies,
        "settings": settings.model_dump(mode="json", exclude={"origin", "terms"}),
        "validation": figures,
    }


class _Trainer:
    def __init__(
        self,
        tiles: Sequence[Tile],
        settings: Settings,
        layout: Layout,
        layers: list[Layer],
        folder: UPath,
        workers: Workers,
    ) -> None:
        self.tiles, self.settings, self.layout, self.layers = tiles, settings, layout, layers
        self.folder, self.workers = folder, workers
        self.examples = {
            example: number for number, example in enumerate(dict.fromkeys(tile.example for tile in tiles))
        }
        self.labelled = sum(tile.contents.labelled for tile in tiles)
        automatic = int(np.clip(_WANTED_PIXELS // (self.labelled * len(layers)) - 1, 1, 7))
        self.copies = automatic if settings.copies is None else settings.copies
        self.combines = settings.combine and len(layers) > 1
        self.fits: tuple[bool | None, ...] = (None, False, True) if settings.folds else (False,)
        lines = LineSettings(threshold=0.5, spur=settings.spur, speck=settings.speck, ridges=settings.ridges)
        self.validator = Validator(tiles, lines, settings, workers)
        self.figures: list[dict[str, Any]] = []
        self.latest: list[ScoreMap] = []
        self._counts: dict[Any, np.ndarray] = {}

    def stage(self, index: int) -> list[Stage]:
        """One stage of every chain."""
        label, lesson = f"stage {index + 1}/{self.settings.stages}", LinesLesson(self.settings, self.layout, index)
        by_chain = [
            [layer for layer in self.layers if layer.chain == chain]
            for chain in range(max(1, len(self.settings.radii)))
        ]
        fitted = [
            self._fit(f"stage{index}_chain{chain}", lesson, layers, self.settings, self.fits, label)
            for chain, layers in enumerate(by_chain)
        ]
        last = index + 1 == self.settings.stages and not self.combines
        self._check(f"stage{index}", lesson, by_chain, fitted, last, label)
        return [parts.stages[0] for parts in fitted]

    def combiners(self) -> tuple[Stage, ...]:
        lesson = CombiningLesson(self.settings, self.layout, self.settings.stages - 1, tuple(self.layers))
        # There is a forest for each radius, and each has only to tidy up.
        lighter = {
            "trees": max(1, self.settings.trees // 3),
            "pairs": self.settings.pairs // 4,
            "probes": min(self.settings.probes, 300),
        }
        settings = self.settings.model_copy(update=lighter | {"samples": self.settings.samples // 3, "refresh": 0})
        fitted = self._fit("combiners", lesson, [_WHOLE], settings, self.fits, "combining radii")
        self._check("combiners", lesson, [[_WHOLE]], [fitted], True, "combining radii")
        return tuple(fitted.stages[:: len(self.fits)])

    def interior(self) -> Stage | None:
        """Only where the labels have a class 0 worth learning."""
        if not 0 < sum(tile.contents.interior for tile in self.tiles) < 0.97 * self.labelled:
            return None
        lesson = InteriorLesson(self.settings, self.layout, self.settings.stages - 1)
        settings = self.settings.model_copy(update={"loss": "l2", "samples": self.settings.samples // 2})
        return self._fit("interior", lesson, [_WHOLE], settings, (None,), "class 0").stages[0]

    def _views(self, layers: Sequence[Layer], copies: int) -> list[View]:
        """Each layer has a grid of its own, tiled wherever a prepared tile lies."""
        prepared: dict[Any, list[Any]] = {}
        for tile in self.tiles:
            prepared.setdefault(tile.example, []).append(tile.window)
        return [
            View(example, window, layer, copy, (self.settings.seed, number, copy))
            for example, number in self.examples.items()
            for layer in layers
            for window in layer_extent(example.region, layer.factor).tiles(TILE)
            if any(window.scale(layer.factor).clip(own).size for own in prepared[example])
            for copy in range(copies + 1)
        ]

    def _wanted(self, lesson: Lesson, layers: Sequence[Layer], samples: int) -> np.ndarray:
        """Each view's samples near lines and away from them: half and half in all, however few lines there are."""
        key = type(lesson), tuple(layers)
        if key not in self._counts:
            views, shared = self._views(layers, 0), self.workers.share(lesson)
            self._counts[key] = np.array(
                self.workers.run((job(count_pixels, lesson=shared, view=view) for view in views), len(views), None)
            )
        counts = np.repeat(self._counts[key], self.copies + 1, axis=0)
        totals = np.maximum(counts.sum(axis=0), 1)
        if isinstance(lesson, InteriorLesson):  # its score is a share of a region, so the classes keep their odds
            return counts * min(1, samples / totals.sum())
        return counts / totals * min(samples / 2, totals[0])

    def _fit(
        self,
        name: str,
        lesson: Lesson,
        layers: Sequence[Layer],
        settings: Settings,
        fits: tuple[bool | None, ...],
        label: str,
    ) -> Parts:
        def fit() -> Parts:
            views, wanted = self._views(layers, self.copies), self._wanted(lesson, layers, settings.samples)
            stages, span = fit_lesson(lesson, views, wanted, settings, fits, self.workers, label)
            return Parts({"workers": span}, stages)

        return checkpointed(self.folder / f"{name}.zip", fit)

    def _check(
        self,
        name: str,
        lesson: Lesson,
        groups: Sequence[Sequence[Layer]],
        fitted: Sequence[Parts],
        last: bool,
        label: str,
    ) -> None:
        """Store the out-of-fold scores of each group of layers, and measure them."""
        self.latest = [output for layers in groups for layer in layers for output in lesson.outputs(layer)]
        record = self.folder / f"{name}.json"
        if not record.exists():
            for layers, parts in zip(groups, fitted, strict=True):
                self._score(lesson, layers, parts.stages, last, label)
            figures = self.validator.measure(self.latest, last, label) | {
                "workers": min(parts.document["workers"] for parts in fitted)
            }
            write_whole(record, json.dumps(figures).encode())
        self.figures.append({"step": label} | json.loads(record.read_text()))
        log.info("%s: F %.3f on the labels set aside.", label.capitalize(), self.figures[-1]["f"])

    def _score(self, lesson: Lesson, layers: Sequence[Layer], stages: Sequence[Stage], last: bool, label: str) -> None:
        copies, count = 0 if last else self.copies, len(self.fits)
        views = [view for view in self._views(layers, copies) if not last or view.example in self.validator.examples]
        outputs = [(output, copy) for layer in layers for output in lesson.outputs(layer) for copy in range(copies + 1)]
        examples = dict.fromkeys(view.example for view in views)
        makers = [
            job(one.create_scores, regions={output.name(copy): output.region(one) for output, copy in outputs})
            for one in examples
        ]
        self.workers.run(makers, len(makers), None)
        by_fold = [stages[first : first + count][-2:] for first in range(0, len(stages), count)]
        shared = {"lesson": self.workers.share(lesson), "by_fold": self.workers.share(by_fold)}
        self.workers.run((job(store_scores, view=view, **shared) for view in views), len(views), f"{label}: scoring")
