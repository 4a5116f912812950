import re
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import geopandas
import networkx
import numpy as np
import pytest
import shapely
import xarray

from boundreg_dask import load
from tests.support.drawing import EAST, NORTH, UTM, line, on_map, paint, ring, surface, write_raster, write_vectors
from tests.support.results import printed, read_lines, refusal, succeed


@pytest.fixture(scope="module")
def results(ortho, model, tmp_path_factory):
    out = tmp_path_factory.mktemp("results")
    succeed("run", ortho, "-m", model, "-o", out)
    return out


def route_length(graph, *places):
    ends = [
        min(graph, key=lambda node: np.hypot(graph.nodes[node]["x"] - EAST - x, graph.nodes[node]["y"] - NORTH + y))
        for x, y in places
    ]
    return networkx.shortest_path_length(graph, *ends, weight="length")


def test_a_route_crosses_a_block_border_a_roundabout_and_a_patch_of_trees(scaling_model, tmp_path):
    detector = load(scaling_model).set_params(progress=False)
    roads = [line((1800, 128), (2020, 128)), ring(2048, 128, 28), line((2076, 128), (2400, 128))]
    pixels = paint(roads, (256, 2400))
    crowns = shapely.points(np.random.default_rng(0).uniform((2222, 90), (2278, 166), (220, 2)))
    pixels[:, surface(crowns, (256, 2400), half_width=5, fine=1) > 0] = np.array([[50], [72], [44]])
    detector.run(write_raster(tmp_path / "in.tif", pixels), tmp_path / "out", tile_size=512)
    scores = xarray.open_zarr(tmp_path / "out/scores.zarr")
    network, ends = detector.trace(scores), ((1800, 128), (2400, 128))
    assert route_length(network.to_networkx(directed=True), *ends) == pytest.approx(544 + 28 * np.pi, rel=0.03)
    lines = read_lines(tmp_path / "out")
    assert lines["bridged"].tolist() == lines.intersects(on_map(line((2250, 100), (2250, 156)))).tolist()
    (gap,) = read_lines(tmp_path / "out", "gaps").itertuples()
    assert [gap.line] == lines["line"][lines["bridged"]].tolist()
    assert 30 < gap.length < 90
    with pytest.raises(networkx.NetworkXNoPath):
        route_length(detector.trace(scores, crests=True).to_networkx(), *ends)


def test_trace_repeats_a_run_within_its_area(ortho, model, tmp_path):
    aoi = write_vectors(tmp_path / "aoi.gpkg", [shapely.Polygon([(50, 50), (600, 80), (200, 480)])])
    for name, options in (("traced", []), ("plain", ["--crests", "--threshold", 0.4])):
        succeed("run", ortho, "-m", model, "-o", tmp_path / name, "--aoi", aoi, *options)
        succeed("trace", tmp_path / "traced", "-o", tmp_path / f"{name}-again/lines.gpkg", *options)
        for layer in ("lines", "nodes", "gaps"):
            assert read_lines(tmp_path / f"{name}-again", layer).equals(read_lines(tmp_path / name, layer))
    assert not read_lines(tmp_path / "plain").equals(read_lines(tmp_path / "traced"))


def test_a_higher_threshold_gives_less_road(results, tmp_path):
    succeed("trace", results, "-o", tmp_path / "lines.gpkg", "--threshold", 0.95)
    assert read_lines(tmp_path)["length"].sum() < 0.8 * read_lines(results)["length"].sum()


@pytest.mark.parametrize(
    ("name", "options", "crs"),
    [
        ("a.shp", [], UTM),
        ("a.geojson", [], "EPSG:4326"),
        ("a.parquet", [], UTM),
        ("a.parquet", ["--to-crs", "EPSG:4326"], "EPSG:4326"),
        ("a.gpkg", ["--to-crs", "EPSG:3857"], "EPSG:3857"),
    ],
)
def test_every_format_holds_the_same_lines(results, tmp_path, name, options, crs):
    path, expected = tmp_path / name, read_lines(results)
    succeed("trace", results, "-o", path, *options)
    found = geopandas.read_parquet(path) if "parquet" in name else geopandas.read_file(path, layer=0)
    assert found.crs == crs
    assert found.to_crs(UTM).geom_equals_exact(expected, 0.01).all()
    assert found.drop(columns="geometry").to_dict("list") == expected.drop(columns="geometry").to_dict("list")
    assert "--overwrite" in refusal("trace", results, "-o", path)


