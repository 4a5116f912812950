"""The bundled road model on real imagery, as it comes and as other users would have it. `-s` shows the figures."""

import numpy as np
import pytest
import rasterio
import rasterio.features
import rasterio.warp
from affine import Affine
from skimage.morphology import skeletonize

from boundreg_dask.evaluation.matching import match, rates
from boundreg_dask.geometry.windows import Window
from tests.support.drawing import write_raster
from tests.support.results import agreement, printed, read_lines, succeed

pytestmark = pytest.mark.real_data
CRS, GRID = "EPSG:26986", Affine(1, 0, 220_000, 0, -1, 890_000)
TURNED = GRID @ Affine.translation(750, 750) @ Affine.rotation(30) @ Affine.translation(-1030, -1030)


def warp(pixels, source, crs, resolution=None, transform=None, shape=None, resampling="cubic"):
    """Returns the pixels, the transform, the CRS and the mask."""
    if transform is None:
        bounds = rasterio.transform.array_bounds(*pixels.shape[1:], source[0])
        transform, *size = rasterio.warp.calculate_default_transform(
            source[1], crs, *pixels.shape[:0:-1], *bounds, resolution=resolution
        )
        shape = size[::-1]
    warped, method = np.zeros((len(pixels), *shape), np.uint8), rasterio.enums.Resampling[resampling]
    rasterio.warp.reproject(
        pixels,
        warped,
        source[0],
        src_crs=source[1],
        dst_transform=transform,
        dst_crs=crs,
        resampling=method,
        num_threads=2,
    )
    inside = np.zeros(shape, np.uint8)
    rasterio.warp.reproject(
        np.ones(pixels.shape[1:], np.uint8), inside, source[0], src_crs=source[1], dst_transform=transform, dst_crs=crs
    )
    return warped, transform, crs, inside > 0


FORMS = {
    "original": lambda pixels: (pixels,),
    "0.3 m": lambda pixels: warp(pixels, (GRID, CRS), CRS, 0.3, resampling="bilinear")[:3],
    "EPSG:4326": lambda pixels: warp(pixels, (GRID, CRS), "EPSG:4326", resampling="bilinear"),
    "feet": lambda pixels: warp(pixels, (GRID, CRS), "EPSG:2249", 3, resampling="bilinear"),
    "turned by 30 degrees": lambda pixels: warp(
        pixels, (GRID, CRS), CRS, transform=TURNED, shape=(2060, 2060), resampling="bilinear"
    ),
    "12-bit": lambda pixels: (pixels * np.uint16(16),),
    "dark, with a cast": lambda pixels: ((pixels * np.reshape([0.46, 0.4, 0.34], (3, 1, 1))).astype(np.uint8),),
    "hazy": lambda pixels: ((pixels * 0.5 + np.array([100, 105, 120])[:, None, None]).astype(np.uint8),),
}


SOME = slice(None, None, 3)  # five of the fourteen tiles


def counts_of(form, data, folder, chosen=slice(None)):
    """A row for each tile."""
    tiles = data / "massachusetts/test"
    for path in sorted((tiles / "images").iterdir())[chosen]:
        with rasterio.open(str(path)) as file:
            pixels, *place = FORMS[form](file.read())
        write_raster(folder / f"in/{path.stem}.tif", pixels, *(place or (GRID, CRS)), compress="none")
    succeed("run", folder / "in", "-o", folder / "out", "--outputs", "lines")
    counts = []
    for path in sorted((tiles / "labels").iterdir())[chosen]:
        with rasterio.open(str(path)) as file:
            truth = skeletonize(file.read(1) > 0)
        lines = rasterio.features.rasterize(
            read_lines(folder / "out" / path.stem).to_crs(CRS).geometry, truth.shape, transform=GRID
        )
        counts.append(
            match(np.argwhere(truth), np.argwhere(skeletonize(lines)), Window.of_shape(truth.shape), 3).counts
        )
        (folder / f"in/{path.stem}.tif").unlink()
    return np.array(counts)


def f_of(counts):
    return float(rates(counts.sum(axis=0))[2])


@pytest.fixture(scope="module")
def original(data, tmp_path_factory):
    return counts_of("original", data, tmp_path_factory.mktemp("original"))


def test_the_bundled_model_finds_the_roads(original):
    print(f"original: F {f_of(original):.4f}")
    assert f_of(original) >= 0.8


@pytest.mark.parametrize("form", list(FORMS)[1:])
def test_other_forms_of_the_imagery_score_alike(original, data, tmp_path, form):
    found, expected = f_of(counts_of(form, data, tmp_path, SOME)), f_of(original[SOME])
    print(f"{form}: F {found:.4f}, where the original has {expected:.4f}")
    assert found >= expected - 0.02


@pytest.mark.parametrize("grid", ["its own CRS", "UTM"])
def test_fine_imagery_and_its_average_give_the_same_lines(data, tmp_path, grid):
    image, labels = data / "spacenet_vegas/images/vegas_img0.tif", data / "spacenet_vegas/labels/vegas_img0.geojson"
    with rasterio.open(str(image)) as file:
        source = file.read([1, 2, 3]), (file.transform, file.crs)
        own = {"crs": file.crs, "transform": file.transform @ Affine.scale(1300 / 316, 1300 / 389), "shape": (389, 316)}
    averaged = write_raster(
        tmp_path / "averaged.tif",
        *warp(*source, resampling="average", **({"crs": "EPSG:32611", "resolution": 1} if grid == "UTM" else own)),
    )
    lines = []
    for name, path in (("fine", image), ("averaged", averaged)):
        succeed("run", path, "-o", tmp_path / name)
        lines.append(read_lines(tmp_path / name).to_crs(32611).geometry)
        print(f"{name}: F {printed('evaluate', tmp_path / name, labels)['centerline']} against the labels")
    print(f"averaged in {grid}: the two agree at F {agreement(*lines):.3f}")
    assert agreement(*lines) >= 0.94
