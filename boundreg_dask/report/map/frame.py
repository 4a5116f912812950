"""How the map lays out an image's pixels, and what it needs to give their coordinates and its scale."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyproj
from affine import Affine
from numpy.polynomial.polynomial import polyvander2d

from boundreg_dask.geometry.grid import Grid, pixel_units
from boundreg_dask.geometry.windows import Window

_GRID_NORTH = 0.18  # the tangent of the angle to true north within which a projection's own north serves
_DEGREE = 4  # of the polynomials that stand in for the projection, which a browser does not know
_HALF_A_METRE = 4.5e-6  # degrees


@lru_cache(maxsize=16)
def _to_wgs84(crs: str | None) -> pyproj.Transformer | None:
    try:
        return pyproj.Transformer.from_crs(crs, 4326, always_xy=True) if crs else None
    except pyproj.exceptions.ProjError:  # a site's own grid, or another planet's
        return None


def plane_of(grid: Grid) -> Affine:
    """From pixels to the map's plane, which has east to the right, south below, and a pixel's shorter side as 1."""
    a, b, _, d, e, _ = list(grid.transform)[:6]
    steps = np.array([[a, b], [-d, -e]]) if grid.placed else np.eye(2)
    if _to_wgs84(grid.crs):
        on_ground = replace(grid, stated_metres=None).to_ground(grid.centre + np.eye(2)).T
        steps = on_ground if np.isfinite(on_ground).all() and np.linalg.det(on_ground) else steps
    sides = np.hypot(*steps)
    if grid.transform.is_rectilinear and (np.abs(np.diag(steps[::-1])) < _GRID_NORTH * np.abs(np.diag(steps))).all():
        # The pixels then stay as they are, unless they are far from square, as in degrees.
        sides = np.ones(2) if np.ptp(sides) < 0.02 * sides.min() else sides
        steps = np.diag(np.sign(np.diag(steps)) * sides)
    (a, b), (d, e) = (steps / sides.min()).tolist()
    return Affine(a, b, 0, d, e, 0)


def frame_of(grid: Grid, region: Window) -> dict[str, Any]:
    """`metres` (to a unit of the plane) and `degrees` are polynomials in x and y, which are -1 to 1 in the region."""
    plane, lattice = plane_of(grid), np.mgrid[-1:1:9j, -1:1:9j].reshape(2, -1).T
    points = (lattice + 1) / 2 * region.shape[::-1] + [region.left, region.top]
    terms = polyvander2d(lattice[:, 0], lattice[:, 1], [_DEGREE, _DEGREE])
    with np.errstate(invalid="ignore"):  # a corner may lie beyond the range of the CRS
        metres = grid.metres_between(points, points + ~plane @ (1, 0))
    metres[~np.isfinite(metres)] = min(grid.pixel_metres())
    return {
        "plane": list(plane)[:6],
        "transform": list(grid.transform)[:6],
        "box": region.box,
        "north": grid.placed,
        "crs": grid.describe_crs() or ("no CRS" if grid.placed else "column, row"),
        "decimals": int(max(0, 1 - np.floor(np.log10(min(pixel_units(grid.transform)))))),
        "metres": np.linalg.lstsq(terms, metres)[0].tolist(),
        "degrees": _degrees(grid, points, terms),
    }


def _degrees(grid: Grid, points: np.ndarray, terms: np.ndarray) -> list[list[float]] | None:
    """Longitude and latitude, if polynomials can give them truly."""
    transformer = _to_wgs84(grid.crs)
    degrees = np.array(transformer.transform(*grid.to_map(points).T) if transformer else np.nan).T
    if not np.isfinite(degrees).all():
        return None
    degrees[:, 0] = np.unwrap(degrees[:, 0], period=360)
    fitted = np.linalg.lstsq(terms, degrees)[0]
    return fitted.T.tolist() if np.abs(terms @ fitted - degrees).max() < _HALF_A_METRE else None
