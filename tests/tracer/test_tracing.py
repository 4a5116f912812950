import networkx
import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from boundreg_dask.crests.settings import LineSettings
from boundreg_dask.crests.surface import HeldScores
from boundreg_dask.forest.tables import compile_forest
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.pipeline.part import Part
from boundreg_dask.storage.score_store import MASKED, score_bytes
from boundreg_dask.tracer.settings import Tracer, TraceSettings
from tests.support.drawing import line, ring
from tests.support.tracing import network_of

BASE, EXTENT = Grid((256, 256), stated_metres=(1, 1)), Window(0, 0, 128, 128)
LINES = LineSettings(threshold=0.35, spur=12, speck=30)
# One split on the mean score: strong paths are likely, and faint ones a little less than even.
SPLIT = {"split_feature": 0, "decision_type": "<=", "threshold": 150}
STUMP = SPLIT | {"left_child": {"leaf_value": -0.6}, "right_child": {"leaf_value": 2}}
TRACER = Tracer(
    TraceSettings(seed_score=0.2, strong_score=0.35, confidence=0.5, end_cost=20),
    compile_forest({"tree_info": [{"tree_structure": STUMP}]}, 1),
)
BROKEN = [line((0, 100), (110, 100)), line((146, 100), (256, 100))]


def score_of(roads):
    centres = shapely.points(*np.meshgrid(np.arange(1, 256, 2), np.arange(1, 256, 2)))
    return score_bytes(np.exp(-((shapely.distance(centres, shapely.multilinestrings(roads)) / 4) ** 2)))[None]


def traced(score, block=256, tracer=TRACER, area=None, radii=(0.0,), **options):
    part = Part(Area(area), Area(), confined=area is not None)
    return network_of(HeldScores(score, EXTENT, EXTENT, radii), BASE, LINES, block, block, tracer, part, **options)


def degrees(network):
    return sorted(network.nodes["degree"])


@pytest.mark.parametrize("block", [256, 128])
def test_a_gap_is_bridged_and_marked(block):
    score = score_of([*BROKEN, line((0, 220), (256, 220))])
    found, plain = traced(score, block), traced(score, block, None)
    mended, whole = np.argsort(shapely.bounds(found.lines["geometry"])[:, 1])
    assert (len(plain.lines["length"]), plain.lines["bridged"].any()) == (3, False)
    assert found.lines["bridged"][[mended, whole]].tolist() == [True, False]
    assert found.lines["confidence"][mended] < found.lines["confidence"][whole]
    assert shapely.hausdorff_distance(found.lines["geometry"][mended], line((0, 100), (256, 100))) < 1.5
    (gap,) = found.to_geopandas("gaps").itertuples()  # one, though it crosses the border between two blocks
    assert (gap.line, gap.length) == (found.lines["line"][mended], pytest.approx(gap.geometry.length, abs=0.01))
    assert shapely.hausdorff_distance(gap.geometry, line((113, 100), (143, 100))) < 5
    assert plain.to_geopandas("gaps").empty


@pytest.mark.parametrize(("west", "east"), [(0, 128), (128, 256), (0, 100)])
def test_a_part_has_the_gaps_that_the_whole_has_there(west, east):
    scores = HeldScores(score_of((ring(128, 128, 80) - shapely.box(110, 0, 146, 256)).geoms), EXTENT, EXTENT)
    box = shapely.box(west, 0, east, 256)
    whole, part = (
        network_of(scores, BASE, LINES, 100, 100, TRACER, Part(Area(area), Area())).gaps["geometry"]
        for area in (None, box)
    )
    assert len(whole) == 2
    assert sorted(shapely.bounds(part).round(1).tolist()) == sorted(
        shapely.bounds(Area(box).cut(whole)).round(1).tolist()
    )


