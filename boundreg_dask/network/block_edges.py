"""The pieces of line that one block of the base grid owns."""

from itertools import pairwise
from typing import Any

import numpy as np
import shapely

from boundreg_dask.crests.chains import pixel_keys
from boundreg_dask.crests.settings import LineSettings
from boundreg_dask.crests.straightening import straightened, with_square_ends
from boundreg_dask.crests.surface import Scores, surface_of
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.grid import Grid, middles
from boundreg_dask.geometry.windows import Window
from boundreg_dask.network.joining import Edge, End
from boundreg_dask.network.settling import gaps_by_edge
from boundreg_dask.tracer.tracing import Traced, traced_curves


def block_edges(
    scores: Scores, block: Window, settings: LineSettings, base: Grid, limit: Any, area: Area, traced: Traced | None
) -> list[Edge]:
    """The pieces of line that a block owns, as (x, y) in base pixels. `limit` is the image's far corner.

    They follow the `traced` paths around the block or, with none, the plain crests.
    """
    surface = surface_of(scores, block, settings)
    if surface.empty:
        return []
    within = base.window.clip(scores.extent.scale(2)), area
    curves = (
        surface.curves(settings.threshold, *within)
        if traced is None
        else traced_curves(traced, surface, settings, *within)
    )
    curves, crossings = with_square_ends(curves, surface, surface.allowed(*within))
    corner = np.array(surface.window[:2])
    pixels, ends = curves.chains.pixels + corner, curves.chains.ends
    keys, degrees = pixel_keys(pixels), np.full(len(pixels), 2)
    # The step between two pixels belongs to the block that holds the first of them in reading order.
    owner = np.where((keys[:-1] < keys[1:])[:, None], pixels[:-1], pixels[1:])
    owned = np.zeros(len(pixels) + 1, bool)
    owned[1:-1] = block.holds(owner)
    owned[curves.chains.starts] = False
    firsts, lasts = np.flatnonzero(~owned[:-1] & owned[1:]), np.flatnonzero(owned[:-1] & ~owned[1:])
    if not len(firsts):
        return []
    crossing = np.zeros(len(pixels), bool)
    keys[ends], degrees[ends], crossing[ends] = pixel_keys(curves.nodes + corner), curves.degrees, crossings

    used = owned[:-1] | owned[1:]
    piece = np.repeat(np.arange(len(firsts)), lasts - firsts + 1)
    if traced is None:
        sureness, bridged = surface.at(curves.chains.pixels[used]), np.zeros(len(piece), bool)
    else:
        sureness, bridged = traced.along(pixels.compress(used, axis=0))
    confidence = np.bincount(piece, sureness) / np.bincount(piece)
    xy, offsets = (
        (curves.points.compress(used, axis=0) + corner + 0.5)[:, ::-1],
        np.append(0, np.cumsum(lasts - firsts + 1)),
    )
    vertices, offsets = straightened(xy, offsets, degrees[np.column_stack([firsts, lasts])] == 1)
    vertices = vertices.clip(0, limit)
    lines = shapely.linestrings(vertices, indices=np.repeat(np.arange(len(firsts)), np.diff(offsets)))
    lengths, widths = base.lengths(lines), np.zeros(len(firsts))
    if any(scores.radii):
        radii = np.bincount(piece, surface.radii_along(curves.chains)[used]) / np.bincount(piece)
        # The road's area over its length, since a pixel need not be square on the ground.
        areas = 2 * radii * shapely.length(lines) * base.pixel_areas_at(middles(lines))
        widths = areas / np.maximum(lengths, 1e-9)
    starts, stops = (map(End, keys[at].tolist(), degrees[at].tolist(), crossing[at].tolist()) for at in (firsts, lasts))
    parts = [vertices[start:stop] for start, stop in pairwise(offsets.tolist())]
    figures = (column.tolist() for column in (lengths, confidence, widths))
    gaps = gaps_by_edge(*_bridged_spans(xy, piece, bridged, lengths), len(parts))
    return [Edge(*fields) for fields in zip(parts, starts, stops, *figures, gaps, strict=True)]


def _bridged_spans(
    xy: np.ndarray, piece: np.ndarray, bridged: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The piece of each run of bridged points, and where on it the run begins and ends."""
    steps = bridged[:-1] & bridged[1:] & (piece[:-1] == piece[1:])
    runs = np.flatnonzero(np.diff(steps, prepend=False, append=False)).reshape(-1, 2)
    mileage, owners = np.append(0, np.hypot(*np.diff(xy, axis=0).T).cumsum()), piece[runs[:, :1]]
    begins, ends = mileage[np.searchsorted(piece, owners)], mileage[np.searchsorted(piece, owners, "right") - 1]
    spans = (mileage[runs] - begins) / np.maximum(ends - begins, 1e-9) * lengths[owners]
    real = spans[:, 1] > spans[:, 0]
    return owners[real, 0], spans[real]
