"""The features of a vector file."""

import re
import sqlite3
import warnings
import zipfile
from contextlib import closing, suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import pyproj
import shapely
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.vectors.geoparquet import read_geoparquet
from boundreg_dask.vectors.ogr_paths import to_read
from boundreg_dask.vectors.osm import osm_options, osm_query
from boundreg_dask.vectors.vector_query import VectorQuery

_XML = rb"(\xef\xbb\xbf)?(\s|<\?[^>]*>|<!--((?!-->).)*-->)*<(\w+:)?"
# How each format begins. GDAL goes by content, and some of its other formats can point to any file or URL.
_SIGNATURES = {
    ".gpkg": rb"SQLite format 3",
    ".geojson": rb"",  # its driver can be named instead
    ".json": rb"",
    ".shp": rb"\x00\x00\x27\x0a",
    ".zip": rb"PK\x03\x04",
    ".fgb": rb"fgb\x03",
    ".parquet": rb"PAR1",
    ".geoparquet": rb"PAR1",
    ".kml": _XML + rb"kml[\s>]",
    ".kmz": rb"PK\x03\x04",
    ".gdb": rb"[\x03\x04]\x00\x00\x00",  # of the catalogue in its folder
    ".osm": _XML + rb"osm[\s>]",
    ".pbf": rb".{6}OSMHeader",
}
_POINTING = re.compile(rb"<OGR\w+DataSource|WFS_Capabilities|opengis\.net/gml")  # GDAL finds these anywhere in a head
VECTOR_SUFFIXES = tuple(_SIGNATURES)
_FORMATS = "GeoPackage, GeoJSON, shapefile, FlatGeobuf, GeoParquet, KML, file geodatabase or OpenStreetMap file"
_NO_CRS = ("undefined cartesian srs", "undefined geographic srs")  # how a GeoPackage says that it has none


class Features(NamedTuple):
    geometries: np.ndarray
    fields: dict[str, Any]  # None for the values of those that the query does not name
    crs: str | None


def is_vector_file(path: UPath) -> bool:
    """By its name, but for a GeoPackage that holds rasters and no features."""
    if path.suffix.lower() == ".gpkg" and path.is_file():
        with (
            suppress(sqlite3.Error),  # reading it says what is wrong
            to_read(path) as local,
            closing(sqlite3.connect(f"{local.as_uri()}?immutable=1", uri=True)) as database,
        ):
            kinds = {kind for (kind,) in database.execute("SELECT data_type FROM gpkg_contents")}
            return "features" in kinds or not kinds & {"tiles", "2d-gridded-coverage"}
    return path.suffix.lower() in VECTOR_SUFFIXES


def vector_stem(path: UPath) -> str:
    """The name without its extension, which may be double."""
    return re.sub(r"(?i)(\.shp\.zip|\.gdb\.zip|\.osm\.pbf|\.[^.]*)$", "", path.name)


def read_features(path: UPath, query: VectorQuery, only_polygons: bool) -> Features:
    import pyogrio  # it imports pandas, which is slow

    _check_format(path)
    warnings.filterwarnings("ignore", message=r"Measured \(M\) geometry")  # only x and y are used
    try:
        with to_read(path) as local:
            return _read(path, local, query, only_polygons)
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} holds text that is not in the encoding that it states ({error.object!r}). Save it again as UTF-8."
        ) from None
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, zipfile.BadZipFile, ValueError) as error:
        remedy = "Check the file" + " and --where" * bool(query.where)
        raise InputError(f"{path} cannot be read ({error}). {remedy}.") from None


def _check_format(path: UPath) -> None:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    suffix, head = path.suffix.lower(), b""
    first = path / "a00000001.gdbtable" if suffix == ".gdb" else path
    if first.is_file():
        with first.open("rb") as file:
            head = file.read(8192)
    signature = _SIGNATURES.get(suffix)
    if signature is None or not re.match(signature, head, re.DOTALL) or (signature and _POINTING.search(head)):
        raise InputError(f"{path} is not a {_FORMATS}. Convert it with ogr2ogr.")
    if suffix == ".shp" and path.stat().st_size < 2 * int.from_bytes(head[24:28], "big"):  # GDAL would read blanks
        raise InputError(f"{path} is truncated: it is shorter than its header says. Copy it again.")


