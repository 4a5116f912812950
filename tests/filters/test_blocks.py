"""The quick ways give what the plain ones do, to the last bit."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boundreg_dask.autocontext.planes import Planes
from boundreg_dask.filters import blocks, resampling
from boundreg_dask.filters.resampling import resample, taps


def test_planes_do_not_depend_on_their_blocks(monkeypatch):
    random, planes = np.random.default_rng(0), Planes(("red", "green", "blue"), ("basic", "edges", "bands"))
    base, valid = random.integers(256, size=(3, 260, 300), dtype=np.uint8), np.ones((260, 300), bool)
    valid[60:90, 70:100] = False
    level = random.random((70, 90), np.float32)

    def computed():
        image, context = planes.of_image(base, valid), planes.of_score(level)
        return [*image.planes, image.orientation, *context.planes, context.orientation, context.line]

    whole = computed()
    monkeypatch.setattr(blocks, "SIDE", 23)
    assert all(map(np.array_equal, computed(), whole))


@settings(max_examples=30)
@given(st.integers(-5, 5), st.integers(-5, 5), st.integers(1, 9), st.integers(1, 70), st.sampled_from([0, 0.25, 0.5]))
def test_doubling_equals_resampling_by_taps(top, left, height, width, offset):
    rows, columns = taps(top, top + height, 0.5, offset=offset), taps(left, left + width, 0.5)
    plane = np.random.default_rng(0).random((rows.stop - rows.start, columns.stop - columns.start), np.float32)
    assert resampling._doubles(rows) == (offset != 0.25)
    quick = resample(plane, rows, columns)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(resampling, "_doubles", lambda _: False)
        assert np.array_equal(quick, resample(plane, rows, columns))
