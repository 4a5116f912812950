"""Every feature and attribute survives, however the old layer was saved."""

import datetime
import json

import geopandas
import numpy as np
import pandas
import pyarrow
import pyogrio
import pytest
import shapely

import boundreg_dask
from tests.support.drawing import UTM
from tests.support.results import succeed
from tests.updating.test_update import STATUSES, assert_up_to_date, updated
from tests.updating.town import old_layer, routes


@pytest.mark.parametrize(
    ("name", "crs", "options"),
    [
        ("old.geojson", 4326, {}),
        ("old.shp", 3857, {}),
        ("old.shp.zip", UTM, {"driver": "ESRI Shapefile"}),
        ("old.fgb", 2249, {}),
        ("old.gdb", UTM, {"driver": "OpenFileGDB"}),
        ("old.kml", 4326, {"driver": "LIBKML"}),
        ("old.parquet", 4326, {"write_covering_bbox": True}),
        ("native.parquet", UTM, {"geometry_encoding": "geoarrow"}),
    ],
)
def test_any_format_and_crs(town, tmp_path, name, crs, options):
    old = old_layer().to_crs(crs)
    (old.to_parquet if name.endswith("parquet") else old.to_file)(tmp_path / name, **options)
    roads = updated(town / "out", tmp_path / name, tmp_path / "new.gpkg").rename(columns={"Name": "name"})
    assert roads.crs.equals(old.crs, ignore_axis_order=True)
    assert_up_to_date(roads.to_crs(UTM).explode())
    assert roads.set_index("name").lanes[old.name].astype(int).tolist() == old.lanes.tolist()


def test_an_openstreetmap_extract_keeps_its_tags(town, tmp_path):
    lines, numbers = old_layer().to_crs(4326).set_index("name").geometry, {}
    ways = [
        f'<way id="{900 + at}">'
        + "".join(f'<nd ref="{numbers.setdefault(point, len(numbers) + 1)}"/>' for point in shape.coords)
        + f'<tag k="highway" v="residential"/><tag k="name" v="{name}"/><tag k="surface" v="sett"/></way>'
        for at, (name, shape) in enumerate(lines.items())
    ]
    nodes = [f'<node id="{number}" lon="{x}" lat="{y}"/>' for (x, y), number in numbers.items()]
    (tmp_path / "old.osm").write_text(f'<osm version="0.6">{"".join(nodes + ways)}</osm>')
    roads = updated(town / "out", tmp_path / "old.osm", tmp_path / "new.gpkg")
    assert_up_to_date(roads.to_crs(UTM))
    assert list(roads)[:5] == ["osm_id", "highway", "name", "other_tags", "status"]
    assert roads.loc[0, ["osm_id", "highway", "other_tags"]].tolist() == ["900", "residential", '"surface"=>"sett"']


def test_values_types_and_feature_numbers_survive_and_our_names_are_freed(town, tmp_path):
    old = old_layer()
    count = len(old)
    old["lanes"] = pandas.array([None, 2**60, *range(count - 2)], "Int64")
    old["paved"] = pandas.array([None, *[True] * (count - 1)], "boolean")
    old["surveyed"] = [datetime.datetime(2020, 1, 2, 3, 4, 5)] * count
    old["STATUS"], old["old_status"], old["shift"], old["geom"] = "Straße '; --", "x", 1.5, "y"
    old["key"] = 10 * np.arange(count, 0, -1)
    old.to_file(tmp_path / "old.gpkg", layer_options={"FID": "key", "GEOMETRY_NAME": "shape"})
    told = succeed("update", town / "out", tmp_path / "old.gpkg", "-o", tmp_path / "new.gpkg").stderr
    assert "STATUS" in told and "old_STATUS_2" in told and "old_shift" in told
    before, after = (
        pyogrio.read_arrow(tmp_path / f"{name}.gpkg", layer=0, return_fids=True)[1] for name in ("old", "new")
    )
    for name in before.column_names[:-1]:
        assert after[{"STATUS": "old_STATUS_2", "shift": "old_shift"}.get(name, name)][:count].equals(before[name]), (
            name
        )
    assert after["key"][count:].to_pylist() == [10 * count + 1, 10 * count + 2]
    assert after["lanes"][count:].null_count == 2


