"""Work follows the pixels and not their bounding box, spreads over the workers, and outlasts a passing error."""

import errno
import threading

import pytest
import rasterio.errors
import xarray
from affine import Affine

from boundreg_dask import open_image
from boundreg_dask.evaluation.centerlines import centerline
from boundreg_dask.evaluation.networks import network_graphs
from boundreg_dask.imagery import ingest
from boundreg_dask.imagery.files.raster_file import RasterFile
from boundreg_dask.pipeline import lazy_scores, lines, scoring
from tests.support.drawing import METRE_GRID, line, paint, write_raster, write_vectors
from tests.support.results import contents, differences, printed, read_lines, succeed

ROAD = line((0, 100), (256, 140))


def counting(monkeypatch, owner, name, before=lambda: None):
    real, calls = getattr(owner, name), []

    def counted(*arguments, **keywords):
        calls.append(arguments)
        before()
        return real(*arguments, **keywords)

    monkeypatch.setattr(owner, name, counted)
    return calls


def test_two_tiles_far_apart_cost_as_two_tiles(model, detector, tmp_path, monkeypatch):
    for name, away in (("a", 0), ("b", 140_000)):
        write_raster(
            tmp_path / f"in/{name}.tif", paint([ROAD], (256, 256)), METRE_GRID @ Affine.translation(away, away)
        )
    succeed("run", tmp_path / "in", "--mosaic", "-m", model, "-o", tmp_path / "out")
    assert len(read_lines(tmp_path / "out")) == 2
    blocks, judged = counting(monkeypatch, lines, "block_edges"), counting(monkeypatch, centerline, "_count")
    tiles = counting(monkeypatch, lazy_scores, "score_tile")
    masks = counting(monkeypatch, network_graphs, "_read_block")

    succeed("trace", tmp_path / "out", "-o", tmp_path / "again/lines.gpkg")
    assert read_lines(tmp_path / "again").equals(read_lines(tmp_path / "out"))
    labels = write_vectors(tmp_path / "roads.gpkg", [ROAD, line((140_000, 140_100), (140_256, 140_140))])
    everywhere = write_vectors(tmp_path / "aoi.gpkg", [line((0, 0), (141_000, 141_000)).envelope])
    assert printed("evaluate", tmp_path / "out", labels, "--aoi", everywhere)["f"] > 0.9
    assert printed("evaluate", tmp_path / "out", labels, "--aoi", everywhere, "--metric", "apls")["apls"] > 0.5
    stored = xarray.open_zarr(tmp_path / "out/scores.zarr", chunks={})
    for scores in (stored, detector.predict(open_image(tmp_path / "in", mosaic=True))):
        assert len(detector.trace(scores).to_geopandas()) == 2
    assert max(len(blocks) / 3, len(judged), len(masks)) <= 5  # of the 4,761 blocks in their bounding box
    assert len(tiles) <= 8


def test_the_images_of_a_folder_are_scored_side_by_side(model, tmp_path, monkeypatch):
    for name in "abc":
        write_raster(tmp_path / f"in/{name}.tif", paint([ROAD], (256, 256)))
    meeting = threading.Barrier(12, timeout=60)  # each image has four tiles
    tiles = counting(monkeypatch, scoring, "score_tile", meeting.wait)
    succeed(
        "run",
        tmp_path / "in",
        "-m",
        model,
        "-o",
        tmp_path / "out",
        "--tile-size",
        128,
        "--workers",
        12,
        "--memory",
        "12GB",
    )
    assert len(tiles) == 12
    assert not differences(contents(tmp_path / "out/a"), contents(tmp_path / "out/c"))


def test_a_task_of_four_tiles_gives_what_four_tasks_do(ortho, model, clean, tmp_path, monkeypatch):
    monkeypatch.setattr(scoring, "_MANY_TILES", 0)
    tasks = counting(monkeypatch, scoring, "_score")
    succeed("run", ortho, "-m", model, "-o", tmp_path, "--tile-size", 256, "--workers", 1)
    assert len(tasks) == 4  # of nine tiles
    assert not differences(contents(clean), contents(tmp_path))


def test_ingest_decodes_each_large_png_of_a_mosaic_once(tmp_path, monkeypatch):
    monkeypatch.setattr(ingest, "SMALL", 1000)
    monkeypatch.setattr(ingest, "CHUNK", 32)
    for name, away in (("a", 0), ("b", 256)):
        place = METRE_GRID @ Affine.translation(away, 0)
        write_raster(tmp_path / f"in/{name}.png", paint([ROAD], (256, 256)), place, driver="PNG")
    openings = counting(monkeypatch, ingest, "opened"), counting(monkeypatch, RasterFile, "read")
    succeed("ingest", tmp_path / "in", "-o", tmp_path / "all.zarr")
    assert sum(map(len, openings)) == 2
    assert (open_image(tmp_path / "all.zarr")[:, :, 256:] == paint([ROAD], (256, 256))).all()


@pytest.mark.parametrize("error", [OSError(errno.EIO, "Input/output error"), rasterio.errors.RasterioIOError("reset")])
def test_a_read_that_fails_twice_is_tried_again(ortho, model, clean, tmp_path, monkeypatch, error):
    def at_first():
        if len(reads) <= 2:
            raise error

    reads = counting(monkeypatch, RasterFile, "read_from", at_first)
    succeed("run", ortho, "-m", model, "-o", tmp_path)
    assert len(reads) > 2
    assert not differences(contents(clean), contents(tmp_path))
