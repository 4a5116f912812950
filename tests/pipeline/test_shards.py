"""Cutting a scene into shards changes no line and no region, and its parts are one layer."""

import errno
import shutil

import geopandas
import networkx
import numpy as np
import pytest
import shapely
from scipy import ndimage

from boundreg_dask.crests.settings import LineSettings
from boundreg_dask.crests.surface import HeldScores
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.pipeline import lines as line_tasks
from boundreg_dask.pipeline.part import WHOLE, Part
from boundreg_dask.storage.score_store import MASKED, score_bytes
from tests.support.drawing import UTM, write_raster, write_vectors
from tests.support.results import contents, differences, printed, read_lines, refusal, succeed
from tests.support.tracing import network_of, sides

BASE, SETTINGS = Grid((384, 640), stated_metres=(1, 1)), LineSettings(threshold=0.35, spur=12, speck=30)
DISC = Part(Area(shapely.Point(300, 190).buffer(170)), Area())


def web(seed):
    """Winding crests that meet in many junctions, around a masked hole."""
    fields = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(2, 192, 320)), (0, 9, 9))
    score = score_bytes(np.exp(-((fields / fields.std() / 0.13) ** 2)).max(axis=0) * np.linspace(0.4, 1, 320))
    score[50:80, 110:150] = MASKED
    return HeldScores(score[None], Window(0, 0, 192, 320), Window(0, 0, 192, 320))


def described(lines, nodes):
    """Each edge by what does not depend on its direction or on the numbers of its nodes."""
    place = dict(zip(nodes["node"], nodes["geometry"], strict=True))
    ends = np.concatenate([lines["from_node"], lines["to_node"]])
    assert len(place) == len(nodes["node"])
    assert dict(zip(*np.unique(ends, return_counts=True), strict=True)) == dict(
        zip(place, nodes["degree"], strict=True)
    )
    shapes = np.asarray(lines["geometry"])
    assert [place[end] for end in ends] == [*shapely.get_point(shapes, 0), *shapely.get_point(shapes, -1)]
    figures = np.column_stack([shapely.bounds(shapes).round(2), lines["length"], lines["confidence"]])
    return figures[np.lexsort(figures.T[::-1])]


@pytest.mark.parametrize(
    ("seed", "part", "options"),
    [(0, WHOLE, {}), (1, DISC, {}), (2, DISC, {"min_length": 40}), (3, WHOLE, {"simplify": 0.001})],
)
def test_a_tree_of_shards_gives_the_network_of_one(seed, part, options):
    one, many = (network_of(web(seed), BASE, SETTINGS, 64, shard, part=part, **options) for shard in (1024, 64))
    assert len(one.lines["length"]) > 30
    assert many.nodes["node"].max() > 10**8
    np.testing.assert_allclose(described(many.lines, many.nodes), described(one.lines, one.nodes), atol=0.011)


