"""Labels as GeoParquet, KML, file geodatabases and OpenStreetMap extracts."""

import shutil
import sqlite3
import zipfile
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import geopandas
import numpy as np
import osmium
import pandas
import pytest
import shapely

from boundreg_dask import InputError, evaluate
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.labels.label_files import pair_labels
from boundreg_dask.storage.paths import locate
from boundreg_dask.vectors.geometries import EVERYTHING, VectorQuery, read_aoi, read_vectors
from boundreg_dask.vectors.vector_files import is_vector_file
from tests.support.drawing import METRE_GRID, UTM, line, on_map, write_raster, write_vectors

GRID = Grid((300, 300), METRE_GRID, UTM)
WAYS = [
    (line((0, 20), (300, 20)), {"highway": "primary", "width": "9", "surface": "asphalt"}),
    (line((50, 50), (100, 50), (100, 100), (50, 100), (50, 50)), {"highway": "residential", "width": "5"}),
    (line((0, 200), (70, 200)), {"highway": "footway", "surface": "gravel"}),
    (line((0, 250), (80, 250)), {"waterway": "river"}),
]
FARM = line((200, 200), (260, 200), (260, 260), (200, 260), (200, 200)), {"landuse": "farmland"}
FORMATS = ["a.parquet", "a.kml", "a.kmz", "a.gdb", "a.gdb.zip", "a.osm", "a.osm.pbf"]


def frame(ways):
    shapes, tags = zip(*ways, strict=True)
    return geopandas.GeoDataFrame(pandas.DataFrame(tags), geometry=on_map(np.array(shapes)), crs=UTM)


def write_osm(path, ways):
    """Nodes are numbered downwards, as an editor numbers new ones."""
    points = [shapely.get_coordinates(shape).tolist() for shape in frame(ways).to_crs(4326).geometry]
    numbers = {place: -number for number, place in enumerate(dict.fromkeys(map(tuple, np.vstack(points))), 1)}
    with osmium.SimpleWriter(path) as writer:
        for place, number in numbers.items():
            writer.add_node(osmium.osm.mutable.Node(id=number, location=place))
        for number, (own, (_, tags)) in enumerate(zip(points, ways, strict=True), 1):
            writer.add_way(osmium.osm.mutable.Way(id=number, nodes=[numbers[tuple(one)] for one in own], tags=tags))


def write_labels(path, ways=WAYS):
    path.parent.mkdir(exist_ok=True)
    if ".osm" in path.name:
        write_osm(path, [*ways, FARM])
    elif path.suffix == ".parquet":
        frame(ways).set_axis(range(7, 7 + len(ways))).to_parquet(path)
    elif path.suffix == ".zip":
        folder = write_labels(path.with_suffix(""), ways)
        shutil.make_archive(folder, "zip", path.parent, folder.name)
        shutil.rmtree(folder)
    elif path.suffix == ".gdb":
        frame(ways).to_file(path, driver="OpenFileGDB")
    else:
        frame(ways).to_file(path, driver="LIBKML")
    return path


def lengths(vectors):
    return shapely.length(vectors.on(GRID)[0]).round().tolist()


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_is_read_and_queried(tmp_path, name):
    path = write_labels(tmp_path / "odd; folder" / name)
    (alone,), (by_name, _) = (
        pair_labels(stems, labels, EVERYTHING) for stems, labels in ((["a"], path), (["a", "b"], path.parent))
    )
    assert lengths(alone) == lengths(by_name) == ([300, 200] if ".osm" in name else [300, 200, 70, 80])
    assert lengths(read_vectors(path, VectorQuery(where="surface = 'gravel' OR waterway = 'river'"))) == [70, 80]
    assert read_vectors(path, VectorQuery(width_field="width")).widths[:2].tolist() == [9, 5]
    with pytest.raises(InputError, match="--where"):
        read_vectors(path, VectorQuery(where="highway = = 1"))


@pytest.mark.parametrize("name", ["a.parquet", "a.gdb", "a.osm.pbf"])
def test_a_network_is_judged_against_each_format(tmp_path, name):
    path = write_labels(tmp_path / name, WAYS[:2])
    plain = write_vectors(tmp_path / "plain.gpkg", [shape for shape, _ in WAYS[:2]])
    for pair in ((plain, path), (path, plain)):
        assert evaluate(*pair, metric="apls", progress=False)["apls"] > 0.99


