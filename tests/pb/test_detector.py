import io
import json
import subprocess
import sys
import zipfile

import dask
import distributed
import geopandas
import numpy as np
import pytest
import shapely
import sklearn.base
import xarray
from scipy import ndimage
from sklearn.svm import NuSVC
from upath import UPath

from boundreg_dask import BoundaryDetector, InputError, load
from boundreg_dask.imagery.images import open_sources
from boundreg_dask.parallel.opening import open_workers
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.training.data.dataset import TrainingSet
from boundreg_dask.training.pb.settings import PbSettings
from boundreg_dask.training.pb.train import make_sampler
from boundreg_dask.training.searching import grid_search
from tests.support.drawing import on_map, write_raster
from tests.support.results import agreement, contents, differences, printed, read_lines, refusal, succeed

SMALL = {"diagonal": 300, "textons": 8, "samples": 30_000, "texture_scale": 0.02, "label_reach": 1}
SMALL |= {"cues": "texture"}
PLOTS = [shapely.box(left, top, left + 90, top + 100) for left in (0, 90, 180) for top in (0, 100)]


def patchwork(seed):
    """Six plots of one mean brightness, which differ only in the direction of their furrows."""
    random = np.random.default_rng(seed)
    rows, columns = np.indices((200, 270))
    numbers = (1 + rows // 100 + 2 * (columns // 90)).astype(np.uint8)
    furrows = np.sin((rows + np.where((rows // 100 + columns // 90 + seed) % 2, columns, -columns)) * 0.6)
    return (128 + 45 * furrows + random.normal(0, 6, (3, *rows.shape))).astype(np.uint8), numbers


@pytest.fixture(scope="module")
def plots(tmp_path_factory):
    """A folder with a scene, its labels, and `pb.boundreg` from `train`."""
    folder = tmp_path_factory.mktemp("plots")
    image, labels = (
        write_raster(folder / name, one) for name, one in zip(("a.tif", "b.tif"), patchwork(0), strict=True)
    )
    changes = [word for name, value in SMALL.items() for word in ("--set", f"{name}={value}")]
    options = "--task", "boundaries", "--preset", "pb", "--workers", 1
    succeed("train", image, labels, "-o", folder / "pb.boundreg", *options, *changes)
    return folder


def test_a_trained_model_finds_plots_that_differ_only_in_texture(plots, tmp_path):
    succeed(
        "run", write_raster(tmp_path / "new.tif", patchwork(1)[0]), "-m", plots / "pb.boundreg", "-o", tmp_path / "out"
    )
    borders = shapely.union_all(shapely.boundary(PLOTS)) & shapely.box(1, 1, 269, 199)
    assert agreement(read_lines(tmp_path / "out").geometry, [on_map(borders)]) > 0.9
    assert len(geopandas.read_file(tmp_path / "out/regions.gpkg")) == len(PLOTS)
    assert "Pb: F" in (plots / "pb.report.html").read_text()


def test_a_fit_on_a_cluster_gives_the_model_of_a_fit_here(plots, tmp_path):
    cluster = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.Client(**cluster) as client:
        there = BoundaryDetector("pb", **SMALL).fit(plots / "a.tif", plots / "b.tif", work_dir=tmp_path)
        tasks = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
        oriented = there.predict_oriented(plots / "a.tif", tile_size=150).compute()
    assert any("localiser" in name for name in tasks)
    assert any("centers_dense" in name for name in tasks)
    np.testing.assert_allclose(oriented, load(plots / "pb.boundreg").predict_oriented(plots / "a.tif"), atol=1e-3)


def test_neither_the_frame_nor_a_masks_rim_is_a_boundary(tmp_path):
    rows, columns = np.indices((200, 260))
    furrows = np.sin(np.where(columns < 150, columns + rows, columns - rows) * 0.45)
    pixels = (128 + 45 * furrows + np.random.default_rng(0).normal(0, 6, (3, 200, 260))).astype(np.uint8)
    image, pb = write_raster(tmp_path / "in.tif", pixels, mask=np.hypot(rows - 200, columns) > 80), load("pb")
    scores = pb.predict(image).compute()
    score, lines = scores["score"].to_numpy()[0], pb.trace(scores).to_geopandas()
    assert score[10:-10, 150].min() > 0.9
    assert np.nanmax(score[:, np.abs(columns[0] - 150) > 12]) < 0.34  # the mirrored furrows show faintly in the corners
    assert lines.within(on_map(shapely.box(147, 0, 153, 200))).all()
    assert lines["length"].sum() > 180


def test_a_search_that_fails_on_a_cluster_says_so_and_ends():
    with (
        distributed.Client(processes=False, host="127.0.0.1", protocol="tcp", dashboard_address=None) as client,
        open_workers(scheduler=client) as workers,
        pytest.raises(InputError, match="No candidate"),
    ):
        grid_search(NuSVC(), {"nu": [0.5]}, np.full((40, 2), np.nan), np.arange(40) % 2, workers)


def test_photographs_of_one_name_each_keep_their_own_size(tmp_path):
    pixels, numbers = patchwork(0)
    sources, labels = open_sources([pixels, pixels[:, :150]]), [numbers, numbers[:150]]
    data = TrainingSet.of(sources, labels, "boundaries", "pb", {"photographs": True})
    sampler = make_sampler(data, data.prepare(UPath(tmp_path), Workers())[0], data.settings, Workers())
    assert [tile.photograph.shape for tile in sampler.tiles] == [(200, 270), (150, 270)]


def test_tiled_equals_untiled(countryside, tmp_path):
    pixels = countryside.pixels[:, :170, :230]
    mask = np.hypot(*np.indices(pixels.shape[1:])) > 80
    image = write_raster(tmp_path / "ortho.tif", pixels, mask=mask)
    succeed("run", image, "-m", "pb", "-o", tmp_path / "whole", "--no-tiles")
    succeed("run", image, "-m", "pb", "-o", tmp_path / "tiled", "--tiles", "--tile-size", 77)
    assert not differences(contents(tmp_path / "whole"), contents(tmp_path / "tiled"))
    assert len(read_lines(tmp_path / "whole"))
    assert (tmp_path / "tiled/report.html").exists()


def test_every_cue_and_form_is_the_same_for_any_tiling(plots, countryside):
    cues = {"cues": "energy,texture,brightness,colour", "forms": "raw,smoothed,localised", "classifier": "tree"}
    detector = BoundaryDetector("pb", **SMALL | cues, workers=1).fit(plots / "a.tif", plots / "b.tif")
    image = countryside.pixels[:, :110, :130]
    whole = detector.features(image).compute()
    assert whole.sizes == {"orientation": 12, "feature": 36, "y": 55, "x": 65}
    assert (whole.std(["y", "x"]) > 0).all()
    np.testing.assert_array_equal(detector.features(image, tile_size=74), whole)


def test_oriented_pb_is_lazy_and_peaks_at_the_boundarys_angle():
    rows, columns = np.indices((280, 320)) - 140
    image = np.random.default_rng(0).normal(120 + 40 * np.tanh(columns * 0.5 + rows * 0.866), 4, (3, *rows.shape))
    image = image.astype(np.uint8)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("something was computed")):
        oriented = load("pb").predict_oriented(image)
    oriented = oriented.compute()
    assert oriented.dims == ("orientation", "y", "x")
    assert oriented[:, 140, 140].idxmax() == 30
    assert oriented[:, 140, 140].max() > 0.5 > 0.05 > oriented[:, 20, 20].max()
    score = load("pb").predict(image)["score"][0]
    np.testing.assert_allclose(score[5:-5, 5:-5], oriented.max("orientation")[5:-5, 5:-5], atol=0.002)


def test_scales_follow_a_photographs_diagonal_and_are_fixed_for_a_scene(countryside, tmp_path):
    small = ndimage.gaussian_filter(countryside.pixels[:, :250, :320], (0, 0.7, 0.7))
    large = ndimage.zoom(small, (1, 2, 2), order=1, grid_mode=True, mode="nearest")
    detector = load("pb")

    def likeness(one, other):
        halved = detector.predict(other)["score"].coarsen(y=2, x=2).mean()
        return np.corrcoef(np.ravel(detector.predict(one)["score"]), np.ravel(halved))[0, 1]

    scenes = write_raster(tmp_path / "small.tif", small), write_raster(tmp_path / "large.tif", large)
    assert likeness(small, large) > 0.9 > likeness(*scenes)
    detector.run(small, tmp_path / "out", outputs=["scores"], tile_size=200)
    stored = xarray.open_zarr(tmp_path / "out/scores.zarr")["score"]
    np.testing.assert_allclose(stored, detector.predict(small)["score"], atol=1e-6)


def test_the_bundled_model_describes_itself_and_loads_as_its_preset(tmp_path):
    about, detector = printed("info", "pb"), load("pb")
    assert "BSDS500" in about["origin"]
    assert list(about["pb"]["signals"]) == ["oe0", "oe1", "oe2", "tg0", "tg1", "tg2"]
    assert sklearn.base.clone(detector).preset == "pb"
    assert set(PbSettings.model_fields) - {"task"} <= set(detector.get_params())
    detector.save(tmp_path / "copy.boundreg")
    assert printed("info", tmp_path / "copy.boundreg") == about


def test_running_pb_imports_nothing_for_training(plots, tmp_path):
    arguments = ["run", str(plots / "a.tif"), "-m", "pb", "-o", str(tmp_path), "--outputs", "score"]
    script = f"import sys; from boundreg_dask.cli.main import main; main({arguments}, standalone_mode=False); "
    script += "print({'dask_ml', 'sklearn', 'matplotlib', 'lightgbm'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"


def as_npy(array):
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


@pytest.mark.parametrize(
    ("member", "damage"),
    [
        ("cues/textons.npy", lambda _: as_npy(np.zeros((8, 5)))),
        ("cues/windows.npy", lambda _: as_npy(np.full(3, 1e6))),
        ("cues/epsilons.npy", lambda _: as_npy(np.zeros(3))),
        ("classifier/weights.npy", lambda old: old[:-4]),
        ("classifier/spread.npy", lambda _: as_npy(np.array([None]))),
        ("model.json", lambda old: json.dumps(json.loads(old) | {"classifier": "oracle"})),
        ("model.json", lambda old: json.dumps(json.loads(old) | {"cues": {"diagonal": 1e9}})),
    ],
)
def test_a_damaged_model_is_refused(plots, tmp_path, member, damage):
    with zipfile.ZipFile(plots / "pb.boundreg") as whole, zipfile.ZipFile(tmp_path / "bad.boundreg", "w") as bad:
        for name in whole.namelist():
            bad.writestr(name, damage(whole.read(name)) if name == member else whole.read(name))
    assert "is damaged or is no model" in refusal("info", tmp_path / "bad.boundreg")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--preset pb", "--task boundaries"),
        ("--preset pbb --task boundaries", "paper, pb"),
        ("--preset pb --task boundaries --set trees=3", "no setting trees"),
        ("--preset pb --task boundaries --set classifier=oracle", "'logistic'"),
        ("--preset pb --task boundaries --set cues=smell", "'texture'"),
    ],
)
def test_wrong_settings_are_refused(plots, tmp_path, options, words):
    assert words in refusal("train", plots / "a.tif", plots / "b.tif", "-o", tmp_path / "no.boundreg", *options.split())


def test_only_pb_has_orientations(plots):
    with pytest.raises(InputError, match="Only a Pb model"):
        load("fields").predict_oriented(plots / "a.tif")


def test_pbs_cues_serve_the_regression_as_planes(plots, tmp_path):
    small = {"stages": 1, "trees": 20, "pairs": 40, "probes": 100, "samples": 4000, "copies": 0, "learning_rate": 0.3}
    trained = BoundaryDetector(planes="pb", **small, workers=1).fit(plots / "a.tif", plots / "b.tif")
    trained.save(tmp_path / "planes.boundreg")
    assert trained.validation_[-1]["f"] > 0.8
    planes = load(tmp_path / "planes.boundreg").features(plots / "a.tif", tile_size=150)
    assert "tg1" in planes["plane"]
    np.testing.assert_array_equal(planes, trained.features(plots / "a.tif"))
