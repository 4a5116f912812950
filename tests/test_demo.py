import re

import geopandas
from upath import UPath

from boundreg_dask.demo.files import is_drawn
from tests.support.drawing import line, paint, write_raster, write_vectors
from tests.support.results import agreement, read_lines, refusal, succeed


def test_the_demo_trains_runs_and_reports_its_f(tmp_path):
    said = succeed("demo", "-o", tmp_path).stdout
    f = float(re.search(r"F = ([\d.]+)", said)[1])
    assert f > 0.9
    assert str(tmp_path / "report.html") in said
    truth = geopandas.read_file(tmp_path / "roads.gpkg").clip_by_rect(500_900, 4_649_100, 502_100, 4_650_000)
    assert abs(agreement(read_lines(tmp_path).geometry, truth) - f) < 0.02
    assert "--overwrite" in refusal("demo", "-o", tmp_path)
    assert all(is_drawn(UPath(tmp_path / name)) for name in ("train.tif", "ortho.tif", "roads.gpkg"))


def test_the_demo_never_replaces_a_users_files_of_the_same_names(tmp_path):
    image = write_raster(tmp_path / "a/ortho.tif", paint([], (20, 20)), crs="EPSG:26986")
    roads = write_vectors(tmp_path / "b/roads.gpkg", [line((0, 0), (9, 9))], name=["High Street"])
    for own in (image, roads):
        before = own.read_bytes()
        assert "not the demo's own" in refusal("demo", "-o", own.parent, "--overwrite")
        assert own.read_bytes() == before
