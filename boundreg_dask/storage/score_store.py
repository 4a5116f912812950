"""`scores.zarr`: the score on the working grid."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from upath import UPath

from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.storage.chunk_index import written_chunks
from boundreg_dask.storage.retrying import retried
from boundreg_dask.storage.stores import (
    DamagedStore,
    add_raster,
    consolidate,
    create_group,
    damage_reported,
    open_array,
    read_array,
)

FORMAT = 1
FULL, MASKED = 254, 255  # the bytes of a score of 1, and of no score
ENCODING = {"scale_factor": 1 / FULL, "_FillValue": MASKED}


def score_bytes(score: np.ndarray) -> np.ndarray:
    return (np.clip(score, 0, 1) * np.float32(FULL) + np.float32(0.5)).astype(np.uint8)


def score_levels(scores: np.ndarray) -> np.ndarray:
    """Bytes as 0..1, with 0 where there is no score."""
    return (scores * (scores != MASKED)) * np.float32(1 / FULL)


def stored_record(path: UPath) -> dict[str, Any] | None:
    """The record of the run that wrote a store, or None if `path` is no store of scores."""
    if path.suffix == ".zarr":
        with suppress(KeyError, TypeError, OSError, json.JSONDecodeError):
            return json.loads((path / "zarr.json").read_text())["attributes"]["boundreg"]
    return None


@dataclass(frozen=True)
class ScoreStore:
    """Windows are counted on the whole image's working grid, of which the store covers `extent`."""

    path: UPath
    extent: Window
    radii: tuple[float, ...] = (0.0,)  # base pixels; a single-scale model has one layer, of no stated radius

    @classmethod
    def open(cls, path: UPath, resolution: float) -> ScoreStore:
        """Of a model with this base resolution."""
        with damage_reported(str(path), "Run the image again with --overwrite."):
            rows, columns, radii = (read_array(path, name)[:] for name in ("row", "column", "radius"))
        extent = Window(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1)
        return cls(path, extent, tuple(np.divide(radii, resolution).tolist()))

    def create(
        self,
        grid: Grid,
        chunk: int,
        arrays: Mapping[str, Mapping[str, int]],
        record: dict[str, Any],
        more: Mapping[str, Any],
    ) -> None:
        """`arrays` gives each one's axes before y and x, and `more` further attributes."""
        group = create_group(self.path, grid, {"format": FORMAT, "boundreg": record, **more}, self.extent)
        metres = np.multiply(self.radii, record["model"]["resolution"])
        group.create_array("radius", data=metres, dimension_names=["radius"], attributes={"units": "m"})
        for name, axes in arrays.items():
            add_raster(
                group,
                name,
                {**axes, "y": self.extent.shape[0], "x": self.extent.shape[1]},
                "uint8",
                chunk,
                MASKED,
                **ENCODING,
            )
        consolidate(self.path)

    def array(self, name: str = "score") -> Any:
        """To write to."""
        with self._watched():
            return open_array(self.path, name)

    def opens(self) -> bool:
        try:
            return bool(self.array().shape[-2:] == self.extent.shape)
        except DamagedStore:
            return False

    def place(self, window: Window) -> tuple[Any, ...]:
        return (..., *window.within(self.extent).slices)

    @retried
    def read(self, window: Window, name: str = "score") -> np.ndarray:
        with self._watched():
            return read_array(self.path, name)[self.place(window)]

    def footprints(self) -> list[Window]:
        """Windows outside which nothing has a score."""
        with self._watched():
            array, places = read_array(self.path, "score"), written_chunks(self.path, "score")
        rows, columns = (array.shards or array.chunks)[-2:]
        first = Window(0, 0, rows, columns).shift(*self.extent[:2])
        found = [first.shift(row * rows, column * columns).clip(self.extent) for *_, row, column in places]
        return found or [self.extent]  # a copy may name its chunks in another way

    def _watched(self) -> Any:
        return damage_reported(str(self.path), "Run the image again, with --overwrite if its run had finished.")
