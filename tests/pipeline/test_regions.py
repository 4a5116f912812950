"""Regions are a coverage, with their sides and corners where the score has them."""

import numpy as np
import pytest
import shapely
from affine import Affine
from scipy import ndimage
from shapely import affinity

from boundreg_dask.crests.settings import LineSettings
from boundreg_dask.crests.surface import HeldScores
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.parallel.graph import Graph
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.pipeline.part import WHOLE, Part
from boundreg_dask.pipeline.regions import RegionOptions, add_regions
from boundreg_dask.pipeline.scene_scores import SceneScores
from boundreg_dask.storage.score_store import MASKED, score_bytes
from boundreg_dask.vectors.geopackage import joined
from tests.support.tracing import sides

SHAPE, SETTINGS = (120, 170), LineSettings(threshold=0.3, spur=12, speck=30)  # working pixels
BASE = Grid((239, 339), stated_metres=(1, 1))  # its last working pixels overhang it
TURNED = Grid(BASE.shape, Affine.translation(5e5, 4e6) @ Affine.rotation(17) @ Affine.scale(1, -1))
DISC = Part(Area(shapely.Point(170, 120).buffer(110)), Area())


def regions_of(score, block=1024, shard=1024, grid=BASE, part=WHOLE, **options):
    held = HeldScores(score[None], Window.of_shape(SHAPE), Window.of_shape(SHAPE))
    with sides(block, shard):
        graph, scores = Graph(), SceneScores.whole(held, grid, SETTINGS, part=part)
        tasks = add_regions(graph, scores, scores.shards(), None, 0.33, False, RegionOptions(**options))
    return joined([one["regions"] for one in Workers().compute(graph, list(tasks.values()), None)])


def random_score(seed):
    """Crests from smooth to ragged, around masked ground."""
    random = np.random.default_rng(seed)
    fields = ndimage.gaussian_filter(random.normal(size=(3, *SHAPE)), (0, *[random.uniform(2, 8)] * 2))
    crests = np.exp(-((fields[:2] / fields.std() / 0.25) ** 2)).max(axis=0)
    score = score_bytes(crests + random.normal(0, random.uniform(0, 0.3), SHAPE))
    score[fields[2] > 1.5 * fields.std()] = MASKED
    return score


def drawn(lines):
    """A score of lines in base pixels, which rounds their corners as a model's does."""
    rows, columns = 2 * np.indices(SHAPE) + 1
    distance = shapely.distance(shapely.points(columns, rows), lines)
    return score_bytes(ndimage.gaussian_filter(np.exp(-((distance / 4) ** 2)), 1))


def assert_coverage(polygons):
    assert shapely.is_valid(polygons).all()
    assert shapely.coverage_is_valid(polygons)
    assert shapely.union_all(polygons).area == pytest.approx(shapely.area(polygons).sum())


@pytest.mark.parametrize("seed", range(12))
def test_random_scores_of_many_shards_give_a_coverage(seed):
    options = {"simplify": (0, 3, 40)[seed % 3], "min_area": (None, 0)[seed % 4 == 3]}
    part = DISC if seed % 2 else WHOLE
    regions = regions_of(random_score(seed), 64, 64, TURNED, part, **options)
    assert len(regions["area"]) > 5
    assert_coverage(regions["geometry"])
    assert_coverage(shapely.transform(regions["geometry"], lambda points: points + (points - [5e5, 4e6]) ** 2 / 6e6))


@pytest.mark.parametrize("seed", range(3))
def test_shards_change_no_vertex_and_leave_no_gap(seed):
    score = np.minimum(random_score(seed), MASKED - 1)
    one, many = (regions_of(score, 64, shard) for shard in (1024, 64))
    assert shapely.area(many["geometry"]).sum() == pytest.approx(239 * 339)
    one, many = (
        sorted(zip(shapely.to_wkb(shapely.normalize(own["geometry"])), own["confidence"], strict=True))
        for own in (one, many)
    )
    assert one == many


@pytest.mark.parametrize("block", [1024, 128])
@pytest.mark.parametrize("angle", [0, 8, 31, 45])
def test_drawn_fields_get_their_corners(angle, block):
    """Corners of one field, of two and of four. Some lie a pixel or two from the edge of a small block."""
    boxes = [shapely.box(x, y, x + 70.3, y + 52.7) for x in (100.4, 170.7) for y in (66.2, 118.9)]
    fields = [affinity.rotate(box, angle, (170.7, 118.9)) for box in boxes]
    found = regions_of(drawn(shapely.multilinestrings([field.exterior for field in fields])), block, block)["geometry"]
    assert len(found) == 5
    assert_coverage(found)
    for field in fields:
        (own,) = found[shapely.contains(found, field.centroid)]
        assert shapely.hausdorff_distance(own.exterior, field.exterior) < (0.75 if block == 1024 else 2.5)
        assert shapely.area(own ^ field) / field.length < (0.1 if block == 1024 else 0.4)  # metres
        assert len(own.exterior.coords) <= (5 if block == 1024 else 9)


def test_a_round_field_stays_round():
    pivot = shapely.Point(171.3, 118.6).buffer(90, 64)
    found = min(regions_of(drawn(pivot.exterior))["geometry"], key=shapely.area)
    assert shapely.hausdorff_distance(found.exterior, pivot.exterior) < 1.5
    assert found.area == pytest.approx(pivot.area, rel=0.005)


def test_simplifying_moves_no_edge_further_than_asked():
    plain, simple = (regions_of(random_score(1), 128, 128, simplify=metres)["geometry"] for metres in (0, 6))
    assert shapely.get_num_coordinates(simple).sum() < 0.8 * shapely.get_num_coordinates(plain).sum()
    assert shapely.hausdorff_distance(shapely.boundary(plain), shapely.boundary(simple)).max() <= 6


def test_without_a_class_0_a_small_region_joins_a_neighbour():
    score = np.minimum(random_score(1), MASKED - 1)
    plain, large = regions_of(score)["area"], regions_of(score, min_area=3000)["area"]
    assert plain.min() < 3000 <= large.min()
    assert large.sum() > 0.95 * plain.sum()
