"""Opening a file with GDAL, which may try only the drivers of imagery and follow no link out of its storage."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import rasterio
from rasterio.errors import RasterioError
from rasterio.io import DatasetReader
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.imagery.files.damage import damaged, decoder_warnings_raised
from boundreg_dask.imagery.files.vrt_sources import vrt_sources
from boundreg_dask.storage.paths import exists, gdal_path, gdal_settings, is_local, locate

_DRIVERS = ["GTiff", "JP2OpenJPEG", "PNG", "JPEG", "WEBP", "BMP", "HFA", "GPKG", "MBTiles", "netCDF", "ENVI", "EHdr"]
_MAX_VRT_DEPTH = 4


class NoImage(InputError):
    """A file that holds something else, such as a GeoPackage of vectors."""


@contextmanager
def opened(path: UPath, level: int | None = None, variable: str | None = None) -> Iterator[Any]:
    """A handle for one task, on the file or on one `variable` of a NetCDF file."""
    drivers = ["VRT"] if path.suffix.lower() == ".vrt" else _DRIVERS
    options = {} if level is None else {"overview_level": level}
    # Only in a listing does GDAL find sidecars in another case. A warning in one of its own threads would be lost.
    reading = {"GDAL_DISABLE_READDIR_ON_OPEN": "FALSE"} if is_local(path) else {}
    try:
        with (
            gdal_settings(),
            rasterio.Env(VRT_NUM_THREADS="1", **reading),
            decoder_warnings_raised(path),
            DatasetReader(_gdal_name(path, variable), driver=drivers, **options) as dataset,
        ):
            yield dataset
    except RasterioError as error:
        if not exists(path):
            raise InputError(f"{path} does not exist. Check the path.") from None
        if "not recognized" in str(error):
            raise NoImage(
                f"{path} is not a GeoTIFF, VRT, JPEG 2000, PNG, JPEG, WebP, BMP, ERDAS Imagine, ENVI, GeoPackage, "
                "MBTiles or NetCDF image. If it is another kind of raster, convert it with gdal_translate."
            ) from None
        raise damaged(path, str(error.__cause__ or error).rstrip(".")) from None


def _gdal_name(path: UPath, variable: str | None) -> str:
    return gdal_path(path) if variable is None else f'NETCDF:"{gdal_path(path)}":{variable}'


def linked_files(path: UPath, depth: int = 0) -> list[UPath]:
    """The files behind a VRT, each checked to be imagery."""
    if path.suffix.lower() != ".vrt" or not path.exists():
        return []
    if depth > _MAX_VRT_DEPTH:
        raise InputError(f"{path}: VRTs are nested over {_MAX_VRT_DEPTH} deep, or in a circle. Build one flat VRT.")
    linked = []
    for source in vrt_sources(path):
        linked += [source, *linked_files(source, depth + 1)]
        try:
            with opened(source) as dataset:
                sidecars(source, dataset)
        except InputError as error:
            raise InputError(f"{path} has a bad source: {error}") from None
    return linked


def sidecars(path: UPath, dataset: Any) -> list[UPath]:
    """An Imagine file names those that hold its pixels and overviews, and they could be anywhere."""
    if not is_local(path) or dataset.driver == "VRT":
        return []
    files = [locate(file) for file in dataset.files[1:]]
    if dataset.driver == "HFA" and (far := [file for file in files if file.parent != path.parent]):
        raise InputError(f"{path} points to {far[0]}, outside its own folder. Write it out with gdal_translate.")
    return files
