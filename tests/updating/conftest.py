import pytest

from tests.support.drawing import write_raster
from tests.support.results import succeed
from tests.updating.town import old_layer, town_pixels


@pytest.fixture(scope="session")
def town(model, tmp_path_factory):
    """A folder with town.tif, its results in out, and old.gpkg."""
    folder = tmp_path_factory.mktemp("town")
    succeed("run", write_raster(folder / "town.tif", town_pixels()), "-m", model, "-o", folder / "out")
    old_layer().to_file(folder / "old.gpkg")
    return folder
