"""Training a Pb model. The cues and the classifier are each a checkpoint in the work folder."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from upath import UPath

from boundreg_dask.autocontext.pb_planes import PB_RECIPE, PB_TEXTONS
from boundreg_dask.autocontext.stages import SINGLE_SCALE
from boundreg_dask.crests.settings import LineSettings
from boundreg_dask.parallel.workers import Workers, job
from boundreg_dask.pb.classifiers import Classifier
from boundreg_dask.pb.cues import Cues
from boundreg_dask.pb.scorer import Pb
from boundreg_dask.training.assessment import Assessment, assess
from boundreg_dask.training.autocontext.problems import ScoreMap
from boundreg_dask.training.autocontext.sampling import create_score_maps
from boundreg_dask.training.autocontext.validation import Validator
from boundreg_dask.training.checkpoints import checkpointed
from boundreg_dask.training.data.dataset import TrainingSet
from boundreg_dask.training.data.examples import Tile
from boundreg_dask.training.pb.classifier_fitting import fit_classifier
from boundreg_dask.training.pb.cue_fitting import fit_localisation, fit_textons
from boundreg_dask.training.pb.sampling import PbTile, Sampler, read_features
from boundreg_dask.training.pb.settings import PbSettings

log = logging.getLogger(__name__)
_SCORES = ScoreMap("pb", SINGLE_SCALE)


def make_sampler(data: TrainingSet, tiles: Sequence[Tile], settings: PbSettings, workers: Workers) -> Sampler:
    scenes = [data.scenes[int(tile.example.path.stem)] for tile in tiles]  # names may repeat, and numbers cannot
    sized = [
        PbTile(tile, scene.source.grid if scene.photograph else None) for tile, scene in zip(tiles, scenes, strict=True)
    ]
    return Sampler(sized, settings.samples, settings.label_reach, settings.seed, workers)


def fit_cues(settings: PbSettings, sampler: Sampler) -> Cues:
    return fit_localisation(settings.recipe, fit_textons(settings.recipe, settings.textons, sampler), sampler)


def plane_textons(tiles: Sequence[Tile], seed: int, folder: UPath, workers: Workers) -> np.ndarray:
    """The dictionary behind the regression detector's planes of the kind `pb`."""
    usual = PbSettings()
    sampler = Sampler([PbTile(tile) for tile in tiles], usual.samples, usual.label_reach, seed, workers)
    parts = checkpointed(folder / "textons.zip", lambda: {"textons": fit_textons(PB_RECIPE, PB_TEXTONS, sampler)})
    return parts["textons"]


def fit_pb(settings: PbSettings, sampler: Sampler, folder: UPath) -> Pb:
    cues = Cues.from_parts(checkpointed(folder / "cues.zip", lambda: fit_cues(settings, sampler).parts()))

    def fit() -> dict[str, Any]:
        rows, labels = sampler.draw(partial(read_features, cues), "sampling")
        return fit_classifier(settings.classifier, rows, labels, settings.seed, sampler.workers).parts()

    return Pb(cues, Classifier.from_parts(checkpointed(folder / "classifier.zip", fit)))


def validate_pb(pb: Pb, settings: PbSettings, sampler: Sampler) -> tuple[LineSettings, dict[str, Any], Assessment]:
    """The lines' best threshold on the labels set aside, their figures there, and the worst misses."""
    workers = sampler.workers
    validator = Validator([tile.prepared for tile in sampler.tiles], settings, workers)
    create_score_maps(validator.examples, [_SCORES], 0, workers)
    tiles, shared = [tile for tile in sampler.tiles if tile.prepared.example in validator.examples], workers.share(pb)
    workers.run((job(_store_scores, pb=shared, tile=tile) for tile in tiles), "Pb: scoring")
    figures: dict[str, Any] = {"step": "Pb"} | validator.measure([_SCORES], True, "Pb")
    log.info("Pb: F %.3f on the labels set aside.", figures["f"])
    lines = validator.lines.at(figures["threshold"])
    aside = [tile._replace(lines=lines) for tile in validator.validation_tiles([_SCORES])]
    return lines, figures, assess(aside, settings, workers)


def _store_scores(pb: Pb, tile: PbTile) -> None:
    example, window, _ = tile.prepared
    sized = pb.sized_for(tile.photograph) if tile.photograph else pb
    scores = sized.score(example.image, window)["score"][0]
    example.write(_SCORES.name(0), window, scores, example.region)
