"""GDAL keeps the bytes of remote files for the life of a process, and never asks whether they have changed.

Going without that cache would cost a header and several sidecars at every tile. So it is emptied whenever a remote
path has been named anew, here or by the process that sent us a path.
"""

import ctypes
import threading
import uuid
from pathlib import Path

import rasterio.crs

_lock = threading.Lock()
_generation = _emptied_at = uuid.uuid4().hex
_known = {_generation}


def generation() -> str:
    """Text to send along with a path, for `follow`."""
    return _generation


def expire() -> None:
    global _generation
    _generation = uuid.uuid4().hex


def follow(theirs: str) -> None:
    with _lock:
        if theirs != _generation and theirs not in _known:
            _known.add(theirs)
            expire()


def empty_if_expired() -> None:
    global _emptied_at
    with _lock:
        if _emptied_at != _generation:
            _emptied_at = _generation
            _gdal().VSICurlClearCache()  # rasterio offers this only from 1.5, which needs Python 3.12


def _gdal() -> ctypes.CDLL:
    """An extension module leads to the symbols of the GDAL that it links to, except on Windows."""
    module = Path(rasterio.crs.__file__)
    return ctypes.CDLL(str(next(module.parents[1].glob("rasterio.libs/gdal*.dll"), module)))
