"""How GDAL is to read an OpenStreetMap extract."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from boundreg_dask.vectors.vector_query import VectorQuery

_LINKED = ("motorway", "trunk", "primary", "secondary", "tertiary")
_MINOR = ("unclassified", "residential", "living_street", "service", "busway", "road")
_DRIVABLE = f"highway IN {(*_LINKED, *(f'{kind}_link' for kind in _LINKED), *_MINOR)}"
# A closed way with one of these tags is an area. Any other, such as a roundabout, is a line.
_AREAS = "aeroway,amenity,boundary,building,landuse,leisure,military,natural,place,shop,sport,tourism"
_SQL = {"and", "between", "escape", "ilike", "in", "is", "like", "not", "null", "or"}


def osm_query(query: VectorQuery, only_polygons: bool) -> VectorQuery:
    """Of the ways, the drivable ones unless the query says otherwise."""
    layer = (query.layer or ("multipolygons" if only_polygons else "lines")).lower()
    return replace(query, layer=layer, where=query.where or (_DRIVABLE if layer == "lines" else None))


@contextmanager
def osm_options(query: VectorQuery) -> Iterator[dict[str, str]]:
    """Open options that make a field of each tag that the query names. By itself, GDAL offers only a few."""
    named = {name for name in query.names if name.lower() not in _SQL}
    tags = ",".join(sorted({*named, "highway", "name"} - {"osm_id", "osm_way_id", "other_tags"}))
    layers = "".join(
        f"[{layer}]\nosm_id=yes\nattributes={tags}\n" for layer in ("lines", "multilinestrings", "multipolygons")
    )
    with tempfile.TemporaryDirectory() as folder:
        settings = Path(folder, "osmconf.ini")
        settings.write_text(f"closed_ways_are_polygons={_AREAS}\nattribute_name_laundering=no\n{layers}", "utf-8")
        # GDAL's own index needs rising node numbers, which editors and Overpass do not keep to.
        yield {"CONFIG_FILE": str(settings), "USE_CUSTOM_INDEXING": "NO"}
