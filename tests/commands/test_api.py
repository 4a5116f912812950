import dask
import dask.array
import numpy as np
import pytest
import rasterio
import rioxarray
import sklearn.base
import xarray
from sklearn.exceptions import NotFittedError

import boundreg_dask
from boundreg_dask import CenterlineDetector, InputError, load, open_image
from boundreg_dask.filters.normalisation import normalised
from boundreg_dask.pipeline import lazy_scores
from boundreg_dask.training.settings import Settings
from tests.support.drawing import EAST, METRE_GRID, NORTH, UTM, on_map, write_raster, write_vectors
from tests.support.results import agreement, contents, differences, read_lines, succeed


def never_compute(*_, **__):
    raise AssertionError("something was computed")


@pytest.fixture
def scored_tiles(monkeypatch):
    real, cores = lazy_scores.score_tile, []
    monkeypatch.setattr(lazy_scores, "score_tile", lambda *arguments: cores.append(arguments[-1]) or real(*arguments))
    return cores


def test_an_image_opens_lazily_with_its_mask_crs_and_transform(countryside, detector, tmp_path):
    mask = countryside.pixels[0] > 60
    with dask.config.set(scheduler=never_compute):
        image = open_image(write_raster(tmp_path / "in.tif", countryside.pixels, mask=mask), chunks=200)
        assert (image.dims, image.rio.crs, image.rio.transform()) == (("band", "y", "x"), UTM, METRE_GRID)
        assert detector.predict(image)["score"].rio.crs == UTM
        assert detector.predict(image[:, 10:] // 2)["score"].shape == (1, 255, 320)
        assert detector.features(image).chunks
    assert np.array_equal(image, countryside.pixels)
    assert np.array_equal(image["valid"], mask)


def test_one_window_of_a_huge_prediction_runs_only_its_tiles(countryside, detector, tmp_path, scored_tiles):
    profile = {"tiled": True, "blockxsize": 1024, "blockysize": 1024, "sparse_ok": True}
    with rasterio.open(
        tmp_path / "huge.tif", "w", "GTiff", 200_000, 200_000, 3, UTM, METRE_GRID, "uint8", **profile
    ) as file:
        file.write(countryside.pixels, window=((100_000, 100_520), (100_000, 100_640)))
    scores = detector.predict(open_image(tmp_path / "huge.tif"), tile_size=1000)
    window = scores.sel(x=slice(EAST + 99_900, EAST + 100_700), y=slice(NORTH - 100_010, NORTH - 100_500))
    assert window["score"].max() > 0.6
    assert len(scored_tiles) == 2


def test_one_window_of_a_dask_array_runs_only_its_tiles(detector, scored_tiles):
    scores = detector.predict(dask.array.full((3, 20_000, 20_000), 90, dtype=np.uint8, chunks=(3, 1000, 1000)))
    assert scores["score"][0, 5000:5100, 5000:5100].notnull().all()
    assert len(scored_tiles) == 1


def test_the_api_gives_what_the_command_does(ortho, detector, model, tmp_path):
    succeed("run", ortho, "-m", model, "-o", tmp_path / "command")
    load(model).run(open_image(ortho), tmp_path / "api")
    assert not differences(contents(tmp_path / "command"), contents(tmp_path / "api"))
    scores, stored = detector.predict(ortho, tile_size=300), xarray.open_zarr(tmp_path / "command/scores.zarr")
    assert np.allclose(scores["score"], stored["score"], atol=1e-6)
    written = read_lines(tmp_path / "command")
    for network in (detector.trace(scores), detector.trace(stored)):
        assert network.to_geopandas()[written.columns].equals(written)
        assert network.to_networkx().number_of_edges() == len(written)


def test_a_window_of_scores_is_traced_in_place(ortho, detector, countryside):
    lines = detector.trace(detector.predict(ortho).isel(y=slice(50, 200), x=slice(100, 300))).to_geopandas()
    assert (
        agreement(
            lines.geometry,
            lines.__class__(geometry=on_map(countryside.roads)).clip_by_rect(
                EAST + 200, NORTH - 400, EAST + 600, NORTH - 100
            ),
        )
        > 0.93
    )


@pytest.mark.parametrize("kind", ["bands first", "bands last", "rgba", "dask", "rioxarray", "transposed", "dataset"])
def test_any_array_gives_the_files_scores(ortho, countryside, detector, kind):
    pixels = countryside.pixels
    array = {
        "bands first": lambda: pixels,
        "bands last": lambda: np.moveaxis(pixels, 0, -1),
        "rgba": lambda: np.dstack([*pixels, np.full_like(pixels[0], 255)]),
        "dask": lambda: dask.array.from_array(pixels, (1, 200, 300)),
        "rioxarray": lambda: rioxarray.open_rasterio(ortho, chunks=256),
        "transposed": lambda: open_image(ortho).transpose("x", "band", "y"),
        "dataset": lambda: open_image(ortho).to_dataset("band")[["blue", "green", "red"]],
    }[kind]()
    assert np.array_equal(detector.predict(array, tile_size=400)["score"], detector.predict(ortho)["score"])


def test_an_edited_image_is_not_read_from_its_file_again(ortho, countryside, detector, tmp_path):
    image = open_image(ortho)
    part = detector.predict(image.isel(y=slice(100, None), x=slice(200, None)))
    assert (part.x[0], part.y[0]) == (EAST + 201, NORTH - 101)
    assert np.array_equal(part["score"], detector.predict(countryside.pixels[:, 100:, 200:])["score"])
    assert np.isnan(detector.predict(image.where(image.x > EAST + 100))["score"][0, :, :50]).all()
    detector.run(image.rio.write_crs("EPSG:32619"), tmp_path)
    assert read_lines(tmp_path).crs == "EPSG:32619"


def test_planes_are_named_and_do_not_depend_on_tiles(ortho, countryside, detector):
    planes = detector.features(ortho, tile_size=200)
    assert np.array_equal(planes, detector.features(ortho))
    levels = normalised(countryside.pixels, np.ones((520, 640), bool), 3, np.s_[0:520, 0:640])
    assert np.abs(planes.sel(plane="brightness") - levels.reshape(3, 260, 2, 320, 2).mean((0, 2, 4))).max() < 0.51


def test_the_estimator_has_scikit_learns_habits(detector, ortho):
    copy = sklearn.base.clone(detector)
    assert copy.get_params() == detector.get_params()
    assert set(Settings.model_fields) - {"task"} <= set(copy.get_params())
    with pytest.raises(NotFittedError):
        copy.predict(ortho)
    with pytest.raises(InputError, match="depth"):
        CenterlineDetector(depth=40).fit(ortho, ortho)


def test_evaluate_and_ingest_are_in_the_api(ortho, countryside, detector, tmp_path):
    boundreg_dask.ingest(ortho, tmp_path / "image.zarr")
    detector.run(tmp_path / "image.zarr", tmp_path / "out")
    assert (
        boundreg_dask.evaluate(tmp_path / "out", write_vectors(tmp_path / "roads.gpkg", countryside.roads))[
            "centerline"
        ]
        > 0.95
    )
