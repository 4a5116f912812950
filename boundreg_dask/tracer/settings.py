"""A trained tracer: its settings and its classifier of paths."""

from __future__ import annotations

from dataclasses import dataclass

from pydantic import Field

from boundreg_dask.forest.tables import Forest
from boundreg_dask.frozen import Frozen
from boundreg_dask.tracer.path_features import FEATURE_COUNT


class TraceSettings(Frozen):
    """Where the tracer looks for paths, and its operating point."""

    seed_score: float = Field(gt=0, lt=1)  # crests down to this score carry seeds
    strong_score: float = Field(gt=0, lt=1)  # the plain crests' threshold in training
    confidence: float = Field(gt=0, lt=1)  # from here up, a path pays for itself
    end_cost: float = Field(ge=0, le=1000)  # of a dead end, in base pixels times log-odds

    def at(self, threshold: float) -> TraceSettings:
        """The operating point that answers to a threshold on the score, so that one option serves every output."""
        ratio = threshold * (1 - self.strong_score) / (self.strong_score * (1 - threshold))
        odds = self.confidence / (1 - self.confidence) * ratio**2
        return self.model_copy(update={"confidence": min(max(odds / (1 + odds), 1e-6), 1 - 1e-6)})


@dataclass(frozen=True)
class Tracer:
    settings: TraceSettings
    forest: Forest  # the log-odds that a path is a line

    def __post_init__(self) -> None:
        if self.forest.features.max() >= FEATURE_COUNT:
            raise ValueError("the path classifier reads a feature that does not exist")
