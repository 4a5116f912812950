"""Cloud-optimised GeoTIFFs, written from a stream of blocks, and the VRT over many of them."""

import json
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
import rasterio
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio.dtypes import dtype_rev, typename_fwd
from rasterio.errors import RasterioError
from upath import UPath

from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.storage.overviews import halved
from boundreg_dask.storage.paths import drafting, gdal_settings

RECORD_TAG = "BOUNDREG"
_CACHE_BYTES, _TILE = 16 * 2**20, 512
Checksums = dict[Window, tuple[int, int]]  # of each block: that of its values, and how many of them are valid


class Block(NamedTuple):
    window: Window
    layers: dict[str, np.ndarray]
    valid: np.ndarray


def layer_type(name: str) -> str:
    return "float32" if name == "radius" else "uint8"


def needs_bigtiff(shape: tuple[int, int], itemsize: int = 1) -> bool:
    """By the uncompressed size with overviews and mask, since nobody knows beforehand how well it will compress."""
    return shape[0] * shape[1] * itemsize * 1.6 > 2**32


def write_cogs(
    paths: Mapping[str, UPath], grid: Grid, masked: bool, record: dict[str, Any], blocks: Iterable[Block], threads: int
) -> None:
    """Write each layer of the blocks to its path. They lie on a grid of 2**n pixels; what none covers is masked."""
    with ExitStack() as stack:
        drafts = {name: stack.enter_context(drafting(path)) for name, path in paths.items()}
        try:
            with gdal_settings(GDAL_CACHEMAX=_CACHE_BYTES, GDAL_TIFF_INTERNAL_MASK=True):
                checksums = _write_tiled(drafts, grid, masked, record, blocks)
                with ThreadPoolExecutor(threads) as pool:
                    list(
                        pool.map(
                            lambda name: _to_cog(name, drafts[name], grid, masked, checksums[name], threads), drafts
                        )
                    )
        except (RasterioError, CPLE_BaseError) as error:
            raise OSError(f"{next(iter(paths.values()))} could not be written ({error.__cause__ or error})") from error


class _Level:
    """A tiled file, from which one layer or one of its overviews is copied into the COG."""

    def __init__(self, file: Any, masked: bool) -> None:
        self.file, self._masked = file, masked
        self._unmasked: list[Window] | None = []  # until a pixel is masked: a mask takes as long as the raster

    def write(self, window: Window, values: np.ndarray, valid: np.ndarray) -> None:
        self.file.write(values[None], window=window.ranges)
        if self._unmasked is not None and (not self._masked or valid.all()):
            self._unmasked.append(window)
            return
        self._begin_mask()
        self.file.write_mask(valid.view(np.uint8) * np.uint8(255), window=window.ranges)

    def mask_the_rest(self) -> None:
        if self._masked and sum(window.size for window in self._unmasked or ()) < self.file.height * self.file.width:
            self._begin_mask()

    def _begin_mask(self) -> None:
        if self._unmasked is not None:
            self.file.write_mask(np.zeros((1, 1), bool), window=Window(0, 0, 1, 1).ranges)
            for window in self._unmasked:
                self.file.write_mask(np.full(window.shape, 255, np.uint8), window=window.ranges)
            self._unmasked = None


def _write_tiled(
    drafts: Mapping[str, Path], grid: Grid, masked: bool, record: dict[str, Any], blocks: Iterable[Block]
) -> dict[str, Checksums]:
    checksums: dict[str, Checksums] = {name: {} for name in drafts}
    with ExitStack() as stack:
        levels = {
            name: [_Level(stack.enter_context(file), masked) for file in _tiled_files(name, draft, grid)]
            for name, draft in drafts.items()
        }
        for window, layers, valid in blocks:
            for name, (full, *overviews) in levels.items():
                part, pixels = window, (layers[name], valid)
                full.write(part, *pixels)
                checksums[name][window] = zlib.crc32(layers[name].data), int(np.count_nonzero(valid))
                for overview in overviews:
                    part, pixels = part.scale(0.5), halved(*pixels)
                    overview.write(part, *pixels)
        for own in levels.values():
            own[0].file.update_tags(**{RECORD_TAG: json.dumps(record)})
            for level in own:
                level.mask_the_rest()
    return checksums


