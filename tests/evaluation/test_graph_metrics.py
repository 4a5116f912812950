from itertools import pairwise

import networkx
import numpy as np
import pytest
import shapely
from affine import Affine
from upath import UPath

from boundreg_dask.crests.thinning import thin
from boundreg_dask.demo.files import drawn_roads
from boundreg_dask.errors import InputError
from boundreg_dask.evaluation import apls as apls_module
from boundreg_dask.evaluation import road_graph
from boundreg_dask.evaluation.apls import apls, control_points
from boundreg_dask.evaluation.networks import network_graphs
from boundreg_dask.evaluation.networks.diadem import diadem
from boundreg_dask.evaluation.networks.mask_lines import graph_from_truth
from boundreg_dask.evaluation.networks.measure import evaluate_networks
from boundreg_dask.evaluation.networks.topo import topo
from boundreg_dask.evaluation.noding import graph_from_lines
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.vectors.geometries import EVERYTHING, VectorQuery
from tests.support.drawing import METRE_GRID, line, paint, ring, surface, write_raster, write_vectors
from tests.support.results import printed, succeed

MEASURES = [apls, topo, diadem]
ROAD = [(0, 0), (100, 0)]
STREETS = [line((0, 100), (150, 100), (400, 130)), line((150, 0), (150, 100), (170, 300)), line((275, 115), (300, 260))]


def graph(*paths):
    return graph_from_lines([line(*path) for path in paths])


def town(seed, side=6, keep=0.8):
    """Bent streets on a skewed grid, some missing, with a bridge, a lone ring and a loop."""
    random = np.random.default_rng(seed)
    corners = np.moveaxis(np.mgrid[:side, :side], 0, -1) * 90 + random.uniform(-20, 20, (side, side, 2))
    blocks = [pair for rows in (corners, corners.swapaxes(0, 1)) for row in rows for pair in pairwise(row)]
    streets = [line(a, (a + b) / 2 + random.uniform(-9, 9, 2), b) for a, b in blocks if random.random() < keep]
    loop = line(corners[0, 0], (-70, -20), (-20, -70), corners[0, 0])
    return [*streets, line((-50, 133), (600, 141)), ring(-150, 300, 30), loop]


def moved(lines, sigma, seed=0):
    """Each vertex shifts at random, and those that were shared stay so."""
    points, numbers = np.unique(shapely.get_coordinates(lines), axis=0, return_inverse=True)
    points += np.random.default_rng(seed).normal(0, sigma, points.shape)
    return shapely.set_coordinates(np.array(lines), points[numbers.ravel()])


def binary_tree(seed, tips=16):
    """Branches as (parent, child) points, parents first, fanning out from the origin."""
    random, branches = np.random.default_rng(seed), []

    def grow(parent, distance, low, high):
        distance, angle = distance + random.uniform(60, 120), (low + high) / tips * 2.5
        child = (round(distance * np.cos(angle), 2), round(distance * np.sin(angle), 2))
        branches.append((parent, child))
        if high - low > 1:
            middle = random.integers(low + 1, high)
            grow(child, distance, low, middle)
            grow(child, distance, middle, high)

    grow((0.0, 0.0), 0, 0, tips)
    return branches


def damaged(branches, damage, seed):
    random, kept, places = np.random.default_rng(seed), [], {(0.0, 0.0): (0.0, 0.0)}
    sigma = {"nudged": 1, "displaced": 4, "all": 2}.get(damage, 0)
    for number, (parent, child) in enumerate(branches):
        if parent not in places or (damage in ("pruned", "all") and number > 2 and random.random() < 0.15):
            continue
        start, end = places[parent], places.setdefault(child, tuple((child + random.normal(0, sigma, 2)).round(2)))
        middle = np.add(start, end) / 2
        aside = tuple((middle + np.subtract(end, start)[::-1] * [0.3, -0.3]).round(2))
        if damage in ("sprouted", "all") and random.random() < 0.2:
            kept += [(start, tuple(middle)), (tuple(middle), end), (tuple(middle), aside)]
        elif damage in ("detoured", "all") and random.random() < 0.15:
            kept += [(start, aside), (aside, end)]
        else:
            kept.append((start, end))
    return kept


