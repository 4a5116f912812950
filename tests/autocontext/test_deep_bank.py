import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from boundreg_dask.autocontext.deep_bank import MAX_WEIGHT, Placing
from boundreg_dask.filters.normalisation import MIDDLE
from boundreg_dask.model.model_file import load_model


@pytest.fixture(scope="module", params=["roads", "roads-accurate"])
def bank(request):
    return load_model(request.param).scorer.planes.deep


def plain_responses(bank, image):
    """The layers as docs/formats.md describes them, in numpy."""
    results = [image - float(MIDDLE)]
    for number, layer in enumerate(bank.layers, 1):
        first = results[layer.reads[0]]
        if layer.kind == "convolve":
            weights, steps, biases = (bank.arrays[f"{number}/{name}"] for name in ("weights", "steps", "biases"))
            side, unit = weights.shape[2], bank.layers[layer.reads[0] - 1].step if layer.reads[0] else 1
            padded = np.pad(first, [(0, 0), *[((side - 1) // 2,) * 2] * 2])
            windows = sliding_window_view(padded, (side, side), (1, 2))[:, :: layer.stride, :: layer.stride]
            sums = np.tensordot(weights.astype(float), windows, ((1, 2, 3), (0, 3, 4)))
            result = (sums + unit * biases[:, None, None]) * steps[:, None, None]
        elif layer.kind == "add":
            result = first + results[layer.reads[1]]
        elif layer.kind == "pool":
            padded = np.pad(first, [(0, 0), (1, 1), (1, 1)], "edge")
            result = sliding_window_view(padded, (3, 3), (1, 2))[:, ::2, ::2].max(axis=(3, 4))
        else:
            result = first.repeat(2, axis=1).repeat(2, axis=2)
        results.append(np.rint(result / layer.step).clip(-layer.zero, 255 - layer.zero) * layer.step)
    _, height, width = results[-1].shape
    return results[-1].reshape(4, 2, 2, height, width).transpose(0, 3, 1, 4, 2).reshape(4, 2 * height, -1) + 128


def test_the_runtime_computes_what_the_arrays_say(bank, countryside):
    image = np.ascontiguousarray(countryside.pixels[:, :128, :160])
    assert np.abs(bank.respond(image[None])[0] - plain_responses(bank, image)).mean() < 1


@settings(max_examples=10)
@given(st.integers(0, 40), st.integers(0, 40), st.integers(1, 30), st.integers(1, 30), st.integers(0, 3))
def test_a_window_responds_as_the_whole_does(bank, top, left, height, width, spare):
    """Noise is the hardest case for the reach, since every pixel within it counts."""
    noise, margin = np.random.default_rng(0).integers(0, 256, (3, 440, 440), np.uint8), bank.reach + spare
    limits = (186, 5000), (-4000, 101)  # the image ends within the noise
    whole = bank.planes(noise, np.ones((440, 440), bool), Placing((16, -100), limits), margin)
    window = noise[:, 2 * top : 2 * (top + height + 2 * margin), 2 * left : 2 * (left + width + 2 * margin)]
    part = bank.planes(window, np.ones(window.shape[1:], bool), Placing((2 * top + 16, 2 * left - 100), limits), margin)
    assert np.shape(part) == (4, height, width)
    assert np.array_equal(part, np.array(whole)[:, top : top + height, left : left + width])


def test_a_bank_keeps_to_the_memory_that_it_states(bank):
    """The runtime writes only into numpy's arrays, beside scratch space for one strip."""
    base, valid = np.zeros((3, 1600, 400), np.uint8), np.ones((1600, 400), bool)
    bank.respond(base[None, :, :32, :32])
    tracemalloc.start()
    try:
        bank.planes(base, valid, Placing((0, 0), ((0, 1600), (0, 400))), bank.reach)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 0.5 < peak / (valid.size * bank.scratch_bytes) <= 1


def test_no_weight_can_overflow_on_older_processors(bank):
    assert max(np.abs(array).max() for name, array in bank.arrays.items() if "weights" in name) <= MAX_WEIGHT


def test_a_bank_that_does_not_fit_together_is_refused(bank):
    looped = bank.layers[3].model_copy(update={"reads": (9,)})
    for change in (
        {"bands": 4},
        {"layers": bank.layers[:-1]},
        {"layers": (*bank.layers[:3], looped, *bank.layers[4:])},
        {"arrays": bank.arrays | {"1/weights": bank.arrays["1/weights"].astype(np.int16)}},
    ):
        with pytest.raises(ValueError, match="deep filter bank"):
            replace(bank, **change)
