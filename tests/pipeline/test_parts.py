"""A part of an image has the lines and regions that the whole image has there."""

import shutil
from pathlib import Path

import geopandas
import numpy as np
import pytest
import shapely
import xarray

from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.network.cutting import cut_edges
from boundreg_dask.network.joining import Edge, End
from boundreg_dask.pipeline import scene_run
from boundreg_dask.pipeline.part import Part
from boundreg_dask.pipeline.regions import add_regions
from tests.support.drawing import line, on_map, write_raster, write_vectors
from tests.support.results import printed, read_lines, read_raster, succeed

# The first crosses a border between blocks, and the second lies far from any.
PARTS = {"aoi": shapely.Polygon([(1801, 20), (2390, 45), (2100, 490)]), "bounds": shapely.box(2701, 31, 3333, 470)}


@pytest.fixture(scope="module")
def strip(countryside, model, tmp_path_factory):
    """An image three blocks long, whose roads are hidden here and there, and its results."""
    folder, pixels = tmp_path_factory.mktemp("strip"), np.tile(countryside.pixels, (1, 1, 7))
    for row, column in np.random.default_rng(0).integers((500, 4460), size=(1000, 2)):
        pixels[:, row : row + 20, column : column + 20] = np.array([50, 72, 44])[:, None, None]
    succeed("run", write_raster(folder / "in.tif", pixels), "-m", model, "-o", folder / "whole")
    return folder


def assert_same_lines(found, whole, part):
    expected = whole.clip(on_map(part)).explode()
    assert len(found) == len(expected) > 3
    assert shapely.hausdorff_distance(found.union_all(), expected.union_all()) < 0.01
    assert found["length"].sum() == pytest.approx(expected.length.sum(), rel=0.001)


@pytest.mark.parametrize("option", PARTS)
def test_a_part_has_the_lines_of_the_whole(strip, model, detector, tmp_path, option):
    part, out = PARTS[option], tmp_path / "out"
    given = [write_vectors(tmp_path / "aoi.gpkg", [part])] if option == "aoi" else on_map(part).bounds
    succeed("run", strip / "in.tif", "-m", model, "-o", out, f"--{option}", *given)
    lines, nodes = read_lines(out), read_lines(out, "nodes")
    assert_same_lines(lines, read_lines(strip / "whole"), part)
    assert np.bincount([*lines["from_node"], *lines["to_node"]])[nodes["node"]].tolist() == nodes["degree"].tolist()

    left, top, right, bottom = map(int, part.bounds)
    ridges = read_raster(out / "ridges.tif")
    assert (ridges == read_raster(strip / "whole/ridges.tif")[top:bottom, left:right]).all()
    assert f"<td>{part.area / 1e6:.2f} km²" in (out / "report.html").read_text()

    scores = xarray.open_zarr(out / "scores.zarr")
    assert scores.sizes["x"] < 2240
    tidied = (detector.trace(one, min_length=60) for one in (scores, xarray.open_zarr(strip / "whole/scores.zarr")))
    assert_same_lines(*(network.to_geopandas() for network in tidied), part)


def test_a_window_of_scores_has_the_same_lines_in_the_blocks_that_it_holds(strip, detector):
    window = xarray.open_zarr(strip / "whole/scores.zarr").isel(x=slice(811, None))
    inner = shapely.box(2048, 0, 4480, 520)
    found = detector.trace(window).to_geopandas().clip(on_map(inner)).explode()
    assert_same_lines(found.assign(length=found.length), read_lines(strip / "whole"), inner)


def test_rasters_alone_need_little_around_a_part(strip, model):
    command = "info", strip / "in.tif", "-m", model, "--tile-size", 600, "--bounds", *on_map(PARTS["bounds"]).bounds
    assert printed(*command, "--outputs", "score,ridges")["plan"]["tiles"] <= 2 < printed(*command)["plan"]["tiles"]


def test_a_ring_and_a_junction_on_the_rim_are_cut_cleanly():
    ring = Edge(np.array([[5, 0], [5, 20], [15, 20], [15, 0], [5, 0]], float), End(1, 2), End(1, 2), 60, 1)
    arms = [Edge(np.array([[x, 5], [30, 10]], float), End(x, 1), End(2, 3), 1, 1) for x in (25, 35)]
    part = Part(Area(shapely.box(-9, -9, 50, 10)), Area())
    first, *others = cut_edges(iter([ring, *arms]), part.kept, Grid((50, 50)))
    assert shapely.hausdorff_distance(line(*first.points), line((5, 10), (5, 0), (15, 0), (15, 10))) < 1e-3
    assert first.length == pytest.approx(30)
    assert [end.degree for edge in (first, *others) for end in (edge.start, edge.end)] == [1] * 6


def test_the_scores_of_a_part_from_the_first_release_give_the_lines_that_they_gave(tmp_path):
    """Release 0.1.0 ran its bundled roads on a drawn scene with --aoi, and wrote these."""
    shutil.unpack_archive(Path(__file__).with_name("release-0.1.0") / "part.zip", tmp_path / "old")
    succeed("trace", tmp_path / "old", "-o", tmp_path / "lines.gpkg")
    found, then = read_lines(tmp_path), read_lines(tmp_path / "old")
    assert found.hausdorff_distance(then).max() < 7  # lines are straighter now, and run on to the rim
    assert found[["from_node", "to_node"]].equals(then[["from_node", "to_node"]])
    assert found["confidence"].tolist() == pytest.approx(then["confidence"].tolist(), abs=0.02)
    assert len(found) > 3


@pytest.fixture(scope="module")
def farms(tmp_path_factory):
    """Fields of many colours across a border between blocks, and their regions."""
    folder, random = tmp_path_factory.mktemp("farms"), np.random.default_rng(0)
    greens = random.uniform((70, 90, 50), (190, 180, 140), (2, 20, 3)).transpose(2, 0, 1)
    pixels = greens.repeat(100, axis=1).repeat(120, axis=2) + random.normal(0, 2, (200, 2400))
    succeed("run", write_raster(folder / "in.tif", pixels.astype(np.uint8)), "-m", "fields", "-o", folder / "whole")
    return folder


def read_regions(out):
    return geopandas.read_file(out / "regions.gpkg")


def test_a_part_has_the_regions_of_the_whole(farms, tmp_path):
    part = on_map(shapely.box(1795, 31, 2287, 107))
    succeed("run", farms / "in.tif", "-m", "fields", "-o", tmp_path, "--bounds", *part.bounds)
    found, expected = read_regions(tmp_path), read_regions(farms / "whole").clip(part).explode()
    assert len(found) > 5
    assert sorted(found.area) == pytest.approx(sorted(expected.area))
    assert sorted(found["confidence"]) == sorted(expected["confidence"])


def test_naming_the_default_threshold_changes_no_region(tmp_path, monkeypatch):
    used, about = [], printed("info", "fields")
    monkeypatch.setattr(scene_run, "add_regions", lambda *given: used.append(given[4]) or add_regions(*given))
    image = write_raster(tmp_path / "in.tif", np.zeros((3, 32, 32), np.uint8))
    for options in ([], ["--threshold", about["lines"]["threshold"]], ["--threshold", about["lines"]["threshold"] / 2]):
        succeed("run", image, "-m", "fields", "-o", tmp_path / "out", "--outputs", "regions", "--overwrite", *options)
    assert used == [about["region_threshold"], about["region_threshold"], about["region_threshold"] / 2]
