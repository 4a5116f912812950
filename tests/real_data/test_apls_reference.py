"""APLS against SpaceNet's own program (the `apls` package, 0.1.0) and its published figure."""

import numpy as np
import pytest
from upath import UPath

from boundreg_dask.evaluation.apls import apls
from boundreg_dask.evaluation.networks.measure import evaluate_networks
from boundreg_dask.evaluation.networks.network_graphs import read_networks
from boundreg_dask.evaluation.pairs import find_pairs
from boundreg_dask.evaluation.road_graph import RoadGraph
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.vectors.geometries import EVERYTHING

pytestmark = pytest.mark.real_data
COMMAND_LINE_DEFAULTS = {"spacing": 200, "min_bend": 0.12, "min_route": 0.001}
IMG0 = "apls/vegas_img0_proposal.geojson", "labels/vegas_img0.geojson"


@pytest.fixture
def vegas(data, tmp_path):
    def graphs(proposal, labels):
        pairs = find_pairs(data / "spacenet_vegas" / proposal, data / "spacenet_vegas" / labels, EVERYTHING, None)
        return read_networks(pairs, UPath(tmp_path), Workers())[0].graphs()

    return graphs


def test_the_published_figures_follow_from_losing_one_edge(vegas):
    """Two labels share a stretch of 2.5 m between junctions, and SpaceNet's loader deletes both copies."""
    truth, proposal = vegas(*IMG0)
    kept, sizes = np.abs(truth.lengths - 2.546) > 0.005, np.diff(truth.starts)
    assert (~kept).sum() == 1
    points, starts = truth.points[np.repeat(kept, sizes)], np.r_[0, np.cumsum(sizes[kept])]
    found = apls(RoadGraph(truth.nodes, truth.ends[kept], points, starts), proposal, **COMMAND_LINE_DEFAULTS)
    assert found == pytest.approx((0.7362, 0.7974, 0.6837), abs=0.0003)


@pytest.mark.parametrize(
    ("files", "every_50_metres", "command_line"),
    [
        (IMG0, 0.8528, 0.8452),
        *(
            ((f"apls/osm/img{number}.geojson", f"apls/truth/img{number}.geojson"), *figures)
            for number, *figures in [
                (99, 0.7890, 0.7346),
                (990, 0.6207, 0.4563),
                (991, 0.7648, 0.6177),
                (995, 0.7264, 0.6133),
                (997, 0.5759, 0.5627),
                (998, 0.6597, 0.6221),
                (999, 0.4236, 0.3664),
            ]
        ),
    ],
)
def test_spacenets_program_gives_the_same_on_the_same_graphs(vegas, files, every_50_metres, command_line):
    truth, proposal = vegas(*files)
    assert apls(truth, proposal).apls == pytest.approx(every_50_metres, abs=0.006)
    assert apls(truth, proposal, **COMMAND_LINE_DEFAULTS).apls == pytest.approx(command_line, abs=0.0002)


@pytest.mark.parametrize("metric", ["apls", "topo", "diadem"])
@pytest.mark.parametrize("labels", ["spacenet_vegas/labels/vegas_img0.geojson", "massachusetts/test/labels/02.png"])
def test_real_labels_against_themselves_score_one(data, labels, metric):
    assert evaluate_networks(data / labels, data / labels, metric, EVERYTHING, None, None, Workers())[metric] == 1
