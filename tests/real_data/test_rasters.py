"""Real files of many kinds: each is placed as GDAL's own tools place it, or is refused with a remedy."""

import json
import subprocess

import numpy as np
import pytest
import rasterio
import shapely

from boundreg_dask.imagery.images import open_imagery
from tests.support.results import invoke, read_lines, read_raster

pytestmark = pytest.mark.real_data
MUST_RUN = {
    "389225main_sw_1965_1024.jpg",
    "RGBA.uint16.tif",
    "autzen.jpg",
    "cog_rgb.tif",
    "cog_rgb_mask.tif",
    "cogeo.tif",
    "derived_autzen_feet.tif",
    "derived_naip_nir_as_alpha.tif",
    "derived_worldfile.png",
    "image_webp.tif",
    "m_3607824_se_17_1_20160620_subset.tif",
    "vegas_img0.tif",
    "vegas_solaris.tif",
}


def gdalinfo(path):
    described = json.loads(subprocess.check_output(["gdalinfo", "-json", "--config", "GDAL_PAM_ENABLED", "YES", path]))
    return described["size"], described["cornerCoordinates"], (described.get("wgs84Extent") or {}).get("coordinates")


def test_every_file_is_placed_or_refused(data, tmp_path):
    files = [*(data / "rasters").iterdir(), *(data / "spacenet_vegas/images").iterdir()]
    ran = set()
    for path in sorted(path for path in files if path.suffix in (".tif", ".jpg", ".png", ".vrt")):
        out = tmp_path / path.name.replace(".", "_")
        result = invoke("run", path, "-o", out, "-q")
        print(path.name, result.stderr)
        if result.exit_code:
            assert result.exit_code == 2
            assert path.name in result.stderr
            assert "--" in result.stderr or "gdal" in result.stderr
            continue
        ran.add(path.name)
        assert gdalinfo(out / "score.tif") == gdalinfo(out / "ridges.tif") == gdalinfo(path)
        with rasterio.open(str(path)) as image:
            valid = image.dataset_mask() > 0 if "nir_as_alpha" not in path.name else np.ones(image.shape, bool)
            ridges, lines = read_raster(out / "ridges.tif"), read_lines(out)
            assert np.array_equal(~np.ma.getmaskarray(ridges), valid)
            assert lines.crs == image.crs
            if len(lines):
                x, y = ~image.transform @ tuple(shapely.get_coordinates(lines.geometry).T)
                under = read_raster(out / "score.tif")[
                    y.astype(int).clip(0, image.height - 1), x.astype(int).clip(0, image.width - 1)
                ]
                assert np.ma.median(under) > 60
    assert ran >= MUST_RUN


def test_saturated_sand_roofs_and_water_are_no_fill(data):
    files = [*(data / "places/train/dubai/images").iterdir(), *(data / "massachusetts/test/images").iterdir()]
    assert len(files) > 50
    for source in map(open_imagery, files):
        assert source.read_valid(source.grid.window).all(), source.name
