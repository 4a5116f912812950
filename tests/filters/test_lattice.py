import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from boundreg_dask.filters.lattice import filled_in, lattice_around
from boundreg_dask.training.autocontext.sampling import allocate_samples

PLACES = st.integers(0, 5), st.integers(0, 5), st.integers(1, 9), st.integers(1, 9)


@given(*PLACES, st.sampled_from([0.1, 1]))
def test_any_window_gets_the_whole_images_interpolation_from_the_points_that_it_asks_for(
    top, left, height, width, share
):
    random = np.random.default_rng([top, left, height, width])
    lattice, chosen = random.integers(255, size=(9, 9), dtype=np.uint8), random.random((height, width)) < share
    exact = ndimage.map_coordinates(
        lattice.astype(float), np.mgrid[top : top + height, left : left + width] / 2, order=1
    )

    wanted = lattice_around(chosen, top, left)
    scored = lattice[top // 2 :, left // 2 :][: len(wanted), : wanted.shape[1]] * wanted
    assert np.array_equal(filled_in(scored, top, left, chosen.shape)[chosen], np.floor(exact + 0.5)[chosen])
    assert wanted.sum() <= 4 * chosen.sum()
    assert 2 * (top // 2 + len(wanted) - 1) <= top + height  # at most one pixel beyond the window


def test_busy_tiles_give_more_samples_and_the_halves_stay_even():
    counts = np.array([[30_000, 70_000], [3000, 97_000], [0, 100_000]])
    even, leaning = allocate_samples(counts, 10_000, busy=0), allocate_samples(counts, 10_000, busy=1)
    assert np.allclose(even, 5000 * counts / counts.sum(axis=0))
    assert np.allclose(leaning.sum(axis=0), 5000)
    assert (leaning[0] > even[0]).all()
    assert 200 < leaning[2, 1] < even[2, 1]  # ground with no lines is still learned
