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


@pytest.mark.parametrize(("name", "dtype"), [("score", "uint8"), ("radius", "float32")])
def test_overviews_average_what_is_valid_and_empty_ground_takes_no_room(tmp_path, name, dtype):
    windows, path = [Window(0, 0, 256, 256), Window(256, 4096, 301, 4203)], tmp_path / "raster.tif"
    valid = np.zeros((301, 4203), bool)
    for window in windows:
        valid[window.slices] = np.random.default_rng(0).random(window.shape) < 0.5
    blocks = [Block(one, {name: (valid[one.slices] * 90).astype(dtype)}, valid[one.slices]) for one in windows]
    write_cogs({name: UPath(path)}, Grid(valid.shape), True, {}, blocks, 1)
    with rasterio.open(path) as file:
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert file.overviews(1) == [2, 4, 8, 16]
        assert file.get_tag_item("BLOCK_OFFSET_3_0", "TIFF", bidx=1) is None
    for level in range(4):
        valid = np.pad(valid, [(0, length % 2) for length in valid.shape])
        valid = valid.reshape(len(valid) // 2, 2, -1, 2).any(axis=(1, 3))
        with rasterio.open(path, overview_level=level) as overview:
            assert np.array_equal(overview.read_masks(1) > 0, valid)
            assert np.array_equal(overview.read(1), valid * 90)
