"""The local direction of lines in the image, from its structure tensor."""

import numpy as np

from boundreg_dask.filters.measures import Measures
from boundreg_dask.filters.smoothing import blur, radius, to_bytes
from boundreg_dask.filters.stencil import ORIENTATIONS
from boundreg_dask.jit import compiled

TENSOR, COHERENCE = 1.2, 3.0  # sigmas, in working pixels
STRUCTURE_REACH = radius(TENSOR) + radius(COHERENCE)
_DOUBLED_ANGLES = np.arange(ORIENTATIONS) * 2 * np.pi / ORIENTATIONS
_COMPASS = np.stack([np.cos(_DOUBLED_ANGLES), np.sin(_DOUBLED_ANGLES)]).round(6).astype(np.float32)


def structure(measures: Measures, margin: int) -> tuple[np.ndarray, np.ndarray]:
    """Coherence and orientation. Dividing by the energy first gives faint edges the same vote as strong ones."""
    strength = blur(measures.energy, TENSOR) + np.float32(2e-4)
    margin -= radius(TENSOR)
    cosine, sine = (blur(blur(term, TENSOR) / strength, COHERENCE, margin) for term in (measures.cosine, measures.sine))
    return to_bytes(np.sqrt(cosine * cosine + sine * sine), 0, 0.8), orientation_of(cosine, sine)


def orientation_of(cosine: np.ndarray, sine: np.ndarray) -> np.ndarray:
    """The nearest of the stencil's orientations, from the cosine and sine of twice the line's angle."""
    orientation = np.zeros(cosine.shape, np.uint8)
    _nearest_orientation(cosine, sine, _COMPASS, orientation)
    return orientation


@compiled
def _nearest_orientation(cosine: np.ndarray, sine: np.ndarray, compass: np.ndarray, orientation: np.ndarray) -> None:
    best = np.empty(cosine.shape[1], np.int32)
    for y in range(len(cosine)):
        for x in range(len(best)):
            best[x] = 0
        for step in range(ORIENTATIONS):
            east, south = compass[0, step] * np.float32(2**20), compass[1, step] * np.float32(2**20)
            for x in range(len(best)):
                # The step rides in the low bits, so one maximum finds both.
                best[x] = max(best[x], np.int32(np.int32(cosine[y, x] * east + sine[y, x] * south) * 16 + step))
        for x in range(len(best)):
            orientation[y, x] = best[x] & 15
