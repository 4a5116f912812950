"""What an update finds, and how its lines join."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import geopandas
import networkx
import numpy as np
import pytest
import shapely
from affine import Affine

import boundreg_dask
from boundreg_dask.storage.locks import locked
from boundreg_dask.storage.paths import locate
from tests.support.drawing import METRE_GRID, UTM, line, on_map, write_raster, write_vectors
from tests.support.results import COMMAND, agreement, refusal, succeed
from tests.updating.town import GONE, KNOWN, MISSING, OUTSIDE, old_layer, routes, town_pixels

STATUSES = dict.fromkeys(KNOWN, "confirmed") | dict.fromkeys(GONE, "unconfirmed") | dict.fromkeys(OUTSIDE, "unseen")


def updated(out, old, path, *options, **reading):
    succeed("update", out, old, "-o", path, *options)
    return geopandas.read_file(path, layer="roads", **reading)


def assert_up_to_date(roads):
    old, new = roads[roads.status != "new"].set_index("name"), roads[roads.status == "new"]
    assert old.status.to_dict() == STATUSES
    for name, truth in KNOWN.items():
        assert agreement([old.geometry[name]], [on_map(truth)], 1.5) > 0.95, name
    assert agreement(new.geometry, on_map(np.array(list(MISSING.values())))) > 0.95
    graph = routes(roads)
    ends = [end for part in new.geometry for end in (part.coords[0], part.coords[-1])]
    assert all(networkx.has_path(graph, end, old.geometry["west"].coords[0]) for end in ends)
    assert sum(graph.degree[end] == 1 for end in ends) == 1  # the far end of the close


@pytest.fixture(scope="module")
def roads(town):
    return updated(town / "out", town / "old.gpkg", town / "new.gpkg")


def test_old_roads_are_moved_and_judged_and_the_missing_ones_join_them(roads):
    assert_up_to_date(roads)
    assert len(roads[roads.status == "new"]) == 2


def test_the_layer_opens_styled_and_has_a_page(roads, town):
    assert "unconfirmed" in geopandas.read_file(town / "new.gpkg", layer="layer_styles").styleQML[0]
    assert "dug up" in (town / "new.report.html").read_text()


def test_support_ranks_the_features_and_shift_is_in_metres(roads):
    support, shift = (roads.set_index("name")[name] for name in ("support", "shift"))
    assert max(support[list(GONE)]) < 0.5 <= support["under trees"] < support["north"] <= 1
    assert shift[list(KNOWN)].between(4, 9).all()


def test_unseen_features_move_only_where_they_meet_one_that_moved(roads):
    before, after = (layer.set_index("name").geometry for layer in (old_layer(), roads))
    assert after["near"] == before["near"]
    assert after["beyond"].coords[1:] == before["beyond"].coords[1:]
    assert after["beyond"].coords[0] == after["south east"].coords[-1] != before["beyond"].coords[0]


def test_with_keep_geometry_the_new_roads_move_to_the_old(town, tmp_path):
    roads, old = updated(town / "out", town / "old.gpkg", tmp_path / "new.gpkg", "--keep-geometry"), old_layer()
    for before, after in zip(old.geometry, roads.geometry, strict=False):
        assert before.hausdorff_distance(after) < 1e-6 and set(before.coords) <= set(after.coords)
    link = max(roads.geometry[roads.status == "new"], key=lambda one: one.length)
    assert agreement([link], [on_map(shapely.transform(MISSING["link"], lambda xy: np.add(xy, (5.9, 0))))], 1.5) > 0.9
    assert [routes(roads).degree[link.coords[end]] for end in (0, -1)] == [3, 3]


def test_a_layer_that_is_right_comes_back_as_it_was(town, tmp_path):
    old = write_vectors(tmp_path / "old.gpkg", [*KNOWN.values(), *MISSING.values()])
    totals = boundreg_dask.update(town / "out", old, tmp_path / "new.gpkg", progress=False)
    assert totals == {"confirmed": 9, "unconfirmed": 0, "unseen": 0, "new": 0, "shift": 0}
    after = geopandas.read_file(tmp_path / "new.gpkg", layer="roads")
    assert after.geometry.to_wkb().tolist() == geopandas.read_file(old).geometry.to_wkb().tolist()


def test_a_district_that_the_layer_lacks_is_new_though_it_joins_nothing(town, tmp_path):
    roads = updated(town / "out", write_vectors(tmp_path / "old.gpkg", [KNOWN["dual"]]), tmp_path / "new.gpkg")
    lacking = [one for name, one in (KNOWN | MISSING).items() if name not in ("dual", "under trees")]
    assert agreement(roads.geometry[roads.status == "new"], on_map(np.array(lacking))) > 0.93


def test_one_line_down_the_middle_stands_for_both_carriageways(town, tmp_path):
    old = write_vectors(tmp_path / "old.gpkg", [line((0, 689), (700, 689)), *list(KNOWN.values())[:-1]])
    roads = updated(town / "out", old, tmp_path / "new.gpkg")
    assert roads.status[0] == "confirmed"
    assert roads.geometry[roads.status == "new"].distance(roads.geometry[0]).min() > 50


def test_blocks_batches_and_parts_change_nothing(town, model, roads, tmp_path, monkeypatch):
    succeed("run", town / "town.tif", "-m", model, "-o", tmp_path / "parts", "--blocks")
    monkeypatch.setattr("boundreg_dask.vectors.feature_batches.ROWS", 3)
    in_batches = updated(tmp_path / "parts", town / "old.gpkg", tmp_path / "batches.gpkg")
    assert in_batches.to_wkb().equals(roads.to_wkb())
    monkeypatch.setattr("boundreg_dask.updating.survey.SIDE", 640)
    monkeypatch.setattr("boundreg_dask.updating.found_lines._ROWS", 4)
    assert_up_to_date(updated(town / "out", town / "old.gpkg", tmp_path / "blocks.gpkg"))


@pytest.mark.parametrize("overlap", [0, 60])
def test_images_that_were_run_apart_give_each_new_road_once_and_whole(town, model, tmp_path, overlap):
    write_raster(tmp_path / "images" / "a.tif", town_pixels()[:, : 200 + overlap])
    write_raster(tmp_path / "images" / "b.tif", town_pixels()[:, 200:], METRE_GRID @ Affine.translation(0, 200))
    succeed("run", tmp_path / "images", "-m", model, "-o", tmp_path / "out")
    roads = updated(tmp_path / "out", town / "old.gpkg", tmp_path / "new.gpkg")
    assert_up_to_date(roads)
    assert roads.length[roads.status == "new"].sum() == pytest.approx(410, abs=15)


def test_ground_that_two_images_show_counts_once(town, roads, tmp_path):
    for name in "ab":
        shutil.copytree(town / "out", tmp_path / "out" / name)
    twice = updated(tmp_path / "out", town / "old.gpkg", tmp_path / "new.gpkg")
    assert twice.support.tolist() == roads.support.tolist()


def test_an_update_of_the_update_changes_nothing(town, roads, tmp_path):
    again = updated(town / "out", town / "new.gpkg", tmp_path / "again.gpkg")
    assert again.geometry.tolist() == roads.geometry.tolist() and again.old_status.equals(roads.status)


def test_a_killed_update_leaves_nothing_once_it_is_repeated(town, roads, tmp_path):
    script = Path(__file__).parents[1] / "support/interrupting.py"
    arguments = script, int(signal.SIGKILL), "**/.draft-*/new.gpkg", COMMAND, "update", town / "out", town / "old.gpkg"
    command = [sys.executable, "-P", *map(str, arguments), "-o", "new.gpkg", "--workers", "1"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == -signal.SIGKILL
    assert updated(town / "out", town / "old.gpkg", tmp_path / "new.gpkg").to_wkb().equals(roads.to_wkb())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new.gpkg", "new.report.html"]


def test_a_second_update_cannot_write_the_same_file(town, tmp_path):
    with locked(locate(tmp_path / ".new.gpkg.unfinished"), "new.gpkg"):
        assert "Another job" in refusal("update", town / "out", town / "old.gpkg", "-o", tmp_path / "new.gpkg")


def test_what_lies_outside_the_area_of_a_run_is_unseen(town, model, tmp_path):
    bounds = on_map(shapely.box(0, 0, 450, 450)).bounds
    succeed("run", town / "town.tif", "-m", model, "-o", tmp_path / "out", "--bounds", *bounds)
    statuses = updated(tmp_path / "out", town / "old.gpkg", tmp_path / "new.gpkg").set_index("name").status
    assert statuses[["east", "gone", "dual", "west"]].tolist() == ["unseen", "unseen", "unseen", "confirmed"]


def test_degrees_are_refused_where_they_wrap_around(model, tmp_path):
    fiji = Affine(1, 0, 819_700, 0, -1, 8_140_500)
    image = write_raster(tmp_path / "fiji.tif", town_pixels()[:, :200, :200], fiji, "EPSG:32760")
    succeed("run", image, "-m", model, "-o", tmp_path / "out")
    geopandas.GeoSeries([on_map(KNOWN["west"], fiji)], crs=32760).to_crs(4326).to_file(tmp_path / "old.gpkg")
    assert "antimeridian" in refusal("update", tmp_path / "out", tmp_path / "old.gpkg", "-o", tmp_path / "new.gpkg")


def test_mistakes_are_refused_and_nothing_is_lost(town, tmp_path):
    out, old, new = town / "out", tmp_path / "old.gpkg", tmp_path / "new.gpkg"
    old_layer().to_file(old)
    before = old.read_bytes()
    assert "is an input" in refusal("update", out, old, "-o", old, "--overwrite")
    assert "is an input" in refusal("update", out, old, "-o", out / "lines.gpkg", "--overwrite")
    assert "name of a result" in refusal("update", out, old, "-o", out / "regions.gpkg")
    assert ".gpkg" in refusal("update", out, old, "-o", tmp_path / "new.shp")
    assert "holds no results" in refusal("update", tmp_path, old, "-o", new)
    assert "holds no lines" in refusal("update", out, old, "-o", new, "--where", "lanes > 99")
    assert "--min-support" in refusal("update", out, old, "-o", new, "--min-support", 2)
    elsewhere = old_layer().set_crs("EPSG:32618" if UTM != "EPSG:32618" else "EPSG:32619", allow_override=True)
    elsewhere.to_file(tmp_path / "elsewhere.gpkg")
    assert "does not overlap" in refusal("update", out, tmp_path / "elsewhere.gpkg", "-o", new)
    assert "--overwrite" in refusal("update", out, old, "-o", tmp_path / "elsewhere.gpkg")
    assert old.read_bytes() == before
    assert sorted(path.name for path in tmp_path.iterdir()) == ["elsewhere.gpkg", "old.gpkg"]
