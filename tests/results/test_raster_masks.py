import numpy as np
import pytest
import rasterio
from rasterio.enums import MaskFlags
from upath import UPath

from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.storage.cog import Block, write_cogs


@pytest.mark.parametrize("missing", ["nothing", "a late pixel", "a block"])
def test_a_raster_has_a_mask_only_if_something_is_masked(tmp_path, missing):
    valid, windows = np.ones((700, 900), bool), list(Window(0, 0, 700, 900).tiles(512))
    valid[650, 20] = missing != "a late pixel"
    if missing == "a block":
        valid[windows.pop(1).slices] = False
    blocks = [Block(one, {"score": valid[one.slices] * np.uint8(9)}, valid[one.slices]) for one in windows]
    write_cogs({"score": UPath(tmp_path / "score.tif")}, Grid((700, 900)), True, {}, blocks, 1)
    with rasterio.open(tmp_path / "score.tif") as file:
        assert np.array_equal(file.read_masks(1) > 0, valid)
        assert (file.mask_flag_enums[0] == [MaskFlags.all_valid]) == (missing == "nothing")
