"""Folders and files named as people name them, with marks that mean something in a URL or a pattern."""

import shutil

import geopandas
import pytest

from tests.support.drawing import write_vectors
from tests.support.results import contents, differences, printed, read_lines, succeed


@pytest.mark.parametrize("name", ["!maps", "a;b", "why?", "#1 [old] 50%20 & Zoë's {x}*"])
def test_every_command_works_under_an_odd_name(countryside, ortho, model, clean, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    folder, plain = tmp_path / name, tmp_path / "plain"
    labels = write_vectors(plain / "labels/roads.shp", countryside.roads)
    folder.mkdir()
    for file in (ortho, model, *labels.parent.iterdir()):
        shutil.copy(file, folder / (name + file.suffix))
    command = "run", folder / f"{name}.tif", "-m", folder / f"{name}.boundreg", "-o", folder / "out"
    succeed(*command)
    succeed("ingest", folder / f"{name}.tif", "-o", folder / f"{name}.zarr")
    succeed("run", folder / f"{name}.zarr", *command[2:], "--overwrite")
    assert not differences(contents(clean), contents(shutil.copytree(folder / "out", plain / "out")))
    assert printed("evaluate", folder / "out", folder / f"{name}.shp") == printed("evaluate", clean, labels)
    assert "lines.gpkg" in printed("info", folder / "out")["files"]

    for suffix in (".gpkg", ".shp", ".geojson", ".parquet"):
        succeed("trace", folder / "out", "-o", folder / f"traced/{name}{suffix}")
    for file in (folder / "traced").iterdir():
        shutil.copy(file, plain / f"traced{file.suffix}")
    for suffix in (".gpkg", ".shp", ".geojson"):
        assert len(geopandas.read_file(plain / f"traced{suffix}", layer=0)) == len(read_lines(clean))
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted([name, "plain"])
