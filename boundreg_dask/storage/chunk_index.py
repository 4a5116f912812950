"""Which chunks of a zarr store were written. zarr leaves out empty chunks, so it cannot tell a lost one from them."""

import io
import re
import zipfile
import zlib
from collections import defaultdict
from typing import Any

import numpy as np
from upath import UPath
from zarr.storage import WrapperStore

from boundreg_dask.errors import InputError
from boundreg_dask.storage.paths import is_local, locate, write_whole

_INDEX = "written.npz"  # inside an array's folder, where zarr overlooks it and xarray does not copy it
_CHUNK_KEY = re.compile(r"(?P<array>[^/]+)/c(?P<place>(/\d+)+)")


def _place(key: re.Match[str]) -> tuple[int, ...]:
    return tuple(map(int, key["place"].split("/")[1:]))


def _listed(path: UPath) -> dict[str, list[tuple[int, ...]]]:
    root = path.resolve().as_posix() if is_local(path) else path.path
    places = defaultdict(list)
    for name in path.fs.find(root):
        if key := _CHUNK_KEY.fullmatch(name[len(root) + 1 :]):
            places[key["array"]].append(_place(key))
    return places


def write_chunk_index(path: UPath) -> None:
    """Call this when the store is whole. Others may be reading it."""
    for array, found in _listed(path).items():
        written = np.zeros(np.max(found, axis=0) + 1, bool)
        written[tuple(np.transpose(found))] = True
        np.savez_compressed(content := io.BytesIO(), written=written)
        write_whole(path / array / _INDEX, content.getvalue())


def has_index(path: UPath, array: str) -> bool:
    return (path / array / _INDEX).exists()


def written_chunks(path: UPath, array: str) -> list[tuple[int, ...]]:
    """The places of an array's chunks that are not empty, by its index if it has one."""
    try:
        return [tuple(place) for place in np.argwhere(_unpacked((path / array / _INDEX).read_bytes())).tolist()]
    except FileNotFoundError:
        return _listed(path)[array]


def check_chunks(dataset: Any) -> None:
    """For a local store that the user opened with xarray, which would read a lost chunk as empty."""
    source = dataset.encoding.get("source")
    if not isinstance(source, str) or "://" in source:
        return
    for index in locate(source).glob(f"*/{_INDEX}"):
        for place in np.argwhere(_unpacked(index.read_bytes())):
            if not (chunk := index.parent.joinpath("c", *map(str, place))).exists():
                raise InputError(f"{source} is damaged: its chunk {chunk} is gone. Make the store again.")


def _unpacked(index: bytes) -> np.ndarray:
    try:
        return np.load(io.BytesIO(index))["written"]
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"a {_INDEX} of the store cannot be read") from error


class IndexedStore(WrapperStore[Any]):
    """A chunk that is in its array's index, and is not there, is an error. An array may have no index."""

    def __init__(self, store: Any) -> None:
        super().__init__(store)
        self._written: dict[str, np.ndarray | None] = {}

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        content = await super().get(key, prototype, byte_range)
        if content is None and (chunk := _CHUNK_KEY.fullmatch(key)):
            written, place = await self._index(chunk["array"], prototype), _place(chunk)
            if written is not None and np.less(place, written.shape).all() and written[place]:
                raise ValueError(f"its chunk {key} is gone")
        return content

    async def _index(self, array: str, prototype: Any) -> np.ndarray | None:
        if array not in self._written:
            content = await super().get(f"{array}/{_INDEX}", prototype)
            self._written[array] = None if content is None else _unpacked(content.to_bytes())
        return self._written[array]
