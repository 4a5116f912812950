"""One scene, saved as users really save imagery."""

import numpy as np
import pyproj
import pytest
import rasterio
import rasterio.shutil
import rasterio.warp
import shapely
from affine import Affine
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.vrt import WarpedVRT

from boundreg_dask import open_image
from boundreg_dask.imagery.files import raster_file
from tests.support.drawing import EAST, METRE_GRID, NORTH, UTM, on_map, paint, write_raster
from tests.support.results import agreement, contents, differences, printed, read_lines, read_raster, refusal, succeed


@pytest.fixture
def run(model, tmp_path):
    def run(image, *options):
        run.said = succeed("run", image, "-m", model, "-o", tmp_path / "out", "--overwrite", *options).stderr
        return tmp_path / "out"

    return run


def assert_same_roads(out, clean, least=0.95):
    lines, expected = read_lines(out), read_lines(clean)
    assert agreement(lines.to_crs(UTM).geometry, expected.geometry, 1.5) > least
    assert lines["length"].sum() == pytest.approx(expected["length"].sum(), rel=0.05)


@pytest.mark.parametrize(
    ("name", "driver", "options"),
    [
        ("striped.TIF", "GTiff", {}),
        ("cog.tif", "COG", {}),
        ("planar.tiff", "GTiff", {"interleave": "band"}),
        ("a.vrt", "VRT", {}),
        ("a.png", "PNG", {"worldfile": True}),
        ("a.jp2", "JP2OpenJPEG", {"reversible": True, "quality": 100}),
    ],
)
@pytest.mark.parametrize("large", [False, True])
def test_every_lossless_format_gives_the_same_results(
    ortho, clean, run, tmp_path, monkeypatch, name, driver, options, large
):
    if large:
        monkeypatch.setattr("boundreg_dask.imagery.ingest.SMALL", 1000)
    rasterio.shutil.copy(ortho, tmp_path / name, driver, **options)
    assert not differences(contents(clean), contents(run(tmp_path / name)))
    assert ("copying to zarr" in run.said) == (large and name in ("striped.TIF", "planar.tiff", "a.png"))


def test_an_ingested_store_gives_the_same_results_and_keeps_the_mask(countryside, run, tmp_path):
    rotated = METRE_GRID @ Affine.rotation(20)
    image = write_raster(tmp_path / "in.tif", countryside.pixels, rotated, mask=np.tri(520, 640, 200, dtype=bool))
    succeed("ingest", image, "-o", tmp_path / "in.zarr")
    assert "--overwrite" in refusal("ingest", image, "-o", tmp_path / "in.zarr")
    assert not differences(contents(run(image)), contents(run(tmp_path / "in.zarr")))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_store_that_xarray_wrote(ortho, clean, run, tmp_path, zarr_format):
    import rioxarray

    rioxarray.open_rasterio(ortho).to_dataset(name="pixels").to_zarr(
        tmp_path / "in.zarr", zarr_format=zarr_format, consolidated=False
    )
    assert not differences(contents(clean), contents(run(tmp_path / "in.zarr")))


def test_a_plain_jpeg_is_taken_at_the_models_pixel_size_and_says_so(countryside, run, tmp_path):
    Image.fromarray(np.moveaxis(countryside.pixels, 0, -1)).save(tmp_path / "a.jpg", quality=92)
    assert agreement(read_lines(run(tmp_path / "a.jpg")).geometry, countryside.roads) > 0.95
    assert "no pixel size" in run.said


