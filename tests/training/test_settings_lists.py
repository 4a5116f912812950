"""Settings that are lists."""

import pytest

from boundreg_dask.training.settings import Settings


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("filter_scales", "1,1,3", (1, 3)),
        ("filter_scales", [3, 1, 3], (1, 3)),
        ("planes", "edges,basic,edges", ("basic", "edges")),
        ("radii", "8,6,6", (6, 8)),
        ("radius_range", "6,6", (6, 6)),
    ],
)
def test_each_member_counts_once(name, given, expected):
    assert getattr(Settings(**{name: given}), name) == expected
