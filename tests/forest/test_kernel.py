import os
import platform
import subprocess
import sys
from dataclasses import replace

import lightgbm
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boundreg_dask.autocontext.feature_drawing import draw_features
from boundreg_dask.filters.stencil import POSES, STENCILS, turned
from boundreg_dask.forest.kernel import Pixels, PlaneStack, gather, predict
from boundreg_dask.forest.tables import Forest, compile_forest
from tests.support.plain_forest import plain_features, plain_prediction


def random_tile(random, count, shape, reach, share=1.0):
    planes = random.integers(256, size=(count, shape[0] + 2 * reach, shape[1] + 2 * reach), dtype=np.uint8)
    stack = PlaneStack(count, planes.shape[1:])
    stack.put(0, [~plane for plane in planes])
    for first in reversed(range(0, count, 11)):  # each part replaces its own planes and no others
        stack.put(first, list(planes[first : first + 11]))
    return (
        planes,
        stack,
        Pixels(random.random(shape) < share, random.integers(POSES, size=shape, dtype=np.uint8), reach, reach),
    )


def random_forest(random, trees, depth, features):
    shape = trees, 2**depth
    tables = random.integers(features, size=shape, dtype=np.int32), random.integers(256, size=shape, dtype=np.uint8)
    return Forest(*tables, random.integers(-127, 128, shape, np.int8), random.integers(1, 900, trees, np.int32), 12345)


@settings(max_examples=40)
@given(
    st.integers(1, 50),
    st.integers(1, 12),
    st.integers(1, 20),
    st.integers(1, 300),
    st.sampled_from([1, 5, 6]),
    st.sampled_from([0, 0.3, 1]),
)
def test_any_planes_and_any_stencil_give_the_reference_values(count, points, height, width, depth, share):
    random = np.random.default_rng([count, points, height, width])
    stencil = turned(random.integers(-9, 10, (points, 2)))
    read = 2 ** random.integers(1, 5)
    limits = count, *[points] * read, *[5] * (read - 1)
    table = np.column_stack([random.integers(limit, size=60) for limit in limits]).astype(np.int16)
    planes, stack, pixels = random_tile(random, count, (height, width), 13, share)
    forest = random_forest(random, 7, depth, len(table))

    indices, matrix = gather(stack, pixels, stencil, table)
    assert sorted(indices) == np.flatnonzero(pixels.chosen).tolist()
    rows, columns = np.divmod(indices.astype(int), width)
    expected = plain_features(planes, rows + 13, columns + 13, pixels.poses[rows, columns], stencil, table)
    assert np.array_equal(matrix, expected)
    scores = predict(stack, pixels, stencil, table, forest)
    assert np.array_equal(scores[rows, columns], plain_prediction(expected, forest).astype(np.float32))
    assert not scores[~pixels.chosen].any()


@pytest.mark.parametrize("depth", [2, 5, 7])
def test_the_kernel_agrees_with_lightgbm_within_the_rounding_of_the_leaves(depth):
    random = np.random.default_rng(depth)
    features = draw_features(STENCILS[25], 19, 80, random)
    _, stack, pixels = random_tile(random, 19, (70, 90), features.reach)
    indices, matrix = gather(stack, pixels, turned(features.points), features.table)
    target = (
        np.sin(matrix[:, 3] / 40) * matrix[:, -1] / 255 + (matrix[:, 450] == 0) + random.normal(0, 0.05, len(matrix))
    )
    options = {"max_depth": depth, "num_leaves": 2**depth, "verbosity": -1, "num_threads": 1, "max_bin": 32}
    booster = lightgbm.train(options, lightgbm.Dataset(matrix, target), 30)
    forest = compile_forest(booster.dump_model(), depth)

    scores = predict(stack, pixels, turned(features.points), features.table, forest).flat[indices]
    assert np.abs(scores - booster.predict(matrix)).max() <= forest.rounding < 0.01


def test_most_summaries_are_the_same_for_a_line_seen_backwards_or_in_a_mirror():
    random = np.random.default_rng(0)
    features = draw_features(STENCILS[41], 3, 400, random, probes=10)
    _, stack, pixels = random_tile(random, 3, (4, 4), features.reach)
    ways = [
        gather(stack, pixels._replace(poses=pixels.poses % 16 + turn), turned(features.points), features.table)[1]
        for turn in (0, 16, 32, 48)
    ]
    assert (np.ptp(ways, axis=0).max(axis=0) <= 1).mean() > 0.6  # halves round up, so an order can matter by 1


def test_a_constant_target_compiles_to_its_value():
    booster = lightgbm.train({"verbosity": -1}, lightgbm.Dataset(np.zeros((50, 2)), np.full(50, 0.25)), 3)
    assert plain_prediction(np.zeros((1, 2), int), compile_forest(booster.dump_model(), 3)) == pytest.approx(
        0.25, abs=1e-5
    )


@pytest.mark.skipif(platform.machine() != "x86_64", reason="AVX2 is an x86 extension")
def test_the_kernel_is_right_with_numba_held_to_avx2():
    held = os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi2,-avx512f"}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        __file__,
        "-k",
        "reference_values or rounding",
    ]
    assert "4 passed" in subprocess.run(command, env=held, capture_output=True, text=True, check=True).stdout


def test_each_kind_of_processor_has_its_own_cache(monkeypatch):
    import numba

    from boundreg_dask.jit import cache_folder

    own = cache_folder()
    monkeypatch.setattr(numba.config, "CPU_NAME", "haswell")
    assert cache_folder() != own


def test_the_kernel_refuses_to_read_outside_its_tables():
    random = np.random.default_rng(0)
    _, stack, pixels = random_tile(random, 3, (8, 8), 2)
    stencil, table = turned(np.array([[0, 0], [2, 0]])), np.array([[2, 1, 0, 1]], np.int16)
    assert gather(stack, pixels, stencil, table)[1].shape == (64, 1)
    with pytest.raises(ValueError, match="reaches beyond"):
        gather(stack, pixels._replace(top=3), stencil, table)
    with pytest.raises(ValueError, match="poses"):
        gather(stack, pixels._replace(poses=pixels.poses + POSES), stencil, table)
    with pytest.raises(ValueError, match="does not exist"):
        gather(stack, pixels, stencil, table + np.int16([1, 0, 0, 0]))
    with pytest.raises(IndexError):
        predict(stack, pixels, stencil, table, random_forest(random, 2, 2, 50))
    with pytest.raises(ValueError, match="too large"):
        replace(random_forest(random, 2, 2, 1), bias=2**31 - 1)
