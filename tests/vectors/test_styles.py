import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import shapely

from boundreg_dask.storage.paths import locate
from boundreg_dask.vectors.geopackage import write_geopackage
from boundreg_dask.vectors.styles import AMBER, CYAN, GREY, PINK, style_by_status
from tests.support.drawing import UTM, line, write_vectors


@pytest.mark.skipif(not Path("/usr/lib/python3/dist-packages/qgis").exists(), reason="needs Debian's python3-qgis")
def test_qgis_opens_each_layer_in_its_colours(tmp_path):
    lines = np.array([line((0, y), (9, y)) for y in range(4)])
    tables = {
        "lines": {"geometry": lines, "confidence": np.array([0.59, 0.6, 0.9, 1])},
        "nodes": {
            "geometry": shapely.points([(0, 0), (1, 1)]),
            "degree": np.array([1, 4]),
            "crossing": np.arange(2) > 0,
        },
        "gaps": {"geometry": lines[:1], "length": np.array([9.0])},
        "regions": {"geometry": shapely.buffer(lines[:2], 1), "confidence": np.array([0.2, 0.8])},
    }
    sources = [f"{tmp_path}/a.gpkg|layername={layer}" for layer in tables]
    write_geopackage(locate(tmp_path / "a.gpkg"), [tables], UTM, {"traced": True, "lines": {"threshold": 0.3}})
    statuses = ["confirmed", "unconfirmed", "unseen", "new"]
    style_by_status(write_vectors(tmp_path / "new.gpkg", lines, layer="roads", status=statuses), "roads")
    printed = subprocess.run(
        ["/usr/bin/python3", Path(__file__).with_name("qgis_colours.py"), *sources, tmp_path / "new.gpkg"],
        env={"QT_QPA_PLATFORM": "offscreen", "HOME": str(tmp_path), "PATH": os.defpath},
        stdout=subprocess.PIPE,
        check=True,
    )
    assert json.loads(printed.stdout) == [
        [[PINK], [AMBER], [CYAN], [CYAN]],
        [["#ffffff"], ["#30363d", "#000000"]],
        [["#000000"]],
        [[PINK], [CYAN]],
        [[CYAN], [PINK], [GREY], [AMBER]],
    ]
