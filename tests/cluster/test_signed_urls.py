"""Images, labels and models at URLs whose query is a secret."""

import logging
import shutil
import traceback

import pytest
import rasterio.shutil

from boundreg_dask import InputError, open_image
from boundreg_dask.errors import redact
from boundreg_dask.pipeline import scoring
from tests.support.drawing import paint, write_raster, write_vectors
from tests.support.results import contents, differences, invoke, printed, refusal, succeed
from tests.support.servers import SECRET, serving

SIGNED = f"?key=me%2Fus&sig=a/{SECRET}"


@pytest.fixture(scope="module")
def site(ortho, model, countryside, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for file in (ortho, model):
        shutil.copy(file, folder)
    rasterio.shutil.copy(folder / "ortho.tif", folder / "ortho.vrt", "VRT")
    write_vectors(folder / "roads.gpkg", countryside.roads)
    for size in (100, 200_000):
        (folder / f"cut{size}.tif").write_bytes(ortho.read_bytes()[:size])
    return folder


@pytest.fixture(scope="module")
def address(site):
    with serving("web", site) as url:
        yield url


def test_the_query_is_no_part_of_a_name(address, local_results, tmp_path):
    succeed("run", f"{address}/ortho.vrt{SIGNED}", "-m", f"{address}/small.boundreg{SIGNED}", "-o", tmp_path)
    assert not differences(local_results, contents(tmp_path))
    assert printed("evaluate", tmp_path, f"{address}/roads.gpkg{SIGNED}")["centerline"] > 0.95
    assert not any(SECRET.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_workers_read_a_signed_image_and_a_signed_store(address, site, pair, model, local_results, tmp_path):
    succeed("ingest", f"{address}/ortho.tif{SIGNED}", "-o", site / "ortho.zarr", "--scheduler", pair.file)
    succeed("run", f"{address}/ortho.zarr{SIGNED}", "-m", model, "-o", tmp_path, "--scheduler", pair.file)
    assert not differences(local_results, contents(tmp_path))


@pytest.mark.parametrize("folder", ["", "/plain"])
def test_a_run_goes_on_under_a_renewed_signature_but_not_on_another_image(
    address, site, countryside, model, tmp_path, monkeypatch, folder
):
    real, tiles = scoring.score_tile, []

    def third_fails(*arguments):
        tiles.append(arguments[2])
        if len(tiles) in (3, 5):
            raise OSError("the network is down")
        return real(*arguments)

    def run(day):
        url = f"{address}{folder}/a.tif?day={day}&sig={SECRET}"
        return refusal("run", url, "-m", model, "-o", tmp_path, "--tile-size", 128, "--workers", 1)

    monkeypatch.setattr(scoring, "score_tile", third_fails)
    write_raster(site / "a.tif", countryside.pixels[:, :256, :256])
    assert "network is down" in run(1)
    assert "Going on" not in run(2) and len(set(tiles)) == 4
    write_raster(site / "a.tif", paint([], (256, 256)))
    assert "differs in its image" in run(3)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (f"ortho.tif?expired=1&sig={SECRET}", "403"),
        (f"ortho.vrt?expired=1&sig={SECRET}", "403"),
        (f"ortho?expired=1&sig={SECRET}", "403"),
        (f"none.tif{SIGNED}", "does not exist"),
        (f"cut100.tif{SIGNED}", "truncated"),
        (f"cut200000.tif{SIGNED}", "truncated"),
        (f"cut200000.tif?sig={SECRET}", "truncated"),
    ],
)
def test_no_message_traceback_or_log_shows_the_signature(address, model, tmp_path, caplog, name, cause):
    caplog.set_level(logging.INFO, "rasterio")
    said = refusal("run", f"{address}/{name}", "-m", model, "-o", tmp_path)
    with pytest.raises(InputError) as raised:
        open_image(f"{address}/{name}").compute()
    assert cause in said
    assert SECRET not in said + "".join(traceback.format_exception(raised.value)) + caplog.text


def test_nor_does_a_message_about_another_argument(address, ortho, model, clean, tmp_path):
    expired = f"?expired=1&sig={SECRET}"
    for command in (
        ("run", ortho, "-m", f"{address}/small.boundreg{expired}", "-o", tmp_path),
        ("run", ortho, "-m", model, "-o", f"{address}/out{SIGNED}"),
        ("evaluate", clean, f"{address}/roads.gpkg{expired}"),
        ("info", ortho, f"{address}/ortho.tif{SIGNED}"),
        ("info", f"s3://me:a/{SECRET}@county/a.tif"),
    ):
        assert SECRET not in refusal(*command)


def test_an_unforeseen_error_is_shown_without_the_signature(monkeypatch):
    def failing(subject, _):
        raise RuntimeError(subject)

    monkeypatch.setattr("boundreg_dask.cli.describe.describe", failing)
    ended = invoke("info", f"https://host/a.tif{SIGNED}")
    assert ended.exit_code == 1
    assert "Traceback" in ended.stderr and SECRET not in ended.stderr


def test_text_that_is_no_secret_is_left():
    for text in ("/maps/why?/a.tif", "http://host:8000/a@2x.tif"):
        assert redact(text) == text
