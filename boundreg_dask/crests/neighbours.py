"""Tables over the 256 patterns of a pixel's eight neighbours. Bit k is the k-th, anticlockwise from the east."""

import numpy as np

_BITS = (np.arange(256)[:, None] >> np.arange(8)) & 1
DOWN, EAST = np.array([0, -1, -1, -1, 0, 1, 1, 1]), np.array([1, 1, 0, -1, -1, -1, 0, 1])
FIRST = _BITS.argmax(axis=1).astype(np.uint8)


def steps(width: int) -> np.ndarray:
    """How far each neighbour lies in a flattened image."""
    return DOWN * width + EAST


def _links() -> np.ndarray:
    """A diagonal neighbour is a link only where no side neighbour leads to it, so that corners make no triangles."""
    linked = _BITS.copy()
    linked[:, 1::2] &= 1 - (_BITS[:, 0::2] | np.roll(_BITS[:, 0::2], -1, axis=1))
    return (linked << np.arange(8)).sum(axis=1).astype(np.uint8)


LINKS = _links()
DEGREE = _BITS.sum(axis=1).astype(np.uint8)
