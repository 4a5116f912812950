"""After any interruption, the same command does what is left and ends as a clean run would."""

import errno
import os
import resource
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
import rasterio

from boundreg_dask import load
from boundreg_dask.pipeline import scoring
from boundreg_dask.results import output_folder
from boundreg_dask.storage.locks import locked
from boundreg_dask.storage.paths import locate
from tests.support.drawing import METRE_GRID, UTM, paint, write_raster
from tests.support.results import COMMAND, contents, differences, invoke, refusal, succeed


@pytest.fixture(scope="module")
def image(countryside, tmp_path_factory):
    mask = paint([], (512, 512))[0] > 0
    mask[:128, :256] = False  # two tiles with nothing in them
    return write_raster(tmp_path_factory.mktemp("resume") / "in.tif", countryside.pixels[:, :512, :512], mask=mask)


@pytest.fixture(scope="module")
def clean(image, model):
    succeed("run", image, "-m", model, "-o", image.parent / "clean")
    return contents(image.parent / "clean")


@pytest.fixture
def command(image, model, tmp_path):
    return "run", image, "-m", model, "-o", tmp_path / "out", "--tile-size", 128, "--workers", 1


@pytest.fixture
def tiles(monkeypatch):
    """Counts the tiles that are scored, and fails as told once `limit` are."""
    real = scoring.score_tile

    def counted(*arguments):
        if counted.count == counted.limit:
            raise counted.error
        counted.count += 1
        return real(*arguments)

    counted.count, counted.limit, counted.error = 0, None, OSError(errno.ENOSPC, "No space left on device")
    monkeypatch.setattr(scoring, "score_tile", counted)
    return counted


def interrupt(command, tiles, after):
    tiles.count, tiles.limit = 0, after
    assert invoke(*command).exit_code in (2, 130)
    tiles.count, tiles.limit = 0, None


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_rerun_scores_only_the_tiles_that_are_left(command, tiles, clean, tmp_path, error):
    tiles.error = error
    interrupt(command, tiles, 5)
    assert [path.name for path in (tmp_path / "out").iterdir()] == [".unfinished"]
    succeed(*command)
    assert tiles.count == 11
    assert not differences(clean, contents(tmp_path / "out"))
    assert not (tmp_path / "out/.unfinished").exists()


def test_a_rerun_refuses_another_model_image_or_settings(command, tiles, ortho, clean, tmp_path):
    interrupt(command, tiles, 5)
    assert "model" in refusal(*command, "-m", "roads")
    assert "image" in refusal("run", ortho, *command[2:])
    assert "settings" in refusal(*command, "--threshold", 0.6)
    assert "unfinished" in refusal("info", tmp_path / "out")
    succeed(*command[:6])  # the tile size and the workers may change
    assert tiles.count == 11
    assert not differences(clean, contents(tmp_path / "out"))


@pytest.mark.parametrize("damage", ["flip", "cut", "delete", "mark"])
def test_a_damaged_chunk_is_noticed_and_redone(command, tiles, clean, tmp_path, damage):
    interrupt(command, tiles, 15)
    chunk = max(
        (path for path in tmp_path.glob("out/.unfinished/**/score/c/**/*") if path.is_file()), key=os.path.getsize
    )
    content = chunk.read_bytes()
    if damage == "delete":
        chunk.unlink()
    elif damage == "mark":
        next(tmp_path.glob("out/.unfinished/**/tiles/*.npz")).write_bytes(b"PK")
    else:
        chunk.write_bytes(content[:200] + (bytes([content[200] ^ 1]) + content[201:]) * (damage == "flip"))
    succeed(*command)
    assert tiles.count == 2
    assert not differences(clean, contents(tmp_path / "out"))


@pytest.mark.parametrize("moves", range(5))
def test_publishing_can_be_cut_short_anywhere(command, tiles, clean, tmp_path, monkeypatch, moves):
    real, left = output_folder.move, iter(range(moves))

    def failing(*paths):
        if next(left, None) is None:
            raise OSError(errno.EIO, "Input/output error")
        real(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(output_folder, "move", failing)
        refusal(*command[:6])
    succeed(*command[:6])
    assert not differences(clean, contents(tmp_path / "out"))


def test_a_failed_write_fails_the_run_and_leaves_no_result(command, clean, tmp_path):
    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    ended = subprocess.run([COMMAND, *map(str, command)], preexec_fn=small_disk, capture_output=True, text=True)
    assert ended.returncode == 2
    assert "Traceback" not in ended.stderr
    assert [path.name for path in (tmp_path / "out").iterdir()] == [".unfinished"]
    succeed(*command)
    assert not differences(clean, contents(tmp_path / "out"))


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("sign", ["*/tiles/0_0.npz", "*/results/lines.gpkg"])
def test_a_killed_command_is_finished_by_the_next(command, clean, tmp_path, sent, sign):
    script = Path(__file__).parents[1] / "support/interrupting.py"
    arguments = script, int(sent), f"out/.unfinished/{sign}", COMMAND, *command
    ended = subprocess.run([sys.executable, "-P", *map(str, arguments)], cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode in (-sent, 128 + sent), ended.stderr
    succeed(*command)
    assert not differences(clean, contents(tmp_path / "out"))


def test_a_second_run_cannot_enter_the_folder(command, tmp_path):
    with locked(locate(tmp_path / "out/.unfinished"), "out"):
        assert "Another job" in refusal(*command, "--overwrite")


def test_peak_memory_follows_the_tile_and_not_the_scene(countryside, model, tmp_path):
    peaks, detector = [], load(model).set_params(workers=1, progress=False)  # loading reserves 256 MiB, unused
    for side in (2048, 2048, 8192):  # the first run pays for imports
        path = tmp_path / f"{len(peaks)}.tif"
        with rasterio.open(
            path, "w", "GTiff", side, side, 3, UTM, METRE_GRID, "uint8", 0, tiled=True, sparse_ok=True
        ) as file:
            file.write(countryside.pixels, window=((700, 1220), (700, 1340)))
        tracemalloc.start()
        detector.run(path, path.with_suffix(""), tile_size=1024)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.4 * peaks[1]  # with 16 times the pixels; only the larger has halos all round, and shares them
