"""The Python calls read images as the commands do."""

import numpy as np
import pytest
from affine import Affine

from boundreg_dask import ingest, open_image
from tests.support.drawing import METRE_GRID, write_raster
from tests.support.results import contents, differences, succeed


@pytest.fixture
def tiles(countryside, tmp_path):
    """Two halves, with their bands in reverse."""
    for left in (0, 150):
        pixels = countryside.pixels[::-1, :200, left : left + 150]
        write_raster(tmp_path / f"tiles/{left}.tif", pixels, transform=METRE_GRID @ Affine.translation(left, 0))
    return tmp_path / "tiles"


def test_ingest_makes_one_store_of_a_folder(tiles, countryside, tmp_path):
    ingest(tiles, tmp_path / "a.zarr", bidx=[3, 2, 1], workers=1)
    assert np.array_equal(open_image(tmp_path / "a.zarr"), countryside.pixels[:, :200, :300])


def test_run_takes_the_reading_options(tiles, detector, model, tmp_path):
    succeed("run", tiles, "--mosaic", "--bidx", "3,2,1", "-m", model, "-o", tmp_path / "command")
    assert detector.run(tiles, tmp_path / "python", mosaic=True, bidx=[3, 2, 1]) == [tmp_path / "python"]
    assert not differences(contents(tmp_path / "command"), contents(tmp_path / "python"))
