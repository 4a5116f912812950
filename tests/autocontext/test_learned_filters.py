import lightgbm
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, signal
from skimage.color import rgb2luv

from boundreg_dask.autocontext.filter_banks import FilterBank, channels, smoothed
from boundreg_dask.crests.basins import merge_basins
from boundreg_dask.filters.measures import Measures
from boundreg_dask.filters.stencil import STENCILS, turned
from boundreg_dask.forest.rows import RowStack, predict_samples
from boundreg_dask.forest.tables import Forest, chain_forests, compile_forest
from boundreg_dask.training.autocontext.filter_learning import learn_bank
from boundreg_dask.training.autocontext.sparse_coding import SIZE, learn_filters, separate
from tests.support.plain_forest import plain_features, plain_prediction


def test_sparse_coding_finds_the_shapes_that_made_the_patches():
    random, (y, x) = np.random.default_rng(0), np.mgrid[-3:4, -3:4]
    shapes = [np.sin(1.5 * along) * np.exp(-(x**2 + y**2) / 6) for along in (x, y)]
    patches = sum(
        signal.convolve(random.normal(size=(200, 30, 30)) * (random.random((200, 30, 30)) < 0.004), shape[None], "same")
        for shape in shapes
    )
    filters = learn_filters(patches, 7, random)
    for shape, least in zip(shapes, (0.96, 0.87), strict=True):
        assert max(np.abs(signal.correlate(one, shape)).max() for one in filters) / np.linalg.norm(shape) > least


def test_filters_that_are_sums_of_separable_ones_are_matched():
    random = np.random.default_rng(0)
    filters = np.einsum("jk,ky,kx->jyx", random.normal(size=(16, 5)), *random.normal(size=(2, 5, SIZE)))
    down, across, mix = separate(filters, random)
    assert np.linalg.norm(np.einsum("jk,ky,kx->jyx", mix, down, across) - filters) < 0.01 * np.linalg.norm(filters)
    assert learn_bank(ndimage.gaussian_filter(random.normal(size=(50, 24, 24)), (0, 1.5, 1.5)), (0, 1), 12, 0)[1] < 0.05


@pytest.mark.parametrize("spacing", [1, 3])
def test_a_bank_gives_the_correlation_with_its_filters(spacing):
    random = np.random.default_rng(0)
    bank = FilterBank(
        0, spacing, *random.normal(size=(2, 4, SIZE)).astype(np.float32), random.normal(size=(6, 4)).astype(np.float32)
    )
    channel = random.normal(0, 0.1, (60, 330)).astype(np.float32)
    for plane, taps in zip(bank.planes(channel, bank.reach), bank.filters, strict=True):
        spaced = np.zeros([spacing * (SIZE - 1) + 1] * 2)
        spaced[::spacing, ::spacing] = taps
        response = signal.correlate(smoothed(channel, spacing), spaced, "valid")
        assert np.abs(plane - (127.5 + 127 * response / (1 + np.abs(response)))).max() < 0.51


def test_luv_is_cies():
    colours = np.random.default_rng(0).integers(20, 256, (3, 9, 9)).astype(np.float32) / 255
    assert np.allclose(
        np.dstack(channels(Measures(list(colours), [], *[None] * 5), luv=True)),
        rgb2luv(np.dstack(colours)) / 100,
        atol=0.01,
    )


@settings(max_examples=25)
@given(st.integers(1, 40), st.integers(1, 9), st.integers(1, 150), st.sampled_from([0, 0.05, 1]))
def test_offsets_fixed_to_the_axes_give_the_reference_values(count, height, width, share):
    random, stencil = np.random.default_rng([count, height, width]), turned(STENCILS[529])
    planes, stack = (
        random.integers(256, size=(count, height + 26, width + 26), dtype=np.uint8),
        RowStack(count, (height + 26, width + 26)),
    )
    stack.put(0, planes)
    table = np.column_stack([random.integers(count, size=50), *[random.integers(529, size=50)] * 2, np.zeros(50, int)])
    probes, chosen = np.column_stack([table[:, 0], stencil[table[:, 1], 0]]), random.random((height, width)) < share
    tables = random.integers(50, size=(5, 16), dtype=np.int32), random.integers(256, size=(5, 16), dtype=np.uint8)
    forest = Forest(*tables, random.integers(-127, 128, (5, 16), np.int8), np.full(5, 300, np.int32), 7)
    rows, columns = np.nonzero(chosen)
    expected = plain_features(planes, rows + 13, columns + 13, 0 * rows, stencil, table)
    matrix = stack.gather(chosen, 13, 13, probes)[1]
    assert np.array_equal(matrix, expected)
    assert np.array_equal(
        stack.predict(chosen, 13, 13, probes, forest)[chosen], plain_prediction(expected, forest).astype(np.float32)
    )
    assert np.array_equal(predict_samples(matrix, forest), plain_prediction(expected, forest).astype(np.float32))
    with pytest.raises(ValueError, match="beyond"):
        stack.gather(chosen, 27, 13, probes * [1, 0, 0])


def test_rounds_of_trees_on_their_own_features_add_up():
    random = np.random.default_rng(0)
    matrix, options = (
        random.integers(256, size=(2000, 6), dtype=np.uint8),
        {"verbosity": -1, "max_depth": 3, "num_threads": 1},
    )
    target = (matrix[:, 1] > 99) + matrix[:, 4] / 255
    first = lightgbm.train(options, lightgbm.Dataset(matrix[:, :3], target), 20)
    second = lightgbm.train(
        options, lightgbm.Dataset(matrix[:, 3:], target, init_score=first.predict(matrix[:, :3])), 20
    )
    forest = chain_forests([compile_forest(booster.dump_model(), 3) for booster in (first, second)], [0, 3])
    assert (
        np.abs(predict_samples(matrix, forest) - first.predict(matrix[:, :3]) - second.predict(matrix[:, 3:])).max()
        <= forest.rounding
    )


def test_basins_merge_by_the_mean_of_their_whole_border():
    rows = np.array([[1, 2, 0.5, 10], [2, 3, 1, 10], [1, 3, 9, 10], [3, 4, 9, 10]])
    assert merge_basins(rows, np.full(5, 100), 0.3)[0].tolist() == [0, 1, 1, 2, 3]
    assert merge_basins(rows, np.array([0, 100, 100, 100, 5]), 0.3, smallest=20)[0].tolist() == [0, 1, 1, 2, 2]
