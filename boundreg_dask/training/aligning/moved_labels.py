"""A tile's labels, displaced."""

from dataclasses import dataclass, replace

import numpy as np
import shapely
from scipy import ndimage

from boundreg_dask.alignment.displacement import SPACING, Displacement
from boundreg_dask.geometry.windows import Window
from boundreg_dask.labels.labels import Labels, VectorLabels

FURTHEST = 48  # base pixels that a label is taken from


def moved_labels(labels: Labels, displacement: Displacement, window: Window) -> Labels:
    """Those of a window of the base grid."""
    labels = labels.part(window.grow(FURTHEST))
    if not isinstance(labels, VectorLabels):
        return _WarpedLabels(
            extent=labels.extent, area=labels.area, surfaces=labels.surfaces, drawn=labels, displacement=displacement
        )
    bendable = shapely.segmentize(labels.geometries, SPACING / 2)
    return replace(labels, geometries=shapely.transform(bendable, lambda points: points + displacement.at(points)))


@dataclass(frozen=True, kw_only=True, eq=False)
class _WarpedLabels(Labels):
    drawn: Labels
    displacement: Displacement

    def _marks(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        around = window.grow(FURTHEST).clip(self.extent)
        (marks,), known = self.drawn._marks(around)
        marks, known = self._warped(np.stack([marks, known]), around, window)
        return marks.view(np.uint8)[None], known

    def interior(self, window: Window) -> np.ndarray | None:
        around = window.grow(FURTHEST).clip(self.extent)
        interior = self.drawn.interior(around)
        return None if interior is None else self._warped(interior[None], around, window)[0]

    def _warped(self, planes: np.ndarray, held: Window, window: Window) -> list[np.ndarray]:
        points = np.mgrid[window.slices][::-1].reshape(2, -1).T + 0.5
        sources = (points + self.displacement.undone_at(points) - 0.5)[:, ::-1] - held[:2]
        # A line of one pixel may fall between two.
        return [
            ndimage.map_coordinates(plane, sources.T, np.float32, 1, "nearest").reshape(window.shape) >= 0.45
            for plane in planes.view(np.uint8)
        ]
