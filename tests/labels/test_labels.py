"""One set of roads, labelled as users really label."""

import json

import geopandas
import numpy as np
import pytest
import rasterio
import rioxarray
import shapely
from affine import Affine
from PIL import Image
from scipy import ndimage

from boundreg_dask import InputError
from boundreg_dask.autocontext.stages import Layer
from boundreg_dask.imagery.images import open_sources
from boundreg_dask.labels.label_files import pair_labels
from boundreg_dask.labels.labels import UNLABELLED
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.storage.paths import locate
from boundreg_dask.training.autocontext.problems import SampleTile, StageProblem
from boundreg_dask.training.data.dataset import TrainingSet
from boundreg_dask.vectors.geometries import VectorQuery
from tests.support.drawing import METRE_GRID, line, on_map, paint, surface, write_raster, write_vectors
from tests.support.results import refusal

SHAPE = 300, 320
ROADS = [
    line((0, 20.5), (320, 60.5)),
    line((40.5, 0), (40.5, 300)),
    line((0, 290), (320, 250)),
    line((290.5, 0), (290.5, 300)),
]
COVER = surface(ROADS, SHAPE, half_width=3)


@pytest.fixture
def image(tmp_path):
    return write_raster(tmp_path / "in.tif", paint(ROADS, SHAPE))


@pytest.fixture
def prepared(image, tmp_path_factory):
    """The truth raster that training would learn from."""

    def prepared(labels, aoi=None, task="centerlines", name="truth", images=image, **query):
        data = TrainingSet.of(open_sources(images), labels, task, "default", {}, VectorQuery(**query), aoi)
        example = data.prepare(locate(tmp_path_factory.mktemp("work")), Workers())[0][0].example
        if name == "truth":
            return example.read(name, example.base_region)[0]
        view = SampleTile(example, example.region, Layer(0, 0, 1), 0, ())
        target = StageProblem(data.settings, None, 0).targets(view)[0]
        return np.where(target < 0, 255, target * 254).round()

    return prepared


def assert_on(truth, lines, length=None):
    points = shapely.points(np.argwhere((truth > 0) & (truth != UNLABELLED))[:, ::-1] + 0.5)
    assert np.quantile(shapely.distance(points, shapely.union_all(lines)), 0.97) < 1.3
    assert len(points) == pytest.approx(length or shapely.length(lines).sum(), rel=0.05)


@pytest.mark.parametrize(
    "kind",
    [
        "0/1",
        "0/255",
        "soft",
        "float",
        "jpeg",
        "red",
        "viridis",
        "transparent",
        "palette",
        "1-bit",
        "classes",
        "nodata 0",
        "nodata 255",
        "nan",
    ],
)
def test_masks_of_every_kind_give_the_centerlines(prepared, tmp_path, kind):
    hard, path = (COVER > 0.5).astype(np.uint8), tmp_path / "mask.png"
    pictures = {
        "0/1": hard,
        "0/255": hard * 255,
        "soft": ndimage.gaussian_filter(COVER * 255, 1.5).astype(np.uint8),
        "jpeg": hard * 255,
        "red": np.dstack([hard * 200, 0 * hard, 0 * hard]),
        "viridis": np.uint8([(68, 1, 84), (253, 231, 37)])[hard],
        "transparent": np.dstack([0 * hard] * 3 + [hard * 255]),
        "palette": hard * 255,
        "1-bit": hard > 0,
        "classes": hard * np.uint8(np.where(np.arange(320) < 160, 1, 200)),
    }
    if kind in pictures:
        path, picture = path.with_suffix(".jpg" if kind == "jpeg" else ".png"), Image.fromarray(pictures[kind])
        (picture.convert("RGB").quantize(2) if kind == "palette" else picture).save(path)
    else:
        values = {"float": COVER, "nan": np.where(hard, 1, np.nan)}.get(kind, hard * 255)
        path = write_raster(tmp_path / "mask.tif", values, nodata={"nodata 0": 0, "nodata 255": 255}.get(kind))
    truth = prepared(path)
    assert_on(truth, ROADS)
    assert (truth != UNLABELLED).all()


def test_a_masks_nodata_is_not_learned_as_background(prepared, tmp_path):
    truth = prepared(
        write_raster(
            tmp_path / "mask.tif", np.where(np.arange(320) < 200, COVER > 0.5, 255).astype(np.uint8), nodata=255
        )
    )
    assert np.array_equal(truth == UNLABELLED, np.broadcast_to(np.arange(320) >= 200, SHAPE))


def test_an_inverted_mask_is_refused(prepared, tmp_path):
    with pytest.raises(InputError, match="invert it"):
        prepared(write_raster(tmp_path / "mask.tif", np.uint8(COVER < 0.5)))