def test_geojson_keeps_its_ids_lists_and_fields_that_differ_by_case(town, tmp_path):
    layer = json.loads(old_layer().to_json(to_wgs84=True))
    for at, feature in enumerate(layer["features"]):
        feature["id"] = 500 + at
        feature["properties"] |= {"refs": ["A1", "É2"], "Name": "other", "fid": "same"}
    layer["features"].append({"type": "Feature", "id": 7, "properties": {"name": "nowhere"}, "geometry": None})
    (tmp_path / "old.geojson").write_text(json.dumps(layer))
    roads = updated(town / "out", tmp_path / "old.geojson", tmp_path / "new.gpkg").set_index("name")
    assert roads.loc["north", ["id", "old_Name", "fid"]].tolist() == [500, "other", "same"]
    assert json.loads(roads.refs["north"]) == ["A1", "É2"]
    assert roads.status["nowhere"] == "unseen" and roads.geometry["nowhere"] is None


def test_parts_heights_and_measures_survive_and_new_roads_meet_them(town, tmp_path):
    def lifted(shape):
        return (
            "("
            + ", ".join(f"{x!r} {y!r} {(x + y) % 5000 / 100!r} {at}" for at, (x, y) in enumerate(shape.coords))
            + ")"
        )

    old = old_layer().set_index("name").geometry
    groups = {"both": ["north", "east"]} | {name: [name] for name in old.index.drop(["north", "east"])}
    shapes = shapely.from_wkt([f"MULTILINESTRING ZM ({', '.join(map(lifted, old[own]))})" for own in groups.values()])
    table = pyarrow.table({"name": list(groups), "shape": shapely.to_wkb(shapes, flavor="iso", output_dimension=4)})
    kind = "Measured 3D MultiLineString"
    pyogrio.write_arrow(table, tmp_path / "old.gpkg", geometry_name="shape", geometry_type=kind, crs=UTM)
    succeed("update", town / "out", tmp_path / "old.gpkg", "-o", tmp_path / "new.gpkg")
    after = shapely.from_wkb(pyogrio.read_arrow(tmp_path / "new.gpkg", layer="roads")[1]["geom"].to_pylist())
    assert shapely.get_num_geometries(after).tolist() == [2, *[1] * (len(after) - 1)]
    for one, other in zip(shapes, after, strict=False):
        was, now = (
            set(map(tuple, shapely.get_coordinates(own, include_z=True, include_m=True)[:, 2:])) for own in (one, other)
        )
        assert was <= now
    new = shapely.get_parts(after[len(shapes) :])
    assert shapely.has_z(new).all() and len(new) == 2
    vertices = set(map(tuple, shapely.get_coordinates(after[: len(shapes)], include_z=True)))
    ends = [tuple(end) for one in new for end in shapely.get_coordinates(one, include_z=True)[[0, -1]]]
    assert sum(end in vertices for end in ends) == 3


def test_arcs_points_and_polygons_survive(town, tmp_path):
    old = old_layer()
    (x0, y0), (x1, y1) = old.geometry.iloc[1].coords
    arc = np.array([x0, y0, (x0 + x1) / 2, (y0 + y1) / 2 + 0.5, x1, y1], "<f8").tobytes()
    others = [shapely.Point(x1, y1), shapely.Point(x1, y1).buffer(9)]
    shapes = [*old.geometry.to_wkb(), *shapely.to_wkb(others)]
    shapes[1] = b"\x01\x08\0\0\0\x03\0\0\0" + arc
    table = pyarrow.table({"name": [*old.name, "point", "square"], "shape": shapes})
    pyogrio.write_arrow(table, tmp_path / "old.gpkg", geometry_name="shape", geometry_type="Unknown", crs=UTM)
    roads = updated(town / "out", tmp_path / "old.gpkg", tmp_path / "new.gpkg").set_index("name")
    assert roads.status[roads.status != "new"].to_dict() == STATUSES | {"point": "unseen", "square": "unseen"}
    assert roads.geometry[["point", "square"]].tolist() == others


def test_a_geodataframe_as_osmnx_gives_it(town, tmp_path):
    old = old_layer().assign(osmid=lambda own: [[1, 2], *range(len(own) - 1)], u=5, v=6).set_index(["u", "v"])
    boundreg_dask.update(town / "out", old, tmp_path / "new.gpkg", progress=False)
    roads = geopandas.read_file(tmp_path / "new.gpkg", layer="roads")
    assert roads.loc[0, ["u", "v", "osmid"]].tolist() == [5, 6, "[1, 2]"]
    assert len(routes(roads)) > len(routes(old))
