"""Reading back what a run wrote."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import shapely
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.images import open_source
from boundreg_dask.imagery.source import Source
from boundreg_dask.results.output_folder import RESULTS, UNFINISHED, present
from boundreg_dask.results.records import is_result, record_of
from boundreg_dask.storage.score_store import ScoreStore
from boundreg_dask.vectors.geometries import VectorQuery, Vectors, read_vectors
from boundreg_dask.vectors.geopackage import joined
from boundreg_dask.vectors.geoparquet import read_parts
from boundreg_dask.vectors.ogr_paths import to_read


@dataclass(frozen=True)
class Result:
    folder: UPath
    files: tuple[str, ...]
    record: dict[str, Any]

    @property
    def grid(self) -> Grid:
        return Grid.from_json(self.record["image"]["grid"])

    @property
    def scale(self) -> tuple[float, float]:
        return tuple(self.record["image"]["scale"])

    @property
    def base(self) -> Grid:
        return self.grid.coarsened(*self.scale)

    @property
    def base_region(self) -> Window:
        """What was scored."""
        return (
            Window(*self.record["image"]["region"]).scale(1 / self.scale[0], 1 / self.scale[1]).clip(self.base.window)
        )

    @property
    def area(self) -> Area:
        """The --aoi or --bounds of the run, in base pixels."""
        return Area(shapely.from_wkt(self.record["image"]["area"])).scaled(1 / self.scale[0], 1 / self.scale[1])

    @property
    def has_lines(self) -> bool:
        return bool({"lines.gpkg", "lines.parquet"} & set(self.files))

    def _footprints(self) -> list[Window]:
        """Base windows outside which its rasters are masked."""
        if "scores.zarr" not in self.files:
            return [self.base_region]
        store = ScoreStore.open(self.folder / "scores.zarr", self.record["model"]["resolution"])
        return [footprint.scale(2) for footprint in store.footprints()]

    def scored_area(self) -> Area:
        """In base pixels: the run's area, less the wide gaps of a sparse scene."""
        footprints = self._footprints() if self.raster("ridges") or self.raster("score") else [self.base_region]
        if 2 * sum(footprint.size for footprint in footprints) > self.base_region.size:
            return self.area
        return self.area & Area(shapely.union_all([shapely.box(*one.grow(2).box) for one in footprints]))

    def line_lengths(self) -> np.ndarray:
        if "lines.gpkg" not in self.files:
            return joined(list(read_parts(self.folder / "lines.parquet", ["length"])))["length"]
        import pyogrio  # it imports pandas, which is slow

        with to_read(self.folder / "lines.gpkg") as local:
            return pyogrio.raw.read(local, layer="lines", columns=["length"], read_geometry=False)[3][0]

    def lines(self) -> Vectors:
        """With no CRS of their own, since they are in the grid's coordinates already."""
        if "lines.gpkg" not in self.files:
            shapes = joined(list(read_parts(self.folder / "lines.parquet", ["geometry"])))["geometry"]
            return Vectors(str(self.folder / "lines.parquet"), shapes, np.full(len(shapes), np.nan), None)
        return replace(read_vectors(self.folder / "lines.gpkg", VectorQuery("lines")), crs=None)

    def raster(self, name: str) -> UPath | None:
        return next((self.folder / file for file in (f"{name}.tif", f"{name}.vrt") if file in self.files), None)

    def masked_raster(self) -> Source | None:
        """The ridges or else the score. Either shows where the image was masked."""
        path = self.raster("ridges") or self.raster("score")
        return open_source(path) if path else None


def own_files(folder: UPath) -> tuple[str, ...]:
    return tuple(sorted(path.name for path in present(folder, RESULTS) if is_result(path)))


def holds_results(folder: UPath) -> bool:
    return folder.is_dir() and bool(_result_folders(folder) or (folder / UNFINISHED).exists())


def _result_folders(root: UPath) -> dict[UPath, tuple[str, ...]]:
    if files := own_files(root):
        return {root: files}
    return {folder: files for folder in inner_results(root) if (files := own_files(folder))}


def inner_results(root: UPath) -> list[UPath]:
    """The folders in it that seem to hold results, by their files' names alone."""
    inner = sorted((path for path in root.iterdir() if path.suffix != ".zarr"), key=str) if root.is_dir() else []
    return [folder for folder in inner if not folder.name.startswith(".") and present(folder, RESULTS)]


def check_finished(root: UPath) -> None:
    if (root / UNFINISHED / "job.json").exists():
        raise InputError(f"The run in {root} is unfinished. Repeat its command to finish it.")


def find_results(root: UPath) -> list[Result]:
    """The result in a folder, or those in its folders."""
    check_finished(root)
    folders = _result_folders(root)
    if not folders:
        raise InputError(f"{root} holds no results. Name the folder that `run -o` wrote.")
    return [Result(folder, files, _record(folder, files)) for folder, files in folders.items()]


def _record(folder: UPath, files: tuple[str, ...]) -> dict[str, Any]:
    """Every kind of result but the report carries the same record, since any of them may be left out."""
    record = next(filter(None, (record_of(folder / name) for name in files)), None)
    if record is None:
        raise InputError(f"{folder} holds only a report. Run it again with more --outputs.")
    return record
