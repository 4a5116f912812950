"""A model sees ground pixels of its own size everywhere in a mosaic of many degrees."""

import numpy as np
import pyproj
import pytest
import xarray
from affine import Affine

from boundreg_dask import open_image
from boundreg_dask.model import scale_zones
from tests.support.drawing import on_map, write_raster
from tests.support.results import agreement, contents, differences, read_lines, succeed

MERCATOR = pyproj.Transformer.from_crs(4326, 3857, always_xy=True)


def placed(crs, north):
    """Pixels of the size that is 1 m on the ground at 70° N."""
    shrunk = np.cos(np.radians(70))
    if crs == 4326:
        return Affine(1 / 111_650 / shrunk, 0, 20, 0, -1 / 111_560, north)
    return Affine.translation(*MERCATOR.transform(20, north)) @ Affine.scale(1 / shrunk / 1.003, -1 / shrunk / 1.003)


@pytest.mark.parametrize("crs", [3857, 4326])
def test_a_tile_at_the_end_of_a_mosaic_scores_as_it_does_alone(countryside, detector, model, tmp_path, crs):
    transform = placed(crs, 70)
    alone = write_raster(tmp_path / "in/north.tif", countryside.pixels, transform, f"EPSG:{crs}")
    write_raster(tmp_path / "in/south.tif", countryside.pixels[:, :8, :8], placed(crs, 50), f"EPSG:{crs}")
    truth = detector.predict(alone)["score"][0].compute()
    scores = detector.predict(open_image(tmp_path / "in", mosaic=True))["score"][0].isel(y=slice(0, 400)).compute()
    found = scores.interp(x=truth.x, y=truth.y)[4:-4, 4:-4]
    assert float(xarray.corr(found, truth[4:-4, 4:-4])) > 0.988  # at the scale of the centre, under 0.98

    west, north = transform @ (0, 0)
    east, south = transform @ (640, 520)
    succeed(
        "run", tmp_path / "in", "--mosaic", "-m", model, "-o", tmp_path / "out", "--bounds", west, south, east, north
    )
    roads = read_lines(tmp_path / "out").geometry.to_numpy()
    assert agreement(on_map(np.array(roads), ~transform), countryside.roads) > 0.95


def test_zones_do_not_depend_on_the_tiles(countryside, model, tmp_path, monkeypatch):
    monkeypatch.setattr(scale_zones, "_CELL", 64)
    sizes = np.array([[1, 1], [0.7, 0.8], [1.3, 1]])
    monkeypatch.setattr(
        scale_zones, "_factors", lambda _model, _image, at: sizes[(at.sum(axis=1) // 128 % 3).astype(int)]
    )
    for name, left in (("a", 0), ("b", 200)):
        pixels = countryside.pixels[:, :300, left : left + 200]
        write_raster(tmp_path / f"in/{name}.tif", pixels, Affine(1, 0, 500_000 + left, 0, -1, 4_650_000))
    for size in (400, 150):
        succeed("run", tmp_path / "in", "--mosaic", "-m", model, "-o", tmp_path / str(size), "--tile-size", size)
    assert not differences(contents(tmp_path / "400"), contents(tmp_path / "150"))
