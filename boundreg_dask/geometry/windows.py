"""Rectangles of pixels. All tile geometry is here, so that nobody else adds offsets."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np


class Window(NamedTuple):
    """Rows `top` to `bottom` and columns `left` to `right`, ends excluded. It may reach beyond an image."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def of_shape(cls, shape: tuple[int, ...]) -> Window:
        return cls(0, 0, shape[-2], shape[-1])

    @classmethod
    def around(cls, left: float, top: float, right: float, bottom: float) -> Window:
        """The whole pixels that a box touches, forgiving the rounding errors of a transform."""
        slack = 1e-6
        return cls(
            math.floor(top + slack), math.floor(left + slack), math.ceil(bottom - slack), math.ceil(right - slack)
        )

    @classmethod
    def over(cls, windows: Sequence[Window]) -> Window:
        """The least window that holds them all."""
        tops, lefts, bottoms, rights = zip(*windows, strict=True)
        return cls(min(tops), min(lefts), max(bottoms), max(rights))

    @property
    def shape(self) -> tuple[int, int]:
        return max(0, self.bottom - self.top), max(0, self.right - self.left)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    @property
    def ranges(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """The window as rasterio takes it."""
        return (self.top, self.bottom), (self.left, self.right)

    @property
    def box(self) -> tuple[int, int, int, int]:
        """The bounds in x, y order."""
        return self.left, self.top, self.right, self.bottom

    @property
    def name(self) -> str:
        return f"{self.top}_{self.left}"

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Which of the (row, column) points lie inside."""
        rows, columns = points.T
        return (rows >= self.top) & (rows < self.bottom) & (columns >= self.left) & (columns < self.right)

    def grow(self, margin: int) -> Window:
        return Window(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def clip(self, other: Window) -> Window:
        top, left = max(self.top, other.top), max(self.left, other.left)
        return Window(top, left, max(top, min(self.bottom, other.bottom)), max(left, min(self.right, other.right)))

    def shift(self, rows: int, columns: int) -> Window:
        return Window(self.top + rows, self.left + columns, self.bottom + rows, self.right + columns)

    def within(self, outer: Window) -> Window:
        """This window, counted from the corner of `outer`."""
        return self.shift(-outer.top, -outer.left)

    def scale(self, rows: float, columns: float | None = None) -> Window:
        """The window that covers the same ground on a grid with so many pixels to each of this one's."""
        columns = columns or rows
        return Window.around(self.left * columns, self.top * rows, self.right * columns, self.bottom * rows)

    def tiles(self, rows: int, columns: int | None = None) -> Iterator[Window]:
        """Tiles in reading order; those of the last row and column are shorter."""
        columns = columns or rows
        for top in range(self.top, self.bottom, rows):
            for left in range(self.left, self.right, columns):
                yield Window(top, left, min(top + rows, self.bottom), min(left + columns, self.right))

    def places(self, side: int) -> Iterable[tuple[int, int]]:
        """The rows and columns of the squares that it touches, of those that start at (0, 0)."""
        rows, columns = (range(start // side, -(-stop // side)) for start, stop in self.ranges)
        return product(rows, columns) if self.size else ()

    def tile_count(self, side: int) -> int:
        return math.prod(math.ceil(length / side) for length in self.shape)


def tiles_under(footprints: Iterable[Window], extent: Window, side: int) -> list[Window]:
    """Those of `extent.tiles(side)` that touch a footprint, at a cost that does not grow with the gaps between."""
    places = {place for footprint in footprints for place in footprint.clip(extent).within(extent).places(side)}
    first = Window(extent.top, extent.left, extent.top + side, extent.left + side)
    return [first.shift(row * side, column * side).clip(extent) for row, column in sorted(places)]


def crop(array: np.ndarray, have: Window, want: Window) -> np.ndarray:
    """The view of `want` in an array whose last two axes cover `have`."""
    return array[(..., *want.within(have).slices)]


def mirror(array: np.ndarray, have: Window, want: Window) -> np.ndarray:
    """The pixels of `want`, mirrored where it reaches beyond `have`, which must then end at the image's edge."""
    rows = max(0, have.top - want.top), max(0, want.bottom - have.bottom)
    columns = max(0, have.left - want.left), max(0, want.right - have.right)
    if any(rows + columns):
        array = np.pad(array, [(0, 0)] * (array.ndim - 2) + [rows, columns], mode="symmetric")
    return crop(array, have.shift(-rows[0], -columns[0]), want)