def test_a_world_file_in_feet_needs_its_crs_or_pixel_size(countryside, clean, run, tmp_path):
    Image.fromarray(np.moveaxis(countryside.pixels, 0, -1)).save(tmp_path / "a.png")
    (tmp_path / "a.pgw").write_text("\r\n".join(map(str, [3.2808, 0, 0, -3.2808, 700_000, 2_900_000])))
    assert "--crs" in printed("info", tmp_path / "a.png")["refused"]
    for stated in (["--crs", "EPSG:2249"], ["--res", 1]):
        assert read_lines(run(tmp_path / "a.png", *stated))["length"].sum() == pytest.approx(
            read_lines(clean)["length"].sum(), rel=0.002
        )


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig"])
def test_a_world_file_takes_the_crs_of_its_prj(countryside, tmp_path, encoding):
    image, feet = tmp_path / "a.png", pyproj.CRS("EPSG:2249")
    Image.fromarray(np.moveaxis(countryside.pixels, 0, -1)).save(image)
    (tmp_path / "a.pgw").write_text("\n".join(map(str, [3.2808, 0, 0, -3.2808, 700_000, 2_900_000])))
    (tmp_path / "a.prj").write_text(feet.to_wkt("WKT1_ESRI") + "\r\n", encoding)
    assert open_image(image).rio.crs.to_epsg() == 2249
    (tmp_path / "a.prj").write_text("Projection STATEPLANE")
    assert "a.prj" in refusal("info", image)
    assert open_image(image, crs=feet).rio.crs.to_epsg() == 2249
    (tmp_path / "a.shp").touch()
    assert open_image(image).rio.crs is None


def test_false_colour_imagery_and_its_copies_are_read_as_infrared_red_and_green(countryside, clean, run, tmp_path):
    image = write_raster(tmp_path / "cir.tif", countryside.pixels[::-1], photometric="MINISBLACK")
    with rasterio.open(image, "r+") as file:
        file.descriptions = "Green", "Red", "NIR"
    succeed("ingest", image, "-o", tmp_path / "cir.zarr")
    for source in (image, tmp_path / "cir.zarr"):
        assert not differences(contents(clean), contents(run(source)))
        assert "no blue" in run.said


def test_a_failed_ingest_leaves_nothing(countryside, tmp_path):
    image = write_raster(tmp_path / "a.tif", countryside.pixels)
    image.write_bytes(image.read_bytes()[:-50_000])
    assert "truncated" in refusal("ingest", image, "-o", tmp_path / "a.zarr")
    assert list(tmp_path.iterdir()) == [image]


def warped(ortho, path, crs, transform=None, shape=None, resolution=None):
    with rasterio.open(ortho) as source:
        if transform is None:
            transform, *size = rasterio.warp.calculate_default_transform(
                source.crs, crs, 640, 520, *source.bounds, resolution=resolution
            )
            shape = size[::-1]
        options = {"crs": crs, "transform": transform, "height": shape[0], "width": shape[1], "add_alpha": True}
        with WarpedVRT(source, resampling=rasterio.enums.Resampling.cubic, **options) as vrt:
            rasterio.shutil.copy(vrt, path, "GTiff", tiled=True)
    return path


@pytest.mark.parametrize(
    "grid",
    [
        {"crs": UTM, "resolution": 0.3},
        {"crs": UTM, "resolution": 1.4},
        {"crs": UTM, "resolution": (0.4, 0.9)},
        {"crs": "EPSG:2261", "resolution": 2},
        {"crs": "EPSG:4326", "resolution": 7e-6},
        {"crs": "EPSG:3857", "resolution": 1},
        {"crs": UTM, "transform": Affine(1, 0, EAST, 0, 1, NORTH - 520), "shape": (520, 640)},
        {
            "crs": UTM,
            "transform": METRE_GRID @ Affine.translation(170, -370) @ Affine.rotation(30),
            "shape": (900, 900),
        },
    ],
    ids=["fine", "coarse", "oblong", "feet", "degrees", "mercator", "south-up", "rotated"],
)
def test_other_grids_give_the_same_roads_in_metres_on_their_own_grid(ortho, clean, run, tmp_path, grid):
    out = run(warped(ortho, tmp_path / "in.tif", **grid))
    assert_same_roads(out, clean, 0.93)
    with rasterio.open(tmp_path / "in.tif") as image, rasterio.open(out / "ridges.tif") as ridges:
        assert (ridges.shape, ridges.transform, ridges.crs) == (image.shape, image.transform, image.crs)
        assert np.array_equal(ridges.read_masks(1) > 0, image.read(4) > 0)
        crest = np.column_stack(ridges.transform @ tuple((np.argwhere(ridges.read(1))[::20, ::-1] + 0.5).T))
    points = shapely.points(*rasterio.warp.transform(grid["crs"], UTM, *crest.T))
    assert np.median(shapely.distance(points, read_lines(clean).union_all())) < 0.6


