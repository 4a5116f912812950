"""The displacement that lays lines on a score."""

import numpy as np
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from boundreg_dask.alignment.fitting import fit_displacement
from boundreg_dask.alignment.line_points import LinePoints, Plane
from boundreg_dask.geometry.windows import Window
from tests.support.drawing import line, ring, surface

STREETS = [line((0, 90), (640, 130)), line((0, 300), (640, 280)), line((0, 520), (640, 500)), ring(440, 400, 50)]
STREETS += [line((80, 0), (120, 640)), line((330, 0), (290, 640)), line((560, 0), (570, 640))]
CRESTS = ndimage.gaussian_filter(surface(STREETS, (320, 320), pixel=2, half_width=3), 1).astype(np.float32)


def along(lines, step=5):
    starts, stops = (
        shapely.get_coordinates(
            np.concatenate([one.interpolate(np.arange(0, one.length - 1, step) + ahead) for one in lines])
        )
        for ahead in (0, 1)
    )
    return LinePoints(starts, (stops - starts)[:, ::-1] * (1, -1), np.full(len(starts), float(step)))


TRUE = along(STREETS)


@settings(max_examples=15)
@given(st.floats(0, 6.3), st.floats(4, 20), st.floats(-1, 1), st.integers(-3000, 3000))
def test_a_drifting_shift_is_undone_wherever_the_tile_lies(angle, size, drift, corner):
    angles = angle + drift * 4 / size * np.sin(TRUE.points.sum(axis=1) / 300)
    off = TRUE.moved(size * np.column_stack([np.cos(angles), np.sin(angles)]) + 2 * corner)
    displacement = fit_displacement(off, Plane(CRESTS, Window(0, 0, 320, 320).shift(corner, corner)))
    moved = off.points + displacement.at(off.points)
    errors = np.abs(((moved - 2 * corner - TRUE.points) * TRUE.normals).sum(axis=1))
    assert np.median(errors) < 0.3 and np.percentile(errors, 95) < 1
    assert np.abs(moved + displacement.undone_at(moved) - off.points).max() < 0.01


def test_lines_that_are_right_stay_exactly_where_they_are():
    assert not fit_displacement(TRUE.moved((0.6, -0.5)), Plane(CRESTS, Window(0, 0, 320, 320))).vectors.any()


def test_lines_stay_where_the_score_is_empty_masked_or_only_noise():
    noise = np.random.default_rng(0).random(CRESTS.shape, np.float32) * 0.04
    for values in (0 * CRESTS, np.nan * CRESTS, noise):
        assert not fit_displacement(TRUE.moved((6, 3)), Plane(values, Window(0, 0, 320, 320))).vectors.any()


def test_lines_far_from_any_evidence_stay_while_the_others_move():
    far = along([line((1100, 50), (1150, 600))])
    lines = LinePoints(*map(np.concatenate, zip(TRUE.moved((6, 3)), far, strict=True)))
    displacement = fit_displacement(lines, Plane(np.pad(CRESTS, ((0, 0), (0, 300))), Window(0, 0, 320, 620)))
    assert not displacement.at(far.points).any()
    assert np.allclose(np.median(displacement.at(TRUE.points), axis=0), (-6, -3), atol=0.3)
