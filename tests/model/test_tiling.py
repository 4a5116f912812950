"""A tile is a pure function of the image, so no tiling may show in the results."""

import numpy as np
import pytest
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.drawing import METRE_GRID, line, paint, write_raster
from tests.support.results import contents, differences, read_lines, read_raster, succeed


@settings(max_examples=15)
@given(
    height=st.integers(1, 520),
    width=st.integers(1, 640),
    parts=st.floats(1, 4.5),
    workers=st.integers(1, 3),
    pixel=st.sampled_from([1, 1, 0.37, 0.5, 1.6]),
    masked=st.booleans(),
)
def test_every_tile_size_and_worker_count_gives_the_untiled_results(
    countryside, model, tmp_path_factory, height, width, parts, workers, pixel, masked
):
    folder = tmp_path_factory.mktemp("tiling")
    mask = np.add.outer(np.arange(height), 2 * np.arange(width)) % 500 > 130 if masked else None
    image = write_raster(
        folder / "in.tif", countryside.pixels[:, :height, :width], METRE_GRID @ Affine.scale(pixel), mask=mask
    )
    succeed("run", image, "-m", model, "-o", folder / "whole", "--no-tiles", "--workers", 1)
    succeed(
        "run",
        image,
        "-m",
        model,
        "-o",
        folder / "tiled",
        "--tile-size",
        int(max(height, width) / parts) + 1,
        "--workers",
        workers,
    )
    assert not differences(contents(folder / "whole"), contents(folder / "tiled"))
    assert read_raster(folder / "tiled/score.tif").shape == (height, width)


def test_tiles_smaller_than_the_halo_leave_no_seams_on_a_ramp(model, tmp_path):
    ramp = np.linspace(0.7, 1.3, 300)
    image = write_raster(tmp_path / "in.tif", (paint([line((0, 0), (300, 300))], (300, 300)) * ramp).astype(np.uint8))
    succeed("run", image, "-m", model, "-o", tmp_path / "whole", "--no-tiles")
    assert read_lines(tmp_path / "whole")["length"].sum() == pytest.approx(424, abs=12)
    for size in (64, 100):
        succeed("run", image, "-m", model, "-o", tmp_path / str(size), "--tile-size", size)
        assert not differences(contents(tmp_path / "whole"), contents(tmp_path / str(size)))


def test_roads_run_out_through_the_partial_last_tiles(model, tmp_path):
    image = write_raster(tmp_path / "in.tif", paint([line((0, 60), (257, 60)), line((200, 0), (200, 131))], (131, 257)))
    succeed("run", image, "-m", model, "-o", tmp_path / "out", "--tile-size", 128)
    score = read_raster(tmp_path / "out/score.tif")
    assert score.shape == (131, 257)
    assert score.count() == score.size
    assert min(score[60, -1], score[-1, 200]) > 100
    assert read_lines(tmp_path / "out").total_bounds == pytest.approx([500_000, 4_649_869, 500_257, 4_650_000], abs=1.6)


@pytest.mark.parametrize("shape", [(20, 5), (1, 1)])
def test_images_smaller_than_the_halo_work(model, tmp_path, shape):
    succeed(
        "run",
        write_raster(tmp_path / "in.tif", paint([], shape)),
        "-m",
        model,
        "-o",
        tmp_path / "out",
        "--tile-size",
        512,
    )
    assert read_raster(tmp_path / "out/score.tif").shape == shape
    assert read_lines(tmp_path / "out").empty
