"""A first guess at the displacement: the shift that lays the most line on the score, in each neighbourhood."""

import numpy as np
from scipy import ndimage

from boundreg_dask.alignment.displacement import interpolation, lattice_over
from boundreg_dask.alignment.line_points import REACH, SHIFTS, LinePoints, Plane

_SPACING = 128  # base pixels between neighbourhoods
_NEAR, _WIDE = 0.6, 2.0  # sigmas, in those. The wide view tells apart what one straight road cannot
_LEAST_LINE = 10  # base pixels; a mean over less line than this is drawn towards 0
_LEAST_MATCH = 0.12  # a mean score
_PREFERENCE = 1 - 0.25 * np.hypot(*SHIFTS.T) / REACH  # of two like matches, the nearer is likelier


def mean_by_shift(lines: LinePoints, plane: Plane) -> tuple[np.ndarray, np.ndarray]:
    """For each neighbourhood, the plane's mean along its lines at each of `SHIFTS`, and the length of those lines."""
    lattice = lattice_over(plane.window.scale(2), _SPACING)
    gather = (interpolation(lines.points, lattice, _SPACING).T * lines.lengths).astype(np.float32)
    sums = (gather @ plane.shifted(lines.points)).reshape(*lattice.shape, -1)
    lengths = gather.sum(axis=1).reshape(*lattice.shape, 1)

    def mean(sigma: float) -> np.ndarray:
        total, length = (
            ndimage.gaussian_filter(one, sigma, mode="constant", truncate=2, axes=(0, 1)) for one in (sums, lengths)
        )
        return total / (length + _LEAST_LINE)

    return ((mean(_NEAR) + mean(_WIDE)) / 2).reshape(lattice.size, -1), lengths.ravel()


def best_shifts(means: np.ndarray) -> np.ndarray:
    """The index among `SHIFTS` for each neighbourhood."""
    return (means * _PREFERENCE).argmax(axis=1)


def matching_shifts(lines: LinePoints, score: Plane) -> np.ndarray:
    """A vector for each point, which is 0 where nothing matches."""
    means, _ = mean_by_shift(lines, score)
    shifts = SHIFTS[best_shifts(means)] * (means.max(axis=1, keepdims=True) >= _LEAST_MATCH)
    lattice = lattice_over(score.window.scale(2), _SPACING)
    columns, rows = (np.rint(lines.points / _SPACING).astype(int) - (lattice.left, lattice.top)).T
    return shifts.reshape(*lattice.shape, 2)[rows, columns].astype(float)
