"""Another model's probabilities, redrawn as the narrow ridges that the tracer has learned from.

A segmentation is flat across a road, and so has a crest along each kerb and none in the middle.
"""

import numpy as np

from boundreg_dask.crests.thinning import thin_lines
from boundreg_dask.filters.smoothing import blur, radius, trim
from boundreg_dask.jit import compiled

_PASSES = 30  # what is over twice as many base pixels wide is no road
_BLUR, _SURROUNDINGS = 1.0, 3.3  # sigmas, in base pixels
_HOLLOW = 0.92  # below this share of its surroundings, a pixel lies beside a road or between two
_FAINTEST = 0.3  # of the threshold
_SURE = 0.85  # about the highest score of our own models
_WIDTH, _REACH = 3.2, 8  # base pixels: a ridge's sigma, and how far it is drawn
HALO = 2 * _PASSES + 2 + radius(_SURROUNDINGS) + _REACH  # base pixels, an even number


def as_ridges(chance: np.ndarray, threshold: float, strong: float) -> np.ndarray:
    """From the base grid to the working grid, less the halo. A chance of `threshold` gets the score `strong`."""
    margin = radius(_SURROUNDINGS)
    near, wide, chance = blur(chance, _BLUR, margin), blur(chance, _SURROUNDINGS), trim(chance, margin)
    skeleton = thin_lines((near >= np.float32(_FAINTEST * threshold)) & (near >= np.float32(_HOLLOW) * wide), _PASSES)
    rows, columns = np.divmod(np.flatnonzero(trim(skeleton, 1)), skeleton.shape[1] - 2)
    # The best of its neighbours, since the skeleton of a thin line may lie just beside it.
    chances = np.max([chance[rows + down, columns + east] for down, east in np.ndindex(3, 3)], axis=0)
    heights = np.interp(chances, [0, threshold, 1], [0, strong, max(_SURE, strong)])
    score = np.zeros([side // 2 for side in skeleton.shape], np.float32)
    _draw_ridges(
        rows + 1, columns + 1, heights, np.exp(-0.5 * ((np.arange(-_REACH, _REACH) + 0.5) / _WIDTH) ** 2), score
    )
    return trim(score, (HALO - margin) // 2)


@compiled
def _draw_ridges(
    rows: np.ndarray, columns: np.ndarray, heights: np.ndarray, profile: np.ndarray, score: np.ndarray
) -> None:
    for index, height in enumerate(heights):
        top, left = rows[index] - _REACH, columns[index] - _REACH
        for y in range(max((top + 1) // 2, 0), min((top + 1) // 2 + _REACH, score.shape[0])):
            for x in range(max((left + 1) // 2, 0), min((left + 1) // 2 + _REACH, score.shape[1])):
                score[y, x] = max(score[y, x], height * profile[2 * y - top] * profile[2 * x - left])
