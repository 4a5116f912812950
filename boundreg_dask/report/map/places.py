"""The places that most need a look, and the full-resolution crops of the first of them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np
import shapely

from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.report.map.layers import Layer, Rows, shapes_of
from boundreg_dask.report.map.selection import KINDS, numbers

MAX_CROPS, _MAX_APART = 24, 100
_CROP_METRES, _CROP_SIDES = 300, (384, 768)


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


def feature_places(name: str, rows: Rows, layer: Layer) -> Iterator[Place]:
    """At the middle of each line, region or node."""
    shapes = shapes_of(rows)
    lines = (shapely.get_dimensions(shapes) == 1) & ~shapely.is_empty(shapes)
    middles = shapely.centroid(shapes)
    middles[lines] = shapely.line_interpolate_point(shapes[lines], 0.5, normalized=True)
    points, owners = shapely.get_coordinates(middles, return_index=True)
    fields = {
        field: numbers(rows, field) for field in ("support",) * (name == "roads") or ("length", "confidence", "area")
    }
    fields |= {"status": rows["status"].to_numpy()} if name == "roads" else {}
    for row, (x, y) in zip(owners.tolist(), layer.to_pixels(points).round(1).tolist(), strict=True):
        if np.isfinite(x + y):
            yield Place(x, y, KINDS[name].describe({field: values[row] for field, values in fields.items()}), name, row)


def faint_places(cells: Sequence[Sequence[float]]) -> Iterator[Place]:
    for left, top, right, bottom in cells:
        yield Place((left + right) / 2, (top + bottom) / 2, "Faint traces: lines may be missing")


def in_turn(kinds: Mapping[str, Iterator[Place]], side: int) -> list[Place]:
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