def test_degrees_far_north_are_metres_on_each_axis(countryside, clean, run, tmp_path):
    image = write_raster(
        tmp_path / "in.tif", countryside.pixels, Affine(1 / 55_800, 0, 10, 0, -1 / 111_412, 60), "EPSG:4326"
    )
    assert read_lines(run(image))["length"].sum() == pytest.approx(read_lines(clean)["length"].sum(), rel=0.002)


def test_control_points_place_an_image(countryside, clean, run, tmp_path):
    points = [GroundControlPoint(row, column, *(METRE_GRID @ (column, row))) for row in (0, 520) for column in (0, 640)]
    assert_same_roads(run(write_raster(tmp_path / "in.tif", countryside.pixels, None, gcps=points)), clean, 0.999)


def test_fine_imagery_is_read_from_its_overviews(ortho, clean, run, tmp_path, monkeypatch):
    rasterio.shutil.copy(
        warped(ortho, tmp_path / "fine.tif", UTM, resolution=0.25), tmp_path / "cog.tif", "COG", resampling="average"
    )
    real, levels = raster_file.RasterFile.read, set()
    monkeypatch.setattr(raster_file.RasterFile, "read", lambda self, *rest: levels.add(self.level) or real(self, *rest))
    assert_same_roads(run(tmp_path / "cog.tif", "--outputs", "score,ridges,lines"), clean)  # a report has sharp crops
    assert levels == {0}


@pytest.mark.parametrize("marked", ["nodata", "white nodata", "alpha", "mask", "external mask", "nan", "stated"])
@pytest.mark.parametrize("roads", [False, True])
def test_masked_pixels_and_their_rim_give_no_lines(countryside, run, tmp_path, marked, roads):
    rows, columns = np.mgrid[:520, :640]
    valid = (rows > 150 - columns // 5) & (columns < 560 - rows // 7) & (np.abs(rows - 400 - columns // 30) > 4)
    pixels = np.where(
        valid, countryside.pixels.clip(1, 254) if roads else paint([], (520, 640)), 255 * (marked == "white nodata")
    ).astype(np.uint8)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=marked != "external mask"):
        pixels, options = {
            "nodata": (pixels, {"nodata": 0}),
            "white nodata": (pixels, {"nodata": 255}),
            "alpha": (
                np.concatenate([pixels, 255 * valid[None].astype(np.uint8)]),
                {"colours": ["red", "green", "blue", "alpha"]},
            ),
            "nan": (np.where(valid, pixels, np.nan).astype(np.float32), {}),
            "stated": (pixels, {}),
        }.get(marked, (pixels, {"mask": valid}))
        image = write_raster(tmp_path / "in.tif", pixels, **options)
    out = run(image, *["--nodata", 0] * (marked == "stated"))
    for name in ("score.tif", "ridges.tif"):
        raster = read_raster(out / name)
        assert np.array_equal(np.ma.getmaskarray(raster), ~valid)
        assert not raster.data[~valid].any()
    lines = read_lines(out)
    assert lines.empty != roads
    if roads:
        x, y = ~METRE_GRID @ tuple(shapely.get_coordinates(lines.segmentize(1)).T)
        assert valid[y.astype(int).clip(0, 519), x.astype(int).clip(0, 639)].all()
        assert (
            lines.union_all() & shapely.union_all(on_map(countryside.roads)).buffer(4)
        ).length > 0.97 * lines.length.sum()


def test_one_band_at_the_nodata_value_is_no_hole(countryside, run, tmp_path):
    pixels = countryside.pixels.copy()
    pixels[2, 100:200] = 0
    assert read_raster(run(write_raster(tmp_path / "in.tif", pixels, nodata=0)) / "score.tif").count() == 520 * 640


