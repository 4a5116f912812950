"""The map as one page that needs no network. Its size is bounded for any scene."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.report.map import packing
from boundreg_dask.report.map.frame import frame_of
from boundreg_dask.report.map.layers import SHAPE, Layer
from boundreg_dask.report.map.pictures import Picture
from boundreg_dask.report.map.places import MAX_CROPS, Place, crop_side, crop_windows, sight
from boundreg_dask.report.map.selection import Selection
from boundreg_dask.report.pages import data_in, page_bytes
from boundreg_dask.vectors.styles import Category


class Backdrop(NamedTuple):
    """All that a page has from pixels. A page keeps it whole, so that it can be drawn again without them."""

    region: Sequence[int]  # a window of the grid
    sheets: Sequence[Sequence[float]]  # boxes, as a picture's
    images: Sequence[Picture]
    scores: Sequence[Picture]
    reduction: float  # the grid's pixels to one of the images'
    unsure: Sequence[Sequence[float]] = ()  # boxes, those with the most traces first
    sureness: float | None = None
    square_metres: float | None = None
    thumbnail: str | None = None
    work: Mapping[str, Any] = {}

    @classmethod
    def in_page(cls, page: bytes) -> Backdrop | None:
        fields = data_in(page, "backdrop")
        return cls(**fields) if isinstance(fields, dict) and set(fields) == set(cls._fields) else None

    @property
    def reduced(self) -> bool:
        return self.reduction > 1.05


class Shown(NamedTuple):
    layer: Layer
    selection: Selection
    categories: Sequence[Category] = ()


class MapPage(NamedTuple):
    html: bytes
    crops: list[Window]  # those that it is yet to be given, as its data `crops`


def map_page(
    grid: Grid, backdrop: Backdrop, layers: Mapping[str, Shown], places: Sequence[Place], **texts: Any
) -> MapPage:
    """`texts` are the template's title, notes, tables and summary."""
    side, region = crop_side(grid), Window(*backdrop.region)
    windows = [place.window(side) for place in places[:MAX_CROPS]]
    crops = crop_windows(places, side, region) if backdrop.reduced else []
    drawn, limits, numbered = {}, [], dict[tuple[str | None, int], int]()
    for name, shown in layers.items():
        rows = [place.row for place in places if place.layer == name]
        numbered |= {(name, row): number for number, row in enumerate(rows)}
        drawn[name] = own = _drawn(shown, rows, crops if len(crops) > 1 else windows)
        if own["count"] < own["total"] and name != "nodes":
            limits.append(f"{own['count']:,} of the {own['total']:,} {name}")
    data = {
        "frame": frame_of(grid, region),
        "sight": sight(grid),
        "layers": drawn,
        "places": [place._replace(row=numbered.get((place.layer, place.row), 0))._asdict() for place in places],
    }
    metres = min(grid.pixel_metres())
    return MapPage(page_bytes("map.html", backdrop=backdrop, data=data, limits=limits, metres=metres, **texts), crops)


def _drawn(shown: Shown, place_rows: list[int], windows: Sequence[Window]) -> dict[str, Any]:
    """The places' own features come first. Where some must be left out, those around the first places are not."""
    layer, (largest, doubtful, totals), categories = shown
    first = [doubtful.take(np.array(place_rows, int))]
    if len(largest) < totals["count"] or largest[SHAPE].nbytes > 16 * packing.MAX_VERTICES:
        first += [rows for window in windows for rows in layer.batches(window)]
    rows = packing.without_repeats([*first, largest])
    return packing.packed(rows, layer, len(packing.without_repeats(first))) | {
        "total": totals["count"],
        "categories": [one._asdict() for one in categories],
    }