def test_graphml_has_osmnx_conventions(results, tmp_path):
    succeed("trace", results, "-o", tmp_path / "a.graphml")
    graph = networkx.read_graphml(tmp_path / "a.graphml", node_type=int, force_multigraph=True)
    assert (graph.is_directed(), graph.graph["crs"]) == (True, UTM)
    assert graph.number_of_edges() == 2 * len(read_lines(results))
    for start, _, edge in graph.edges(data=True):
        assert shapely.from_wkt(edge["geometry"]).coords[0] == pytest.approx(
            [float(graph.nodes[start][k]) for k in "xy"]
        )
        assert {"osmid", "highway", "length", "oneway", "reversed", "bridged"} <= set(edge)


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "geojson", "parquet", "graphml"])
def test_an_empty_network_is_written(results, tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    succeed("trace", results, "-o", path, "--min-length", 1e6)
    read = {"parquet": geopandas.read_parquet, "graphml": networkx.read_graphml}
    assert len(read.get(suffix, lambda path: geopandas.read_file(path, layer=0))(path)) == 0


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("a.kml", [], ".graphml"),
        ("a.gpkg", ["--to-crs", "nowhere"], "not a CRS"),
        ("a.geojson", ["--to-crs", UTM], "WGS 84"),
        ("a.shp", ["--to-crs", "+proj=ortho +lon_0=105 +lat_0=-42"], "outside the area"),
        ("a.gpkg", ["--threshold", 2], "between 0 and 1"),
        ("a.gpkg", ["--simplify", -1], "--simplify"),
        ("a.gpkg", ["--min-length", "nan"], "--min-length"),
    ],
)
def test_bad_options_are_refused_and_leave_no_file(results, tmp_path, name, options, words):
    assert words in refusal("trace", results, "-o", tmp_path / name, *options)
    assert not list(tmp_path.iterdir())


def test_results_that_cannot_be_traced_are_refused(model, tmp_path):
    for name in "ab":
        write_raster(tmp_path / f"in/{name}.tif", paint([], (64, 64)), crs=None, transform=None)
    succeed("run", tmp_path / "in", "-m", model, "-o", tmp_path / "both")
    succeed("run", tmp_path / "in/a.tif", "-m", model, "-o", tmp_path / "bare", "--outputs", "lines")
    assert "Name one" in refusal("trace", tmp_path / "both", "-o", tmp_path / "a.gpkg")
    assert "--outputs" in refusal("trace", tmp_path / "bare", "-o", tmp_path / "a.gpkg")
    assert "no CRS" in refusal("trace", tmp_path / "both/a", "-o", tmp_path / "a.geojson")


def test_a_model_with_no_tracer_gives_plain_crests(ortho, model, results, tmp_path):
    bare = load(model)
    bare.model_ = replace(bare.model_, tracer=None)
    bare.save(tmp_path / "bare.boundreg")
    assert printed("info", tmp_path / "bare.boundreg")["tracer"] is None
    assert 0 < printed("info", model)["tracer"]["confidence"] < 1
    succeed("run", ortho, "-m", tmp_path / "bare.boundreg", "-o", tmp_path / "out")
    succeed("trace", results, "-o", tmp_path / "lines.gpkg", "--crests")
    assert read_lines(tmp_path / "out").equals(read_lines(tmp_path))


def test_a_replaced_geopackage_does_not_inherit_the_old_ones_edits(results, tmp_path):
    path, journal = tmp_path / "lines.gpkg", tmp_path / "lines.gpkg-wal"
    succeed("trace", results, "-o", path)
    count = len(read_lines(tmp_path))
    with closing(sqlite3.connect(path)) as editor:
        editor.executescript("PRAGMA journal_mode = WAL; DELETE FROM lines;")
        edits = journal.read_bytes()
    journal.write_bytes(edits)
    succeed("trace", results, "-o", path, "--overwrite")
    assert len(read_lines(tmp_path)) == count > 0


def test_the_report_follows_the_lines_that_replace_a_runs_own(ortho, model, results, tmp_path):
    out, fresh = shutil.copytree(results, tmp_path / "out"), tmp_path / "fresh"
    succeed("trace", out, "-o", out / "lines.gpkg", "--overwrite", "--threshold", 0.9)
    succeed("run", ortho, "-m", model, "-o", fresh, "--threshold", 0.9)
    old, new, expected = (
        re.sub(r'\d+\.\d s[<"]', "", (folder / "report.html").read_text()) for folder in (results, out, fresh)
    )
    assert old != new == expected
    succeed("trace", out, "-o", out / "lines.gpkg", "--overwrite")
    assert read_lines(out).equals(read_lines(results))
    assert (out / "report.html").read_text() == (results / "report.html").read_text()


def test_no_result_is_replaced_by_one_that_disagrees_with_the_rest(results, tmp_path):
    out = shutil.copytree(results, tmp_path / "out")
    assert "image's CRS" in refusal("trace", out, "-o", out / "lines.gpkg", "--overwrite", "--to-crs", "EPSG:4326")
    assert "another result" in refusal("trace", results, "-o", out / "lines.gpkg", "--overwrite")
    assert "another result" in refusal("trace", out, "-o", out / "regions.gpkg")


def test_the_command_gives_regions_of_a_least_area(countryside, tmp_path):
    image = write_raster(tmp_path / "in.tif", countryside.pixels[:, :256, :384])
    succeed("run", image, "-m", "fields", "-o", tmp_path / "out", "--outputs", "scores")
    succeed("trace", tmp_path / "out/scores.zarr", "-o", tmp_path / "all.shp", "--regions")
    areas = geopandas.read_file(tmp_path / "all.shp")["area"]
    succeed("trace", tmp_path / "out", "-o", tmp_path / "large.gpkg", "--min-area", areas.min() + 100)
    assert geopandas.read_file(tmp_path / "large.gpkg")["area"].min() > areas.min()
    assert "no --crests" in refusal("trace", tmp_path / "out", "-o", tmp_path / "a.gpkg", "--regions", "--crests")
