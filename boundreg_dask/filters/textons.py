"""The filter responses that textons are the clusters of (Martin, Fowlkes and Malik, section 2.2)."""

import numpy as np

from boundreg_dask.filters.oriented_filters import ANGLES, ELONGATION, quadrature_pair
from boundreg_dask.filters.smoothing import blur

_ANGLES = ANGLES[::2]
RESPONSES = 2 * len(_ANGLES) + 1
_FAINT = 0.02  # responses well above this length are compressed


def sound_textons(textons: np.ndarray) -> bool:
    return textons.shape[1:] == (RESPONSES,) and bool(np.isfinite(textons).all())


def texture_responses(brightness: np.ndarray, scale: float, margin: int) -> np.ndarray:
    """Even and odd filters at six orientations and a centre-surround one, less `margin` pixels a side."""
    planes = [plane for angle in _ANGLES for plane in quadrature_pair(brightness, scale, angle, margin)]
    centre = scale / ELONGATION
    planes.append(blur(brightness, centre, margin) - blur(brightness, 2 * centre, margin))
    # Left as they are, the few strongest edges would take most of the textons.
    length = np.sqrt(sum(plane * plane for plane in planes))
    return np.stack(planes) / np.sqrt(length + np.float32(_FAINT))
