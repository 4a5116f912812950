"""Names under which pyogrio can open a vector file. It parses every path as a URL, and would cut one at ! ; or ?."""

import glob
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from upath import UPath

from boundreg_dask.storage.paths import is_local

_URL_MARKS = re.compile("[!;?]")
_SYNC, _counting = "OGR_SQLITE_SYNCHRONOUS", threading.Lock()
_writers: list[object] = []  # for each, the setting to go back to


@contextmanager
def to_read(path: UPath) -> Iterator[Path]:
    """The file itself, or else a copy with the files that belong to it."""
    if is_local(path) and not _URL_MARKS.search(str(path)):
        yield Path(str(path))
        return
    parts = list(path.iterdir()) if path.is_dir() else [path]  # a file geodatabase is a folder
    if path.suffix.lower() == ".shp":
        parts = list(path.parent.glob(f"{glob.escape(path.stem)}.*"))
    elif is_local(path):
        parts += filter(UPath.exists, [path.with_name(f"{path.name}-wal")])  # edits that a GIS has yet to fold in
    with tempfile.TemporaryDirectory() as folder:
        copy = _plain(folder, path.name)
        place = copy if path.is_dir() else copy.parent
        place.mkdir(exist_ok=True)
        for part in parts:
            part.fs.get_file(str(part), str(_plain(str(place), part.name)))
        yield copy


@contextmanager
def to_write(path: Path) -> Iterator[Path]:
    """The file itself, or else a stand-in that is moved there with its sidecars."""
    if not _URL_MARKS.search(str(path)):
        with _unsynced():
            yield path
        return
    with tempfile.TemporaryDirectory() as folder, _unsynced():
        yield _plain(folder, path.name)
        for part in Path(folder).iterdir():
            shutil.move(part, path.with_suffix(part.suffix))


@contextmanager
def _unsynced() -> Iterator[None]:
    """A draft is synced once, before it gets its name. GDAL's setting is shared by all threads."""
    import pyogrio

    with _counting:
        _writers.append(_writers[0] if _writers else pyogrio.get_gdal_config_option(_SYNC))
        pyogrio.set_gdal_config_options({_SYNC: False})
    try:
        yield
    finally:
        with _counting:
            before = _writers.pop()
            pyogrio.set_gdal_config_options({_SYNC: False if _writers else before})


def _plain(folder: str, name: str) -> Path:
    return Path(folder, _URL_MARKS.sub("_", name))
