"""What the cells of a scene leave on the disk: each one's result, so that it is not made again, and the layers."""

from __future__ import annotations

import io
import os
import tempfile
import uuid
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from dask.task_spec import TaskRef
from upath import UPath

from boundreg_dask.network.network_exports import layers_among
from boundreg_dask.parallel.graph import RETRIES, Graph
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.pipeline.shards import Cell
from boundreg_dask.storage.paths import DRAFT_PREFIX, is_local, remove, write_whole
from boundreg_dask.storage.retrying import retried
from boundreg_dask.storage.stores import DamagedStore
from boundreg_dask.vectors.geopackage import GEOMETRY_TYPES, Tables, write_geopackage
from boundreg_dask.vectors.geoparquet import write_geoparquet


def save_tables(path: UPath, tables: Tables) -> None:
    arrays: dict[str, Any] = {}
    for name, table in tables.items():
        arrays |= {f"{name}.{column}": values for column, values in table.items()}
        if "geometry" in table:
            packed = shapely.GeometryCollection(list(table["geometry"])).wkb
            arrays[f"{name}.geometry"] = np.frombuffer(packed, np.uint8)
    np.savez(content := io.BytesIO(), **arrays)
    write_whole(path, content.getvalue())


@retried
def saved_tables(path: UPath) -> Tables | None:
    """None if they are not there, or are damaged."""
    tables: Tables = {}
    try:
        with np.load(io.BytesIO(path.read_bytes())) as arrays:
            for key, values in arrays.items():
                name, column = key.split(".")
                unpacked = shapely.get_parts(shapely.from_wkb(values.tobytes())) if column == "geometry" else values
                tables.setdefault(name, {})[column] = unpacked
    except (FileNotFoundError, zipfile.BadZipFile, ValueError, EOFError):
        return None
    return tables


def needed_tables(path: UPath) -> Tables:
    if (tables := saved_tables(path)) is None:
        raise DamagedStore(f"{path} was deleted or damaged during the run. Run the same command again.")
    return tables


def made_once(path: UPath | None, make: Callable[[], Tables]) -> Tables:
    if path is None:
        return make()
    if (tables := saved_tables(path)) is None:
        save_tables(path, tables := make())
    return tables


@dataclass(frozen=True, eq=False)
class ShardFiles:
    """The layers among a cell's tables stay where they are written. The others go up the tree."""

    folder: UPath
    results: UPath
    as_parts: bool  # GeoParquet, and not a GeoPackage
    crs: str | None
    record: dict[str, Any]

    def result(self, cell: Cell, make: Callable[[], Tables]) -> Tables:
        if not self.as_parts and cell.number == 0 and cell.last:
            return make()  # the only cell's layers go straight to the GeoPackage
        path = self.folder / f"{cell.name}.npz"
        tables = saved_tables(path)
        if tables is None or not all(self._part(layer, cell).exists() for layer in tables["parts"]["layer"]):
            tables = make()
            tables = self._write_parts(cell, tables) if self.as_parts else tables | _parts([])
            save_tables(path, tables)
        return {name: table for name, table in tables.items() if name not in GEOMETRY_TYPES}

    def _part(self, layer: str, cell: Cell) -> UPath:
        return self.results / f"{layer}.parquet" / f"{cell.name}.parquet"

    def _write_parts(self, cell: Cell, tables: Tables) -> Tables:
        """The last cell writes its parts even if they are empty, so that every layer has one."""
        layers = [name for name in tables if name in GEOMETRY_TYPES and (cell.last or len(tables[name]["geometry"]))]
        for layer in layers:
            write_geoparquet(self._part(layer, cell), layer, tables[layer], self.crs, self.record)
        rim = {name: table for name, table in tables.items() if name not in GEOMETRY_TYPES}
        return rim | _parts(layers)

    def layers(self, cells: Sequence[Cell], last: Tables) -> Iterator[Tables]:
        """Those of one cell at a time."""
        for cell in cells:
            yield layers_among(last if len(cells) == 1 else needed_tables(self.folder / f"{cell.name}.npz"))

    def write_geopackage(self, path: UPath, cells: Sequence[Cell], last: Tables) -> UPath:
        write_geopackage(path, self.layers(cells, last), self.crs, self.record)
        return path


@contextmanager
def scratch_folder(workers: Workers, *folders: UPath) -> Iterator[UPath]:
    """In the first of these that can be written. A cluster's workers see them, but not our temporary files."""
    usable = [one for one in folders if one.protocol == "s3" or (is_local(one) and os.access(str(one), os.W_OK))]
    if workers.client and usable and not is_local(usable[0]):
        try:
            yield (remote := usable[0] / f"{DRAFT_PREFIX}{uuid.uuid4().hex}")
        finally:
            remove(remote)
        return
    place = next(map(str, filter(is_local, usable)), None)
    with tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=place) as scratch:
        yield UPath(scratch)


def streamed(
    graph: Graph, add: Callable[[ShardFiles], dict[Cell, TaskRef]], scratch: UPath, workers: Workers
) -> Iterator[Tables]:
    """Run the tasks that `add` makes. The cells' layers wait in `scratch` until they are asked for."""
    workers.check([scratch] if is_local(scratch) else [])
    files = ShardFiles(scratch, scratch, False, None, {})
    tasks = add(files)
    graph.counted += [task.key for task in tasks.values()]
    (last,) = workers.compute(graph, list(tasks.values())[-1:], "tracing", RETRIES)
    return files.layers(list(tasks), last)


def _parts(layers: list[str]) -> Tables:
    return {"parts": {"layer": np.array(layers, str)}}


def cell_result(files: ShardFiles | None, cell: Cell, make: Callable[[], Tables]) -> Tables:
    """With no files, the layers stay in the task's result."""
    return files.result(cell, make) if files else make()
