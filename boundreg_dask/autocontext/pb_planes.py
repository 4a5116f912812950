"""Pb's cues as planes for the regression detector: each one's greatest value over the orientations."""

import numpy as np

from boundreg_dask.filters.measures import Measures
from boundreg_dask.filters.smoothing import to_bytes
from boundreg_dask.pb.cues import Recipe

# They are not localised: the trees read across the line anyway.
PB_RECIPE = Recipe(cues=("energy", "texture", "colour"), forms=("raw",))
PB_NAMES = [signal.name for signal in PB_RECIPE.signals]
PB_REACH = PB_RECIPE.reach([0] * len(PB_NAMES))
PB_TEXTONS = 32
_HIGHEST = {"energy": 0.6, "texture": 1.0, "colour": 1.3}  # of the roots


def pb_planes(measures: Measures, textons: np.ndarray, margin: int) -> list[np.ndarray]:
    signals = PB_RECIPE.measure(measures, textons, [margin] * len(PB_NAMES))
    return [
        to_bytes(np.sqrt(np.max(planes, axis=0)), 0, _HIGHEST[signal.kind])
        for signal, planes in zip(PB_RECIPE.signals, signals, strict=True)
    ]
