"""Images that GDAL reads: GeoTIFF, VRT, JPEG 2000, PNG and JPEG."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import rasterio
import rasterio.transform
from affine import Affine
from rasterio.crs import CRS
from rasterio.enums import MaskFlags
from rasterio.errors import CRSError, RasterioError
from rasterio.io import DatasetReader
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.io.bands import RGB, alpha_is_data, choose_bands, known_role
from boundreg_dask.io.grid import Grid
from boundreg_dask.io.source import ReadOptions, Source, check_size, has_data
from boundreg_dask.io.storage import exists, gdal_path, gdal_settings, is_local, locate, stamp
from boundreg_dask.io.vrt_sources import vrt_sources
from boundreg_dask.tiling.windows import Window

RASTER_SUFFIXES = (".tif", ".tiff", ".vrt", ".jp2", ".png", ".jpg", ".jpeg")
_DRIVERS = ["GTiff", "JP2OpenJPEG", "PNG", "JPEG"]
_MAX_BLOCK_BYTES, _MAX_VRT_DEPTH = 2**31, 4


@dataclass(frozen=True, kw_only=True, eq=False)
class RasterFile(Source):
    path: UPath
    indexes: tuple[int, ...]  # GDAL's numbers of the data bands
    alpha: int | None  # GDAL's number of an alpha band that is a mask
    mask_band: bool
    nodata: float | None
    palette: np.ndarray | None  # (value, RGBA)
    layout: Literal["windows", "strips", "stream"]
    overview_shapes: tuple[tuple[int, int], ...]
    files: tuple[UPath, ...]  # with sidecars and a VRT's sources
    level: int | None = None

    @property
    def access(self) -> Literal["windows", "strips", "stream"]:
        return self.layout

    def read(self, window: Window, bands: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        with opened(self.path, self.level) as dataset:
            return self.read_from(dataset, window, bands)

    def read_from(self, dataset: Any, window: Window, bands: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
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
        return values[list(bands)], valid & has_data(values, self.nodata)

    def read_valid(self, window: Window) -> np.ndarray:
        if self._masked_by_value or self.palette is not None or not self.mask_kind:
            return super().read_valid(window)
        with opened(self.path, self.level) as dataset:
            return self._declared_valid(dataset, window)

    @property
    def _masked_by_value(self) -> bool:
        return self.nodata is not None or np.dtype(self.dtype).kind == "f"

    def _declared_valid(self, dataset: Any, window: Window) -> np.ndarray:
        valid = np.ones(window.shape, bool)
        if self.mask_band:
            valid &= dataset.read_masks(1, window=window.ranges) > 0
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
        with opened(self.path, level) as dataset:
            # Overviews may have been built before the mask, and then lack it.
            usable = dataset.shape == shape and (not self.mask_band or _has_mask_band(dataset))
        return reduced if usable else self

    def identity(self) -> str:
        stamps = [stamp(file) for file in self.files]
        return repr((stamps, self.grid.to_json(), self.indexes, self.alpha, self.nodata))

    def paths(self) -> list[str]:
        return [str(self.path), str(self.files[-1])]


@contextmanager
def opened(path: UPath, level: int | None = None) -> Iterator[Any]:
    """A handle for one task. GDAL may try only the drivers of imagery."""
    drivers = ["VRT"] if path.suffix.lower() == ".vrt" else _DRIVERS
    options = {} if level is None else {"overview_level": level}
    try:
        with gdal_settings(), DatasetReader(gdal_path(path), driver=drivers, **options) as dataset:
            yield dataset
    except RasterioError as error:
        if not exists(path):
            raise InputError(f"{path} does not exist. Check the path.") from None
        if "not recognized" in str(error):
            raise InputError(
                f"{path} is not a GeoTIFF, VRT, JPEG 2000, PNG or JPEG image. If it is another kind of raster, "
                "convert it with gdal_translate."
            ) from None
        cause = str(error.__cause__ or error).rstrip(".")
        raise InputError(f"{path} cannot be read, and may be truncated or damaged ({cause}). Copy it again.") from None


def open_raster_file(path: UPath, options: ReadOptions) -> RasterFile:
    name = str(path)
    linked = _linked_files(path)
    with opened(path) as dataset:
        if not dataset.count or len(set(dataset.dtypes)) > 1:
            raise InputError(f"{name} has no bands, or bands of mixed types. Write it anew with gdal_translate -ot.")
        dtype = dataset.dtypes[0]
        check_size(name, dataset.shape, dataset.count, dtype)
        block = dataset.block_shapes[0]
        if math.prod(block) * dataset.count * np.dtype(dtype).itemsize > _MAX_BLOCK_BYTES:
            raise InputError(f"{name} claims blocks of over 2 GB. Write it anew with gdal_translate -co TILED=YES.")
        roles = file_roles(dataset)
        alpha, alpha_notes = alpha_mask(dataset, roles, options)
        places, bands, band_notes = choose_bands(name, roles, options.bidx, alpha)
        palette = _palette(dataset) if dataset.colorinterp[0].name == "palette" else None
        grid, grid_notes = _grid(dataset, name)
        if grid.placed and not (grid.crs or options.crs):
            grid = replace(grid, crs=_sidecar_crs(path))
        nodata = dataset.nodata if options.nodata is None else options.nodata
        masks = {
            "mask band": _has_mask_band(dataset),
            f"alpha band {(alpha or 0) + 1}": alpha is not None,
            f"nodata {nodata:g}" if nodata is not None else "": nodata is not None,
            "NaN": np.dtype(dtype).kind == "f",
            "transparent colours": palette is not None and not palette[:, 3].all(),
        }
        # JPEG's own overviews are decoded from the top like the image, and palette values do not average.
        factors = dataset.overviews(1) if dataset.driver not in ("JPEG", "PNG") and palette is None else []
        sidecars = [locate(file) for file in dataset.files[1:]] if is_local(path) and not linked else []
        striped = dataset.driver == "GTiff" and block[1] == dataset.width
        return RasterFile(
            name=name,
            grid=options.stated_grid(grid, name),
            dtype=dtype if palette is None else "uint8",
            bands=bands if palette is None else RGB,
            mask_kind=", ".join(kind for kind, present in masks.items() if present) or None,
            notes=alpha_notes + band_notes + grid_notes,
            path=path,
            indexes=tuple(place + 1 for place in places),
            alpha=None if alpha is None else alpha + 1,
            mask_band=masks["mask band"],
            nodata=nodata,
            palette=palette,
            layout="stream" if dataset.driver in ("PNG", "JPEG") else "strips" if striped else "windows",
            overview_shapes=tuple((-(-dataset.height // factor), -(-dataset.width // factor)) for factor in factors),
            files=(path, *sidecars, *linked),
        )


def _linked_files(path: UPath, depth: int = 0) -> list[UPath]:
    """The files behind a VRT, each checked to be imagery."""
    if path.suffix.lower() != ".vrt" or not path.exists():
        return []
    if depth > _MAX_VRT_DEPTH:
        raise InputError(f"{path}: VRTs are nested over {_MAX_VRT_DEPTH} deep, or in a circle. Build one flat VRT.")
    linked = []
    for source in vrt_sources(path):
        linked += [source, *_linked_files(source, depth + 1)]
        try:
            with opened(source):
                pass
        except InputError as error:
            raise InputError(f"{path} has a bad source: {error}") from None
    return linked


def _has_mask_band(dataset: Any) -> bool:
    flags = dataset.mask_flag_enums[0]
    return MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags


def file_roles(dataset: Any) -> list[str | None]:
    """A band's description outranks its tag, which GDAL often sets by default."""
    labels = zip(dataset.descriptions, dataset.colorinterp, strict=True)
    return [known_role(description) or known_role(tag.name) for description, tag in labels]


