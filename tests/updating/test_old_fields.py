"""Values come out as they went in."""

import decimal
import json
import sqlite3
from contextlib import closing

import numpy as np
import pandas
import pyarrow
import pytest

import boundreg_dask
from boundreg_dask.updating.fields import common_schema
from tests.support.results import refusal
from tests.updating.town import old_layer

COUNT = len(old_layer())


def stored(town, old, folder, **options):
    """The old features' fields in the result, as SQLite holds them."""
    boundreg_dask.update(town / "out", old, folder / "new.gpkg", progress=False, **options)
    with closing(sqlite3.connect(folder / "new.gpkg")) as database:
        rows = database.execute("SELECT * FROM roads WHERE status != 'new'")
        return dict(zip([name for name, *_ in rows.description], map(list, zip(*rows, strict=True)), strict=True))


def geojson(folder, ids=None, **fields):
    layer = json.loads(old_layer().assign(**fields).to_json(to_wgs84=True, drop_id=True))
    for feature, number in zip(layer["features"], ids or [], strict=False):
        feature["id"] = number
    (folder / "old.geojson").write_text(json.dumps(layer))
    return folder / "old.geojson"


def test_geojson_keeps_a_property_called_id_and_text_that_looks_like_a_date(town, tmp_path):
    fields = {"id": [7 + at // 2 for at in range(COUNT)], "plot": ["10-12-14"] * COUNT, "opens": ["07:30"] * COUNT}
    after = stored(town, geojson(tmp_path, **fields), tmp_path)
    assert {name: after[name] for name in fields} == fields


@pytest.mark.parametrize("ids", [[at**2 for at in range(COUNT)], [50 + at // 2 for at in range(COUNT)]])
def test_geojson_ids_may_begin_like_row_numbers_or_repeat(town, tmp_path, ids):
    assert stored(town, geojson(tmp_path, ids), tmp_path, where="lanes > 0")["id"] == ids[1:]


@pytest.mark.filterwarnings("ignore:Non-conformant")
def test_a_geopackage_keeps_its_codes_zones_bytes_and_numbers(town, tmp_path):
    old_layer().to_file(tmp_path / "old.gpkg", layer="r", SPATIAL_INDEX="NO", FID="OGC_FID")
    times = ["2020-01-02T03:04:05.000", "2020-01-02T03:04:05.000+02:00", "2020-01-02T03:04:05.000Z"]
    with closing(sqlite3.connect(tmp_path / "old.gpkg")) as database, database:
        database.executescript(
            """ALTER TABLE r ADD class MEDIUMINT; ALTER TABLE r ADD seen DATETIME; ALTER TABLE r ADD photo BLOB;
            UPDATE r SET class = lanes, photo = x'00ff', OGC_FID = 100 + lanes;
            CREATE TABLE gpkg_data_columns (
                table_name, column_name, name, title, description, mime_type, constraint_name);
            INSERT INTO gpkg_data_columns (table_name, column_name, constraint_name) VALUES ('r', 'class', 'classes');
            CREATE TABLE gpkg_data_column_constraints (
                constraint_name, constraint_type, value, min, min_is_inclusive, max, max_is_inclusive, description);
            INSERT INTO gpkg_data_column_constraints (constraint_name, constraint_type, value, description)
                VALUES ('classes', 'enum', '1', 'Main'), ('classes', 'enum', '5', 'Minor');"""
        )
        database.executemany("UPDATE r SET seen = ?2 WHERE lanes = ?1", enumerate(times))
    after = stored(town, tmp_path / "old.gpkg", tmp_path)
    assert after["class"] == list(range(COUNT)) and after["OGC_FID"] == list(range(100, 100 + COUNT))
    assert after["seen"][:4] == [*times, None] and after["photo"][0] == b"\x00\xff"


def test_a_shapefile_in_a_legacy_encoding_with_a_name_twice(town, tmp_path):
    old, table = tmp_path / "old.shp", tmp_path / "old.dbf"
    old_layer().assign(street_one="Straße", street_two=2).to_file(old, encoding="cp1252")
    table.write_bytes(table.read_bytes().replace(b"street_two", b"street_one"))
    after = stored(town, old, tmp_path)
    assert (after["street_one"][0], after["street_one_2"][0]) == ("Straße", 2)
    old.with_suffix(".cpg").unlink()
    told = refusal("update", town / "out", old, "-o", tmp_path / "other.gpkg")
    assert r"Stra\xdfe" in told and ".cpg" in told


def test_a_geodataframe_keeps_values_that_a_geopackage_has_no_type_for(town, tmp_path):
    values = {
        "cell": (np.uint64(2**60 + 1), 2**60 + 1),
        "hash": (np.uint64(2**63 + 1), str(2**63 + 1)),
        "cost": (decimal.Decimal("12345678901234567.891"), "12345678901234567.891"),
        "seen": (pandas.Timestamp("2020-07-01 12:00", tz="Europe/Prague"), "2020-07-01T10:00:00.000Z"),
        "built": (pandas.Period("1990", "Y"), "1990"),
        "refs": ([1, "É2"], '[1, "É2"]'),
    }
    old = old_layer().assign(**{name: [given] * COUNT for name, (given, _) in values.items()})
    old["band"] = pandas.cut(old.lanes, [-1, 99])
    after = stored(town, old.set_index("name", drop=False), tmp_path)
    assert {name: after[name][0] for name in values} == {name: kept for name, (_, kept) in values.items()}
    assert (after["band"][0], after["name"][0]) == ("(-1, 99]", "north")
    with pytest.raises(boundreg_dask.InputError, match="GeoDataFrame"):
        stored(town, list(old.geometry), tmp_path, overwrite=True)


def test_a_field_of_two_types_becomes_text():
    folders = [pyarrow.schema({"ref": "int32", "lanes": "int32"}), pyarrow.schema({"ref": "string"})]
    assert common_schema(folders) == pyarrow.schema({"ref": "string", "lanes": "int32"})
