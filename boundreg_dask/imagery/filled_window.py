"""Where an image has something to look at."""

import math
from itertools import islice

import numpy as np

from boundreg_dask.errors import InputError
from boundreg_dask.geometry.windows import Window, tiles_under
from boundreg_dask.imagery.source import Source

_TRIES, _FULL = 9, 0.9  # windows with any valid pixels that are compared, and the valid share that ends the search
_SLIVER = 16  # pixels: around less, the empty rim is kept


def filled_window(source: Source, side: int) -> Window:
    """A well-filled square near the middle, less any empty rim. The gaps of a mosaic are not read."""
    whole = source.grid.window
    first = _centred(whole, _middle(whole), side)
    tiles = sorted(
        tiles_under(source.footprints(), whole, side), key=lambda one: math.dist(_middle(one), _middle(whole))
    )
    masks = ((tile, source.read_valid(tile)) for tile in [first, *tiles])
    most, best = 0, first
    for tile, valid in islice(((tile, valid) for tile, valid in masks if valid.any()), _TRIES):
        if (count := int(valid.sum())) > most:
            centre = [np.average(np.arange(*tile.ranges[axis]) + 0.5, weights=valid.sum(1 - axis)) for axis in (0, 1)]
            most, best = count, _centred(whole, centre, side)
        if most >= _FULL * first.size:
            break
    if not most:
        raise InputError(f"{source.name} has no valid pixel. If its nodata value is wrong, state one with --nodata.")
    valid = source.read_valid(best)
    rows, columns = (np.flatnonzero(valid.any(axis)).tolist() for axis in (1, 0))
    if min(len(rows), len(columns)) < _SLIVER:
        return best
    return Window(rows[0], columns[0], rows[-1] + 1, columns[-1] + 1).shift(best.top, best.left)


def _middle(window: Window) -> list[float]:
    return [(start + stop) / 2 for start, stop in window.ranges]


def _centred(whole: Window, centre: list[float], side: int) -> Window:
    top, left = (max(0, min(round(at - side / 2), size - side)) for at, size in zip(centre, whole.shape, strict=True))
    return Window(top, left, top + side, left + side).clip(whole)
