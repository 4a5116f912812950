import numpy as np
import pytest
import shapely
import shapely.affinity
import skimage.morphology
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from boundreg_dask.crests.chains import find_chains
from boundreg_dask.crests.settings import LineSettings
from boundreg_dask.crests.surface import HeldScores
from boundreg_dask.crests.thinning import thin
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.storage.score_store import score_bytes
from tests.support.drawing import line, ring
from tests.support.tracing import network_of

BASE = Grid((256, 256), stated_metres=(1, 1))


def blobs(seed, shape=(70, 80), sigma=2):
    return ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma)


def network_of_score(score, block):
    extent = Window.of_shape(score.shape)
    scores = HeldScores(score_bytes(score)[None], extent, extent)
    lines = LineSettings(threshold=0.35, spur=12, speck=30)
    return network_of(scores, BASE, lines, block, shard=block)


def network(roads, block=256):
    centres = shapely.points(*np.meshgrid(np.arange(1, 256, 2), np.arange(1, 256, 2)))
    return network_of_score(np.exp(-((shapely.distance(centres, shapely.multilinestrings(roads)) / 4) ** 2)), block)


@settings(max_examples=100)
@given(st.integers(0, 999), st.integers(1, 12), st.sampled_from([1, 7, 63, 64, 65, 128, 200]), st.floats(0, 3))
def test_thinning_is_guo_and_halls(seed, passes, width, sigma):
    mask = blobs(seed, (1 + seed % 70, width), sigma) > 0
    assert np.array_equal(thin(mask, passes), skimage.morphology.thin(mask, passes))


@settings(max_examples=30)
@given(st.integers(0, 999))
def test_chains_hold_every_connected_pixel_in_unit_steps(seed):
    skeleton = thin(blobs(seed, sigma=1) > 0, 20)
    chains = find_chains(skeleton)
    lonely = ndimage.convolve(skeleton.astype(int), np.ones((3, 3), int), mode="constant") == 1
    assert set(map(tuple, chains.pixels)) == set(map(tuple, np.argwhere(skeleton & ~lonely)))
    steps = np.delete(np.abs(np.diff(chains.pixels, axis=0)).max(axis=1), chains.starts[1:-1] - 1)
    assert (steps == 1).all()


@settings(max_examples=20)
@given(st.integers(0, 999), st.sampled_from([40, 64, 100, 129]))
def test_blocks_join_into_the_network_of_one_block(seed, block):
    field = blobs(seed, (128, 128), 6)
    score = np.exp(-((field / field.std() / 0.2) ** 2)) * (blobs(seed + 1, (128, 128), 8) > -0.02)
    whole, joined = network_of_score(score, 256), network_of_score(score, block)
    assert sorted(joined.nodes["degree"]) == sorted(whole.nodes["degree"])
    assert (
        shapely.hausdorff_distance(*(shapely.multilinestrings(one.lines["geometry"]) for one in (whole, joined))) < 2.5
    )
    graph = joined.to_networkx()
    assert [graph.degree[node] for node in joined.nodes["node"]] == joined.nodes["degree"].tolist()
    for start, end, edge in graph.edges(data=True):
        assert {edge["geometry"].coords[0], edge["geometry"].coords[-1]} == {
            (graph.nodes[n]["x"], graph.nodes[n]["y"]) for n in (start, end)
        }


def test_a_crossroads_on_the_corner_of_four_blocks_is_one_node():
    found = network([line((0, 128), (256, 128)), line((128, 0), (128, 256))], block=128)
    assert sorted(found.nodes["degree"]) == [1, 1, 1, 1, 4]
    assert found.lines["length"] == pytest.approx([128] * 4, abs=2)


@pytest.mark.parametrize("centre", [60, 128])
def test_a_ring_is_one_closed_line_inside_a_block_or_across_four(centre):
    found = network([ring(centre, centre, 20)], block=128)
    (closed,) = found.lines["geometry"]
    assert closed.is_ring
    assert closed.length == pytest.approx(2 * np.pi * 20, rel=0.03)
    assert found.nodes["degree"].tolist() == [2]


def test_both_ways_round_an_island_are_kept():
    found = network([line((0, 128), (98, 128)), ring(128, 128, 30), line((158, 128), (256, 128))], block=128)
    assert sorted(found.nodes["degree"]) == [1, 1, 3, 3]
    assert len(found.lines["length"]) == 4


def test_spurs_and_specks_are_pruned_and_real_branches_kept():
    roads = [
        line((0, 100), (256, 100)),
        line((60, 100), (60, 108)),
        line((180, 100), (180, 140)),
        line((40, 200), (55, 200)),
    ]
    assert sorted(network(roads).nodes["degree"]) == [1, 1, 1, 3]


@pytest.mark.parametrize(
    "road", [line((0, 100.3), (256, 100.3)), line((77.75, 0), (77.75, 256)), line((0, 30), (256, 140))]
)
def test_vertices_have_sub_pixel_positions(road):
    (found,) = network([road]).lines["geometry"]
    assert shapely.distance(found.interpolate(np.linspace(0.15, 0.85, 30), normalized=True), road).max() < 0.2


@settings(max_examples=10)
@given(st.floats(0, 180))
def test_straight_roads_are_straight_lines_through_their_junctions(angle):
    plan = shapely.multilinestrings(
        [line((28, 128), (228, 128)), line((100, 128), (100, 40)), line((160, 128), (180, 210))]
    )
    roads = shapely.affinity.rotate(plan, angle, (128, 128))
    lines = network(roads.geoms).lines["geometry"]
    assert shapely.get_num_coordinates(lines).tolist() == [2] * 5
    assert shapely.distance(shapely.points(shapely.get_coordinates(lines)), roads).max() < 1


def test_a_bend_is_followed_with_few_vertices():
    (found,) = network([ring(128, 128, 100)]).lines["geometry"]
    assert shapely.hausdorff_distance(found, ring(128, 128, 100)) < 1
    assert len(found.coords) < 40