def alpha_mask(dataset: Any, roles: list[str | None], options: ReadOptions) -> tuple[int | None, tuple[str, ...]]:
    """The place of the alpha band, if it is a mask. Four-band files often tag near-infrared as alpha."""
    if options.alpha == "data" or len(roles) == 1 or ("alpha" not in roles and options.alpha == "auto"):
        return None, ()
    place = roles.index("alpha") if "alpha" in roles else len(roles) - 1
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


def _sidecar_crs(path: UPath) -> str | None:
    """GDAL overlooks the .prj that comes with a world file. One beside a shapefile is the shapefile's."""
    spelled = str.upper if path.suffix.isupper() else str.lower
    sidecar, shapefile = (path.with_suffix(spelled(suffix)) for suffix in (".prj", ".shp"))
    if not sidecar.exists() or shapefile.exists():
        return None
    try:
        return CRS.from_wkt(sidecar.read_text("utf-8-sig", "replace").strip()).to_wkt(version="WKT2_2019")
    except CRSError:
        raise InputError(f"{sidecar} does not hold a CRS as WKT. Correct it, or state the CRS with --crs.") from None


def _grid(dataset: Any, name: str) -> tuple[Grid, tuple[str, ...]]:
    transform, crs = dataset.transform, dataset.crs
    points, points_crs = dataset.gcps
    notes: tuple[str, ...] = ()
    if transform == Affine.identity() and points:
        transform, crs = rasterio.transform.from_gcps(points), points_crs
        misfit = (
            math.inf
            if transform.is_degenerate
            else max(math.dist(~transform @ (point.x, point.y), (point.col, point.row)) for point in points)
        )
        if misfit > 1:
            raise InputError(f"{name} is placed by control points that no flat grid fits. Rectify it with gdalwarp.")
        notes = ("it is placed by a grid fitted to its control points",)
    elif transform == Affine.identity():
        if dataset.rpcs:
            raise InputError(f"{name} is placed by a sensor model only. Orthorectify it with gdalwarp -rpc.")
        crs = None
    if transform.is_degenerate or not np.isfinite(tuple(transform)).all():
        raise InputError(f"{name} has a transform with no pixel size. Correct its world file or its tags.")
    return Grid(dataset.shape, transform, crs.to_wkt(version="WKT2_2019") if crs else None), notes