def tree_diadem(truth, proposal):
    return diadem(graph(*truth), graph(*proposal), root=(0, 0), radius=np.inf).diadem


def evaluate(root, labels, metric="apls", query=EVERYTHING, aoi=None, tolerance=None):
    return evaluate_networks(UPath(root), labels, metric, query, aoi, tolerance, Workers())


def write_mask(path, roads, pixel=1.0, **options):
    marked = surface(roads, (round(300 / pixel), round(400 / pixel)), pixel, half_width=3, fine=1) > 0.5
    return write_raster(path, marked.astype(np.uint8) * 255, METRE_GRID @ Affine.scale(pixel), **options)


@pytest.mark.parametrize(
    ("paths", "nodes", "edges", "length"),
    [
        pytest.param([ROAD, [(50, -50), (50, 50)]], 4, 2, 200, id="bridge"),
        pytest.param([[(0, 0), (50, 0), (100, 0)], [(50, -50), (50, 0), (50, 50)]], 5, 4, 200, id="crossroads"),
        pytest.param([ROAD, [(70, 0.01), (70, 50)], [(30, 0), (30, 50)]], 6, 5, 200, id="ends on a line"),
        pytest.param([ROAD, [(50, 1), (50, 51)]], 4, 2, 150, id="ends short of a line"),
        pytest.param([ROAD, [(150, 0), (100.02, 0)]], 2, 1, 150, id="end to end"),
        pytest.param([ROAD, ROAD[::-1], [(20, 0), (20, 0), (60, 0)]], 2, 1, 100, id="drawn twice"),
        pytest.param([[*ROAD, (100, 100), (0, 100), (0, 0)]], 1, 1, 400, id="ring"),
        pytest.param([], 0, 0, 0, id="nothing"),
    ],
)
def test_where_lines_join(paths, nodes, edges, length):
    made = graph(*paths)
    assert (len(made.nodes), len(made.ends), made.length) == (nodes, edges, pytest.approx(length, abs=0.05))


def test_routes_agree_with_networkx():
    made = graph_from_lines(town(0, keep=0.6))
    places, reference = control_points(made, 50), networkx.MultiGraph()
    for edge, (first, last) in enumerate(made.ends.tolist()):
        stops = sorted((places.offsets[index], f"place {index}") for index in np.flatnonzero(places.edges == edge))
        stops = [(0, first), *stops, (made.lengths[edge], last)]
        for index in range(len(stops) - 1):
            reference.add_edge(stops[index][1], stops[index + 1][1], weight=stops[index + 1][0] - stops[index][0])
    expected = networkx.floyd_warshall_numpy(reference, sorted(reference, key=lambda name: isinstance(name, int)))
    order = [int(name.split()[1]) for name in reference if isinstance(name, str)]
    found = made.between(places.select(order), places.select(order))
    assert np.isinf(found).any()
    np.testing.assert_allclose(found, expected[: places.size, : places.size], atol=1e-6)


def test_a_mask_gives_one_node_to_a_crossroads_and_true_lengths():
    roads = [line((20, 30), (280, 140)), line((190, 10), (110, 190))]
    made = graph_from_truth(thin(surface(roads, (200, 300), half_width=3) > 0.5, 10), (2.0, 2.0))
    assert sorted(np.bincount(made.ends.ravel())) == [1, 1, 1, 1, 4]
    assert made.length == pytest.approx(2 * shapely.length(roads).sum(), rel=0.015)


@pytest.mark.parametrize(("length", "count"), [(37, 2), (38, 3), (100, 3), (101, 4), (500, 11)])
def test_control_points_cut_edges_into_equal_parts(length, count):
    offsets = control_points(graph([(0, 0), (length, 0)]), 50).offsets
    np.testing.assert_allclose(np.sort(offsets), np.linspace(0, length, count))


