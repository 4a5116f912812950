import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from boundreg_dask.autocontext.context_planes import context_planes
from boundreg_dask.autocontext.planes import Planes
from boundreg_dask.filters.resampling import resample, taps
from boundreg_dask.filters.smoothing import blur, radius, trim
from boundreg_dask.filters.stencil import ORIENTATIONS, STENCILS, turned
from boundreg_dask.geometry.windows import Window
from boundreg_dask.training.data.target import distance_target
from boundreg_dask.training.settings import Settings
from tests.support.drawing import line, paint, surface

BASIC = Planes(("red", "green", "blue"))


@pytest.mark.parametrize("sigma", [0.8, 1.5, 5])
def test_blur_is_a_gaussian(sigma):
    plane = np.random.default_rng(0).random((40, 50), np.float32)
    assert np.allclose(
        blur(plane, sigma), trim(ndimage.gaussian_filter(plane, sigma, radius=radius(sigma)), radius(sigma)), atol=1e-6
    )


@settings(max_examples=60)
@given(st.floats(0.3, 9), st.integers(0, 8), st.integers(1, 9))
def test_a_resampled_window_is_exactly_that_part_of_the_whole(step, first, length):
    source = np.random.default_rng(0).integers(256, size=(170, 170), dtype=np.uint8)

    def window(start, stop):
        both = taps(start, stop, step, 170)
        return resample(source[both.start : both.stop, both.start : both.stop], both, both)

    assert np.array_equal(window(first, first + length), window(0, 18)[first : first + length, first : first + length])


def test_resampling_averages_areas_and_keeps_positions():
    source = np.random.default_rng(0).random((10, 10), np.float32)
    coarse = taps(0, 4, 2.5, 10)
    assert np.allclose(
        resample(source, coarse, coarse), source.repeat(2, 0).repeat(2, 1).reshape(4, 5, 4, 5).mean((1, 3))
    )
    fine, ramp = taps(0, 40, 0.25, 10), np.tile(np.arange(10) + 0.5, (10, 1))
    assert np.allclose(resample(ramp, fine, fine)[0, 2:-2], (np.arange(2, 38) + 0.5) / 4)


@pytest.mark.parametrize("step", range(ORIENTATIONS))
def test_the_stencil_turns_along_the_road(step):
    ahead = 200 * np.array([np.cos(step * np.pi / ORIENTATIONS), np.sin(step * np.pi / ORIENTATIONS)])
    road = [line(61 - ahead, 61 + ahead)]
    orientation = BASIC.of_image(paint(road, (122, 122), noise=0), np.ones((122, 122), bool))[1]
    assert orientation[len(orientation) // 2, len(orientation) // 2] == step
    context = context_planes(surface(road, (61, 61), pixel=2, half_width=2).astype(np.float32))
    assert context.orientation[len(context.line) // 2, len(context.line) // 2] == step
    assert np.abs(turned(np.array([[20, 0]]))[0, step] - ahead[::-1] / 10).max() <= 0.5


@pytest.mark.parametrize("bands", [1, 2, 3, 4, 9])
def test_every_plane_has_a_name(bands):
    both = Planes(tuple(f"band{n}" for n in range(bands)), ("basic", "edges"))
    planes = both.of_image(np.zeros((bands, 180, 170), np.uint8), np.ones((180, 170), bool)).planes
    assert len(planes) == len(set(both.names))
    assert {plane.shape for plane in planes} == {(90 - 2 * both.reach, 85 - 2 * both.reach)}


def test_the_rim_of_a_mask_is_no_edge():
    valid = np.add.outer(np.arange(200), np.arange(200) // 2) < 150
    whole = np.full((3, 200, 200), 180, np.uint8)
    inside = trim(valid[1::2, 1::2], BASIC.reach)
    for masked, plain in zip(
        BASIC.of_image(whole * valid, valid)[0], BASIC.of_image(whole, valid | True)[0], strict=True
    ):
        assert np.abs(masked.astype(int) - plain)[inside].max() <= 8


def test_the_stencils_have_the_sizes_that_name_them():
    assert all(len(points) == size for size, points in STENCILS.items())


def test_the_target_is_equation_one():
    truth = np.zeros((60, 80), np.uint8)
    truth[np.arange(10, 50), np.arange(15, 55)] = 1
    centres = np.stack(np.mgrid[0.5:60:2, 0.5:80:2], axis=-1)
    distance = np.linalg.norm(centres[..., None, :] - np.argwhere(truth), axis=-1).min(axis=-1)
    expected = np.where(distance < 10, np.exp(2 * (1 - distance / 10)) - 1, 0) / (np.exp(2) - 1)
    assert np.allclose(
        distance_target(truth[None], Window(0, 0, 60, 80), Window(0, 0, 30, 40), Settings()), expected, atol=1e-5
    )
