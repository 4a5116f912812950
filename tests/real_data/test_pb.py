"""The bundled Pb on a tenth of the Berkeley test set."""

import math

import pytest

from benchmarks.pb.detectors import canny_map
from benchmarks.pb.photographs import measured, read_split
from boundreg_dask import evaluate, load
from boundreg_dask.evaluation.boundaries.bsds_measure import TOLERANCE

pytestmark = pytest.mark.real_data


def test_pb_beats_canny(data, tmp_path):
    folder, detector = data / "bsds500/test", load("pb")
    paths, photographs = sorted((folder / "images").glob("*.jpg"))[::10], read_split(folder, 20, halved=False)
    detector.run(paths, tmp_path, outputs=["ridges"])
    canny = measured([canny_map(one.grey, 4) for one in photographs], photographs, TOLERANCE * math.hypot(481, 321))
    assert evaluate(tmp_path, folder / "labels", metric="bsds", thresholds=9)["ods"] >= canny["ods"] + 0.1