def test_apls_of_half_a_road():
    """Of the routes between 0, 50 and 100, one survives; all of the proposal's are right."""
    assert apls(graph(ROAD), graph([(0, 0), (50, 0)])) == pytest.approx((1 / 2, 1 / 3, 1))


def test_apls_of_a_gap():
    """The gap parts 0 and 50 from 100, 150 and 200, which costs six of ten routes."""
    found = apls(graph([(0, 0), (200, 0)]), graph([(0, 0), (70, 0)], [(80, 0), (200, 0)]))
    assert found == pytest.approx((4 / 7, 0.4, 1))


def test_apls_of_a_detour():
    """30 m against 34 m, with the error taken as a share of each in turn."""
    found = apls(graph([(0, 0), (30, 0)]), graph([(0, 0), (15, 8), (30, 0)]))
    assert found[1:] == pytest.approx((1 - 4 / 30, 1 - 4 / 34))


def test_apls_of_a_false_side_road():
    """The proposal has control points at 0, 25, 50, 75, 100 and the tip, to which five of its 15 routes lead."""
    assert apls(graph(ROAD), graph(ROAD, [(50, 0), (50, 30)])) == pytest.approx((4 / 5, 1, 2 / 3))


@pytest.mark.parametrize(("aside", "expected"), [(4, 1), (4.01, 0)])
def test_apls_snaps_four_metres(aside, expected):
    assert apls(graph(ROAD), graph([(0, aside), (100, aside)])).apls == expected


def test_topo_of_half_a_road():
    """From 25 there are 21 holes and 11 marbles; the start at 75 is missed, with its 21 holes."""
    assert topo(graph(ROAD), graph([(0, 0), (50, 0)])) == pytest.approx((22 / 53, 1, 11 / 42))


def test_topo_does_not_cross_a_gap():
    """Each start reaches the 10 marbles on its own side."""
    assert topo(graph(ROAD), graph([(0, 0), (49, 0)], [(51, 0), (100, 0)]))[1:] == pytest.approx((1, 10 / 21))


def test_a_hole_takes_one_marble():
    """The road is drawn there and back, which adds 20 marbles beside holes that are full."""
    assert topo(graph(ROAD), graph([*ROAD, (100, 1), (0, 1)]))[1:] == pytest.approx((21 / 41, 1))


def test_topo_stops_at_its_radius():
    beyond = graph([(0, 0), (200, 0)])
    assert [topo(graph(ROAD), beyond, radius=radius).precision for radius in (25, 30)] == pytest.approx([1, 24 / 25])


STEM, LEFT, RIGHT = [(0, 0), (100, 0)], [(100, 0), (200, 60)], [(100, 0), (200, -60)]


@pytest.mark.parametrize(
    ("proposal", "expected"),
    [
        pytest.param([STEM, LEFT], 3 / 4, id="the fork is passed through"),
        pytest.param([STEM], 2 / 4, id="both tips are lost"),
        pytest.param([STEM, LEFT, [(100, 0), (100, -60), (200, -60)]], 3 / 4, id="a branch is too long"),
        pytest.param([STEM, LEFT, RIGHT, [(50, 0), (50, 40)]], 4 / 5, id="a false tip"),
        pytest.param([STEM, LEFT, [(110, -6), (200, -60)]], 3 / 4, id="a branch is cut off"),
        pytest.param([[(0, 0), (106, 0), (200, 60)], [(106, 0), (200, -60)]], 1, id="the fork is a little late"),
    ],
)
def test_diadem_of_a_fork(proposal, expected):
    """The fork weighs 2 and each tip 1."""
    assert tree_diadem([STEM, LEFT, RIGHT], proposal) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("damage", "pyneval", "allowed"),
    [
        ("nudged", 1, 1e-4),
        ("pruned", 0.8196, 1e-4),
        ("sprouted", 0.9429, 1e-4),
        ("detoured", 0.8947, 1e-4),
        ("displaced", 0.91, 0.07),
        ("all", 0.6020, 0.005),
    ],
)
def test_diadem_of_trees_agrees_with_pyneval(damage, pyneval, allowed):
    """The means that PyNeval 1.1.1 gave for these trees; docs/measures.md has its settings."""
    scores = [tree_diadem(tree, damaged(tree, damage, seed)) for seed, tree in enumerate(map(binary_tree, range(20)))]
    assert np.mean(scores) == pytest.approx(pyneval, abs=allowed)


