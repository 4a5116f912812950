"""Vector files as GIS programs and file managers save them."""

import sqlite3
import zipfile
from contextlib import closing

import geopandas
import pyogrio
import pytest
import shapely
from affine import Affine

from boundreg_dask import InputError
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.vectors.geometries import VectorQuery, area_on, read_aoi, read_vectors
from tests.support.drawing import METRE_GRID, UTM, line, on_map, write_vectors

ROAD, TOWN = line((0, 20), (300, 20)), shapely.box(0, 0, 100, 100)


def zipped(path, *folders):
    parts = write_vectors(path.parent / "parts/roads.shp", [ROAD]).parent
    with zipfile.ZipFile(path, "w") as archive:
        for folder in folders:
            archive.writestr(f"__MACOSX/{folder}._roads.shp", b"\0\5\26\7")
            for part in parts.iterdir():
                archive.write(part, folder + part.name)
    return path


@pytest.mark.parametrize("name", ["a.zip", "A.ZIP", "a.shp.zip"])
@pytest.mark.parametrize("folder", ["", "roads/", "county data/2024/"])
def test_a_zipped_shapefile_is_found_in_its_folder(tmp_path, name, folder):
    assert read_vectors(zipped(tmp_path / name, folder)).geometries.tolist() == [on_map(ROAD)]


def test_a_zip_that_is_ambiguous_or_cut_short_is_refused(tmp_path):
    path = zipped(tmp_path / "a.zip", "old/", "new/")
    with pytest.raises(InputError, match="2 folders"):
        read_vectors(path)
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match=r"a\.zip cannot be read"):
        read_vectors(path)


def test_an_aoi_is_the_one_layer_of_polygons(tmp_path):
    path = write_vectors(tmp_path / "project.gpkg", [ROAD], layer="roads")
    with pytest.raises(InputError, match="holds no polygons"):
        read_aoi(path)
    write_vectors(path, [TOWN], layer="checked")
    assert shapely.area(read_aoi(path).geometries).tolist() == [10_000]
    write_vectors(path, [TOWN], layer="lakes")
    with pytest.raises(InputError, match=r"checked, lakes.*a file of its own\.$"):
        read_aoi(path)
    with pytest.raises(InputError, match=r"no layer road\..*roads, checked, lakes"):
        read_vectors(path, VectorQuery("road"))


@pytest.mark.parametrize("number", [-1, 0])
def test_a_geopackages_undefined_crs_is_none(tmp_path, number):
    path = tmp_path / "a.gpkg"
    geopandas.GeoSeries([ROAD], crs=UTM).to_file(path)
    with closing(sqlite3.connect(path)) as database, database:
        for table in ("gpkg_contents", "gpkg_geometry_columns"):
            database.execute(f"UPDATE {table} SET srs_id = {number}")
    assert read_vectors(path).crs is None


def test_measures_along_a_line_are_dropped_quietly(tmp_path, recwarn):
    path = write_vectors(tmp_path / "a.gpkg", [ROAD])
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE gpkg_geometry_columns SET m = 1")
    with pytest.warns(UserWarning, match="Measured"):
        pyogrio.list_layers(path)
    assert len(read_vectors(path).geometries) == 1
    assert not recwarn.list


@pytest.mark.parametrize("bounds", [(-180, -90, 180, 90), (-170, 0, -50, 72)])
def test_an_aoi_too_large_for_the_images_crs_covers_it(bounds):
    grid = Grid((300, 300), METRE_GRID, UTM)
    assert area_on(read_aoi(geopandas.GeoSeries([shapely.box(*bounds)], crs=4326)), grid).mask(grid.window).all()


def test_a_stray_vertex_is_cut_off(tmp_path):
    path = write_vectors(tmp_path / "a.gpkg", [ROAD, line((0, 50), (100, 50), (3.4e38, 50))], width=[4, 9])
    lines, widths = read_vectors(path, VectorQuery(width_field="width")).on(Grid((300, 300), METRE_GRID, UTM))
    assert shapely.length(lines).tolist() == [300, 900]
    assert widths.tolist() == [4, 9]


def test_labels_on_both_sides_of_the_antimeridian_are_found():
    fiji = Grid((300, 300), Affine(1, 0, 819_700, 0, -1, 8_140_000), "EPSG:32760")
    roads = on_map([line((0, 60), (40, 60)), line((200, 60), (300, 60))], fiji.transform)
    labels = read_vectors(geopandas.GeoSeries(roads, crs=fiji.crs).to_crs(4326))
    assert shapely.length(labels.on(fiji)[0]) == pytest.approx([40, 100])


def test_a_truncated_shapefile_is_refused(tmp_path):
    path = write_vectors(tmp_path / "roads.shp", [ROAD] * 9)
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(InputError, match="truncated"):
        read_vectors(path)


def test_an_infinite_width_is_refused(tmp_path):
    with pytest.raises(InputError, match="not a width"):
        read_vectors(write_vectors(tmp_path / "roads.gpkg", [ROAD], width=["inf"]), VectorQuery(width_field="width"))
