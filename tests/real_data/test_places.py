"""The bundled road models on places that they have not seen."""

import numpy as np
import pytest
import shapely

from benchmarks.places import UNSEEN, scored, total_f
from tests.support.results import agreement, read_lines, succeed

pytestmark = pytest.mark.real_data


@pytest.mark.parametrize(("model", "least"), [("roads", 0.655), ("roads-accurate", 0.66)])
def test_roads_are_found_in_unseen_places(data, tmp_path, model, least):
    found = [
        total_f(scored(model, data / name / "images", data / name / "labels", tmp_path / "out")) for name in UNSEEN
    ]
    assert np.mean(found) >= least


def test_a_white_gravel_road_is_found(data, tmp_path):
    succeed("run", data / "fields_naip/test/images/field_08.png", "-o", tmp_path, "--outputs", "lines")
    found = read_lines(tmp_path).geometry
    assert found.intersection(shapely.box(0, 0, 200, 380)).length.sum() > 300


def test_the_streets_of_a_suburb_in_feet_are_found_with_or_without_its_crs(data, tmp_path):
    image = data / "rasters/autzen.jpg"
    for name, option in (("size", ("--res", 0.3048)), ("crs", ("--crs", "EPSG:2994"))):
        succeed("run", image, "-o", tmp_path / name, "--outputs", "lines", *option)
    by_size, by_crs = read_lines(tmp_path / "size"), read_lines(tmp_path / "crs")
    assert by_size["length"].sum() > 4000
    assert agreement(by_size.geometry, by_crs.geometry, 10) > 0.9
    assert "--res" in succeed("run", image, "-o", tmp_path / "metres", "--outputs", "lines").stderr.split("unsure")[1]
