"""The places that most need a look, and the full-resolution crops of the first of them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

import numpy as np
import shapely

from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.report.map.layers import Layer, Rows, shapes_of
from boundreg_dask.report.map.selection import KINDS

MAX_CROPS, _MAX_APART = 24, 100
_CROP_METRES, _CROP_SIDES = 300, (384, 768)
_LINE_TYPES = shapely.GeometryType.LINESTRING, shapely.GeometryType.MULTILINESTRING


class Place(NamedTuple):
    x: float  # pixels
    y: float
    text: str
    layer: str | None = None
    row: int = 0

    def window(self, side: int) -> Window:
        return Window.around(*[round(self.x), round(self.y)] * 2).grow(side // 2)


def crop_side(grid: Grid) -> int:
    return int(np.clip(_CROP_METRES / min(grid.pixel_metres()), *_CROP_SIDES))


def sight(grid: Grid) -> float:
    """The pixels across what is shown of a place."""
    return max(crop_side(grid), _CROP_METRES / 2 / min(grid.pixel_metres()))


def feature_places(name: str, rows: Rows, layer: Layer, seen: Any = None) -> Iterator[Place]:
    """At the middle of each feature or, of a line that leaves the polygon `seen`, of its part there."""
    shapes = shapely.transform(shapes_of(rows), layer.to_pixels)
    shapes[~np.isfinite(shapely.length(shapes))] = None
    if seen is not None:
        parts = shapely.intersection(shapes, seen)
        shapes = np.where(shapely.length(parts) > 0, shapely.line_merge(parts), shapes)
    lines = np.isin(shapely.get_type_id(shapes), _LINE_TYPES) & ~shapely.is_empty(shapes)
    middles = shapely.centroid(shapes)
    middles[lines] = shapely.line_interpolate_point(shapes[lines], 0.5, normalized=True)
    points, owners = shapely.get_coordinates(middles, return_index=True)
    fields = KINDS[name].fields(rows)
    for row, (x, y) in zip(owners.tolist(), points.round(1).tolist(), strict=True):
        yield Place(x, y, KINDS[name].text.format_map({field: own[row] for field, own in fields.items()}), name, row)


def faint_places(cells: Sequence[Sequence[float]]) -> Iterator[Place]:
    for left, top, right, bottom in cells:
        yield Place((left + right) / 2, (top + bottom) / 2, "Faint traces: lines may be missing")


def in_turn(kinds: Mapping[str, Iterator[Place]], side: float) -> list[Place]:
    """The worst of each kind, then the next worst, less those that are in sight of an earlier one."""
    taken: list[Place] = []
    for place in islice(filter(None, chain.from_iterable(zip_longest(*kinds.values()))), 10 * _MAX_APART):
        if len(taken) < _MAX_APART and not _in_sight(place, taken, side / 3):
            taken.append(place)
    return taken


def _in_sight(place: Place, others: Sequence[Place], reach: float) -> bool:
    return any(abs(place.x - other.x) < reach and abs(place.y - other.y) < reach for other in others)


def crop_windows(places: Sequence[Place], side: int, region: Window) -> list[Window]:
    """A region of no more pixels than the crops would have is one crop."""
    if region.size <= MAX_CROPS * side**2 / 2:
        return [region]
    cropped: list[Place] = []
    for place in places:
        if (
            len(cropped) < MAX_CROPS
            and place.window(side).clip(region).size
            and not _in_sight(place, cropped, side / 4)
        ):
            cropped.append(place)
    return [place.window(side).clip(region) for place in cropped]