def test_diadem_forgives_either_way_round_a_block():
    """In a regular grid, the slightest shift changes which routes are shortest."""
    grid = [
        line(*np.roll([(x, y) for x in range(-80, 480, 80)], turn, 1)) for y in range(0, 400, 80) for turn in (0, 1)
    ]
    assert diadem(graph_from_lines(grid), graph_from_lines(moved(grid, 0.5))).diadem > 0.99


def test_diadem_of_a_road_too_long_to_see_its_ends():
    truth = graph([(0, 0), (1000, 0)])
    assert diadem(truth, graph([(0, 0), (500, 0)]), 1, radius=10).diadem == 0.5


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize(
    "lines",
    [
        *map(town, range(3)),
        [line(*ROAD), line((50, -50), (50, 50))],
        [ring(0, 0, 40)],
        [ring(0, 0, 3)],
        [line((0, 0), (6, 0))],
        [line((0, 0), (9000, 0))],
    ],
)
def test_a_network_against_itself_scores_one_in_any_order(measure, lines):
    assert measure(graph_from_lines(lines), graph_from_lines(shapely.reverse(lines[::-1])))[0] == pytest.approx(1)


@pytest.mark.parametrize("measure", MEASURES)
def test_nothing_and_elsewhere_score_zero(measure):
    road, elsewhere = graph(ROAD), graph([(0, 500), (100, 500)])
    assert [measure(*pair)[0] for pair in ((road, graph()), (graph(), road), (road, elsewhere))] == [0, 0, 0]


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("seed", range(3))
def test_more_damage_scores_less(measure, seed):
    lines = town(seed)
    order = np.random.default_rng(seed).permutation(len(lines))
    scores = [
        measure(graph_from_lines(lines), graph_from_lines(moved(lines, 0.5)[order[lost:]]))[0] for lost in (0, 10, 30)
    ]
    assert 1 >= scores[0] > 0.95 > scores[1] > scores[2] > 0


@pytest.mark.parametrize("measure", [apls, topo])
def test_the_size_of_batches_changes_nothing(measure, monkeypatch):
    pair = graph_from_lines(town(0)), graph_from_lines(moved(town(0)[::2], 1))
    whole = measure(*pair)
    monkeypatch.setattr(road_graph, "_CELLS", 300)
    assert measure(*pair) == pytest.approx(whole)


def test_sampled_apls_is_repeatable_and_near_the_exact_one(monkeypatch):
    lines = town(1, side=24)
    pair = graph_from_lines(lines), graph_from_lines(moved(lines, 1)[np.arange(len(lines)) % 9 > 0])
    monkeypatch.setattr(apls_module, "_ALL_PAIRS", 10**6)
    exact = apls(*pair)
    monkeypatch.setattr(apls_module, "_ALL_PAIRS", 500)
    assert exact != apls(*pair) == apls(*pair) == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize("metric", ["apls", "topo", "diadem"])
