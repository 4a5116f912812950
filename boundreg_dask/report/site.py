"""What `view` serves: the maps of results, with their pixels and features read on demand."""

from __future__ import annotations

import io
import re
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache
from threading import Lock
from typing import Any, NamedTuple

from affine import Affine
from upath import UPath

from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.source import ReadOptions
from boundreg_dask.report.folder_report import folder_page
from boundreg_dask.report.map.frame import plane_of
from boundreg_dask.report.map.ground import Ground
from boundreg_dask.report.map.layers import Layer, PartsLayer, open_layers
from boundreg_dask.report.map.packing import packed, without_repeats
from boundreg_dask.report.pages import as_json, data_in, with_data
from boundreg_dask.report.run_report import run_page
from boundreg_dask.report.update_report import update_page, updated_layer
from boundreg_dask.results.results import check_finished, find_results, inner_results, own_files

TILE, TILE_BUDGET = 512, 2 * 4096**2  # pixels: along a tile's side, and that are read for one at most
MAX_FEATURES = 20_000  # in one answer
_OPEN_MAPS = 8
_NUMBER = r"(-?\d{1,9})"
_TILE = re.compile(rf"tiles/(image|score)/(0|-[1-9]|-[12]\d)/{_NUMBER}/{_NUMBER}")
_FEATURES = re.compile(rf"features/(\w+)/{_NUMBER}/{_NUMBER}/{_NUMBER}/{_NUMBER}")
_HTML = "text/html; charset=utf-8"


class Answer(NamedTuple):
    kind: str
    body: bytes  # empty where more would have to be read than one request may


class ServedMap:
    def __init__(self, ground: Ground, updated: UPath | None, stack: ExitStack) -> None:
        self.ground, self._updated, result = ground, updated, ground.results[0]
        if updated:
            self._layers: dict[str, Layer] = {"roads": updated_layer(updated, ground, stack)}
        else:
            self._layers = open_layers({name: result.folder / name for name in result.files}, ground.grid, stack)
        self._served = {"image": bool(ground.image), "score": bool(ground.score), "note": ground.why_no_image}

    def answer(self, path: str) -> Answer | None:
        if path in ("", "report.html"):
            return Answer(_HTML, with_data(self._page(), "served", self._served | {"tile": TILE}))
        if (tile := _TILE.fullmatch(path)) and self._served[tile[1]]:
            return Answer("image/png", self._tile(tile[1], *map(int, tile.groups()[1:])))
        if (box := _FEATURES.fullmatch(path)) and box[1] in self._layers:
            return Answer("application/json", self._features(box[1], Window(*map(int, box.groups()[1:]))))
        return None

    def _page(self) -> bytes:
        """It is drawn anew, since a GIS may have edited a GeoPackage. Parts stay as the run left them."""
        ground, layers = self.ground, self._layers
        if all(isinstance(layer, PartsLayer) for layer in layers.values()) and data_in(ground.page, "summary"):
            return ground.page
        if self._updated:
            page = update_page(self._updated, ground, layers["roads"])
        else:
            page = run_page(ground.results[0].record, ground.backdrop, layers)
        return page.html if ground.image else ground.with_crops(page)

    def _tile(self, name: str, zoom: int, column: int, row: int) -> bytes:
        grid = self.ground.grid
        to_pixels = ~plane_of(grid) @ Affine.scale(2**-zoom) @ Affine.translation(column * TILE, row * TILE)
        target = replace(grid, shape=(TILE, TILE), transform=grid.transform @ to_pixels)
        image = getattr(self.ground, name).drawn(target, TILE_BUDGET)
        if image is None:
            return b""
        image.save(encoded := io.BytesIO(), "png", compress_level=1)
        return encoded.getvalue()

    def _features(self, name: str, window: Window) -> bytes:
        layer, tables, count = self._layers[name], [], 0
        for rows in layer.batches(window):
            tables.append(rows)
            if (count := count + len(rows)) > MAX_FEATURES:
                return b""
        return as_json(packed(without_repeats(tables), layer)).encode() if tables else b""


class Site:
    """One map or, of a folder's results, the page over them and a map under each one's name."""

    def __init__(self, root: UPath, updated: UPath | None, image: Any, reading: ReadOptions, stack: ExitStack) -> None:
        check_finished(root)
        self._root, self._lock = root, Lock()
        self._inner = {} if updated or own_files(root) else {folder.name: folder for folder in inner_results(root)}

        @lru_cache(maxsize=_OPEN_MAPS)
        def opened(folder: UPath) -> ServedMap:
            return ServedMap(Ground(find_results(folder), image, reading), updated, stack)

        self._opened = opened
        self.first = opened(next(iter(self._inner.values()), root))  # so that what is wrong is said at once

    def answer(self, path: str) -> Answer | None:
        """Names are looked up, and never joined to a folder's, so no other file can be asked for."""
        if not self._inner:
            return self.first.answer(path)
        if path in ("", "report.html"):
            return Answer(_HTML, folder_page(self._root, list(self._inner.values()), served=True))
        name, slash, rest = path.partition("/")
        if not (slash and name in self._inner):
            return None
        with self._lock:
            served = self._opened(self._inner[name])
        return served.answer(rest)