def test_a_line_one_fine_pixel_wide_survives(prepared, tmp_path):
    fine = METRE_GRID @ Affine.scale(0.25)
    image = write_raster(tmp_path / "fine.tif", paint(ROADS, (1200, 1280), 0.25), fine)
    assert_on(
        prepared(
            write_raster(tmp_path / "mask.tif", np.uint8(surface(ROADS, (1200, 1280), 0.25, 0.13, 1)), fine),
            images=image,
        ),
        ROADS,
    )


@pytest.mark.parametrize(
    ("name", "crs"),
    [("a.geojson", "OGC:CRS84"), ("a.gpkg", 4326), ("a.shp", 2261), ("a.shp.zip", 3857), ("a.fgb", 32617)],
)
def test_vectors_in_any_format_and_crs_give_the_same_target(prepared, tmp_path, name, crs):
    expected = prepared(write_vectors(tmp_path / "utm.gpkg", ROADS), name="target")
    assert (
        np.mean(np.abs(prepared(write_vectors(tmp_path / name, ROADS, crs), name="target").astype(int) - expected))
        < 0.3
    )


def test_polygons_multi_geometries_heights_and_empty_rows(prepared, tmp_path, caplog):
    shapes = [
        ROADS[0].buffer(4),
        shapely.MultiLineString(ROADS[1:3]),
        shapely.force_3d(ROADS[3], 12),
        None,
        shapely.Point(99, 99),
        shapely.LineString(),
    ]
    assert_on(prepared(write_vectors(tmp_path / "a.gpkg", shapes)), ROADS)
    assert "1 of 6 features have no readable geometry" in caplog.text


def test_files_with_no_crs_or_a_false_one_are_taken_in_the_images(prepared, tmp_path):
    write_vectors(tmp_path / "a.shp", ROADS).with_suffix(".prj").unlink()
    assert_on(prepared(tmp_path / "a.shp"), ROADS)
    collection = {
        "type": "FeatureCollection",
        "features": [{"type": "Feature", "geometry": road.__geo_interface__} for road in on_map(ROADS)],
    }
    (tmp_path / "a.geojson").write_text(json.dumps(collection), "utf-8-sig")
    assert_on(prepared(tmp_path / "a.geojson"), ROADS)


def test_layer_and_where_choose_the_labels(prepared, tmp_path):
    path = write_vectors(
        tmp_path / "a.gpkg", [*ROADS, line((150, 0), (150, 300))], layer="ways", kind=["road"] * 4 + ["rail"]
    )
    write_vectors(path, [line((0, 150), (320, 150))], layer="rivers")
    with pytest.raises(InputError, match=r"ways, rivers.*--layer"):
        prepared(path)
    with pytest.raises(InputError, match="--where"):
        prepared(path, layer="ways", where="colour = 3")
    assert_on(prepared(path, layer="ways", where="kind = 'road'"), ROADS)


def test_a_width_field_widens_the_target(prepared, tmp_path):
    path = write_vectors(tmp_path / "a.gpkg", ROADS, width=["7,5", "24 m", None, " 6"], name=list("abcd"))
    assert [
        np.count_nonzero(prepared(path, name="target", **query)[75, :60]) for query in ({}, {"width_field": "width"})
    ] == [10, 24]
    with pytest.raises(InputError, match="'a', which is not a width"):
        prepared(path, width_field="name")


@pytest.mark.parametrize("kind", ["numbers", "colours", "polygons"])
def test_regions_give_their_outlines(prepared, tmp_path, kind):
    numbers = np.zeros(SHAPE, np.uint16)
    numbers[20:280, 20:150], numbers[20:280, 150:300] = 1, 700
    fields = [shapely.box(20, 20, 150, 280), shapely.box(150, 20, 300, 280)]
    if kind == "polygons":
        path = write_vectors(tmp_path / "a.gpkg", fields)
    else:
        path = write_raster(
            tmp_path / "a.tif",
            numbers if kind == "numbers" else np.uint8([numbers == 1, numbers == 700, numbers < 0]) * 255,
        )
    assert_on(prepared(path, task="boundaries"), shapely.boundary(fields), 3 * 260 + 2 * 280)


def test_an_aoi_limits_the_samples(prepared, tmp_path):
    aoi = write_vectors(tmp_path / "aoi.geojson", [shapely.box(0, 0, 160, 300)], 4326)
    target = prepared(write_vectors(tmp_path / "a.gpkg", ROADS[:3]), aoi, name="target")
    assert (target[:, :80] != 255).all()
    assert (target[:, 80:] == 255).all()


def test_imagery_far_from_the_labels_is_not_learned_as_background(prepared, tmp_path):
    image = write_raster(tmp_path / "wide.tif", paint([], (300, 1500)))
    districts = [*ROADS, line((1480, 0), (1480, 300))]
    assert (prepared(write_vectors(tmp_path / "one.gpkg", ROADS), images=image)[:, 380:] == UNLABELLED).all()
    labelled = prepared(write_vectors(tmp_path / "two.gpkg", districts), images=image) != UNLABELLED
    assert labelled[:, :320].all()
    assert not labelled[:, 880:990].any()


