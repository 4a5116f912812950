"""Layers of results as Arrow tables, read a batch at a time, from a GeoPackage or a folder of GeoParquet parts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import shapely
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.geometry.grid import Grid, same_crs
from boundreg_dask.geometry.windows import Window
from boundreg_dask.vectors.geopackage import Table
from boundreg_dask.vectors.geoparquet import arrow_batch, part_bounds, parts_in, read_part
from boundreg_dask.vectors.ogr_paths import to_read

SHAPE = " shape"  # the column of WKB, under a name that no user's field has
FILES = {"regions": "regions.gpkg", "lines": "lines.gpkg", "gaps": "lines.gpkg", "nodes": "lines.gpkg"}
Rows = Any  # a pyarrow.Table; pyarrow is slow to import


@dataclass(frozen=True, eq=False)
class GeoPackageLayer:
    grid: Grid  # the map's
    path: Path
    name: str
    reprojected: bool = False  # it may be in another CRS than the grid

    @cached_property
    def _projection(self) -> pyproj.Transformer | None:
        import pyogrio  # it imports pandas, which is slow

        crs = self.reprojected and self.grid.crs and pyogrio.read_info(self.path, layer=self.name)["crs"]
        if not crs or same_crs(crs, self.grid.crs) or pyproj.CRS(crs).name.lower().startswith("undefined"):
            return None
        return pyproj.Transformer.from_crs(crs, self.grid.crs, always_xy=True)

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):  # the far side of the world has no place in a local CRS
            moved = np.column_stack(self._projection.transform(*points.T)) if self._projection else points
            return self.grid.to_pixels(moved)

    def has_rows(self) -> bool:
        import pyogrio

        return bool(pyogrio.read_info(self.path, layer=self.name, force_feature_count=True)["features"])

    def batches(self, window: Window | None = None) -> Iterator[Rows]:
        """All its rows, or those near a window of the grid. The first column tells them apart."""
        import pyarrow
        import pyogrio

        box = window and self.grid.part(window).footprint.bounds
        if box and self._projection:
            west, south, east, north = box
            west, south, east, north = self._projection.transform_bounds(west, south, east, north, direction="INVERSE")
            box = (west, south, east, north) if west <= east else (-180, south, 180, north)
        options = {"layer": self.name, "bbox": box, "return_fids": True, "use_pyarrow": True, "batch_size": 20_000}
        with pyogrio.raw.open_arrow(self.path, **options) as (about, reader):
            names = [SHAPE if name == about["geometry_name"] else name for name in reader.schema.names]
            yield reader.schema.empty_table().rename_columns(names)
            for batch in reader:
                yield pyarrow.Table.from_batches([batch]).rename_columns(names)


@dataclass(frozen=True, eq=False)
class PartsLayer:
    grid: Grid
    parts: tuple[UPath, ...]

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        return self.grid.to_pixels(points)

    def share(self, index: int, count: int) -> PartsLayer:
        """One of so many runs of its parts."""
        return replace(
            self, parts=self.parts[len(self.parts) * index // count : len(self.parts) * (index + 1) // count]
        )

    def has_rows(self) -> bool:
        return any(map(part_bounds, self.parts))

    @cached_property
    def _bounds(self) -> np.ndarray:
        return np.array([part_bounds(path) or [np.nan] * 4 for path in self.parts]).reshape(-1, 4)

    def batches(self, window: Window | None = None) -> Iterator[Rows]:
        if window is None:
            yield from (_rows(read_part(path)) for path in self.parts)
            return
        box = self.grid.part(window).footprint
        near = (self._bounds[:, :2] <= box.bounds[2:]) & (self._bounds[:, 2:] >= box.bounds[:2])
        for table in (read_part(self.parts[index]) for index in np.flatnonzero(near.all(axis=1))):
            inside = shapely.intersects(table["geometry"], box)
            yield _rows({name: column[inside] for name, column in table.items()})


Layer = GeoPackageLayer | PartsLayer


def _rows(table: Table) -> Rows:
    import pyarrow

    rows = pyarrow.table(arrow_batch(table))
    return rows.drop_columns("geometry").add_column(0, SHAPE, rows["geometry"])


def shapes_of(rows: Rows) -> np.ndarray:
    return shapely.from_wkb(rows[SHAPE].to_numpy(), on_invalid="ignore")


def geopackage_layers(path: UPath, stack: ExitStack) -> tuple[Path, list[str]]:
    """A name under which it can be read until the stack closes, and its layers."""
    import pyogrio

    local = stack.enter_context(to_read(path))
    try:
        with local.open("rb") as file:  # GDAL goes by content, and other formats can point anywhere
            if file.read(15) == b"SQLite format 3":
                return local, pyogrio.list_layers(local)[:, 0].tolist()
        raise InputError(f"{path} is not a GeoPackage. Check the path.")
    except pyogrio.errors.DataSourceError as error:
        raise InputError(f"{path} cannot be read ({error}). Check the file.") from None


def open_layers(files: Mapping[str, UPath], grid: Grid, stack: ExitStack) -> dict[str, Layer]:
    """The layers among a result's files, which are given by name, in the order in which they are drawn."""
    packages = {name: geopackage_layers(files[name], stack) for name in set(FILES.values()) & set(files)}
    layers: dict[str, Layer] = {}
    for name, file in FILES.items():
        if file in packages and name in packages[file][1]:
            layers[name] = GeoPackageLayer(grid, packages[file][0], name)
        elif file not in packages and f"{name}.parquet" in files:
            layers[name] = PartsLayer(grid, tuple(parts_in(files[f"{name}.parquet"])))
    return layers
