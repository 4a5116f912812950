"""The detectors that Martin, Fowlkes and Malik compare Pb with. Each takes a grey image and gives a thin map."""

import numpy as np
from scipy import ndimage
from scipy.special import expit
from skimage.morphology import reconstruction

_LOW = 0.4  # Canny's lower threshold over the upper, as in MATLAB's `edge`


def across_maxima(strength: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """The strength where neither neighbour across the boundary exceeds it, and 0 elsewhere and on the frame.

    An angle is the boundary's, anticlockwise from the rows.
    """
    places, step = np.indices(strength.shape), np.stack([np.cos(angles), np.sin(angles)])
    sides = [ndimage.map_coordinates(strength, places + side * step, order=1, mode="nearest") for side in (-1, 1)]
    return np.pad(np.where(strength >= np.maximum(*sides), strength, 0)[1:-1, 1:-1], 1)


def _slopes(grey: np.ndarray, sigma: float) -> list[np.ndarray]:
    """Down and across."""
    return [ndimage.gaussian_filter(grey.astype(np.float32), sigma, order) for order in ((1, 0), (0, 1))]


def canny_map(grey: np.ndarray, sigma: float) -> np.ndarray:
    """For each pixel, the highest upper threshold at which hysteresis keeps it, over the image's steepest slope."""
    down, across = _slopes(grey, sigma)
    crests = across_maxima(np.hypot(down, across), np.arctan2(across, down))
    return reconstruction(crests, crests / _LOW) / max(crests.max(), 1e-12)


def second_moments(grey: np.ndarray, sigma: float, window: float) -> tuple[np.ndarray, np.ndarray]:
    """Nitzberg's two features, the roots of the second-moment matrix's eigenvalues, and the boundary's angle."""
    down, across = _slopes(grey, sigma)
    yy, xx, xy = (ndimage.gaussian_filter(product, window) for product in (down**2, across**2, down * across))
    mean, gap = (yy + xx) / 2, np.hypot((yy - xx) / 2, xy)
    return np.sqrt(np.maximum([mean + gap, mean - gap], 0)), np.arctan2(2 * xy, yy - xx) / 2


def nitzberg_map(grey: np.ndarray, sigma: float, window: float, weights: np.ndarray) -> np.ndarray:
    """`weights` are a logistic regression's on `second_moments`, with the offset last."""
    features, angles = second_moments(grey, sigma, window)
    return across_maxima(expit(np.tensordot(weights[:-1], features, 1) + weights[-1]), angles)
