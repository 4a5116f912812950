"""Adapting a model: every one of its trees stays, and a few more in each stage correct them on the new labels."""

from collections.abc import Mapping
from typing import Any

from boundreg_dask.autocontext.scorer import AutoContext
from boundreg_dask.errors import InputError
from boundreg_dask.model.model import Model
from boundreg_dask.training.settings import Settings

# Few labels must not outweigh what the model knows, so the new trees are few, slow and held back.
_GENTLE = {
    "trees": 60,
    "learning_rate": 0.05,
    "l2": 300,
    "feature_share": 0.3,
    "samples": 120_000,
    "probes": 150,
    "pairs": 450,
    "keep": 0,
    "refresh": 0,
    "copies": None,
    "dark_asphalt": 0,
    "folds": True,
}
_FREE = {*_GENTLE, "busy", "spur", "speck", "region_share", "seed", "origin", "terms"}


def adapting_settings(start: Model, task: str | None, preset: str, changes: Mapping[str, Any]) -> Settings:
    """The model's own settings where the new trees must match its old ones."""
    about, scorer = start.description, start.scorer
    if not isinstance(scorer, AutoContext):
        raise InputError("A Pb model has no trees to add to. Train one afresh with --preset pb.")
    if task not in (None, about.task):
        raise InputError(f"The model to start from finds {about.task}, and not {task}. Start from another, or afresh.")
    if preset != "default":
        raise InputError("A preset does not go with a model to start from, which brings its own settings.")
    first = scorer.stages[0]
    own = about.training.get("settings", {}) | {
        **about.model_dump(include={"task", "resolution", "photographs", "steered", "gate", "sparse"}),
        "stages": start.stage_count,
        "depth": first.forest.depth,
        "points": len(first.features.points),
        "radii": about.trained_radii,
        "combine": bool(scorer.combiners),
        "normalise": about.normalised,
    }
    gentle = _GENTLE | ({"pairs": 0} if first.features.plain else {})
    settings, kept = Settings.checked(own | gentle | dict(changes)), Settings.checked(own | gentle)
    fixed = [name for name in changes if name not in _FREE and getattr(settings, name) != getattr(kept, name)]
    if fixed or bool(settings.pairs) != bool(kept.pairs):
        raise InputError(
            f"The setting {(fixed or ['pairs'])[0]} must stay as in the model to start from. "
            f"These may change: {', '.join(sorted(_FREE))}."
        )
    credits = {
        "origin": f"{changes.get('origin', Settings.model_fields['origin'].default)}, added to: {about.origin}",
        "terms": f"{changes.get('terms', 'not stated')} for the added labels; for the rest: {about.terms}",
    }
    return settings.model_copy(update=credits)
