"""Images that GDAL reads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
from rasterio.enums import MaskFlags
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.band_stack import make_stack
from boundreg_dask.imagery.bands import RGB, alpha_is_data, check_not_time, choose_bands, declared_names
from boundreg_dask.imagery.conversion import Conversion, Converted
from boundreg_dask.imagery.files.damage import check_length, check_stream
from boundreg_dask.imagery.files.file_grid import file_grid
from boundreg_dask.imagery.files.gdal_dataset import linked_files, opened, sidecars
from boundreg_dask.imagery.source import ReadOptions, Source, check_size, has_data, nodata_by_band
from boundreg_dask.storage.cog import RECORD_TAG
from boundreg_dask.storage.paths import stamp
from boundreg_dask.storage.retrying import retried

RASTER_SUFFIXES = (
    *(".tif", ".tiff", ".vrt", ".jp2", ".j2k", ".png", ".jpg", ".jpeg", ".webp", ".bmp"),
    *(".img", ".bil", ".bip", ".bsq", ".mbtiles", ".nc"),
)
_MAX_BLOCK_BYTES = 2**31
_STREAMS = ("PNG", "JPEG", "WEBP")
_PLANET_BANDS = {
    4: ("blue", "green", "red", "nir"),
    8: ("coastal_blue", "blue", "green_i", "green", "yellow", "red", "rededge", "nir"),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class RasterFile(Converted):
    path: UPath
    variable: str | None  # of a NetCDF file that has several
    indexes: tuple[int, ...]  # GDAL's numbers of the data bands
    labels: tuple[str | None, ...]  # what the file calls them
    alpha: int | None  # GDAL's number of an alpha band that is a mask
    mask_band: bool
    palette: np.ndarray | None  # (value, RGBA)
    layout: Literal["windows", "strips", "stream"]
    overview_shapes: tuple[tuple[int, int], ...]
    files: tuple[UPath, ...]  # with sidecars and a VRT's sources
    is_result: bool  # of an earlier run
    level: int | None = None

    @property
    def access(self) -> Literal["windows", "strips", "stream"]:
        return self.layout

    @retried
    def read(self, window: Window, bands: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        with opened(self.path, self.level, self.variable) as dataset:
            return self.read_from(dataset, window, bands)

    def read_from(self, dataset: Any, window: Window, bands: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        found = self.conversion.read(partial(self._stored, dataset), self.grid, window, bands)
        check_stream(self.path, dataset, window)
        return found

    def _stored(self, dataset: Any, window: Window, bands: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        place = window.ranges
        valid = self._declared_valid(dataset, window)
        if not valid.any():
            return np.zeros((len(bands), *window.shape), self.dtype), valid
        if self.palette is not None:
            codes = dataset.read(1, window=place)
            colours = np.moveaxis(self.palette[codes], -1, 0)
            return colours[list(bands)], valid & (colours[3] > 0) & has_data(codes[None], self.nodata)
        if not self._masked_by_value:
            return dataset.read([self.indexes[band] for band in bands], window=place), valid
        values = dataset.read(self.indexes, window=place)
        return values[list(bands)], valid & self.has_data(values)

    @retried
    def read_valid(self, window: Window) -> np.ndarray:
        if self._masked_by_value or self.conversion.fill or self.palette is not None or not self.mask_kind:
            return super().read_valid(window)
        with opened(self.path, self.level, self.variable) as dataset:
            return self._declared_valid(dataset, window)

    @property
    def _masked_by_value(self) -> bool:
        return self.nodata is not None or np.dtype(self.dtype).kind == "f"

    def _declared_valid(self, dataset: Any, window: Window) -> np.ndarray:
        valid = np.ones(window.shape, bool)
        if self.mask_band:
            shared = MaskFlags.per_dataset in dataset.mask_flag_enums[0]
            valid &= dataset.read_masks([1] if shared else self.indexes, window=window.ranges).any(axis=0)
        if self.alpha:
            valid &= dataset.read(self.alpha, window=window.ranges) > 0
        return valid

    def overview(self, factor: float) -> Source:
        height, width = self.grid.shape
        fitting = [(shape, level) for level, shape in enumerate(self.overview_shapes) if width / shape[1] <= factor]
        if not fitting:
            return self
        shape, level = min(fitting)
        grid = replace(self.grid.coarsened(height / shape[0], width / shape[1]), shape=shape)
        reduced = replace(self, grid=grid, level=level, overview_shapes=(), layout="windows")
        with opened(self.path, level, self.variable) as dataset:
            # Overviews may have been built before the mask, and then lack it.
            usable = dataset.shape == shape and (not self.mask_band or _has_mask_band(dataset))
        return reduced if usable else self

    def identity(self) -> str:
        stamps = [stamp(file) for file in self.files]
        return repr((stamps, self.grid.to_json(), self.indexes, self.alpha, self.nodata, self.conversion))

    def paths(self) -> list[str]:
        return [str(self.path), str(self.files[-1])]


def open_raster_file(path: UPath, options: ReadOptions) -> Source:
    linked = linked_files(path)
    with opened(path) as dataset:
        if dataset.count:
            return _described(path, None, dataset, linked, options)
        driver, layers = dataset.driver, dataset.tags(ns="SUBDATASETS")
    names = [layer.rpartition(":")[2] for key, layer in layers.items() if key.endswith("_NAME")]
    if driver != "netCDF" or not names:
        raise InputError(
            f"{path} holds {len(names)} images ({', '.join(names)}), and one is needed. "
            "Write that one out with gdal_translate."
        )
    members = []
    for variable in sorted(names, key=lambda name: (len(name), name)):
        with opened(path, None, variable) as dataset:
            members.append(_described(path, variable, dataset, [], replace(options, bidx=None)))
    members = [member for member in members if member.grid.placed] or members  # not the bounds of coordinates
    labels = [label for one in members for label in (one.labels if len(one.labels) > 1 else [one.variable])]
    return make_stack(str(path), members, labels, options.bidx)


def _described(
    path: UPath, variable: str | None, dataset: Any, linked: list[UPath], options: ReadOptions
) -> RasterFile:
    name, dtype, block = str(path), dataset.dtypes[0], dataset.block_shapes[0]
    if len(set(dataset.dtypes)) > 1:
        raise InputError(f"{name} has bands of mixed types. Write it anew with gdal_translate -ot.")
    check_size(name, dataset.shape, dataset.count, dtype)
    if math.prod(block) * dataset.count * np.dtype(dtype).itemsize > _MAX_BLOCK_BYTES:
        raise InputError(f"{name} claims blocks of over 2 GB. Write it anew with gdal_translate -co TILED=YES.")
    check_length(path, dataset, np.dtype(dtype).itemsize)
    labels, names = _labels(path, dataset), file_bands(path, dataset)
    alpha, alpha_notes = alpha_mask(dataset, names, options)
    places, bands, band_notes = choose_bands(name, names, options.bidx, alpha)
    palette = _palette(dataset) if dataset.colorinterp[0].name == "palette" else None
    scaling = [(dataset.scales[place], dataset.offsets[place]) for place in places]
    if palette is not None:
        bands, dtype, scaling = RGB, "uint8", []
    conversion = Conversion.of(name, options, bands, scaling, _is_lossy(dataset, linked))
    grid, grid_notes = file_grid(path, dataset, options)
    nodata = nodata_by_band([dataset.nodatavals[place] for place in places], options.nodata)
    masks = {
        "mask band": _has_mask_band(dataset),
        f"alpha band {(alpha or 0) + 1}": alpha is not None,
        "nodata " + " ".join(dict.fromkeys(f"{value:g}" for value in nodata)): bool(nodata),
        "NaN": np.dtype(dtype).kind == "f",
        "transparent colours": palette is not None and not palette[:, 3].all(),
    }
    # JPEG's own overviews are decoded from the top like the image, and palette values do not average.
    factors = dataset.overviews(1) if dataset.driver not in _STREAMS and palette is None else []
    striped = dataset.driver in ("GTiff", "netCDF") and block[1] == dataset.width
    return RasterFile(
        name=name,
        grid=grid,
        dtype=conversion.dtype(dtype),
        bands=bands,
        mask_kind=conversion.mask_kind(masks),
        notes=alpha_notes + band_notes + grid_notes,
        conversion=conversion,
        nodata=nodata[0] if nodata else None,
        band_nodata=nodata,
        path=path,
        variable=variable,
        indexes=tuple(place + 1 for place in places),
        labels=tuple(labels[place] for place in places),
        alpha=None if alpha is None else alpha + 1,
        mask_band=masks["mask band"],
        palette=palette,
        layout="stream" if dataset.driver in _STREAMS else "strips" if striped else "windows",
        overview_shapes=tuple((-(-dataset.height // factor), -(-dataset.width // factor)) for factor in factors),
        files=(path, *sidecars(path, dataset), *linked),
        is_result=RECORD_TAG in dataset.tags(),
    )


def _has_mask_band(dataset: Any) -> bool:
    """A band with no flags has a mask of its own."""
    flags = dataset.mask_flag_enums[0]
    return not flags or (MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags)


def _is_lossy(dataset: Any, linked: list[UPath]) -> bool:
    structure = dataset.tags(ns="IMAGE_STRUCTURE")
    return (
        dataset.driver in ("JPEG", "GPKG", "MBTiles")
        or "JPEG" in structure.get("COMPRESSION", "")
        or structure.get("COMPRESSION_REVERSIBILITY", "").startswith("LOSSY")
        or any(file.suffix.lower() in (".jpg", ".jpeg", ".jp2") for file in linked)
    )


def _labels(path: UPath, dataset: Any) -> Sequence[str | None]:
    """NetCDF keeps them along an axis, and some of Planet's products only imply them."""
    tags = dataset.tags() if dataset.driver == "netCDF" else {}
    for axis in filter(None, tags.get("NETCDF_DIM_EXTRA", "").strip("{}").split(",")):
        length = int(tags[f"NETCDF_DIM_{axis}_DEF"].strip("{}").split(",")[0])
        check_not_time(str(path), axis, length, dated=" since " in tags.get(f"{axis}#units", ""))
        values = tags.get(f"NETCDF_DIM_{axis}_VALUES", "").strip("{}").split(",")
        if len(values) == dataset.count > 1:
            return values
    if "AnalyticMS" in path.name and not any(dataset.descriptions):
        return _PLANET_BANDS.get(dataset.count, dataset.descriptions)
    return dataset.descriptions


