"""Regions made again from a run's scores."""

import json
import shutil

import geopandas
import numpy as np
import pyarrow.parquet
import pytest
import shapely

from boundreg_dask import InputError
from boundreg_dask.pipeline.region_tracing import trace_regions
from tests.support.drawing import UTM, write_raster
from tests.support.results import succeed

QUIETLY = {"workers": 1, "progress": False}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("farm"), np.random.default_rng(0)
    greens = random.uniform((70, 90, 50), (190, 180, 140), (3, 4, 3)).transpose(2, 0, 1)
    pixels = greens.repeat([70, 100, 130], axis=1).repeat([60, 90, 120, 150], axis=2) + random.normal(0, 2, (300, 420))
    succeed("run", write_raster(folder / "in.tif", pixels.astype(np.uint8)), "-m", "fields", "-o", folder / "out")
    return folder / "out"


@pytest.fixture(scope="module")
def as_run(out):
    regions = geopandas.read_file(out / "regions.gpkg")
    assert len(regions) > 6
    return regions


def test_with_no_options_they_are_those_of_the_run(out, as_run):
    assert trace_regions(out, **QUIETLY)[list(as_run)].to_wkb().equals(as_run.to_wkb())


def test_small_fields_are_left_out_and_a_high_threshold_joins_fields(out, as_run):
    least = as_run["area"].median() + 1
    large = trace_regions(out, min_area=least, **QUIETLY)
    assert sorted(large["area"]) == sorted(as_run["area"][as_run["area"] >= least])
    assert len(trace_regions(out, threshold=0.9, **QUIETLY)) < len(as_run)


@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".geojson", ".parquet"])
def test_every_format_holds_a_coverage_in_degrees(out, as_run, tmp_path, suffix):
    trace_regions(out, path := tmp_path / f"fields{suffix}", simplify=4, to_crs="EPSG:4326", **QUIETLY)
    found = geopandas.read_parquet(path) if suffix == ".parquet" else geopandas.read_file(path)
    assert found.crs.to_epsg() == 4326
    assert found.is_valid.all()
    assert shapely.coverage_is_valid(found.geometry)
    assert found.to_crs(UTM).hausdorff_distance(as_run).max() < 4.01


def test_geoparquet_follows_fiboa(out, as_run, tmp_path):
    trace_regions(out, tmp_path / "farm.parquet", **QUIETLY)
    schema, found = (
        pyarrow.parquet.read_schema(tmp_path / "farm.parquet"),
        geopandas.read_parquet(tmp_path / "farm.parquet"),
    )
    about = json.loads(schema.metadata[b"collection"])
    assert "https://fiboa.org/specification/v0.3.0/schema.yaml" in about["schemas"][about["collection"]]
    assert (schema.field("id").type, schema.field("id").nullable) == ("string", False)
    assert found["id"].is_unique
    assert set(found["determination:method"]) == {"auto-imagery"}
    np.testing.assert_allclose(found["metrics:area"], as_run.area, rtol=0.002)
    np.testing.assert_allclose(found["metrics:perimeter"], as_run.length, rtol=0.002)


@pytest.mark.parametrize("suffix", [".gpkg", ".shp", ".geojson", ".parquet"])
def test_no_regions_are_an_empty_file(out, tmp_path, suffix):
    trace_regions(out, path := tmp_path / f"none{suffix}", min_area=1e9, **QUIETLY)
    assert (geopandas.read_parquet(path) if suffix == ".parquet" else geopandas.read_file(path)).empty


def test_they_may_replace_the_regions_of_the_run_and_nothing_else(out, tmp_path):
    out = shutil.copytree(out, tmp_path / "out")
    for name, options, message in [
        ("regions.gpkg", {}, "overwrite=True"),
        ("regions.gpkg", {"overwrite": True, "to_crs": "EPSG:4326"}, "must stay in the image's CRS"),
        ("lines.gpkg", {"overwrite": True}, "another result"),
        ("fields.graphml", {}, "only lines"),
        ("fields.gpkg", {"min_area": float("nan")}, "square metres"),
    ]:
        with pytest.raises(InputError, match=message):
            trace_regions(out, out / name, **options, **QUIETLY)
    trace_regions(out, out / "regions.gpkg", min_area=1e4, overwrite=True, **QUIETLY)
    assert geopandas.read_file(out / "regions.gpkg")["area"].min() >= 1e4
