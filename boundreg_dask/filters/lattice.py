"""Every second pixel of every second row. The score is smooth, so these say nearly all there is to know of it."""

import numpy as np


def lattice_around(chosen: np.ndarray, top: int, left: int) -> np.ndarray:
    """Which lattice points the chosen pixels lie on or between. `top` and `left` place them in the whole image."""
    near = np.pad(chosen, [(1 + first % 2, 2) for first in (top, left)])
    near = near[:-2:2] | near[1:-1:2] | near[2::2]
    return near[:, :-2:2] | near[:, 1:-1:2] | near[:, 2::2]


def filled_in(scores: np.ndarray, top: int, left: int, shape: tuple[int, ...]) -> np.ndarray:
    """Bytes on that lattice, interpolated to the pixels."""
    wide = np.empty((len(scores), 2 * scores.shape[1] - 1), np.uint16)
    wide[:, ::2], wide[:, 1::2] = 2 * scores.astype(np.uint16), np.add(scores[:, :-1], scores[:, 1:], dtype=np.uint16)
    full = np.empty((2 * len(scores) - 1, wide.shape[1]), np.uint8)
    full[::2], full[1::2] = (wide + 1) >> 1, (wide[:-1] + wide[1:] + 2) >> 2
    return full[top % 2 :, left % 2 :][: shape[0], : shape[1]]