@pytest.mark.parametrize("name", ["a.parquet", "a.kml", "a.kmz", "a.osm", "a.osm.pbf"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, name):
    path = write_labels(tmp_path / name)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="cannot be read"):
        read_vectors(path)


def test_the_areas_of_an_extract_are_a_layer_of_their_own(tmp_path):
    path = write_labels(tmp_path / "a.osm")
    farms = read_vectors(path, VectorQuery("multipolygons", "landuse = 'farmland'"))
    assert lengths(farms) == lengths(read_aoi(path)) == [240]
    with pytest.raises(InputError, match="--layer multipolygons"):
        read_vectors(path, VectorQuery(where="landuse = 'farmland'"))


def test_every_folder_of_a_kml_file_counts(tmp_path):
    path = tmp_path / "a.kml"
    frame(WAYS[:2]).to_file(path, driver="LIBKML", layer="roads")
    frame(WAYS[3:]).to_file(path, driver="LIBKML", layer="water", mode="a")
    assert lengths(read_vectors(path)) == [300, 200, 80]
    assert lengths(read_vectors(path, VectorQuery("water"))) == [80]
    assert lengths(read_vectors(path, VectorQuery(where="highway = 'primary'"))) == [300]


@pytest.mark.parametrize("name", ["a.kml", "a.osm", "a.pbf", "a.kmz", "a.zip", "a.gdb"])
@pytest.mark.parametrize("start", ["", "<kml></kml>", "<osm></osm>"])
def test_a_file_that_points_to_another_is_not_followed(tmp_path, name, start):
    other = write_vectors(tmp_path / "other.gpkg", [WAYS[0][0]])
    layer = f'<OGRVRTLayer name="other"><SrcDataSource>{other}</SrcDataSource></OGRVRTLayer>'
    text = f"{start}<OGRVRTDataSource>{layer}</OGRVRTDataSource>"
    if name in ("a.kmz", "a.zip"):
        with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("doc.kml", text)
    else:
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError):
        read_vectors(tmp_path / name)


@pytest.mark.parametrize("suffix", ["gpkg", "shp"])
def test_wrongly_encoded_text_in_another_field_does_no_harm(tmp_path, suffix):
    shapes = [shape for shape, _ in WAYS[:2]]
    path = write_vectors(tmp_path / f"a.{suffix}", shapes, name=["Stra#e", "Weg"], kind=["road", "path"], w=[9, 2])
    if suffix == "shp":
        table = path.with_suffix(".dbf")
        table.write_bytes(table.read_bytes().replace(b"Stra#e", "Straße".encode("latin-1")))
    else:
        path.write_bytes(path.read_bytes().replace(b"Stra#e", "Straße".encode("latin-1")))
    assert read_vectors(path, VectorQuery(where="KIND = 'road'", width_field="w")).widths.tolist() == [9]
    with pytest.raises(InputError, match="UTF-8"):
        read_vectors(path, VectorQuery(where="name LIKE 'S%'"))


def test_a_geopackage_is_vectors_unless_it_has_only_rasters(tmp_path):
    path = write_raster(tmp_path / "a.gpkg", np.zeros((64, 64), np.uint8), driver="GPKG")
    assert not is_vector_file(locate(path))
    write_vectors(path, [WAYS[0][0]], layer="roads")
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT count(*) FROM gpkg_contents").fetchone() == (2,)
    assert lengths(pair_labels(["a"], path, EVERYTHING)[0]) == [300]


@pytest.mark.parametrize("name", ["a.gpkg", "a.shp", "a.parquet", "a.osm.pbf"])
def test_labels_are_read_from_a_signed_url(tmp_path, name):
    class Signed(SimpleHTTPRequestHandler):
        def send_head(self):
            return super().send_head() if self.path.endswith("?signature=1") else self.send_error(403)

    if name in FORMATS:
        write_labels(tmp_path / name, WAYS[:1])
    else:
        write_vectors(tmp_path / name, [WAYS[0][0]], 4326)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Signed, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            (labels,) = pair_labels(["a"], f"http://127.0.0.1:{server.server_port}/{name}?signature=1", EVERYTHING)
        finally:
            server.shutdown()
    assert lengths(labels) == [300]
