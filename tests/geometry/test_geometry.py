import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from boundreg_dask.errors import InputError
from boundreg_dask.geometry.windows import Window, mirror
from boundreg_dask.parallel.plan import TileCost, make_plan

sides = st.integers(1, 60)
COST = TileCost(halo=137, bytes_per_pixel=160, fixed_bytes=1e7, input_pixels=2)


@given(st.integers(-9, 9), st.integers(-9, 9), sides, sides, sides)
def test_tiles_cover_a_window_exactly_once(top, left, height, width, side):
    whole, seen = Window(top, left, top + height, left + width), np.zeros((height, width), int)
    tiles = list(whole.tiles(side))
    for tile in tiles:
        seen[tile.within(whole).slices] += 1
    assert (seen == 1).all()
    assert len(tiles) == whole.tile_count(side)


@given(sides, sides, sides, st.integers(0, 70))
def test_a_tiles_mirrored_halo_is_that_of_the_whole_image(height, width, side, halo):
    image = np.arange(height * width).reshape(height, width)
    whole, padded = Window.of_shape(image.shape), np.pad(image, halo, "symmetric")
    for tile in list(whole.tiles(side))[:: 1 + whole.tile_count(side) // 9]:
        want = tile.grow(halo)
        have = want.clip(whole)
        assert np.array_equal(mirror(image[have.slices], have, want), padded[want.shift(halo, halo).slices])


@given(st.integers(1, 50_000), st.integers(1, 50_000), st.floats(4e7, 1e11), st.integers(1, 200))
def test_an_automatic_plan_fits_and_gives_each_chunk_one_writer(height, width, memory, threads):
    plan = make_plan(Window(0, 0, height, width), COST, memory, threads)
    assert plan.peak_bytes <= memory
    assert plan.side % plan.chunk == 0


@given(st.floats(4e7, 6e8), st.floats(0.7, 14))
def test_a_refusal_names_a_tile_size_that_fits(memory, input_pixels):
    extent, cost = Window(0, 0, 9000, 9000), TileCost(137, 160, 1e7, input_pixels)
    with pytest.raises(InputError, match="fits") as refusal:
        make_plan(extent, cost, memory, 1, tiles=False)
    suggested = int(str(refusal.value).split("--tile-size ")[1].split()[0])
    assert make_plan(extent, cost, memory, 1, tile_size=suggested).peak_bytes <= memory


def test_automatic_tiles_leave_room_for_the_process_itself():
    assert make_plan(Window(0, 0, 9000, 9000), COST, 600e6, 1).peak_bytes < 200e6
