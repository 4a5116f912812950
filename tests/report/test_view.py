"""`view`: the map served on loopback."""

import io
import json
import shutil
import signal
import subprocess
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
from affine import Affine
from PIL import Image

from boundreg_dask.imagery.files.raster_file import RasterFile
from boundreg_dask.report import site
from boundreg_dask.report.map import selection, sheets
from boundreg_dask.report.pages import data_in
from boundreg_dask.report.viewer import view
from boundreg_dask.vectors.styles import CYAN
from tests.support.browser import click_centre, coloured, go_to, screen
from tests.support.drawing import EAST, METRE_GRID, NORTH, line, paint, write_raster, write_vectors
from tests.support.results import COMMAND, read_lines, read_raster, refusal, succeed
from tests.support.servers import SECRET, serving

PIXELS = paint([line((100, 0), (100, 300))], (300, 300))


def get(url, path="", host=None):
    connection = HTTPConnection(urlsplit(url).netloc)
    connection.request("GET", f"/{path}", headers={"Host": host} if host else {})
    with connection.getresponse() as response:
        return response.status, response.read()


def tile(url, path):
    status, body = get(url, f"tiles/{path}")
    assert status == 200
    return np.moveaxis(np.asarray(Image.open(io.BytesIO(body))), -1, 0)


def shows_pixels(out, **options):
    with view(out, **options) as viewer:
        return (tile(viewer.url, "image/0/0/0")[:3, :300, :300] == PIXELS).all()


@pytest.fixture(scope="module")
def project(model, tmp_path_factory):
    """The image has its bands in another order, which the run is told."""
    folder = tmp_path_factory.mktemp("project")
    image = write_raster(folder / "data/in.tif", PIXELS[::-1])
    succeed("run", image, "--bidx", "3,2,1", "-m", model, "-o", folder / "out")
    return folder


