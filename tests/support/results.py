"""Running the command, and reading what it wrote with none of the product's code."""

import json
import sys
from pathlib import Path

import geopandas
import numpy as np
import rasterio
import shapely
import xarray
from click.testing import CliRunner

from boundreg_dask.cli.main import main

COMMAND = str(Path(sys.executable).with_name("boundreg-dask"))


def invoke(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def succeed(*arguments):
    result = invoke(*arguments)
    assert result.exit_code == 0, result.stderr
    return result


def printed(*arguments):
    return json.loads(succeed(*arguments).stdout)


def refusal(*arguments):
    """The message of a command that must refuse."""
    result = invoke(*arguments)
    assert result.exit_code == 2, result.stderr
    assert result.stderr.count("Error:") == 1
    return result.stderr.rpartition("Error:")[2]


def read_lines(out, layer="lines"):
    return read_layer(Path(out) / "lines.gpkg", layer)


def read_layer(geopackage, layer):
    """From its parts, if the GeoPackage is not there."""
    parts = geopackage.with_name(f"{layer}.parquet")
    return geopandas.read_file(geopackage, layer=layer) if geopackage.exists() else geopandas.read_parquet(parts)


def read_raster(path):
    with rasterio.open(path) as file:
        return file.read(1, masked=True)


def contents(out, suffix=".tif"):
    """All that a run's results say, in a form that compares with ==."""
    out, found = Path(out), {}
    for name in ("score", "ridges", *(name for name in ("radius", "mask") if (out / (name + suffix)).exists())):
        raster = read_raster(out / (name + suffix))
        found[name] = raster.shape, raster.data.tobytes(), np.ma.getmaskarray(raster).tobytes()
    for layer in ("lines", "nodes"):
        found[layer] = read_lines(out, layer).to_wkb().to_dict("records")
    if any(out.glob("regions.*")):
        found["regions"] = read_layer(out / "regions.gpkg", "regions").to_wkb().to_dict("records")
    found["scores"] = (
        xarray.open_zarr(out / "scores.zarr", mask_and_scale=False, chunks=None)["score"].to_numpy().tobytes()
    )
    return found


def differences(one, other):
    return [name for name in one if one[name] != other[name]]


def agreement(found, truth, tolerance=3.0):
    """F between two sets of lines, by length."""
    found, truth = shapely.union_all(list(found)), shapely.union_all(list(truth))
    if found.is_empty or truth.is_empty:
        return 0.0
    precision = (found & truth.buffer(tolerance)).length / found.length
    recall = (truth & found.buffer(tolerance)).length / truth.length
    return 2 * precision * recall / max(precision + recall, 1e-9)
