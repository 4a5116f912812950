"""The features of a vector file."""

import re
import sqlite3
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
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


class OgrLayer(NamedTuple):
    source: str
    name: str | int
    query: VectorQuery
    options: dict[str, str]  # with which GDAL opens the source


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
    with reading(path, query) as local:
        if is_geoparquet(path):
            return Features(*read_geoparquet(local, query))
        with ogr_layers(path, local, query, only_polygons) as layers:
            parts = [_read_layer(layer) for layer in layers]
    if len(parts) == 1:
        return parts[0]
    fields: dict[str, Any] = {name: None for part in parts for name in part.fields}
    if query.width_field in fields:
        widths = (part.fields.get(query.width_field, np.full(len(part.geometries), None)) for part in parts)
        fields[query.width_field] = np.concatenate(list(widths))
    return Features(np.concatenate([np.empty(0, object), *(part.geometries for part in parts)]), fields, "EPSG:4326")


def is_geoparquet(path: UPath) -> bool:
    return path.suffix.lower() in (".parquet", ".geoparquet")


@contextmanager
def reading(path: UPath, query: VectorQuery) -> Iterator[Path]:
    """A local name for a file that is what it claims to be. What fails in reading it becomes an `InputError`."""
    import pyogrio  # it imports pandas, which is slow

    _check_format(path)
    warnings.filterwarnings("ignore", message=r"Measured \(M\) geometry")  # labels need none, and Arrow keeps them
    if is_geoparquet(path) and query.layer:
        raise InputError(f"{path} is GeoParquet, which has no layers. Leave out --layer.")
    try:
        with to_read(path) as local:
            yield local
    except InputError:
        raise
    except UnicodeDecodeError as error:
        remedy = "Save it again as UTF-8"
        if path.suffix.lower() in (".shp", ".zip"):
            remedy += ", or name its encoding, such as CP1252, in a .cpg file beside the .shp"
        raise InputError(
            f"{path} holds text that is not in the encoding that it states, or UTF-8 ({error.object!r}). {remedy}."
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


@contextmanager
def ogr_layers(path: UPath, local: Path, query: VectorQuery, only_polygons: bool) -> Iterator[list[OgrLayer]]:
    """The layer that is meant or, of a KML file, its folders."""
    import pyogrio

    suffix, source = path.suffix.lower(), str(local)
    if suffix in (".osm", ".pbf"):
        query = osm_query(query, only_polygons)
        with osm_options(query) as options:
            layer = OgrLayer(source, str(query.layer), query, options)
            if query.layer == "lines" and "highway" not in query.names and not len(_read_layer(layer, 1).geometries):
                raise InputError(f"{path} has no line that matches --where. For areas, add --layer multipolygons.")
            yield [layer]
        return
    if suffix == ".zip":
        source = _in_zip(path, local)
    elif suffix in (".geojson", ".json"):
        source = f"GeoJSON:{local}"
    kinds = pyogrio.list_layers(source).tolist()
    if suffix in (".kml", ".kmz") and not query.layer:
        # GDAL makes a layer of each folder, with only the fields that its own placemarks have.
        asked = [set(query.fields_among(pyogrio.read_info(source, layer=at)["fields"])) for at in range(len(kinds))]
        needed = set().union(*asked) - {query.width_field}
        yield [OgrLayer(source, at, query, {}) for at, own in enumerate(asked) if needed <= own]
    else:
        yield [OgrLayer(source, _chosen_layer(path, dict(kinds), query.layer, only_polygons), query, {})]


def _read_layer(layer: OgrLayer, most: int | None = None) -> Features:
    import pyogrio

    source, name, query, options = layer
    names = pyogrio.read_info(source, layer=name, **options)["fields"] if query.names else []
    meta, _, shapes, values = pyogrio.raw.read(
        source, layer=name, where=query.where, columns=query.fields_among(names), max_features=most, **options
    )
    fields = dict.fromkeys(names) | dict(zip(meta["fields"], values, strict=True))
    crs = layer_crs(meta, name)
    return Features(shapely.from_wkb(shapes, on_invalid="fix"), fields, crs)


def layer_crs(meta: dict[str, Any], name: str | int) -> str | None:
    if meta["geometry_type"] is None:
        raise ValueError(f"layer {name} has no geometries; name another with --layer")
    return None if not meta["crs"] or pyproj.CRS(meta["crs"]).name.lower() in _NO_CRS else meta["crs"]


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
    if len(names) > 1 and names != ["lines", "gaps"]:  # those are the layers of our own networks
        raise InputError(
            f"{path} has {len(names)} layers of {wanted} ({', '.join(names)}). Save the one to use as a file of its own"
            + ("." if only_polygons else " or, if it holds the lines, name it with --layer.")
        )
    return names[0]
