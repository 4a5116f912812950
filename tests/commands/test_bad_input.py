"""Bad input gets one clear message and exit code 2, and loses nothing."""

import json
import resource
import shutil
import struct
import subprocess
import zipfile
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine

from tests.support.drawing import METRE_GRID, paint, write_raster, write_vectors
from tests.support.results import COMMAND, contents, differences, refusal, succeed


def visible(folder):
    return [path.name for path in folder.glob("[!.]*")]


def test_a_missing_file(model, tmp_path):
    assert "nothing.tif does not exist" in refusal("run", tmp_path / "nothing.tif", "-m", model, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("content", [b"", b"id,name\n1,Main Street\n", b"<GDAL_WMS></GDAL_WMS>"])
@pytest.mark.parametrize("name", ["bad.tif", "bad.vrt", "bad.zarr"])
def test_a_file_that_is_no_raster(model, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert name in refusal("run", tmp_path / name, "-m", model, "-o", tmp_path / "out")


@pytest.mark.parametrize("name", ["cut.tif", "cut.png", "cut.jpg", "cut.jp2"])
@pytest.mark.parametrize("kept", [0.001, 0.6])
def test_a_truncated_file_then_its_whole_copy(countryside, model, tmp_path, name, kept):
    image = write_raster(tmp_path / name, countryside.pixels)
    content = image.read_bytes()
    image.write_bytes(content[: int(len(content) * kept)])
    assert name in refusal("run", image, "-m", model, "-o", tmp_path / "out")
    assert not visible(tmp_path / "out")
    image.write_bytes(content)
    succeed("run", image, "-m", model, "-o", tmp_path / "out")


@pytest.mark.parametrize("damage", ["cut", "flipped", "text", "newer", "wild feature", "pickle"])
def test_a_damaged_model(ortho, model, tmp_path, damage):
    content, broken = model.read_bytes(), tmp_path / "broken.boundreg"
    with zipfile.ZipFile(model) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    if damage in ("cut", "flipped", "text"):
        middle = len(content) // 2
        broken.write_bytes(
            {"cut": content[:middle], "flipped": content[:middle] + bytes(90) + content[middle + 90 :], "text": b"hi"}[
                damage
            ]
        )
    else:
        if damage == "newer":
            members["model.json"] = json.dumps(json.loads(members["model.json"]) | {"format": 99})
        else:
            np.save(tmp_path / "a.npy", np.full((50, 16), 10**6, np.int32 if damage == "wild feature" else object))
            members["stage0/features.npy"] = (tmp_path / "a.npy").read_bytes()
        with zipfile.ZipFile(broken, "w") as archive:
            for name, member in members.items():
                archive.writestr(name, member)
    assert "broken.boundreg is damaged" in refusal("run", ortho, "-m", broken, "-o", tmp_path / "out")


def test_an_unknown_model_lists_the_bundled_ones(ortho, tmp_path):
    assert "roads" in refusal("run", ortho, "-m", "rivers", "-o", tmp_path)


def test_labels_of_the_wrong_size(ortho, tmp_path):
    mask = write_raster(tmp_path / "mask.tif", np.zeros((500, 640), np.uint8))
    message = refusal("train", ortho, mask, "-o", tmp_path / "m.boundreg")
    assert "640 x 500" in message
    assert "640 x 520" in message


@pytest.mark.parametrize("out", ["file", "file/below", "/proc/nowhere"])
def test_an_unwritable_output(ortho, model, tmp_path, out):
    (tmp_path / "file").write_text("precious")
    assert str(tmp_path / out) in refusal("run", ortho, "-m", model, "-o", tmp_path / out)
    assert (tmp_path / "file").read_text() == "precious"


def test_results_are_replaced_only_with_overwrite_and_only_by_whole_ones(ortho, model, tmp_path):
    out = tmp_path / "out"
    succeed("run", ortho, "-m", model, "-o", out)
    (out / "notes.txt").write_text("mine")
    before, grass = contents(out), write_raster(tmp_path / "grass.tif", paint([], (300, 300)))
    assert "--overwrite" in refusal("run", grass, "-m", model, "-o", out)
    (tmp_path / "cut.tif").write_bytes(grass.read_bytes()[:50_000])
    refusal("run", tmp_path / "cut.tif", "-m", model, "-o", out, "--overwrite")
    assert "is an input" in refusal("run", out / "score.tif", "-m", model, "-o", out, "--overwrite")
    assert not differences(before, contents(out))
    succeed("run", grass, "-m", model, "-o", out, "--overwrite")
    assert contents(out)["lines"] == []
    assert (out / "notes.txt").read_text() == "mine"


def test_a_model_file_is_not_replaced_without_overwrite(ortho, model, tmp_path):
    mask = write_raster(tmp_path / "mask.tif", np.zeros((520, 640), np.uint8))
    assert "--overwrite" in refusal("train", ortho, mask, "-o", model)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--tile-size", 0], "--tile-size"),
        (["--workers", 0], "--workers"),
        (["--outputs", "score,roads"], "--outputs"),
        (["--bidx", "1,2,7"], "--bidx"),
        (["--res", -1], "--res"),
        (["--crs", "EPSG:1"], "--crs"),
        (["--out-res", 0], "--out-res"),
        (["--bounds", 0, 0, 9, 9], "500000 4649480 500640 4650000"),
        (["--bounds", 9, 0, 0, 9], "--bounds"),
        (["--threshold", 2], "threshold"),
        (["--memory", "lots"], "--memory"),
        (["--aoi", "nowhere.gpkg"], "nowhere.gpkg"),
    ],
)
def test_bad_options_are_named(ortho, model, tmp_path, options, named):
    assert named in refusal("run", ortho, "-m", model, "-o", tmp_path, *options)


