import pytest

from boundreg_dask import load, open_image
from tests.support.drawing import paint, write_raster


@pytest.mark.parametrize("name", ["roads", "boundaries"])  # the second measures the scene's levels first
@pytest.mark.parametrize("window", [False, True])
def test_the_same_call_gives_the_same_tasks(tmp_path, name, window):
    path = write_raster(tmp_path / "in.tif", paint([], (90, 120)))
    images = (open_image(path, chunks=50)[:, 10:] if window else path for _ in range(2))
    first, second = (set(load(name).predict(image, tile_size=64).__dask_graph__()) for image in images)
    assert first == second
