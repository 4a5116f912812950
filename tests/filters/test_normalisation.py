import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boundreg_dask.filters.normalisation import CELL, DEVIATION, MIDDLE, REACH
from boundreg_dask.geometry.windows import Window, crop
from boundreg_dask.imagery.base.base_image import BaseImage
from boundreg_dask.imagery.base.radiometry import Normalisation
from boundreg_dask.imagery.images import open_source


def image_of(values, light_bands=3, step=1):
    extent = Window.of_shape(values.shape).scale(1 / step)
    rule = Normalisation(light_bands=light_bands)
    return BaseImage(open_source(values), tuple(range(len(values))), (step, step), extent, scaling=rule)


def levels(values, **how):
    image = image_of(values, **how)
    return image.read(image.extent)[0].astype(int)


@settings(max_examples=25)
@given(st.integers(0, 500), st.integers(0, 600), st.integers(1, 200), st.integers(1, 200), st.sampled_from([1, 1.25]))
def test_any_window_has_the_bytes_of_the_whole(countryside, top, left, height, width, step):
    values = countryside.pixels.astype(np.float32)
    values[:, 100:230, 300:333] = np.nan
    image = image_of(values, step=step)
    window = Window(top, left, top + height, left + width).scale(1 / step).clip(image.extent)
    for part, whole in zip(image.read(window), image.read(image.extent), strict=True):
        assert np.array_equal(part, crop(whole, image.extent, window))


def test_ground_beyond_the_reach_changes_nothing(countryside):
    changed = countryside.pixels.copy()
    changed[:, :, 480:] //= 9
    near = 480 - REACH - CELL
    assert np.array_equal(levels(changed)[..., :near], levels(countryside.pixels)[..., :near])


def test_noise_gets_the_stated_mean_and_deviation():
    noise = np.random.default_rng(0).normal(0, 7, (1, 300, 300)).astype(np.float32)
    found = levels(noise, light_bands=0)
    assert (found.mean(), found.std()) == pytest.approx((MIDDLE, DEVIATION), abs=0.7)


@pytest.mark.parametrize("gains", [(1.1, 1, 0.9), (1 / 255,) * 3, (40, 50, 60), (1e-5,) * 3])
def test_a_gain_on_each_band_cancels(countryside, gains):
    cast = countryside.pixels * np.float32(gains)[:, None, None]
    assert np.abs(levels(cast) - levels(countryside.pixels)).max() <= 1


@pytest.mark.parametrize("offset", [50, -400, 3000])
def test_an_offset_on_heights_cancels(countryside, offset):
    heights = countryside.pixels[:1] / np.float32(10)
    assert np.abs(levels(heights + offset, light_bands=0) - levels(heights, light_bands=0)).max() <= 3


@pytest.mark.parametrize(("step", "glint"), [(1, 65535), (1, 40000), (2, 65535)])
def test_glints_do_not_darken_the_ground_around_them(countryside, step, glint):
    clean = countryside.pixels * np.uint16(8)
    hit = np.random.default_rng(0).random(clean.shape[1:]) < 0.01
    found = levels(np.where(hit, np.uint16(glint), clean), step=step)
    assert np.median(np.abs(found - levels(clean, step=step))) <= (1 if glint == 65535 else 12)


@pytest.mark.parametrize("value", [0, 77, -3.5e6])
def test_flat_ground_is_plain_grey(value):
    assert (levels(np.full((3, 70, 90), value, np.float32)) == MIDDLE).all()