def test_imagery_that_the_model_cannot_make_sense_of(model, tmp_path):
    coarse = write_raster(tmp_path / "coarse.tif", paint([], (50, 50)), METRE_GRID @ Affine.scale(300))
    assert "--set resolution" in refusal("run", coarse, "-m", model, "-o", tmp_path / "out")
    nine = write_raster(tmp_path / "nine.tif", np.ones((9, 50, 50), np.uint8))
    assert "--bidx 1,2,3" in refusal("run", nine, "-m", model, "-o", tmp_path / "out")


def sparse(path, side, bands=3):
    profile = {"tiled": True, "blockxsize": 4096, "blockysize": 4096, "sparse_ok": True, "crs": "EPSG:32618"}
    rasterio.open(path, "w", "GTiff", side, side, bands, transform=METRE_GRID, dtype="uint8", **profile).close()
    return path


def test_a_plan_that_cannot_fit_is_refused_with_one_that_can(model, tmp_path):
    command = "run", sparse(tmp_path / "big.tif", 8192), "-m", model, "-o", tmp_path / "out", "--workers", 1
    assert "--tile-size" in refusal(*command, "--tile-size", 4096, "--memory", "256MiB")
    assert not (tmp_path / "out").exists()


def test_too_little_disk_is_refused_at_the_start(model, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**7))
    assert "GB of disk" in refusal("run", sparse(tmp_path / "big.tif", 8192), "-m", model, "-o", tmp_path / "out")


@pytest.mark.parametrize("name", ["wide.vrt", "bands.vrt", "huge.png", "huge.tif"])
def test_a_file_that_claims_to_be_enormous_is_refused_under_a_memory_cap(model, tmp_path, name):
    path, band = tmp_path / name, '<VRTRasterBand dataType="Byte"/>'
    if name == "huge.png":
        content = write_raster(path, paint([], (8, 8)), None, None).read_bytes()
        header = b"IHDR" + struct.pack(">II", 999_999, 999_999) + content[24:29]
        path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    elif name == "huge.tif":
        sparse(path, 3_000_000)
    else:
        side, count = (2 * 10**9, 3) if name == "wide.vrt" else (100, 5000)
        path.write_text(f'<VRTDataset rasterXSize="{side}" rasterYSize="{side}">{band * count}</VRTDataset>')
    ended = subprocess.run(
        [COMMAND, "run", path, "-m", model, "-o", tmp_path / "out"],
        capture_output=True,
        text=True,
        timeout=60,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31)),
    )
    assert ended.returncode == 2
    assert "limit" in ended.stderr or "GB of disk" in ended.stderr


@pytest.mark.parametrize("source", ["/vsicurl/http://127.0.0.1:9/a.tif", "notes.txt", "gone.tif", "loop.vrt"])
def test_a_vrt_may_point_only_to_imagery_on_its_own_storage(model, tmp_path, source):
    (tmp_path / "notes.txt").write_text("1 1 1\n2 1 1\n1 2 1\n2 2 1\n")
    link = f'<SimpleSource><SourceFilename relativeToVRT="1">{source}</SourceFilename></SimpleSource>'
    (tmp_path / "loop.vrt").write_text(
        f'<VRTDataset rasterXSize="9" rasterYSize="9"><VRTRasterBand>{link}</VRTRasterBand></VRTDataset>'
    )
    assert source in refusal("run", tmp_path / "loop.vrt", "-m", model, "-o", tmp_path / "out")


def test_secrets_in_urls_are_not_repeated(model, tmp_path):
    assert "hunter2" not in refusal("run", "s3://key:hunter2@bucket/a.tif", "-m", model, "-o", tmp_path)
    assert "hunter2" not in refusal("run", "ftp://host/a.tif?signature=hunter2", "-m", model, "-o", tmp_path)


def test_a_users_files_with_the_names_of_other_results_are_left_alone(ortho, model, tmp_path):
    mask = write_raster(tmp_path / "mask.tif", np.ones((9, 9), np.uint8))
    aoi = write_vectors(tmp_path / "regions.gpkg", [shapely.box(0, 0, 300, 300)])
    before = mask.read_bytes(), aoi.read_bytes()
    for again in ([], ["--overwrite"]):
        succeed("run", ortho, "-m", model, "-o", tmp_path, "--aoi", aoi, *again)
    assert (mask.read_bytes(), aoi.read_bytes()) == before
    assert "single image" in refusal("run", ortho, mask, "-m", model, "-o", tmp_path, "--overwrite")


def test_after_one_bad_file_in_a_folder_only_what_is_left_is_done(model, tmp_path):
    last = [write_raster(tmp_path / f"in/{name}.tif", paint([], (300, 300))) for name in "abc"][-1]
    content, command = last.read_bytes(), ("run", tmp_path / "in", "-m", model, "-o", tmp_path / "out", "--workers", 1)
    last.write_bytes(content[:50_000])
    assert "c.tif" in refusal(*command, "--tile-size", 200)  # in tiles, the images go one by one
    written = (tmp_path / "out/a/score.tif").stat().st_mtime_ns
    last.write_bytes(content)
    succeed(*command)
    assert sorted(visible(tmp_path / "out")) == ["a", "b", "c", "report.html"]
    assert (tmp_path / "out/a/score.tif").stat().st_mtime_ns == written