def test_labels_that_miss_the_image_stop_the_run_with_both_extents(image, tmp_path):
    far = write_vectors(tmp_path / "far.geojson", [line((100_000, 0), (100_300, 200))], 4326)
    message = refusal("train", image, far, "-o", tmp_path / "m.boundreg")
    assert "500000 4649700 500320 4650000" in message
    assert "-73.79" in message
    shifted = write_raster(tmp_path / "mask.tif", np.uint8(COVER > 0.5), METRE_GRID @ Affine.translation(9000, 0))
    assert "509000" in refusal("train", image, shifted, "-o", tmp_path / "m.boundreg")


@pytest.mark.parametrize("background", [0, 255, np.nan])
def test_every_number_of_a_road_counts(prepared, tmp_path, background):
    numbers = np.where(COVER > 0.5, 1 + np.arange(320) // 10, background).astype(np.float32)
    truth = prepared(write_raster(tmp_path / "mask.tif", numbers, nodata=background))
    assert_on(truth, ROADS)
    assert (truth != UNLABELLED).all()


def test_the_collar_of_a_roadless_mask_is_no_road(prepared, tmp_path):
    for name, marks in (("a", np.where(np.arange(320) < 12, 255, 0 * COVER)), ("b", COVER > 0.5)):
        write_raster(tmp_path / f"images/{name}.tif", paint([], SHAPE))
        write_raster(tmp_path / f"masks/{name}.tif", marks.astype(np.uint8), nodata=255)
    assert np.unique(prepared(tmp_path / "masks", images=tmp_path / "images")).tolist() == [0, UNLABELLED]


def test_drawn_outlines_are_lines_and_not_regions(prepared, tmp_path):
    mask = write_raster(tmp_path / "mask.tif", np.uint8(surface(ROADS, SHAPE, half_width=1.5) > 0.5) * 255)
    assert_on(prepared(mask, task="boundaries"), ROADS)


def test_labels_in_memory_are_checked_like_files(prepared, tmp_path):
    mask = rioxarray.open_rasterio(write_raster(tmp_path / "mask.tif", np.uint8(COVER > 0.5)))
    assert_on(prepared(mask), ROADS)
    with pytest.raises(InputError, match="grid"):
        prepared(mask.sortby("y"))
    with pytest.raises(InputError, match="Filter"):
        prepared(geopandas.GeoSeries(on_map(ROADS)), where="kind = 'road'")


def test_a_folder_pairs_zipped_shapefiles_and_where_may_leave_one_empty(prepared, tmp_path):
    for name, kind in (("a", "road"), ("b", "rail")):
        write_raster(tmp_path / f"images/{name}.tif", paint(ROADS, SHAPE))
        write_vectors(tmp_path / f"labels/{name}.shp.zip", ROADS, kind=[kind] * 4)
    folders = {"labels": tmp_path / "labels", "images": tmp_path / "images"}
    assert_on(prepared(**folders, where="kind = 'road'"), ROADS)
    with pytest.raises(InputError, match="--where"):
        prepared(**folders, where="kind = 'canal'")
    with pytest.raises(InputError, match="2 images and 0 labels"):
        prepared([], images=tmp_path / "images")


def test_a_mosaic_takes_every_file_of_a_folder_however_few_or_empty(tmp_path):
    write_vectors(tmp_path / "north.shp", ROADS)
    assert len(pair_labels(["county"], tmp_path, VectorQuery(), mosaic=True)[0].geometries) == 4
    (tmp_path / "lake.geojson").write_text('{"type": "FeatureCollection", "features": []}')
    assert len(pair_labels(["county"], tmp_path, VectorQuery(), mosaic=True)[0].geometries) == 4


def test_a_palettes_nodata_is_an_index_and_not_a_colour(prepared, tmp_path):
    classes = np.uint8(COVER > 0.5) * np.uint8(np.where(np.arange(320) < 160, 1, 2))
    classes[100:200, 100:200] = 255
    with rasterio.open(write_raster(tmp_path / "mask.tif", classes, nodata=255), "r+") as mask:
        mask.write_colormap(1, {0: (0, 0, 0), 1: (255, 0, 0), 2: (0, 128, 0)})
    truth = prepared(tmp_path / "mask.tif")
    assert_on(truth, ROADS)
    assert np.array_equal(truth == UNLABELLED, classes == 255)


def test_a_roadless_mask_has_the_background_of_the_others(prepared, tmp_path):
    for name, marks in (("a", 0 * COVER), ("b", COVER > 0.5)):
        write_raster(tmp_path / f"images/{name}.tif", paint([], SHAPE))
        write_raster(tmp_path / f"masks/{name}.tif", np.uint8(marks + 1))
    assert not prepared(tmp_path / "masks", images=tmp_path / "images").any()
