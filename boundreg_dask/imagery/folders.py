"""Which of a folder's files are images. Whatever else could be one is named."""

import logging
from collections.abc import Sequence

from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.imagery.files.gdal_dataset import NoImage, opened
from boundreg_dask.imagery.files.raster_file import RASTER_SUFFIXES
from boundreg_dask.imagery.files.vrt_sources import vrt_sources
from boundreg_dask.imagery.source import some_names
from boundreg_dask.storage.stores import holds_store

log = logging.getLogger(__name__)
# Sidecars, documents and vectors, which nobody expects to be run.
_NOT_IMAGES = (
    *(".tfw", ".tifw", ".tiffw", ".pgw", ".pngw", ".jgw", ".jpgw", ".jpegw", ".j2w", ".bpw", ".blw", ".wld", ".prj"),
    *(".xml", ".aux", ".ovr", ".msk", ".rrd", ".rde", ".ige", ".hdr", ".stx", ".sta", ".tab", ".rpb", ".imd", ".qml"),
    *(".txt", ".md", ".csv", ".json", ".html", ".log", ".md5", ".db", ".ini", ".mat", ".boundreg"),
    *(".shp", ".shx", ".dbf", ".cpg", ".qix", ".sbn", ".sbx", ".geojson", ".fgb", ".kml", ".parquet", ".osm", ".pbf"),
)


def is_folder(path: UPath) -> bool:
    return path.suffix.lower() not in (".zarr", *RASTER_SUFFIXES) and path.is_dir() and not holds_store(path)


def _visible(folder: UPath) -> list[UPath]:
    """Hidden files, such as those that macOS leaves beside a copy, do not count."""
    return sorted((path for path in folder.iterdir() if not path.name.startswith(".")), key=lambda path: path.name)


def list_folder(folder: UPath, suffixes: Sequence[str]) -> list[UPath]:
    return [path for path in _visible(folder) if path.suffix.lower() in suffixes]


def images_in(folder: UPath, mosaic: bool) -> list[UPath]:
    entries = _visible(folder)
    headed = {path.stem.lower() for path in entries if path.suffix.lower() == ".hdr"}
    images: list[UPath] = []
    others: list[UPath] = []
    for path in entries:
        suffix = path.suffix.lower()
        if suffix in (*RASTER_SUFFIXES, ".zarr"):
            images.append(path)
        elif suffix == ".gpkg":
            images += [path] * _is_image(path)
        elif suffix not in _NOT_IMAGES:
            raw = bool({path.name.lower(), path.stem.lower()} & headed) and _is_image(path)
            (images if raw else others).append(path)
    if not images:
        raise InputError(f"{folder} holds no images ({', '.join(RASTER_SUFFIXES)}). Name the folder that does.")
    if others:
        log.warning("Left out of %s, as folders or in no format that is read: %s.", folder, some_names(others))
    if mosaic and (views := _redundant_vrts(images)):
        log.warning("Left out of %s, as VRTs of its other files: %s.", folder, some_names(views))
        return [path for path in images if path not in views]
    return images


def _is_image(path: UPath) -> bool:
    try:
        with opened(path):
            return True
    except NoImage:
        return False


def _redundant_vrts(images: list[UPath]) -> list[UPath]:
    """The VRTs that show only the tiles beside them."""
    tiles = {str(path) for path in images if path.suffix.lower() != ".vrt"}
    vrts = (path for path in images if tiles and path.suffix.lower() == ".vrt")
    return [path for path in vrts if {str(source) for source in vrt_sources(path)} <= tiles]
