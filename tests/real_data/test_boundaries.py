"""The bundled boundary models on real imagery."""

import geopandas
import numpy as np
import pytest
import shapely

from benchmarks.fields import burnt, matched_fields
from benchmarks.widths import read
from tests.support.results import printed, succeed

pytestmark = pytest.mark.real_data


def test_the_boundaries_model_on_a_quarter_of_the_berkeley_test_set(data, tmp_path):
    images = sorted((data / "bsds500/test/images").iterdir())[::4]
    succeed("run", *images, "-m", "boundaries", "-o", tmp_path, "--outputs", "ridges")
    figures = printed("evaluate", tmp_path, data / "bsds500/test/labels", "--metric", "bsds", "--thresholds", 14)
    assert figures["ods"] >= 0.78


def test_the_fields_model_gives_fields_that_do_not_overlap(data, tmp_path):
    fields = data / "fields_naip/test"
    succeed("run", fields / "images", "-m", "fields", "-o", tmp_path, "--tile-size", 512)
    assert printed("evaluate", tmp_path, fields / "labels")["centerline"] > 0.79
    counts = []
    for folder in tmp_path.glob("*/"):
        regions, numbers = (
            geopandas.read_file(folder / "regions.gpkg"),
            read(fields / f"labels/{folder.name}.png").astype(int),
        )
        assert regions.is_valid.all()
        assert shapely.coverage_is_valid(regions.geometry)
        assert shapely.union_all(regions.geometry).area == pytest.approx(regions.area.sum())
        counts.append(matched_fields(burnt(folder / "regions.gpkg", numbers.shape), numbers))
    matched, count, found = np.sum(counts, axis=0)
    assert matched / count > 0.75
    assert matched / found > 0.69