def test_infrared_tagged_as_alpha_is_data_and_true_alpha_is_a_mask(countryside, clean, run, tmp_path):
    infrared = countryside.pixels[1:2] * (np.arange(640) > 50)
    image = write_raster(
        tmp_path / "in.tif", np.concatenate([countryside.pixels, infrared]), colours=["red", "green", "blue", "alpha"]
    )
    assert not differences(contents(clean), contents(run(image)))
    assert "tagged as alpha" in run.said
    assert [printed("info", image)[key] for key in ("bands", "mask")] == [["red", "green", "blue", "nir"], None]
    assert printed("info", image, "--alpha", "mask")["mask"] == "alpha band 4"
    assert read_raster(run(image, "--alpha", "mask") / "score.tif").count() == 520 * 589


def test_other_band_orders_by_their_tags_or_by_bidx(countryside, clean, run, tmp_path):
    tagged = write_raster(
        tmp_path / "bgr.tif", countryside.pixels[::-1], colours=["blue", "green", "red"], photometric="minisblack"
    )
    assert not differences(contents(clean), contents(run(tagged)))
    six = write_raster(tmp_path / "six.tif", countryside.pixels[[1, 2, 2, 1, 0, 0]], photometric="minisblack")
    assert not differences(contents(clean), contents(run(six, "--bidx", "5,4,3")))


def test_palette_and_grey_images(countryside, clean, run, tmp_path):
    picture = Image.fromarray(np.moveaxis(countryside.pixels, 0, -1))
    picture.quantize(255).save(tmp_path / "palette.png")
    assert np.array_equal(
        open_image(tmp_path / "palette.png").transpose("y", "x", "band"), picture.quantize(255).convert("RGB")
    )
    assert agreement(read_lines(run(tmp_path / "palette.png")).geometry, countryside.roads) > 0.93
    picture.convert("L").save(tmp_path / "grey.png")
    assert read_raster(run(tmp_path / "grey.png") / "score.tif").max() > 100


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [
        ("uint16", 16, 0),
        ("uint16", 257, 0),
        ("uint16", 5, 900),
        ("float32", 1 / 255, 0),
        ("float32", 0.001, 0.02),
        ("uint8", 0.35, 0),
        ("uint8", 0.45, 120),
    ],
    ids=["12-bit", "16-bit", "raw counts", "unit floats", "reflectance", "dark", "hazy"],
)
def test_other_value_ranges_give_the_same_roads(
    countryside, clean, scaled_lines, scaling_model, run, tmp_path, dtype, gain, offset
):
    image = write_raster(tmp_path / "in.tif", (countryside.pixels * float(gain) + offset).astype(dtype))
    assert agreement(read_lines(run(image)).geometry, read_lines(clean).geometry, 1.5) > 0.92
    assert "values run from" not in run.said
    assert agreement(read_lines(run(image, "-m", scaling_model)).geometry, scaled_lines, 1.5) > 0.92
    assert f"its {dtype} values run from" in run.said
    assert not differences(contents(tmp_path / "out"), contents(run(image, "-m", scaling_model, "--tile-size", 300)))


@pytest.fixture(scope="module")
def scaled_lines(ortho, scaling_model, tmp_path_factory):
    succeed("run", ortho, "-m", scaling_model, "-o", out := tmp_path_factory.mktemp("scaled"), "--outputs", "lines")
    return read_lines(out).geometry


def test_a_mostly_dark_scene_has_its_shadows_lifted(countryside, scaled_lines, scaling_model, run, tmp_path):
    murky = (255 * (countryside.pixels / 205.0) ** 2.8).clip(0, 255).astype(np.uint8)
    image = write_raster(tmp_path / "in.tif", murky)
    lifted = read_lines(run(image, "-m", scaling_model)).geometry
    assert "shadows are lifted" in run.said
    plain = read_lines(run(image, "-m", scaling_model, "--no-stretch")).geometry
    assert agreement(lifted, scaled_lines) > max(0.9, agreement(plain, scaled_lines))


def test_named_multispectral_bands_are_found_among_the_others(countryside, clean, run, tmp_path):
    image = write_raster(tmp_path / "in.tif", countryside.pixels[[0, 2, 1, 0, 1]], photometric="minisblack")
    with rasterio.open(image, "r+") as file:
        file.descriptions = "Coastal", "Blue", "Green", "Red", "NIR"
    assert not differences(contents(clean), contents(run(image)))
