"""Lines that met still meet, and new roads join without doubling anything."""

import shutil
import struct

import geopandas
import numpy as np
import pyarrow
import pyogrio
import pytest
import shapely

from tests.support.drawing import EAST, NORTH, UTM, line, on_map, write_vectors
from tests.support.results import read_lines
from tests.updating.test_update import STATUSES, updated
from tests.updating.town import KNOWN, MISSING, old_layer, routes


def with_more(town, folder, more, *options, crs=UTM):
    """The update of the town's layer with more features, by name."""
    old = old_layer().set_index("name").geometry.to_dict() | more
    geopandas.GeoDataFrame({"name": list(old)}, geometry=list(old.values()), crs=UTM).to_crs(crs).to_file(
        folder / "old.gpkg"
    )
    return updated(town / "out", folder / "old.gpkg", folder / "new.gpkg", *options).set_index("name")


@pytest.mark.parametrize("crs", [UTM, 4326, 2263])
def test_an_end_that_touched_a_line_between_its_vertices_is_on_it_afterwards(town, tmp_path, monkeypatch, crs):
    monkeypatch.setattr("boundreg_dask.vectors.feature_batches.ROWS", 11)  # the two are in different batches
    old, random, stems, touched = old_layer().set_index("name").geometry, np.random.default_rng(0), {}, {}
    for at, name in enumerate(["north", "east", "gone", "near"] * 3):
        tip = shapely.get_coordinates(old[name].interpolate(random.uniform(0.05, 0.95), normalized=True))[0]
        stems[f"stem {at}"], touched[f"stem {at}"] = line(tip, tip + random.uniform(5, 40, 2)), name
    lines = with_more(town, tmp_path, stems, crs=crs).geometry
    for stem, name in touched.items():
        assert lines[stem].coords[0] in lines[name].coords, name


def test_lines_that_stay_gain_no_vertex_where_another_touches_them(town, tmp_path):
    old = write_vectors(tmp_path / "old.gpkg", [*KNOWN.values(), *MISSING.values()])
    for options in ([], ["--keep-geometry"]):
        roads = updated(town / "out", old, tmp_path / "new.gpkg", "--overwrite", *options)
        assert roads.geometry.tolist() == geopandas.read_file(old).geometry.tolist()


def test_an_unseen_feature_with_a_short_part_on_the_imagery_keeps_its_junction(town, tmp_path):
    junction = old_layer().geometry[0].coords[1]
    parts = [line(junction, np.add(junction, 15)), on_map(line((3000, 0), (3000, 500)))]
    roads = with_more(town, tmp_path, {"route": shapely.MultiLineString(parts)})
    start = roads.geometry["route"].geoms[0].coords[0]
    assert roads.status["route"] == "unseen" and start != junction
    assert start in map(tuple, shapely.get_coordinates(roads.geometry["north"]))


def test_a_very_long_segment_gains_vertices_only_near_the_imagery(town, tmp_path):
    stray = with_more(town, tmp_path, {"stray": line((EAST + 600, NORTH - 300), (0, 0))}).geometry["stray"]
    assert stray.coords[-1] == (0, 0) and 2 < len(stray.coords) < 50


def test_a_stray_point_does_not_discredit_a_layer_in_degrees(town, tmp_path):
    old = old_layer().to_crs(4326)
    old.loc[10, "geometry"] = line(old.geometry[10].coords[0], (EAST, NORTH))
    old.to_file(tmp_path / "old.gpkg")
    roads = updated(town / "out", tmp_path / "old.gpkg", tmp_path / "new.gpkg")
    assert roads.crs == old.crs and roads.status[:10].tolist() == list(STATUSES.values())[:10]


def test_lines_among_points_are_updated_and_degenerate_ones_survive(town, tmp_path):
    old = old_layer().set_index("name").geometry
    shapes, (x, y) = old.to_wkb().to_dict(), old["north"].coords[1]
    lone = struct.pack("<BII2d", 1, 2, 1, x, y)
    shapes["north"] = shapely.GeometryCollection([shapely.Point(x, y), shapely.MultiLineString([old["north"]])]).wkb
    shapes["east"] = struct.pack("<BII", 1, 5, 2) + lone + shapes["east"]
    odd = {"none": None, "empty": shapely.LineString().wkb, "lone": lone, "zero": line((x, y), (x, y)).wkb}
    shapes |= odd | {"again": line(*np.repeat(old["west"].coords, 2, axis=0)).wkb}
    table = pyarrow.table({"name": list(shapes), "shape": list(shapes.values())})
    pyogrio.write_arrow(table, tmp_path / "old.gpkg", geometry_name="shape", geometry_type="Unknown", crs=UTM)
    roads = updated(town / "out", tmp_path / "old.gpkg", tmp_path / "new.gpkg", on_invalid="ignore").set_index("name")
    expected = STATUSES | dict.fromkeys(odd, "unseen") | {"again": "confirmed"}
    assert roads.status[roads.status != "new"].to_dict() == expected and (roads.status == "new").sum() == 2
    point, moved = roads.geometry["north"].geoms
    assert point == shapely.Point(x, y) and roads.geometry["zero"].coords[0] in moved.geoms[0].coords
    assert len(roads.geometry["east"].geoms) == 2 and roads.geometry["again"].equals(roads.geometry["west"])


@pytest.fixture(scope="module")
def found_more(town, tmp_path_factory):
    """The update of a right layer, had the run also found these lines between these nodes."""
    more = [
        (line((250, 100), (250, 110)), 901, 902),  # a stub, whose end is near enough to be joined
        (line((450, 100), (450, 200)), 903, 904),
        (line((450, 100), (452, 150), (450, 200)), 903, 904),  # the same road again
        (line((156, 250), (250, 200)), 905, 906),  # a fork just beside an old line,
        (line((156, 250), (250, 300)), 905, 907),
        (line((156, 200), (156, 250)), 908, 905),  # on a line that the old one stands for
        (line((600, 501), (570, 500), (400, 500)), 909, 910),  # this goes on from the end of an old one
    ]
    folder = tmp_path_factory.mktemp("more")
    shutil.copytree(town / "out", folder / "out")
    shapes, starts, stops = zip(*more, strict=True)
    rows = read_lines(folder / "out").iloc[[0] * len(more)].assign(from_node=starts, to_node=stops)
    rows.assign(geometry=on_map(shapes)).set_crs(UTM).to_file(folder / "out" / "lines.gpkg", layer="lines", mode="a")
    old = write_vectors(folder / "old.gpkg", [*KNOWN.values(), *MISSING.values(), line((640, 500), (560, 500))])
    return updated(folder / "out", old, folder / "new.gpkg", "--min-support", 0)


def new_at(roads, x, y):
    return roads.geometry[(roads.status == "new") & (roads.distance(on_map(shapely.Point(x, y))) < 3)].tolist()


def test_a_stub_is_not_led_back_to_the_line_that_it_left(found_more):
    assert not new_at(found_more, 250, 108)


def test_a_road_that_was_found_twice_is_new_once(found_more):
    (road,) = new_at(found_more, 451, 150)
    assert road.length == pytest.approx(100, abs=2)


def test_roads_that_fork_beside_an_old_line_share_only_their_junction(found_more):
    (one,), (other,) = new_at(found_more, 250, 200), new_at(found_more, 250, 300)
    assert routes(found_more).degree[one.intersection(other).coords[0]] == 4


def test_a_road_that_goes_on_from_an_old_one_starts_at_its_end(found_more):
    (road,) = new_at(found_more, 400, 500)
    assert on_map(shapely.Point(560, 500)) in road.boundary.geoms
