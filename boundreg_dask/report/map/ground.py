"""The pixels under a map of finished results: their imagery, if it can be found, and their score."""

from __future__ import annotations

import math
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from boundreg_dask.errors import InputError
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.files.decoded import decoded_if_small
from boundreg_dask.imagery.images import open_source
from boundreg_dask.imagery.ingest import with_cheap_windows
from boundreg_dask.imagery.mosaic import make_mosaic
from boundreg_dask.imagery.source import AS_SAVED, ReadOptions, Source
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.report.map.page import Backdrop, MapPage
from boundreg_dask.report.map.pictures import BACKGROUND, Picture, Raster
from boundreg_dask.report.map.sheets import reduction, sheets_over
from boundreg_dask.report.pages import data_in, with_data
from boundreg_dask.results.imagery import find_imagery
from boundreg_dask.results.results import Result
from boundreg_dask.storage.paths import locate
from boundreg_dask.storage.score_store import MASKED, ScoreStore

_OVERVIEW_BUDGET = 2**30  # pixels that are read, at most, for pictures that no run has left


@dataclass(frozen=True, kw_only=True, eq=False)
class _StoredScore(Source):
    store: ScoreStore

    def read(self, window: Window, bands: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        scores = self.store.read(window.shift(*self.store.extent[:2])).max(axis=0)
        return scores[None], scores != MASKED

    @cached_property
    def _footprints(self) -> list[Window]:
        return [footprint.within(self.store.extent) for footprint in self.store.footprints()]

    def footprints(self) -> list[Window]:
        return self._footprints

    def identity(self) -> str:
        return str(self.store.path)


def _score_of(result: Result) -> Source | None:
    """`score.tif` has overviews, so it serves unless the store is finer."""
    path, working = result.raster("score"), result.base.coarsened(2, 2)
    raster = open_source(path) if path else None
    coarse = raster is None or abs(raster.grid.transform.determinant) > 1.01 * abs(working.transform.determinant)
    if "scores.zarr" not in result.files or not (coarse or "score.vrt" in result.files):
        return raster
    store = ScoreStore.open(result.folder / "scores.zarr", result.record["model"]["resolution"])
    grid = working.part(store.extent)
    return _StoredScore(name=str(store.path), grid=grid, dtype="uint8", bands=("grey",), store=store)


def _joined(sources: Sequence[Source | None]) -> Raster | None:
    found = [source for source in sources if source]
    return Raster(make_mosaic(found[0].name, found) if len(found) > 1 else found[0]).surveyed() if found else None


@dataclass(frozen=True, eq=False)
class Ground:
    """Of one result, or of several as one mosaic."""

    results: Sequence[Result]
    named: Any = None  # the imagery, if it has moved
    reading: ReadOptions = AS_SAVED

    @cached_property
    def _found(self) -> tuple[Raster | None, str | None]:
        try:
            found = [find_imagery(result, self.named, self.reading) for result in self.results]
            return _joined(found if len(found) > 1 else [self._with_cheap_windows(found[0])]), None
        except InputError as error:
            if self.named is not None:
                raise
            return None, str(error)

    def _with_cheap_windows(self, source: Source) -> Source:
        """A PNG or JPEG can only be decoded from its top, so that is done once."""
        if source.access != "stream":
            return source
        folder = tempfile.mkdtemp(prefix="boundreg-view-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return with_cheap_windows(decoded_if_small(source), locate(folder), Workers())

    @property
    def image(self) -> Raster | None:
        return self._found[0]

    @property
    def why_no_image(self) -> str | None:
        return self._found[1]

    @cached_property
    def score(self) -> Raster | None:
        return _joined([_score_of(result) for result in self.results])

    @cached_property
    def grid(self) -> Grid:
        mosaic = (self.image or self.score) if len(self.results) > 1 else None
        return mosaic.source.grid if mosaic else self.results[0].grid

    @cached_property
    def page(self) -> bytes:
        """The run's own report, if there is one."""
        result, *others = self.results
        return (result.folder / "report.html").read_bytes() if "report.html" in result.files and not others else b""

    @cached_property
    def backdrop(self) -> Backdrop:
        return Backdrop.in_page(self.page) or self._drawn_backdrop()

    def _drawn_backdrop(self) -> Backdrop:
        grid, raster = self.grid, self.image or self.score
        region = Window(*self.results[0].record["image"]["region"]) if len(self.results) == 1 else grid.window
        footprints = (
            [grid.window_of(raster.source.grid.part(one)) for one in raster.source.footprints()] if raster else []
        )
        sheets = sheets_over(footprints, region)
        step, total = math.ceil(reduction(sheets)), sum(sheet.size for sheet in sheets)

        def pictures(raster: Raster | None, background: tuple[int, int, int]) -> list[Picture]:
            found = []
            for sheet in sheets if raster else ():
                target, budget = grid.part(sheet).coarsened(step, step), _OVERVIEW_BUDGET * sheet.size / total
                if raster and (image := raster.drawn(target, budget)):
                    found.append(Picture.of(target.window.scale(step).shift(*sheet[:2]).box, image, background))
            return found

        images, scores = pictures(self.image, BACKGROUND), pictures(self.score, (0, 0, 0))
        return Backdrop(region, [sheet.box for sheet in sheets], images, scores, step)

    def with_crops(self, page: MapPage) -> bytes:
        """If the imagery is gone, it has those of the run's own report."""
        if not page.crops:
            return page.html
        if self.image is None:
            return with_data(page.html, "crops", data_in(self.page, "crops") or ())
        drawn = ((window, self.image.drawn(self.grid.part(window), _OVERVIEW_BUDGET)) for window in page.crops)
        return with_data(page.html, "crops", [Picture.of(window.box, image) for window, image in drawn if image])