def file_bands(path: UPath, dataset: Any) -> list[str | None]:
    return declared_names(_labels(path, dataset), [tag.name for tag in dataset.colorinterp])


def alpha_mask(dataset: Any, names: list[str | None], options: ReadOptions) -> tuple[int | None, tuple[str, ...]]:
    """The place of the alpha band, if it is a mask. Four-band files often tag near-infrared as alpha."""
    if options.alpha == "data" or len(names) == 1 or ("alpha" not in names and options.alpha == "auto"):
        return None, ()
    place = names.index("alpha") if "alpha" in names else len(names) - 1
    if options.alpha == "mask":
        return place, ()
    if place + 1 in (options.bidx or ()):
        return None, ()
    height, width = dataset.shape
    for row, column in np.array([(4, 4), (2, 2), (6, 6), (2, 6), (6, 2), (1, 4), (7, 4), (4, 1), (4, 7)]) / 8:
        spot = Window.around(column * width, row * height, column * width, row * height).grow(64)
        sample = dataset.read(place + 1, window=spot.clip(Window.of_shape(dataset.shape)).ranges)
        if alpha_is_data(sample) and np.count_nonzero(sample) > sample.size / 2:
            return None, (f"band {place + 1} is tagged as alpha but holds imagery; --alpha mask makes it the mask",)
        if sample.all():
            break
    return place, ()


def _palette(dataset: Any) -> np.ndarray:
    colours = np.full((np.iinfo(dataset.dtypes[0]).max + 1, 4), 255, np.uint8)
    for value, colour in dataset.colormap(1).items():
        colours[value] = colour
    return colours
