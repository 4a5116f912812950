import subprocess
import sys

import numpy as np
import pytest

from boundreg_dask import CenterlineDetector, load
from boundreg_dask.demo.scene import draw_scene
from tests.support.drawing import on_map, paint, write_raster, write_vectors
from tests.support.results import agreement, printed, read_lines, refusal, succeed

FEW_TREES = {"trees": 30, "learning_rate": 0.25, "samples": 20_000, "copies": 0, "pairs": 60}


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    pytest.importorskip("torch")
    folder, pairs = tmp_path_factory.mktemp("places"), []
    for seed in (5, 6):
        roads = draw_scene(420, 420, seed).roads
        image = write_raster(folder / f"{seed}.tif", paint(roads, (420, 420)))
        pairs.append((image, write_vectors(folder / f"{seed}.gpkg", roads)))
    return pairs


def test_a_bank_learns_from_labels_and_its_model_finds_roads(places, tmp_path):
    changes = [f"--set={name}={value}" for name, value in FEW_TREES.items()]
    command = "learn-bank", *places[0], "--leave-out", *places[1], "--batches", 50, *changes, "--workers", 1
    succeed(*command, "-o", tmp_path / "m.boundreg", "--work-dir", tmp_path / "work")
    assert printed("info", tmp_path / "m.boundreg")["training"]["bank"]["left_out"] == 1
    roads = draw_scene(420, 420, 7).roads
    image = write_raster(tmp_path / "unseen.tif", paint(roads, (420, 420)))
    succeed("run", image, "-m", tmp_path / "m.boundreg", "-o", tmp_path / "out")
    assert agreement(read_lines(tmp_path / "out").geometry, on_map(roads)) > 0.9
    line = load(tmp_path / "m.boundreg").features(image).sel(plane="deep_line").to_numpy()
    on_roads = paint(roads, (210, 210), 2, noise=0)[2] > 150
    assert np.median(line[on_roads]) > np.percentile(line[~on_roads], 90)

    again = succeed(*command, "-o", tmp_path / "again.boundreg", "--work-dir", tmp_path / "work")
    assert "bank, " not in again.stderr
    assert (tmp_path / "again.boundreg").read_bytes() == (tmp_path / "m.boundreg").read_bytes()


def test_a_bank_learns_in_python_from_one_place_and_a_teacher(places):
    detector = CenterlineDetector(**FEW_TREES, workers=1, progress=False)
    described = detector.learn_bank(places[:1], batches=5, teacher="roads").info()
    assert described["training"]["bank"] == {"size": "small", "batches": 5, "taught": True, "places": 1, "left_out": 0}


def test_a_bank_for_boundaries_is_taught_outlines_and_interiors(places, tmp_path, monkeypatch):
    from boundreg_dask.training.bank import descent

    batches, loss = [], descent._loss
    monkeypatch.setattr(descent, "_loss", lambda *given: batches.append(given[1]) or loss(*given))
    monkeypatch.setattr("boundreg_dask.training.bank.network.Network.start_from_imagenet", lambda _: None)
    monkeypatch.setattr("boundreg_dask.training.bank.learning._RANGE_BATCHES", 1)
    numbers = np.pad(np.ones((200, 240), np.uint8).cumsum(axis=1) // 81 + 1, ((60, 60), (40, 40))).astype(np.uint8)
    image = write_raster(tmp_path / "farm.tif", np.stack([60 + 40 * numbers] * 3))
    changes = [f"--set={name}={value}" for name, value in (FEW_TREES | {"task": "boundaries", "trees": 5}).items()]
    labels, model = write_raster(tmp_path / "numbers.tif", numbers), tmp_path / "m.boundreg"
    succeed("learn-bank", image, labels, "--batches", 5, *changes, "--workers", 1, "-o", model)
    about = printed("info", model)
    assert (about["task"], about["training"]["settings"]["normalise"]) == ("boundaries", True)
    distances = np.concatenate([batch.distances for batch in batches])
    agreed, inside = np.concatenate([batch.outlines for batch in batches]).swapaxes(0, 1)
    assert agreed[distances < 1].mean() > 0.8 > 0.02 > agreed[distances > 8].mean()
    assert 0.3 < inside.mean() < 0.9


def test_freezing_keeps_what_the_network_says(places):
    import torch

    from boundreg_dask.autocontext.deep_bank import PER_LOG_ODDS, ZERO
    from boundreg_dask.training.bank.descent import as_input
    from boundreg_dask.training.bank.designs import LARGE, SMALL, WIDE
    from boundreg_dask.training.bank.freezing import freeze
    from boundreg_dask.training.bank.network import Network

    torch.manual_seed(0)
    images = np.random.default_rng(0).integers(60, 160, (2, 3, 64, 64), np.uint8)
    for design in (SMALL, LARGE, WIDE):
        network = Network(3, design)
        for _ in range(30):  # for batch norm's running means
            network(as_input(images))
        bank = freeze(network, [as_input(images)])
        exact = network(as_input(images))[:, :2].numpy()
        error = (bank.respond(images)[:, :2] - float(ZERO)) / PER_LOG_ODDS - exact
        assert error.std() < 0.15 * exact.std()


def test_wrong_arguments_are_refused_before_any_learning(places, model, tmp_path):
    command = "learn-bank", "-o", tmp_path / "m.boundreg", *places[0]
    assert "in pairs" in refusal(*command, places[1][0])
    assert "default, accurate" in refusal(*command, "--preset", "paper")
    assert "must have a deep filter bank" in refusal(*command, "--teacher", model)
    assert not list(tmp_path.iterdir())


def test_running_and_adapting_a_bank_model_import_no_pytorch(ortho, countryside, tmp_path):
    labels = write_vectors(tmp_path / "roads.gpkg", countryside.roads)
    script = (
        "import sys, boundreg_dask as b;"
        "detector = b.CenterlineDetector(trees=2, samples=5000, copies=0, pairs=20, progress=False);"
        "detector.fit(sys.argv[1], sys.argv[2], start='roads').run(sys.argv[1], sys.argv[3], outputs=['lines']);"
        "print('torch' in sys.modules)"
    )
    said = subprocess.check_output([sys.executable, "-c", script, ortho, labels, tmp_path / "out"], text=True)
    assert said.strip() == "False"
