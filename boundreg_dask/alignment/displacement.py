"""A smooth displacement field: a vector at each node of a square lattice, and bilinear between them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from boundreg_dask.geometry.windows import Window

SPACING = 64  # base pixels between nodes


def lattice_over(window: Window, spacing: int = SPACING) -> Window:
    """The nodes around a window of the base grid, counted from the image's corner."""
    top, left, bottom, right = window.scale(1 / spacing)
    return Window(top, left, bottom + 1, right + 1)


def interpolation(points: np.ndarray, lattice: Window, spacing: int = SPACING) -> sparse.csr_array:
    """The matrix that takes values from the nodes to (x, y) points. Points beyond the lattice get its edge's."""
    rows, columns = lattice.shape
    places = (points / spacing - (lattice.left, lattice.top)).clip(0, (columns - 1, rows - 1))
    corners = np.minimum(places.astype(int), (columns - 2, rows - 2))
    east, down = (places - corners).T
    weights = np.column_stack([(1 - east) * (1 - down), east * (1 - down), (1 - east) * down, east * down])
    nodes = (corners @ (1, columns))[:, None] + (0, 1, columns, columns + 1)
    starts = 4 * np.arange(len(points) + 1)
    return sparse.csr_array((weights.ravel(), nodes.ravel(), starts), (len(points), lattice.size))


@dataclass(frozen=True, eq=False)
class Displacement:
    lattice: Window
    vectors: np.ndarray  # (row, column, 2): x and y in base pixels
    presence: np.ndarray  # (row, column): 1 near evidence, and 0 far from it, where the vectors are 0 too

    def at(self, points: np.ndarray) -> np.ndarray:
        return interpolation(points, self.lattice) @ self.vectors.reshape(-1, 2)

    def presence_at(self, points: np.ndarray) -> np.ndarray:
        return interpolation(points, self.lattice) @ self.presence.ravel()

    def undone_at(self, points: np.ndarray) -> np.ndarray:
        """The vectors that take moved points back."""
        return -self.at(points - self.at(points - self.at(points)))


NONE = Displacement(Window(0, 0, 2, 2), np.zeros((2, 2, 2)), np.zeros((2, 2)))