def test_lines_and_masks_meet_in_any_crs(tmp_path, metric):
    files = [
        write_vectors(tmp_path / "degrees.geojson", STREETS, "EPSG:4326"),
        write_vectors(tmp_path / "mercator.gpkg", STREETS, "EPSG:3857"),
        write_mask(tmp_path / "mask.tif", STREETS),
    ]
    scores = [evaluate(root, labels, metric)[metric] for root in files for labels in files]
    assert min(scores) > 0.95


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857", "EPSG:2263"])
def test_the_tolerance_is_in_ground_metres(tmp_path, crs):
    truth = write_vectors(tmp_path / "truth.gpkg", [line(*ROAD)], crs)
    beside = write_vectors(tmp_path / "beside.gpkg", [line((0, 5), (100, 5))], crs)
    assert [round(evaluate(beside, truth, tolerance=metres)["apls"], 2) for metres in (4.9, 5.1)] == [0, 1]


def test_fine_masks_and_road_surfaces_are_thinned(tmp_path):
    lines = write_vectors(tmp_path / "lines.gpkg", STREETS)
    surfaces = write_vectors(tmp_path / "surfaces.gpkg", shapely.buffer(STREETS, 3))
    assert evaluate(lines, write_mask(tmp_path / "fine.tif", STREETS, pixel=0.25))["apls"] > 0.97
    assert evaluate(lines, surfaces)["apls"] > 0.97


def test_blocks_join_without_gaps(tmp_path, monkeypatch):
    roads = [*STREETS, ring(64, 192, 40)]
    files = write_vectors(tmp_path / "lines.gpkg", roads), write_mask(tmp_path / "mask.tif", roads)
    whole = evaluate(*files)["apls"]
    monkeypatch.setattr(network_graphs, "_BLOCK", 50)
    assert evaluate(*files)["apls"] == pytest.approx(whole, abs=0.002)


def test_only_the_aoi_and_labelled_ground_count(tmp_path):
    proposal, labels = write_vectors(tmp_path / "two.gpkg", STREETS[:2]), write_mask(tmp_path / "all.tif", STREETS)
    west = write_vectors(tmp_path / "west.geojson", [shapely.box(0, 0, 250, 300)], "EPSG:4326")
    partial = write_mask(tmp_path / "partial.tif", STREETS, mask=np.tile(np.arange(400) < 250, (300, 1)))
    assert evaluate(proposal, labels)["apls"] < 0.9
    assert evaluate(proposal, labels, aoi=west)["apls"] > 0.98
    assert evaluate(proposal, partial)["apls"] > 0.98


def test_a_query_picks_the_labels(tmp_path):
    labels = write_vectors(tmp_path / "labels.gpkg", STREETS, paved=[1, 1, 0])
    assert evaluate(
        write_vectors(tmp_path / "two.gpkg", STREETS[:2]), labels, query=VectorQuery(where="paved = 1")
    ) == {
        "apls": 1,
        "truth_onto_proposal": 1,
        "proposal_onto_truth": 1,
        "images": 1,
        "tolerance": 4,
        "per_image": {"two": 1},
    }


def test_a_folder_of_results_is_judged_on_unmasked_ground(tmp_path, model):
    pixels = paint(STREETS, (300, 400))
    write_raster(tmp_path / "images/whole.tif", pixels)
    write_raster(tmp_path / "images/masked.tif", pixels, mask=np.tile(np.arange(400) < 230, (300, 1)))
    write_raster(tmp_path / "images/bare.tif", pixels)
    write_mask(tmp_path / "labels/whole.tif", STREETS)
    write_vectors(tmp_path / "labels/masked.geojson", STREETS, "EPSG:4326")
    write_mask(tmp_path / "labels/bare.tif", [])
    succeed("run", tmp_path / "images", "-m", model, "-o", tmp_path / "out", "--workers", 1)
    figures = evaluate(tmp_path / "out", tmp_path / "labels", "topo")
    assert figures["per_image"].keys() == {"whole", "masked"}
    assert min(figures["per_image"].values()) > 0.9
    assert figures["topo"] == figures["f"] == pytest.approx(np.mean([*figures["per_image"].values()]), abs=1e-4)

    (tmp_path / "out/whole/lines.gpkg").unlink()
    with pytest.raises(InputError, match=r"whole has no lines\.gpkg.*--outputs"):
        evaluate(tmp_path / "out", tmp_path / "labels")


