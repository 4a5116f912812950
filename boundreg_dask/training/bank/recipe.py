"""From labelled places to a whole model with a deep filter bank.

Trees that learned where the bank did would trust it too much. So the bank first learns without some places, and
the trees, the threshold and the tracer learn from those. The bank then goes on with all, and takes its own place.
"""

from __future__ import annotations

import hashlib
import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from upath import UPath

from boundreg_dask.autocontext.deep_bank import DeepBank
from boundreg_dask.autocontext.scorer import AutoContext
from boundreg_dask.errors import InputError
from boundreg_dask.imagery.source import Source
from boundreg_dask.model.model import Model
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.storage.locks import locked
from boundreg_dask.training.data.dataset import TrainingSet
from boundreg_dask.training.data.examples import Tile
from boundreg_dask.training.train import Trained, prepared, train
from boundreg_dask.vectors.geometries import VectorQuery


class Preset(NamedTuple):
    size: Literal["small", "large"]
    batches: int
    trees: dict[str, Any]


_TREES = {"planes": "bands", "copies": 2, "probes": 150, "pairs": 700, "keep": 200, "samples": 300_000, "l2": 200}
PRESETS = {
    "default": Preset("small", 25_000, _TREES | {"stages": 2, "trees": 100, "learning_rate": 0.1}),
    "accurate": Preset("large", 17_500, _TREES | {"stages": 2, "trees": 200, "learning_rate": 0.05}),
}
_FIRST_SHARE = 0.2  # of the batches, before the places that were left out join in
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
        if preset not in PRESETS:
            raise InputError(f"There is no preset {preset} for a bank. Choose from: {', '.join(PRESETS)}.")
        if not places or (batches is not None and batches < 5):
            raise InputError("A bank needs at least one place that is not left out, and at least 5 batches.")
        chosen = PRESETS[preset]._replace(batches=batches or PRESETS[preset].batches)
        kept, aside = (
            [TrainingSet.of(*place, "centerlines", "default", chosen.trees | dict(changes), query) for place in group]
            for group in (places, left_out)
        )
        first = kept[0]
        if odd := next((one for one in kept + aside if one.bands != first.bands), None):
            raise InputError(
                f"{odd.scenes[0].source.name} has bands {', '.join(odd.bands)}, and another place has "
                f"{', '.join(first.bands)}. Choose alike with --bidx."
            )
        if not first.settings.normalise or first.settings.radii or first.settings.task != "centerlines":
            raise InputError("A bank finds centerlines of one width, on normalised imagery. Drop the other settings.")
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
        record = {"size": self.preset.size, "batches": self.preset.batches, "taught": self.teacher is not None}
        record |= {"places": len(self.places) + len(self.left_out), "left_out": len(self.left_out)}
        changes: dict[str, Any] = {"training": about.training | {"bank": record}}
        if self.preset.size == "large":
            changes |= {"origin": f"{about.origin}; {IMAGENET_ORIGIN}", "terms": f"{about.terms}; {IMAGENET_TERMS}"}
        assert isinstance(model.scorer, AutoContext)
        scorer = replace(model.scorer, planes=replace(model.scorer.planes, deep=banks[-1]))
        return Trained(replace(model, description=about.model_copy(update=changes), scorer=scorer), misses)

    def _identity(self) -> str:
        """The trees' settings are left out, so that other trees can be tried on a bank that took an hour."""
        settings, data = self.places[0].settings, [one.identity() for one in self.places + self.left_out]
        parts = data, len(self.left_out), self.preset[:2], settings.resolution, settings.seed
        return hashlib.sha256(repr((parts, self.teacher and self.teacher.digest)).encode()).hexdigest()[:16]

    def _banks(self, folder: UPath, work_dir: UPath, workers: Workers) -> list[DeepBank]:
        from boundreg_dask.training.bank.learning import Sitting, learn_banks

        kept, aside = ([_plain_tiles(one, work_dir, workers) for one in own] for own in (self.places, self.left_out))
        early = round(_FIRST_SHARE * self.preset.batches) if aside else 0
        # The teacher may know the places that are left out, so it waits until they join in.
        sittings = [Sitting("bank, some places", kept, early)] if aside else []
        sittings.append(Sitting("bank, all places", kept + aside, self.preset.batches - early, self.teacher))
        first = self.places[0]
        return learn_banks(
            sittings, self.preset.size, len(first.bands), first.light_bands, first.settings.seed, folder, workers
        )


def _plain_tiles(place: TrainingSet, work_dir: UPath, workers: Workers) -> list[Tile]:
    """Not normalised, since each crop is recoloured first."""
    plain = replace(place, settings=place.settings.model_copy(update={"normalise": False}))
    with prepared(plain, work_dir, workers) as (_, tiles, _):
        return tiles