def test_the_command_serves_full_resolution_to_this_machine_alone_until_ctrl_c(project):
    with subprocess.Popen([COMMAND, "view", project / "out"], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            assert {one.laddr.ip for one in psutil.Process(server.pid).net_connections()} == {"127.0.0.1"}
            image, score = tile(url, "image/0/0/0"), tile(url, "score/0/0/0")
            assert (image[:3, :300, :300] == PIXELS).all() and np.count_nonzero(image[3]) == 300**2
            assert (score[0, :300, :300] == read_raster(project / "out/score.tif")).all()
            assert get(url, host="localhost:8000")[0] == 200
            assert {get(url, host=host)[0] for host in ("example.org", "localhost.example.org")} == {403}
            assert {get(url, path)[0] for path in ("lines.gpkg", "../data/in.tif", "tiles/image/1/0/0")} == {404}
            assert "cannot be used" in refusal("view", project / "out", "--port", urlsplit(url).port)
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0


def test_imagery_that_has_moved_is_found_or_asked_for(project, tmp_path, caplog, monkeypatch):
    moved = shutil.copytree(project, tmp_path / "a/b/moved")
    (store := moved / "out/scores.zarr/zarr.json").write_text(store.read_text().replace(str(project), "/gone"))
    assert shows_pixels(moved / "out")
    elsewhere = (moved / "data").rename(tmp_path / "elsewhere")
    write_raster(moved / "in.tif", PIXELS, METRE_GRID @ Affine.translation(5000, 0))  # another of the same name
    with view(moved / "out") as viewer:
        served = data_in(get(viewer.url)[1], "served")
    assert not served["image"] and served["score"]
    assert "/gone/data/in.tif does not exist. Name it with --image" in served["note"]
    assert "was not found" in caplog.text
    assert shows_pixels(moved / "out", image=elsewhere)
    assert "Give --image the imagery that was run" in refusal("view", moved / "out", "--image", moved / "in.tif")
    assert "no layer roads" in refusal("view", moved / "out", "--update", moved / "out/lines.gpkg")
    assert "holds no results" in refusal("view", elsewhere)


def test_only_the_store_says_where_the_imagery_was_and_nothing_holds_its_signature(model, tmp_path):
    with serving("web", write_raster(tmp_path / "site/in.tif", PIXELS).parent) as address:
        signed = f"{address}/in.tif?key=me%2Fus&sig=a/{SECRET}"
        succeed("run", signed, "-m", model, "-o", out := tmp_path / "out")
        written = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
        assert [path.name for path, content in written.items() if address.encode() in content] == ["zarr.json"]
        with view(out, image=signed) as viewer:
            assert (tile(viewer.url, "image/0/0/0")[:3, :300, :300] == PIXELS).all()
            assert not any(SECRET.encode() in content for content in (get(viewer.url)[1], *written.values()))


def test_a_huge_sparse_scene_in_parts_is_read_only_where_it_is_looked_at(page, model, tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "MAX_LINES", 1)
    monkeypatch.setattr(selection, "MAX_DOUBTFUL", 0)
    monkeypatch.setattr(sheets, "PIXELS", 60**2)
    striped, away = PIXELS[:, :200].astype(np.uint16) * 9, 200 * 512
    striped[:, ::2] -= 200
    write_raster(tmp_path / "in/a.tif", PIXELS.astype(np.uint16) * 9)
    write_raster(tmp_path / "in/b.tif", striped, METRE_GRID @ Affine.translation(away, away))
    asked = "--mosaic", "--blocks", "--outputs", "lines,scores,report"
    succeed("run", tmp_path / "in", *asked, "-m", model, "-o", out := tmp_path / "out")
    assert "draws 1 of the 2 lines" in (out / "report.html").read_text()
    with view(out) as viewer:
        read, real = [], RasterFile.read
        monkeypatch.setattr(RasterFile, "read", lambda file, *rest: read.append(file.path.name) or real(file, *rest))
        page.goto(f"{viewer.url}#0/{EAST + away + 100}/{NORTH - away - 100}")
        page.wait_for_function("() => layers.lines.fetched")
        pixels = screen(page)
        assert np.abs(np.diff(pixels[200:300, 200, 1])).mean() > 20 and coloured(pixels[:, 245:255], CYAN).any()
        assert float(click_centre(page)["length"][:-2]) == read_lines(out)["length"].min()
        assert set(read) == {"b.tif"}
        assert np.count_nonzero(tile(viewer.url, "score/-8/0/0")[3]) in range(2, 20)
        monkeypatch.setattr(site, "TILE_BUDGET", 100**2)
        assert get(viewer.url, "tiles/image/-8/0/0")[0] == 204
    go_to(page, 0, EAST, NORTH)
    page.locator("#trouble", has_text="no longer served").wait_for()


def test_a_folder_of_results_from_the_first_release_has_its_maps(page, tmp_path):
    released = Path(__file__).parents[1] / "released/format_1"
    shutil.copytree(released / "results", tmp_path / "out/dark one")
    shutil.copy(released / "dark.tif", tmp_path)
    with view(tmp_path / "out") as viewer:
        page.goto(viewer.url)
        page.get_by_text("dark one").click()
        image = screen(page)
        page.check("[name=score]")
        assert image[250].std() > 5 and np.abs(screen(page) - image).mean() > 5
        assert page.locator("#trouble").is_hidden()


def test_an_update_in_another_crs_is_served_by_window(project, tmp_path):
    roads = [line((200, 20), (2000, 20)), line((0, 250), (300, 250))]
    updated = write_vectors(tmp_path / "new.gpkg", roads, 3857, "roads", status=["new", "unseen"], support=[0.5, None])
    with view(project / "out", update=updated) as viewer:
        (place,) = data_in(get(viewer.url)[1], "data")["places"]
        assert (place["text"], place["x"]) == ("New road, support 0.50", 250)  # the middle of what the image shows
        packed = json.loads(get(viewer.url, "features/roads/200/0/300/300")[1])
    assert dict(packed["fields"])["status"] == ["unseen"]
    assert np.divide(packed["steps"], packed["subpixels"]).tolist() == [0, 250, 300, 0]


def test_an_update_of_a_folder_is_shown_over_all_its_images(model, tmp_path):
    for name, away in (("a.png", 0), ("b.tif", 512)):
        place = METRE_GRID @ Affine.translation(away, 0)
        write_raster(tmp_path / "in" / name, PIXELS, place, driver="PNG" if away == 0 else "GTiff")
    succeed("run", tmp_path / "in", "-m", model, "-o", out := tmp_path / "out")
    updated = write_vectors(tmp_path / "n.gpkg", [line((600, 9), (700, 9))], layer="roads", status=["new"], support=[0])
    with view(out, update=updated) as viewer:
        assert all((tile(viewer.url, f"image/0/{column}/0")[:3, :300, :300] == PIXELS).all() for column in (0, 1))
        assert data_in(get(viewer.url)[1], "data")["places"][0]["x"] == 650
    assert shows_pixels(out / "a")