@pytest.mark.parametrize(("seed", "min_length"), [(5, 25), (6, 70), (7, 200)])
def test_min_length_is_settled_shard_by_shard(seed, min_length):
    strict = SETTINGS.at(0.5)  # the web falls into pieces
    whole, one, many = (
        network_of(web(seed), BASE, strict, 64, shard, min_length=length)
        for shard, length in ((1024, 0), (1024, min_length), (64, min_length))
    )
    graph = whole.to_networkx()
    spurs = [(*ends, key) for *ends, key, length in graph.edges(keys=True, data="length") if length < min_length]
    graph.remove_edges_from(
        [one for one in spurs if min(map(graph.degree, one[:2])) == 1 < max(map(graph.degree, one[:2]))]
    )
    pieces = [graph.subgraph(nodes).size("length") for nodes in networkx.connected_components(graph)]
    assert one.lines["length"].sum() == pytest.approx(sum(size for size in pieces if size >= min_length), abs=0.1)
    assert one.lines["length"].sum() < whole.lines["length"].sum() - 20
    np.testing.assert_allclose(described(many.lines, many.nodes), described(one.lines, one.nodes), atol=0.011)
    if min_length < 64:  # a shard's side
        assert len(set(many.lines["line"] // 10**8)) > 2  # not all are left to the last cell


def test_trace_brings_no_lines_to_the_client(parts, tmp_path, monkeypatch):
    real, fetched = Workers.compute, []
    monkeypatch.setattr(Workers, "compute", lambda *given: fetched.extend(found := real(*given)) or found)
    succeed("trace", parts, "-o", tmp_path / "lines.gpkg")
    assert not any("lines" in tables for tables in fetched)
    assert [path.name for path in tmp_path.iterdir()] == ["lines.gpkg"]
    assert read_lines(tmp_path).to_wkb().equals(read_lines(parts).to_wkb()[read_lines(tmp_path).columns])


@pytest.fixture(scope="module", autouse=True)
def small_shards():
    with sides(128, 128):
        yield


@pytest.fixture(scope="module")
def parts(ortho, model, tmp_path_factory):
    out = tmp_path_factory.mktemp("parts")
    succeed("run", ortho, "-m", model, "-o", out, "--blocks", "--workers", 2, "--tile-size", 200)
    return out


def test_the_parts_are_the_network_of_the_geopackage(parts, ortho, model, countryside, tmp_path):
    succeed("run", ortho, "-m", model, "-o", tmp_path / "one", "--workers", 1)
    assert len(list((parts / "lines.parquet").iterdir())) > 3
    assert not (parts / "lines.gpkg").exists()
    assert not differences(contents(tmp_path / "one"), contents(parts, ".vrt"))
    assert len(described(read_lines(parts), read_lines(parts, "nodes"))) > 10
    assert read_lines(parts).crs == UTM
    labels = write_vectors(tmp_path / "roads.gpkg", countryside.roads)
    assert printed("evaluate", parts, labels) == printed("evaluate", tmp_path / "one", labels)
    assert f"<td>{len(read_lines(parts))}</td>" in (parts / "report.html").read_text()


@pytest.mark.parametrize("command", ["merge", "trace"])
def test_one_command_makes_a_geopackage_of_the_parts(parts, tmp_path, command):
    out = shutil.copytree(parts, tmp_path / "out")
    arguments = (command, out, *(("-o", out / "lines.gpkg") if command == "trace" else ()))
    (out / "lines.gpkg").write_text("mine")
    assert "--overwrite" in refusal(*arguments)
    (out / "lines.gpkg").unlink()
    succeed(*arguments, "--overwrite")
    assert (out / "lines.gpkg").exists()
    assert (out / "lines.parquet").exists() == (command == "merge")
    assert not differences(contents(parts, ".vrt"), contents(out, ".vrt"))


def test_regions_are_parts_too(countryside, tmp_path):
    image = write_raster(tmp_path / "in.tif", countryside.pixels[:, :256, :384])
    for name, option in (("one", "--no-blocks"), ("many", "--blocks")):
        succeed("run", image, "-m", "fields", "-o", tmp_path / name, option, "--outputs", "regions")
    expected = geopandas.read_file(tmp_path / "one/regions.gpkg")
    assert len(expected) > 1
    assert geopandas.read_parquet(tmp_path / "many/regions.parquet").to_wkb().equals(expected.to_wkb())
    succeed("merge", tmp_path / "many")
    assert geopandas.read_file(tmp_path / "many/regions.gpkg").equals(expected)
    assert "no GeoParquet parts" in refusal("merge", tmp_path / "one")


def test_a_file_that_a_user_put_among_the_parts_is_kept(parts, ortho, model, tmp_path):
    out = shutil.copytree(parts, tmp_path / "out")
    (out / "lines.parquet/notes.txt").write_text("mine")
    assert "leaves it alone" in refusal("run", ortho, "-m", model, "-o", out, "--blocks", "--overwrite")


@pytest.mark.parametrize("step", ["trace_block", "block_edges"])
def test_a_rerun_traces_only_the_shards_that_are_left(parts, ortho, model, tmp_path, monkeypatch, step):
    real, calls = getattr(line_tasks, step), []

    def twelfth_fails(*arguments, **keywords):
        calls.append(arguments)
        if len(calls) == 12:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments, **keywords)

    monkeypatch.setattr(line_tasks, step, twelfth_fails)
    command = "run", ortho, "-m", model, "-o", tmp_path, "--blocks", "--workers", 1
    refusal(*command)
    lost = sorted(tmp_path.glob(".unfinished/*/results/lines.parquet/*"))[:1]
    for path in lost:
        path.unlink()
    succeed(*command)
    assert len(calls) == 25 + 1 + len(lost) * (step == "block_edges")
    assert not differences(contents(parts, ".vrt"), contents(tmp_path, ".vrt"))