def _tiled_files(name: str, draft: Path, grid: Grid) -> Iterator[Any]:
    """The layer's, and those of its overviews. GDAL looks for each under the name of the one before, with `.ovr`."""
    profile = {"driver": "GTiff", "count": 1, "dtype": layer_type(name), "sparse_ok": True, "bigtiff": "YES"}
    profile |= {"tiled": True, "blockxsize": _TILE, "blockysize": _TILE}
    if grid.placed:
        profile |= {"transform": grid.transform, "crs": grid.crs}
    if name != "score":  # the others are nearly empty, and quicker to compress than to store whole
        profile |= {"compress": "ZSTD", "zstd_level": 1}
    path, window = str(_tiled(draft)), grid.window
    while True:
        yield rasterio.open(path, "w", height=window.bottom, width=window.right, **profile)
        if max(window.shape) <= _TILE:
            return
        path, window = f"{path}.ovr", window.scale(0.5)


def _tiled(draft: Path) -> Path:
    return draft.with_suffix(".tiled.tif")


def _to_cog(name: str, draft: Path, grid: Grid, masked: bool, checksums: Checksums, threads: int) -> None:
    options = {"compress": "ZSTD", "level": 1, "overviews": "FORCE_USE_EXISTING", "num_threads": threads}
    options["sparse_ok"] = sum(block.size for block in checksums) < grid.window.size  # not all readers know of that
    options["predictor"] = "YES" if name == "score" else "NO"  # it pays only on what is smooth
    with gdal_settings():
        rasterio.shutil.copy(
            _tiled(draft),
            draft,
            "COG",
            bigtiff="YES" if needs_bigtiff(grid.shape, np.dtype(layer_type(name)).itemsize) else "NO",
            **options,
        )
        _tiled(draft).unlink()
        # GDAL reports some failures, such as a disk that fills while a file is closed, to nobody.
        with rasterio.open(draft) as written:
            for block, (checksum, valid) in checksums.items():
                lost = masked and np.count_nonzero(written.read_masks(1, window=block.ranges)) != valid
                if lost or zlib.crc32(written.read(1, window=block.ranges)) != checksum:
                    raise OSError(f"{draft.name} does not hold what was written to it")


def vrt_over(name: str, grid: Grid, files: Sequence[tuple[str, Window]], masked: bool, record: dict[str, Any]) -> bytes:
    """A VRT over files, named relative to it, that each cover a window of the grid."""
    root = Element("VRTDataset", rasterXSize=str(grid.shape[1]), rasterYSize=str(grid.shape[0]))
    if grid.crs:
        SubElement(root, "SRS").text = grid.crs
    if grid.placed:
        SubElement(root, "GeoTransform").text = ", ".join(repr(float(term)) for term in grid.transform.to_gdal())
    SubElement(SubElement(root, "Metadata"), "MDI", key=RECORD_TAG).text = json.dumps(record)
    bands = {"1": SubElement(root, "VRTRasterBand", dataType=typename_fwd[dtype_rev[layer_type(name)]], band="1")}
    if masked:
        bands["mask,1"] = SubElement(SubElement(root, "MaskBand"), "VRTRasterBand", dataType="Byte")
    for source_band, band in bands.items():
        for file, window in files:
            source = SubElement(band, "SimpleSource")
            SubElement(source, "SourceFilename", relativeToVRT="1").text = file
            SubElement(source, "SourceBand").text = source_band
            size = {"xSize": str(window.shape[1]), "ySize": str(window.shape[0])}
            SubElement(source, "SrcRect", size, xOff="0", yOff="0")
            SubElement(source, "DstRect", size, xOff=str(window.left), yOff=str(window.top))
    return tostring(root)
