"""zarr reads a missing chunk as empty, which would give a part of the network with no word."""

import shutil

import geopandas
import pytest
import xarray

from boundreg_dask import InputError
from tests.support.results import read_lines, refusal, succeed


@pytest.fixture
def out(clean, tmp_path):
    return shutil.copytree(clean, tmp_path / "out")


@pytest.mark.parametrize("chunk", ["score/c/0/0/0", "row/c/0"])
def test_scores_that_have_lost_a_chunk_are_refused(out, detector, tmp_path, chunk):
    (out / "scores.zarr" / chunk).unlink()
    assert f"{chunk} is gone" in refusal("trace", out, "-o", tmp_path / "roads.gpkg")
    assert not (tmp_path / "roads.gpkg").exists()
    with pytest.raises(InputError, match="is gone"):
        detector.trace(xarray.open_zarr(out / "scores.zarr").isel(x=slice(100)))


def test_scores_with_no_index_of_their_chunks_are_read(out, tmp_path):
    for index in list(out.glob("scores.zarr/*/written.npz")):
        index.unlink()
    succeed("trace", out, "-o", tmp_path / "roads.gpkg")
    assert len(geopandas.read_file(tmp_path / "roads.gpkg", layer="lines")) == len(read_lines(out))
