"""From labelled places to a whole model with a deep filter bank.

Trees that learned where the bank did would trust it too much. So the bank first learns without some places, and
the trees, the threshold and the tracer learn from those. The bank then goes on with all, and takes its own place.
"""

from __future__ import annotations

import hashlib
import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from upath import UPath

from boundreg_dask.autocontext.deep_bank import DeepBank
from boundreg_dask.autocontext.scorer import AutoContext
from boundreg_dask.errors import InputError
from boundreg_dask.imagery.source import Source
from boundreg_dask.model.model import Model
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.storage.locks import locked
from boundreg_dask.training.bank.designs import LARGE, SMALL, WIDE, WIDER, Design
from boundreg_dask.training.data.dataset import TrainingSet
from boundreg_dask.training.data.examples import Tile
from boundreg_dask.training.settings import Settings
from boundreg_dask.training.train import Trained, prepared, train
from boundreg_dask.vectors.geometries import VectorQuery


class Preset(NamedTuple):
    design: Design
    batches: int
    first_share: float  # of the batches, before the places that were left out join in
    trees: dict[str, Any]


_TREES = {"planes": "bands", "copies": 2, "probes": 150, "pairs": 700, "keep": 200, "samples": 300_000, "l2": 200}
_OUTLINE_TREES = _TREES | {"stages": 1, "trees": 80, "depth": 5, "learning_rate": 0.1, "samples": 150_000}
_OUTLINE_TREES |= {"planes": "basic,edges", "target_reach": 6, "sparse": True}  # they place what the bank has found
PRESETS = {
    "centerlines": {
        "default": Preset(SMALL, 25_000, 0.2, _TREES | {"stages": 2, "trees": 100, "learning_rate": 0.1}),
        "accurate": Preset(LARGE, 17_500, 0.2, _TREES | {"stages": 2, "trees": 200, "learning_rate": 0.05}),
    },
    "boundaries": {
        "default": Preset(WIDE, 3500, 0.6, _OUTLINE_TREES),
        "accurate": Preset(WIDER, 5000, 0.6, _OUTLINE_TREES),
    },
}
Place = tuple[Sequence[Source], Any]  # images, and their labels


@dataclass(frozen=True)
class BankRecipe:
    places: list[TrainingSet]
    left_out: list[TrainingSet]
    preset: Preset
    teacher: DeepBank | None

    @classmethod
    def of(
        cls,
        places: Sequence[Place],
        left_out: Sequence[Place],
        preset: str,
        batches: int | None,
        teacher: Model | None,
        changes: Mapping[str, Any],
        query: VectorQuery,
    ) -> BankRecipe:
        """Check everything that can be checked without reading pixels."""
        if not all(map(importlib.util.find_spec, ("torch", "safetensors", "huggingface_hub"))):
            raise InputError('Learning a bank needs PyTorch. In a clone, install it with: pip install ".[bank]"')
        task = Settings.checked({"task": changes.get("task", "centerlines")}).task
        if preset not in PRESETS[task]:
            raise InputError(f"There is no preset {preset} for a bank. Choose from: {', '.join(PRESETS[task])}.")
        if not places or (batches is not None and batches < 5):
            raise InputError("A bank needs at least one place that is not left out, and at least 5 batches.")
        chosen = PRESETS[task][preset]._replace(batches=batches or PRESETS[task][preset].batches)
        kept, aside = (
            [_training_set(place, task, chosen.trees | dict(changes), query) for place in group]
            for group in (places, left_out)
        )
        first = kept[0]
        if odd := next((one for one in kept + aside if one.bands != first.bands), None):
            raise InputError(
                f"{odd.scenes[0].source.name} has bands {', '.join(odd.bands)}, and another place has "
                f"{', '.join(first.bands)}. Choose alike with --bidx."
            )
        if first.settings.radii or not (first.settings.normalise or first.settings.photographs):
            raise InputError("A bank finds lines of one width, on normalised imagery. Drop the other settings.")
        taught = teacher.scorer.planes.deep if teacher and isinstance(teacher.scorer, AutoContext) else None
        if teacher and not (taught and teacher.description.bands == first.bands):
            raise InputError(f"A teacher must have a deep filter bank, and read {', '.join(first.bands)}.")
        return cls(kept, aside, chosen, taught)

    def train(self, work_dir: UPath, workers: Workers) -> Trained:
        from boundreg_dask.training.bank.network import IMAGENET_ORIGIN, IMAGENET_TERMS  # PyTorch is slow to import

        folder = work_dir / f"bank-{self._identity()}"
        with locked(folder, work_dir):
            banks = self._banks(folder, work_dir, workers)
            first, *others = self.left_out or self.places
            scenes, labelled = (
                [one for place in (first, *others) for one in getattr(place, name)] for name in ("scenes", "labelled")
            )
            model, misses = train(replace(first, scenes=scenes, labelled=labelled), folder, workers, banks[0])
        about = model.description
        record = {"size": self.preset.design.name, "batches": self.preset.batches, "taught": self.teacher is not None}
        record |= {"places": len(self.places) + len(self.left_out), "left_out": len(self.left_out)}
        changes: dict[str, Any] = {"training": about.training | {"bank": record}}
        if self.preset.design.imagenet:
            changes |= {"origin": f"{about.origin}; {IMAGENET_ORIGIN}", "terms": f"{about.terms}; {IMAGENET_TERMS}"}
        assert isinstance(model.scorer, AutoContext)
        scorer = replace(model.scorer, planes=replace(model.scorer.planes, deep=banks[-1]))
        return Trained(replace(model, description=about.model_copy(update=changes), scorer=scorer), misses)

    def _identity(self) -> str:
        """The trees' settings are left out, so that other trees can be tried on a bank that took an hour."""
        settings, data = self.places[0].settings, [one.identity() for one in self.places + self.left_out]
        parts = data, len(self.left_out), self.preset[:3], settings.normalise, settings.resolution, settings.seed
        return hashlib.sha256(repr((parts, self.teacher and self.teacher.digest)).encode()).hexdigest()[:16]

    def _banks(self, folder: UPath, work_dir: UPath, workers: Workers) -> list[DeepBank]:
        from boundreg_dask.training.bank.learning import Sitting, learn_banks

        kept, aside = ([_plain_tiles(one, work_dir, workers) for one in own] for own in (self.places, self.left_out))
        early = round(self.preset.first_share * self.preset.batches) if aside else 0
        # The teacher may know the places that are left out, so it waits until they join in.
        sittings = [Sitting("bank, some places", kept, early)] if aside else []
        sittings.append(Sitting("bank, all places", kept + aside, self.preset.batches - early, self.teacher))
        first = self.places[0]
        assert isinstance(first.settings, Settings)
        return learn_banks(
            sittings, self.preset.design, first.settings, len(first.bands), first.light_bands, folder, workers
        )


def _training_set(place: Place, task: str, changes: Mapping[str, Any], query: VectorQuery) -> TrainingSet:
    """Imagery is normalised. A photograph keeps its colours, which tell what a thing is."""
    data = TrainingSet.of(*place, task, "default", changes, query)
    if "normalise" in changes:
        return data
    return replace(data, settings=data.settings.model_copy(update={"normalise": not data.settings.photographs}))


def _plain_tiles(place: TrainingSet, work_dir: UPath, workers: Workers) -> list[Tile]:
    """Not normalised, since each crop is recoloured first."""
    plain = replace(place, settings=place.settings.model_copy(update={"normalise": False}))
    with prepared(plain, work_dir, workers) as (_, tiles, _):
        return tiles
