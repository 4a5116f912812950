"""The record that every result carries of how it was made. It also tells our files from a user's of the same name."""

import json
import re
from contextlib import suppress
from typing import Any

from upath import UPath

from boundreg_dask.imagery.files.raster_file import opened
from boundreg_dask.storage.cog import RECORD_TAG
from boundreg_dask.storage.score_store import stored_record
from boundreg_dask.vectors.geoparquet import part_record, parts_in
from boundreg_dask.vectors.ogr_paths import to_read

_PART_NAME = re.compile(r"\d+-\d+-\d+\.parquet")


def record_of(path: UPath) -> dict[str, Any] | None:
    with suppress(KeyError, TypeError, OSError, IndexError, RuntimeError, ValueError):
        if path.suffix in (".tif", ".vrt"):
            with opened(path) as dataset:
                return json.loads(dataset.tags()[RECORD_TAG])
        if path.suffix == ".zarr":
            return stored_record(path)
        if path.suffix == ".parquet" and path.is_dir():
            return part_record(parts_in(path)[0])
        if path.suffix == ".gpkg":
            import pyogrio  # it imports pandas, which is slow

            with to_read(path) as local:
                return json.loads(pyogrio.read_info(local, layer=path.stem)["layer_metadata"][RECORD_TAG])
    return None


def is_only_result(path: UPath) -> bool:
    """Whether deleting it loses nothing of the user's: a GIS can add layers to our GeoPackage."""
    if not is_result(path):
        return is_folder_report(path)
    if path.suffix == ".parquet":
        return all(_PART_NAME.fullmatch(part.name) for part in parts_in(path))
    if path.suffix != ".gpkg":
        return True
    import pyogrio

    with to_read(path) as local:
        return set(pyogrio.list_layers(local)[:, 0]) <= {path.stem, "nodes", "gaps", "layer_styles"}


def _head(path: UPath) -> bytes:
    if not (path.suffix == ".html" and path.is_file()):
        return b""
    with path.open("rb") as page:
        return page.read(4096)


def is_folder_report(path: UPath) -> bool:
    """The page over several images' results. It does not make its own folder a result."""
    return b"boundreg-dask: all images</title>" in _head(path)


def is_result(path: UPath) -> bool:
    if path.suffix == ".html":
        return b"boundreg-dask</title>" in _head(path)
    return record_of(path.with_suffix(".vrt") if path.suffix == ".blocks" else path) is not None
