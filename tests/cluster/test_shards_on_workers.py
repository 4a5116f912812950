"""Workers make a scene's results among themselves, and the client hears only that they have."""

import pickle

import geopandas
import pytest
from distributed import Client

from tests.support.drawing import line, paint, write_raster
from tests.support.results import contents, differences, read_lines, succeed
from tests.support.tracing import sides


def streets(path, side):
    """A road every 64 m, down and across."""
    places = range(32, side, 64)
    roads = [line((0, at), (side, at)) for at in places] + [line((at, 0), (at, side)) for at in places]
    return write_raster(path, paint(roads, (side, side)))


@pytest.fixture
def traffic(monkeypatch):
    """The tasks that the client sends, and the bytes of the results that it fetches."""
    counts, get, gather = {"tasks": 0, "bytes": 0}, Client.get, Client.gather

    def sending(client, tasks, *arguments, **keywords):
        counts["tasks"] += len(dict(tasks))
        return get(client, tasks, *arguments, **keywords)

    def fetching(*arguments, **keywords):
        results = gather(*arguments, **keywords)
        counts["bytes"] += len(pickle.dumps(results))
        return results

    monkeypatch.setattr(Client, "get", sending)
    monkeypatch.setattr(Client, "gather", fetching)
    return counts


def test_no_line_or_pixel_reaches_the_client(pair, model, tmp_path, traffic):
    seen = []
    with sides(128, 128):
        for side in (256, 640):
            traffic.update(tasks=0, bytes=0)
            command = "run", streets(tmp_path / f"{side}.tif", side), "-m", model, "--tile-size", 256
            succeed(*command, "-o", tmp_path / str(side), "--scheduler", pair.file, "--blocks")
            seen.append(dict(traffic, lines=len(read_lines(tmp_path / str(side)))))
        succeed(*command[:4], "-o", tmp_path / "here", "--workers", 1)
    small, large = seen
    assert large["lines"] > 5 * small["lines"] > 150
    assert 0 < large["bytes"] < small["bytes"] + 100 < 2000
    assert large["tasks"] - small["tasks"] <= 2.75 * (25 - 4)  # two for each shard, one for each tile, and the tree
    assert not differences(contents(tmp_path / "here"), contents(tmp_path / "640", ".vrt"))


def test_regions_of_several_shards_are_those_of_one_thread(pair, countryside, tmp_path):
    image = write_raster(tmp_path / "in.tif", countryside.pixels[:, :256, :384])
    with sides(128, 128):
        for name, options in (("here", ["--workers", 1]), ("there", ["--scheduler", pair.file, "--tile-size", 200])):
            succeed("run", image, "-m", "fields", "-o", tmp_path / name, *options)
    assert len(geopandas.read_file(tmp_path / "there/regions.gpkg")) > 1
    assert not differences(contents(tmp_path / "here"), contents(tmp_path / "there"))