def test_a_bridge_follows_what_little_score_there_is():
    bend = line((104, 100), (128, 110), (152, 100))
    score = np.maximum(score_of([line((0, 100), (104, 100)), line((152, 100), (256, 100))]), score_of([bend]) // 5)
    generous = Tracer(TRACER.settings.model_copy(update={"end_cost": 40}), TRACER.forest)
    (found,) = traced(score, tracer=generous).lines["geometry"]
    assert found.distance(shapely.Point(128, 110)) < 3


def test_no_bridge_crosses_masked_pixels_or_leaves_the_area():
    masked = score_of(BROKEN)
    masked[:, :, 62:66] = MASKED
    strip = shapely.box(124, 0, 132, 256)
    for found in (traced(masked), traced(score_of(BROKEN), area=shapely.box(0, 0, 256, 256) - strip)):
        assert degrees(found) == [1, 1, 1, 1]
        assert not shapely.intersects(found.lines["geometry"], strip).any()


def test_a_hidden_crossroads_is_one_node_on_the_corner_of_four_blocks():
    arms = [line((0, 128), (256, 128)), line((128, 0), (128, 110)), line((128, 146), (128, 256))]
    assert degrees(traced(score_of(arms), 128)) == [1, 1, 1, 1, 4]


CARRIAGEWAYS = [line((0, 120), (256, 120)), line((0, 136), (256, 136))]


@pytest.mark.parametrize("ramps", [[], [line((150, 136), (120, 250))], [line((145, 136), (145, 256))]])
def test_no_link_crosses_the_median_of_a_motorway(ramps):
    eager = Tracer(TRACER.settings, compile_forest({"tree_info": [{"tree_structure": {"leaf_value": 3}}]}, 1))
    found = traced(score_of([*CARRIAGEWAYS, line((128, 0), (128, 120)), *ramps]), tracer=eager)
    assert networkx.number_connected_components(found.to_networkx()) == 2
    assert not found.nodes["crossing"].any()


def test_no_link_runs_along_the_flank_of_another_road():
    eager = Tracer(TRACER.settings, compile_forest({"tree_info": [{"tree_structure": {"leaf_value": 3}}]}, 1))
    roads = [line((0, 120), (256, 120)), line((0, 131), (80, 131)), line((150, 120), (150, 256))]
    lines = shapely.multilinestrings(traced(score_of(roads), tracer=eager).lines["geometry"])
    assert lines.intersection(line((125, 100), (125, 150))).geom_type == "Point"


def test_a_road_that_goes_on_beyond_a_motorway_crosses_it_at_flagged_nodes():
    eager = Tracer(TRACER.settings, compile_forest({"tree_info": [{"tree_structure": {"leaf_value": 3}}]}, 1))
    roads = [*CARRIAGEWAYS, line((128, 0), (128, 120)), line((128, 136), (128, 256)), line((40, 0), (40, 120))]
    nodes = traced(score_of(roads), 128, eager).nodes
    flagged = shapely.multipoints(nodes["geometry"][nodes["crossing"]])
    assert nodes["crossing"].sum() == 2
    assert shapely.hausdorff_distance(flagged, shapely.multipoints([(128, 120), (128, 136)])) < 1.5


def test_rings_and_parallel_edges_are_kept():
    island = [line((0, 128), (98, 128)), ring(128, 128, 30), line((158, 128), (256, 128))]
    assert degrees(traced(score_of(island), 128)) == [1, 1, 3, 3]
    (closed,) = traced(score_of([ring(128, 128, 20)]), 128).lines["geometry"]
    assert closed.is_ring


def test_a_bridged_line_has_the_width_of_its_radius():
    score = score_of(BROKEN)
    found = traced(np.concatenate([score // 4, score, score // 4]), radii=(3.0, 5.0, 7.0))
    assert found.lines["width"] == pytest.approx([10], abs=0.2)


@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from([40, 64, 100, 129]))
def test_blocks_join_without_loose_ends(seed, block):
    field, cover = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(2, 128, 128)), (0, 6, 6))
    score = score_bytes(np.exp(-((field / field.std() / 0.2) ** 2)) * (cover > -0.03))[None]
    whole, joined = traced(score), traced(score, block)
    graph = joined.to_networkx()
    assert [graph.degree[node] for node in joined.nodes["node"]] == joined.nodes["degree"].tolist()
    assert networkx.number_connected_components(graph) == networkx.number_connected_components(whole.to_networkx())
    assert joined.lines["length"].sum() == pytest.approx(whole.lines["length"].sum(), rel=0.02)
    lines, gaps = joined.to_geopandas().set_index("line", verify_integrity=True), joined.to_geopandas("gaps")
    assert set(gaps["line"]) == set(lines.index[lines["bridged"]])
    assert lines.loc[gaps["line"]].buffer(1e-6).covers(gaps, align=False).all()


def test_min_length_drops_dead_ends_and_pieces_but_cuts_no_route():
    ladder = [line((0, 20), (256, 20)), line((0, 50), (256, 50)), line((128, 20), (128, 50))]
    score = score_of([*ladder, line((190, 50), (190, 90)), line((20, 200), (65, 200))])
    assert len(traced(score).lines["length"]) == 8
    assert degrees(traced(score, min_length=55)) == [1, 1, 1, 1, 3, 3]


def test_simplifying_keeps_within_its_tolerance():
    score = score_of([ring(128, 128, 80)])
    (fine,), (coarse,) = (traced(score, simplify=metres).lines["geometry"] for metres in (0, 3))
    assert coarse.is_ring
    assert len(coarse.coords) < len(fine.coords) * 0.6
    assert shapely.hausdorff_distance(fine, coarse) <= 3


def test_a_small_piece_that_runs_off_the_image_is_kept_on_its_score():
    doubter = Tracer(TRACER.settings, compile_forest({"tree_info": [{"tree_structure": {"leaf_value": -3}}]}, 1))
    found = traced(score_of([line((0, 60), (150, 60)), line((60, 180), (200, 180))]), tracer=doubter)
    assert shapely.bounds(found.lines["geometry"])[:, 1] == pytest.approx([60], abs=1)
