import math

import numpy as np
import pytest
from scipy import signal

from benchmarks.pb.detectors import canny_map, nitzberg_map
from boundreg_dask.crests.thinning import thin
from boundreg_dask.filters.centres import nearest_centre
from boundreg_dask.filters.oriented_filters import ANGLES, oriented_energy, pair_reach, quadrature_pair
from boundreg_dask.pb.half_discs import half_disc_gradient
from boundreg_dask.pb.localisation import fit_parabola
from boundreg_dask.training.pb.labels import oriented_labels


def across(angle, side):
    """Each pixel's signed distance from a line through the centre of a square."""
    down, east = np.indices((side, side)) - side // 2
    return east * math.sin(angle) + down * math.cos(angle)


def brute_force_gradient(labels, bins, radius, angle, leak):
    reach = int(radius)
    down, east = np.mgrid[-reach : reach + 1, -reach : reach + 1]
    side = (east * math.sin(angle) + down * math.cos(angle)).round(9)
    side = np.where(
        side, side, down * math.sin(angle) - east * math.cos(angle)
    )  # the diameter's ends go to a half each
    halves = [(np.hypot(down, east) <= radius) & (sign * side > 0) for sign in (1, -1)]
    patches = np.lib.stride_tricks.sliding_window_view(np.eye(bins)[labels], down.shape, (0, 1))
    spread = (np.eye(bins) + leak * (np.eye(bins, k=1) + np.eye(bins, k=-1))) / (1 + 2 * leak)
    g, h = (patches[..., half].mean(axis=-1) @ spread for half in halves)
    return ((g - h) ** 2 / np.maximum(g + h, 1e-12)).sum(axis=-1) / 2


@pytest.mark.parametrize(("radius", "bins", "leak"), [(1.5, 2, 0), (5, 32, 0), (8.67, 7, 0), (4.3, 24, 0.6)])
def test_the_fast_texture_gradient_equals_a_brute_force_one(radius, bins, leak):
    labels = np.random.default_rng(0).integers(0, bins, (26, 230)).astype(np.uint8)  # wider than one strip
    labels[:, 100:150] //= 3
    expected = [brute_force_gradient(labels, bins, radius, angle, leak) for angle in ANGLES]
    np.testing.assert_allclose(half_disc_gradient(labels, bins, radius, int(radius), leak), expected, atol=2e-6)


@pytest.mark.parametrize("step", [0, 2, 3, 7])
def test_the_pair_is_an_elongated_second_derivative_and_its_hilbert_transform(step):
    scale, angle = 6.0, ANGLES[step]
    reach = pair_reach(scale)
    impulse = np.zeros((4 * reach + 1,) * 2, np.float32)
    impulse[2 * reach, 2 * reach] = 1
    fine = np.arange(-4000, 4000) / 20
    analytic = signal.hilbert((fine**2 - 1) * np.exp(-(fine**2) / 2))
    x, along = across(angle, 2 * reach + 1) / (scale / 3), across(angle + math.pi / 2, 2 * reach + 1) / scale
    expected = np.interp(x, fine, analytic) * np.exp(-(along**2) / 2)
    expected /= np.abs(expected.real).sum()
    even, odd = quadrature_pair(impulse, scale, angle, reach)
    np.testing.assert_allclose(even + 1j * odd, expected, atol=0.06 * np.abs(expected).max())


@pytest.mark.parametrize("profile", [np.tanh, lambda x: np.exp(-(x**2))], ids=["step", "line"])
def test_energy_peaks_on_a_contour_and_at_its_orientation(profile):
    image = profile(across(ANGLES[2], 61)).astype(np.float32)
    energy = np.array([oriented_energy(image, 4.0, angle, 20) for angle in ANGLES])
    assert np.unravel_index(energy[:, :, 10].argmax(), (12, 21)) == (2, 10)
    assert oriented_energy(np.ones_like(image), 4.0, ANGLES[2], 20).max() < 1e-10


@pytest.mark.parametrize("radius", [1.5, 4.2, 9])
def test_the_parabola_is_the_least_squares_fit(radius):
    reach, angle = int(radius), ANGLES[5]
    values = np.random.default_rng(1).random((30, 50), np.float32)
    disc = np.hypot(*np.indices((2 * reach + 1,) * 2) - reach) <= radius
    patches = np.lib.stride_tricks.sliding_window_view(values, disc.shape)[..., disc]
    expected = np.polyfit(across(angle, len(disc))[disc], patches.reshape(-1, disc.sum()).T, 2)
    np.testing.assert_allclose(np.reshape(fit_parabola(values, radius, angle, reach), (3, -1)), expected, atol=1e-5)


def test_localising_makes_one_narrow_peak_of_a_double_one():
    x = across(0, 81)
    double = (np.exp(-((x - 3) ** 2) / 8) + np.exp(-((x + 3) ** 2) / 8)).astype(np.float32)
    sharp = fit_parabola(double, 10, 0, 10).localised(0.01)[:, 30]
    assert sharp.argmax() == 30
    assert (sharp > sharp.max() / 2).sum() <= 3 < (double[:, 0] > double.max() / 2).sum()


def test_each_point_gets_its_nearest_centre():
    random = np.random.default_rng(2)
    points, centres = random.random((5, 40, 33), np.float32), random.random((9, 5), np.float32)
    expected = ((points - centres[..., None, None]) ** 2).sum(axis=1).argmin(axis=0)
    np.testing.assert_array_equal(nearest_centre(points, centres), expected)


def test_a_label_needs_a_mark_within_2_pixels_and_30_degrees():
    people = np.zeros((2, 80, 80), bool)
    people[0, 10] = True
    people[1, 24:] = thin(np.abs(across(math.radians(52), 80)) < 1, 4)[24:]
    labels = oriented_labels(people, 2)
    assert np.flatnonzero(labels[:, 5, 20]).tolist() == [0, 1, 2, 10, 11]
    assert np.flatnonzero(labels[0, :, 20]).tolist() == [3, 4, 5, 6]
    assert np.flatnonzero(labels[:, 20, 20]).tolist() == [2, 3, 4, 5]


@pytest.mark.parametrize(
    "detect", [lambda grey: canny_map(grey, 2), lambda grey: nitzberg_map(grey, 1, 2, [50, 0, -3])]
)
def test_the_baselines_draw_a_thin_line_on_an_edge(detect):
    x = across(ANGLES[4], 61)
    strength = detect(np.tanh(x) / 4)[8:-8, 8:-8]
    found = strength > strength.max() / 2
    assert np.abs(x[8:-8, 8:-8][found]).max() < 1
    assert found.any(axis=1).all()


def test_canny_follows_a_strong_edge_where_it_fades_and_leaves_a_lone_faint_one():
    grey = np.zeros((60, 200))
    grey[20:] = np.linspace(1, 0.2, 200)
    grey[40:] += 0.2
    strength = canny_map(grey, 1.5)
    assert strength[18:22, 190].max() > 0.5 > 0.25 > strength[38:42, 190].max() > 0.15
