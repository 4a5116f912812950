"""Long chains of filters and arithmetic, a block at a time, so that what lies between the steps stays in cache."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from boundreg_dask.geometry.windows import Window, crop

SIDE = 384  # of a block's results


def even_blocks(window: Window, largest: int) -> Iterator[Window]:
    """Of nearly one size, since a thin one at the end would be mostly halo."""
    return window.tiles(*(-(-length // -(-length // largest)) for length in window.shape))


def by_blocks(
    function: Callable[..., Sequence[np.ndarray]], *arrays: np.ndarray, reach: int = 0, scale: int = 1
) -> list[np.ndarray]:
    """The planes that a function makes of arrays. They have pixels `scale` times as large, and lack `reach` a side."""
    whole = Window.of_shape(arrays[0].shape).scale(1 / scale).grow(-reach)
    planes: list[np.ndarray] = []
    for block in even_blocks(whole, SIDE):
        parts = function(*(array[(..., *block.grow(reach).scale(scale).slices)] for array in arrays))
        planes = planes or [np.empty(whole.shape, part.dtype) for part in parts]
        for plane, part in zip(planes, parts, strict=True):
            crop(plane, whole, block)[...] = part
    return planes
