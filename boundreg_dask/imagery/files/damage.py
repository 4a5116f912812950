"""Damage that GDAL decodes without an error, such as the zeroed blocks that a failed copy leaves."""

import logging
import math
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from itertools import product
from typing import Any

from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.geometry.windows import Window
from boundreg_dask.storage.paths import is_local, stamp
from boundreg_dask.storage.retrying import Unreadable

# Cameras leave a few stray bytes between the parts of a sound JPEG.
_DAMAGE = re.compile(r"(Corrupt JPEG data: (?!\d\d? extraneous)|Premature end of JPEG|PackBitsDecode)[^(]*")
_ZEROS, _PLACE = bytes(2000), ("OFFSET", "SIZE")
_JPEG_SAMPLES = {"JPEG": 1, "YCbCr JPEG": 0.5}  # the share of a block's samples that are coded
_MAX_SCANNED, _PIECE = 2**30, 2**24
_warnings: ContextVar[list[str] | None] = ContextVar("gdal_warnings", default=None)


def damaged(path: UPath, cause: str) -> InputError:
    return Unreadable(f"{path} cannot be read, and may be truncated or damaged ({cause}). Copy it again.")


def _catch_damage(record: logging.LogRecord) -> bool:
    caught = _warnings.get()
    if caught is not None and (found := _DAMAGE.search(record.getMessage())):
        caught.append(found[0].strip())
        return False
    return logging.getLogger("rasterio").isEnabledFor(record.levelno)


# rasterio passes on GDAL's warnings only as log records. They must be made even where the user has silenced them.
for _logger in map(logging.getLogger, ("rasterio._err", "rasterio._env")):
    _logger.setLevel(logging.WARNING)
    _logger.addFilter(_catch_damage)


@contextmanager
def decoder_warnings_raised(path: UPath) -> Iterator[None]:
    caught: list[str] = []
    token = _warnings.set(caught)
    try:
        yield
    finally:
        _warnings.reset(token)
    if caught:
        raise damaged(path, caught[0])


def check_length(path: UPath, dataset: Any, itemsize: int) -> None:
    """GDAL reads what is missing from an ENVI file as zeros."""
    if dataset.driver == "ENVI" and dataset.tags(ns="ENVI").get("file_compression", "0") == "0":
        needed = dataset.height * dataset.width * dataset.count * itemsize
        if path.stat().st_size < needed + int(dataset.tags(ns="ENVI").get("header_offset", 0)):
            raise damaged(path, "it is shorter than its header says")


def check_stream(path: UPath, dataset: Any, window: Window) -> None:
    """Decoders often take a run of zeros in silence, so the bytes are looked at."""
    if dataset.driver == "JP2OpenJPEG" and _codestream_has_zeros(path, stamp(path)):
        raise damaged(path, "its codestream has a long run of zeros")
    compression = dataset.tags(ns="IMAGE_STRUCTURE").get("COMPRESSION")
    if dataset.driver != "GTiff" or compression not in ("DEFLATE", "WEBP", *_JPEG_SAMPLES) or not is_local(path):
        return
    # Blank ground in a JPEG takes up to four bits for 64 samples, and they may all be 0.
    blank = math.prod(dataset.block_shapes[0]) * dataset.count * _JPEG_SAMPLES.get(compression, 0) / 128
    zeros = bytes(max(len(_ZEROS), math.ceil(blank)))
    for block in _blocks(path, dataset, window):
        if zeros in block and not (compression == "DEFLATE" and _inflates(block)):
            raise damaged(path, "a compressed block has a long run of zeros")


def _blocks(path: UPath, dataset: Any, window: Window) -> Iterator[bytes]:
    height, width = dataset.block_shapes[0]
    blocks = window.scale(1 / height, 1 / width)
    bands = [1] if dataset.interleaving.name == "pixel" else dataset.indexes
    with path.open("rb") as file:
        for band, row, column in product(bands, *(range(*span) for span in blocks.ranges)):
            start, size = (dataset.get_tag_item(f"BLOCK_{what}_{column}_{row}", "TIFF", band) for what in _PLACE)
            if start and size and int(size) > len(_ZEROS):
                file.seek(int(start))
                yield file.read(int(size))


def _inflates(block: bytes) -> bool:
    """Whether it ends with the right checksum. Blank ground compresses to zeros too."""
    stream = zlib.decompressobj()
    try:
        while stream.decompress(block, _PIECE):
            block = stream.unconsumed_tail
    except zlib.error:
        return False
    return stream.eof


@lru_cache(maxsize=1024)
def _codestream_has_zeros(path: UPath, _stamp: str) -> bool:
    if path.stat().st_size > _MAX_SCANNED:
        return False
    with path.open("rb") as file:
        # The boxes and tables before the first tile may be padded with zeros, and so may the file's end.
        piece = file.read(_PIECE).partition(b"\xff\x90\x00\x0a")[2]
        while piece:
            coded, end, _ = piece.partition(b"\xff\xd9" + bytes(8))
            if _ZEROS in coded:
                return True
            following = b"" if end else file.read(_PIECE)
            piece = following and piece[-len(_ZEROS) :] + following
    return False