def _read(path: UPath, local: Path, query: VectorQuery, only_polygons: bool) -> Features:
    import pyogrio

    suffix, source = path.suffix.lower(), str(local)
    if suffix in (".parquet", ".geoparquet"):
        if query.layer:
            raise InputError(f"{path} is GeoParquet, which has no layers. Leave out --layer.")
        return Features(*read_geoparquet(local, query))
    if suffix in (".osm", ".pbf"):
        return _read_osm(path, source, osm_query(query, only_polygons))
    if suffix == ".zip":
        source = _in_zip(path, local)
    elif suffix in (".geojson", ".json"):
        source = f"GeoJSON:{local}"
    layers = pyogrio.list_layers(source).tolist()
    if suffix in (".kml", ".kmz") and not query.layer:
        return _read_folders(source, len(layers), query)
    return _read_layer(source, _chosen_layer(path, dict(layers), query.layer, only_polygons), query)


def _read_layer(source: str, layer: str | int, query: VectorQuery, **options: str) -> Features:
    import pyogrio

    names = pyogrio.read_info(source, layer=layer, **options)["fields"] if query.names else []
    meta, _, shapes, values = pyogrio.raw.read(
        source, layer=layer, where=query.where, columns=query.fields_among(names), **options
    )
    if shapes is None:
        raise ValueError(f"layer {layer} has no geometries; name another with --layer")
    crs = None if not meta["crs"] or pyproj.CRS(meta["crs"]).name.lower() in _NO_CRS else meta["crs"]
    fields = dict.fromkeys(names) | dict(zip(meta["fields"], values, strict=True))
    return Features(shapely.from_wkb(shapes, on_invalid="fix"), fields, crs)


def _read_osm(path: UPath, source: str, query: VectorQuery) -> Features:
    with osm_options(query) as options:
        features = _read_layer(source, str(query.layer), query, **options)
    if query.layer == "lines" and not len(features.geometries) and "highway" not in query.names:
        raise InputError(f"{path} has no line that matches --where. For areas, add --layer multipolygons.")
    return features


def _read_folders(source: str, count: int, query: VectorQuery) -> Features:
    """GDAL makes a layer of each folder of a KML file, with only the fields that its own placemarks have."""
    import pyogrio

    asked = [set(query.fields_among(pyogrio.read_info(source, layer=layer)["fields"])) for layer in range(count)]
    needed = set().union(*asked) - {query.width_field}
    parts = [_read_layer(source, layer, query) for layer in range(count) if needed <= asked[layer]]
    fields: dict[str, Any] = {name: None for part in parts for name in part.fields}
    if query.width_field in fields:
        widths = (part.fields.get(query.width_field, np.full(len(part.geometries), None)) for part in parts)
        fields[query.width_field] = np.concatenate(list(widths))
    return Features(np.concatenate([np.empty(0, object), *(part.geometries for part in parts)]), fields, "EPSG:4326")


def _in_zip(path: UPath, local: Path) -> str:
    """GDAL's name for the shapefiles' folder or the geodatabase in an archive. By itself it looks only at the top."""
    with zipfile.ZipFile(local) as archive:
        members = [PurePosixPath(name) for name in archive.namelist() if not name.endswith("/")]
    tables = (one for one in members if one.suffix.lower() in (".shp", ".gdbtable") and not one.name.startswith("."))
    folders = {str(one.parent) for one in tables}
    if not folders or len(members) == 1:  # GDAL would open a lone member of any format, even one that points elsewhere
        raise InputError(f"{path} holds no whole shapefile or file geodatabase. Unpack it, and name the file to use.")
    if "." in folders:
        return f"/vsizip/{local}"
    if len(folders) > 1:
        raise InputError(f"{path} holds vectors in {len(folders)} folders. Unpack it, and name one of them.")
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
