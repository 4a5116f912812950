"""No input and no file of the user's is replaced, and no loss goes unnoticed."""

import shutil
from pathlib import Path

import geopandas
import numpy as np
import psutil
import pytest
import rasterio.shutil

from boundreg_dask import open_image
from boundreg_dask.pipeline import scoring
from tests.support.drawing import write_raster, write_vectors
from tests.support.results import contents, differences, read_lines, refusal, succeed


@pytest.fixture
def out(clean, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(clean, tmp_path / "out")


@pytest.fixture
def small(countryside, tmp_path):
    return write_raster(tmp_path / "images/a.tif", countryside.pixels[:, :200, :200])


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("spelling", ["out/../out/score.tif", "link.tif", "linked/score.tif", "over.vrt"])
def test_an_input_is_not_replaced_however_it_is_spelled(out, model, spelling):
    Path("link.tif").symlink_to(out / "score.tif")
    Path("linked").symlink_to(out)
    rasterio.shutil.copy("link.tif", "over.vrt", "VRT")
    before = files(out)
    assert "is an input" in refusal("run", spelling, "-m", model, "-o", "out", "--overwrite")
    assert files(out) == before


def test_nor_is_one_inside_a_result_or_the_store_that_is_ingested(out, small, model):
    inside = shutil.copy(small, out / "scores.zarr")
    assert "is an input" in refusal("run", inside, "-m", model, "-o", out, "--overwrite")
    succeed("ingest", small, "-o", "a.zarr")
    assert "is an input" in refusal("ingest", "out/../a.zarr", "--bidx", 1, "-o", "a.zarr", "--overwrite")
    assert len(open_image("a.zarr")) == 3


def test_nor_does_a_model_replace_its_labels(small, countryside, tmp_path):
    labels = write_vectors(tmp_path / "roads.gpkg", countryside.roads)
    assert "is an input" in refusal("train", small, labels, "-o", labels, "--overwrite")


@pytest.mark.parametrize("theirs", ["lines.gpkg", "a layer", "score.tif", "report.html"])
def test_overwrite_keeps_what_is_not_a_result(out, small, countryside, model, theirs):
    if theirs == "a layer":
        read_lines(out).to_file(out / "lines.gpkg", layer="checked")
    else:
        sources = {"lines.gpkg": write_vectors(out.parent / "mine.gpkg", countryside.roads), "score.tif": small}
        shutil.copy(sources.get(theirs, __file__), out / theirs)
    before = files(out)
    assert "leaves it alone" in refusal("run", small, "-m", model, "-o", out, "--overwrite")
    assert files(out) == before


def test_a_file_that_is_saved_during_the_run_is_kept(small, countryside, model, tmp_path, monkeypatch):
    real = scoring.score_tile

    def saving(*arguments):
        write_vectors(tmp_path / "out/lines.gpkg", countryside.roads)
        return real(*arguments)

    monkeypatch.setattr(scoring, "score_tile", saving)
    assert "leaves it alone" in refusal("run", small, "-m", model, "-o", tmp_path / "out", "--workers", 1)
    assert len(geopandas.read_file(tmp_path / "out/lines.gpkg")) == len(countryside.roads)


@pytest.mark.parametrize("deleted", ["a", "a/score.tif"])
def test_results_that_are_deleted_from_an_unfinished_run_are_made_again(small, model, tmp_path, deleted):
    out, bad = tmp_path / "out", small.with_name("b.tif")
    bad.write_bytes(small.read_bytes()[:-20_000])
    command = "run", small.parent, "-m", model, "-o", out, "--workers", 1  # so that the images go in turn
    refusal(*command)
    whole = contents(out / "a")
    shutil.rmtree(out / deleted) if deleted == "a" else (out / deleted).unlink()
    shutil.copy(small, bad)
    succeed(*command)
    assert not differences(whole, contents(out / "a")) + differences(whole, contents(out / "b"))


@pytest.mark.parametrize("chunk", ["image/c/0/0/1", "valid/c/0/1", "x/c/0"])
def test_an_ingested_store_may_have_empty_chunks_but_not_lost_ones(countryside, model, tmp_path, chunk):
    pixels, store = countryside.pixels.copy(), tmp_path / "a.zarr"
    pixels[:, :512, :512] = 0
    succeed("ingest", write_raster(tmp_path / "a.tif", pixels, nodata=0), "-o", store)
    assert not (store / "image/c/0/0/0").exists()
    assert np.array_equal(open_image(store), pixels)
    (store / chunk).unlink()
    assert f"{chunk} is gone" in refusal("run", store, "-m", model, "-o", tmp_path / "out")


def test_a_system_that_deletes_no_open_file_is_left_clean(small, model, tmp_path, monkeypatch):
    unlink = Path.unlink

    def as_on_windows(path, missing_ok=False):
        if path.name == "lock" and str(path) in (file.path for file in psutil.Process().open_files()):
            raise PermissionError(13, "The file is being used by another process")
        unlink(path, missing_ok)

    monkeypatch.setattr(Path, "unlink", as_on_windows)
    succeed("ingest", small, "-o", tmp_path / "a.zarr")
    succeed("run", small, "-m", model, "-o", tmp_path / "out")
    assert not list(tmp_path.rglob("*.unfinished"))
