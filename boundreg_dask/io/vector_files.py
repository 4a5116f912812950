"""The features of a GeoPackage, GeoJSON, shapefile or FlatGeobuf."""

import warnings
import zipfile
from pathlib import Path, PurePosixPath

import numpy as np
import pyproj
import shapely
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.io.ogr_paths import to_read

VECTOR_SUFFIXES = (".gpkg", ".geojson", ".json", ".shp", ".zip", ".fgb")
_SIGNATURES = {".gpkg": b"SQLite format 3", ".shp": b"\x00\x00\x27\x0a", ".zip": b"PK", ".fgb": b"fgb"}
_NO_CRS = ("undefined cartesian srs", "undefined geographic srs")  # how a GeoPackage says that it has none


def read_features(
    path: UPath, layer: str | None, where: str | None, with_fields: bool, only_polygons: bool
) -> tuple[np.ndarray, dict[str, np.ndarray], str | None]:
    """One layer's geometries, fields and CRS."""
    import pyogrio  # it imports pandas, which is slow

    if not path.is_file():
        raise InputError(f"{path} does not exist. Check the path.")
    suffix = path.suffix.lower()
    with path.open("rb") as file:  # GDAL goes by content, and some of its formats can point to any file or URL
        head = file.read(28)
    if suffix not in VECTOR_SUFFIXES or not head.startswith(_SIGNATURES.get(suffix, b"")):
        raise InputError(f"{path} is not a GeoPackage, GeoJSON, shapefile or FlatGeobuf. Convert it with ogr2ogr.")
    if suffix == ".shp" and path.stat().st_size < 2 * int.from_bytes(head[24:], "big"):  # GDAL would read blanks
        raise InputError(f"{path} is truncated: it is shorter than its header says. Copy it again.")
    warnings.filterwarnings("ignore", message=r"Measured \(M\) geometry")  # only x and y are used
    try:
        with to_read(path) as local:
            source = (
                _in_zip(path, local) if suffix == ".zip" else ("" if suffix in _SIGNATURES else "GeoJSON:") + str(local)
            )
            layer = _chosen_layer(path, dict(pyogrio.list_layers(source).tolist()), layer, only_polygons)
            columns: list[str] | None = None if where or with_fields else []
            meta, _, shapes, values = pyogrio.raw.read(source, layer=layer, where=where, columns=columns)
    except InputError:
        raise
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, zipfile.BadZipFile, ValueError) as error:
        raise InputError(f"{path} cannot be read ({error}). Check the file{' and --where' * bool(where)}.") from None
    if shapes is None:
        raise InputError(f"{path}: layer {layer} has no geometries. Name another with --layer.")
    crs = None if not meta["crs"] or pyproj.CRS(meta["crs"]).name.lower() in _NO_CRS else meta["crs"]
    return shapely.from_wkb(shapes, on_invalid="fix"), dict(zip(meta["fields"], values, strict=True)), crs


def _in_zip(path: UPath, local: Path) -> str:
    """GDAL's name for the folder of shapefiles in an archive. By itself it looks only at the top."""
    with zipfile.ZipFile(local) as archive:
        members = [PurePosixPath(name) for name in archive.namelist()]
    folders = {str(one.parent) for one in members if one.suffix.lower() == ".shp" and not one.name.startswith(".")}
    if not folders or "." in folders:
        return f"/vsizip/{local}"
    if len(folders) > 1:
        raise InputError(f"{path} holds shapefiles in {len(folders)} folders. Unpack it, and name one of them.")
    return f"/vsizip/{local}/{folders.pop()}"


def _chosen_layer(path: UPath, kinds: dict[str, str | None], asked: str | None, only_polygons: bool) -> str:
    """`kinds` holds each layer's type of geometry."""
    if asked:
        if asked.casefold() not in map(str.casefold, kinds):
            raise InputError(f"{path} has no layer {asked}. Give --layer one of: {', '.join(kinds)}.")
        return asked
    unwanted, wanted = (("Point", "Line"), "polygons") if only_polygons else (("Point",), "lines or polygons")
    names = [name for name, kind in kinds.items() if kind and not any(word in kind for word in unwanted)]
    if not names:
        raise InputError(f"{path} holds no {wanted}. Name a file that does.")
    if len(names) > 1:
        raise InputError(
            f"{path} has {len(names)} layers of {wanted} ({', '.join(names)}). Save the one to use as a file of its own"
            + ("." if only_polygons else " or, if it holds the labels, name it with --layer.")
        )
    return names[0]