def test_a_result_is_judged_within_its_bounds(tmp_path, model):
    image = write_raster(tmp_path / "image.tif", paint(STREETS, (300, 400)))
    bounds = *METRE_GRID @ (0, 300), *METRE_GRID @ (230, 0)
    succeed("run", image, "-m", model, "-o", tmp_path / "out", "--workers", 1, "--bounds", *bounds)
    assert evaluate(tmp_path / "out", write_vectors(tmp_path / "labels.gpkg", STREETS), "topo")["recall"] > 0.9


def test_an_empty_proposal_scores_zero(tmp_path):
    labels = write_vectors(tmp_path / "labels.gpkg", STREETS)
    (tmp_path / "empty.geojson").write_text('{"type": "FeatureCollection", "features": []}')
    assert evaluate(tmp_path / "empty.geojson", labels)["apls"] == 0
    assert evaluate(write_mask(tmp_path / "empty.tif", []), labels)["apls"] == 0


def test_bad_input_is_named(tmp_path):
    lines, mask = write_vectors(tmp_path / "lines.gpkg", STREETS), write_mask(tmp_path / "mask.tif", STREETS)
    far = write_vectors(tmp_path / "far.gpkg", [line((9000, 0), (9100, 0))])
    corner = write_vectors(tmp_path / "corner.gpkg", [shapely.box(0, 0, 20, 20)])
    (tmp_path / "notes.txt").write_text("roads")
    (tmp_path / "folder").mkdir()
    for arguments, options, message in [
        ((tmp_path / "absent", lines), {}, "absent does not exist"),
        ((tmp_path / "folder", lines), {}, "folder holds no results"),
        ((tmp_path / "notes.txt", lines), {}, "notes.txt is not a GeoPackage"),
        ((far, lines), {}, "far.gpkg does not overlap .*lines.gpkg"),
        ((mask, far), {}, "far.gpkg does not overlap .*mask.tif"),
        ((write_mask(tmp_path / "fine.tif", STREETS, pixel=0.5), mask), {}, "fine.tif is 800 x 600"),
        ((lines, mask), {"aoi": corner}, "No labelled line .*lines.gpkg"),
        ((lines, lines), {"tolerance": float("nan")}, "--tolerance is nan"),
        ((lines, lines), {"metric": "iou"}, "apls, topo, diadem"),
    ]:
        with pytest.raises(InputError, match=message):
            evaluate(*arguments, **options)


def test_labels_that_were_never_noded_meet_where_they_cross(tmp_path, caplog):
    crossing = [line((0, 100), (300, 100)), line((80, 0), (80, 200)), line((200, 0), (200, 200))]
    noded = write_vectors(tmp_path / "noded.gpkg", shapely.get_parts(shapely.union_all(crossing)))
    assert evaluate(noded, noded)["apls"] == 1
    assert "shared vertex" not in caplog.text
    drawn = write_vectors(tmp_path / "drawn.gpkg", crossing)
    assert evaluate(noded, drawn)["apls"] == evaluate(drawn, drawn)["apls"] == 1
    assert "without a shared vertex in 2 places" in caplog.text


def test_a_bridge_among_noded_labels_stays_a_bridge(tmp_path):
    streets = shapely.get_parts(shapely.union_all([line((0, 100), (300, 100)), line((80, 0), (80, 200))]))
    bridged = [*streets, line((200, 0), (200, 200))]
    joined = write_vectors(tmp_path / "joined.gpkg", shapely.get_parts(shapely.union_all(bridged)))
    assert evaluate(joined, write_vectors(tmp_path / "bridged.gpkg", bridged))["apls"] < 0.9


def test_the_drawn_labels_meet_where_their_roads_cross(model, tmp_path):
    image, labels = drawn_roads(tmp_path)
    succeed("run", image, "-m", model, "-o", tmp_path / "out")
    assert printed("evaluate", tmp_path / "out", labels, "--metric", "apls")["apls"] > 0.7
