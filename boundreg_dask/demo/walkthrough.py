"""The demo: draw a scene, train on its west, run on its east, and score the result."""

from typing import Any

from upath import UPath

from boundreg_dask.demo.files import is_drawn, write_image, write_roads
from boundreg_dask.demo.scene import draw_scene
from boundreg_dask.errors import InputError
from boundreg_dask.evaluation.metrics import evaluate_results
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.images import open_sources
from boundreg_dask.model.model_file import save_model
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.pipeline.run import run_images
from boundreg_dask.pipeline.run_options import RunOptions
from boundreg_dask.report.training_report import write_training_report
from boundreg_dask.storage.paths import claim, remove
from boundreg_dask.training.data.dataset import TrainingSet
from boundreg_dask.training.train import train

SHAPE = 900, 2100
PARTS = {"train.tif": Window(0, 0, 900, 900), "ortho.tif": Window(0, 900, 900, 2100)}
SETTINGS = {
    "stages": 2,
    "trees": 60,
    "learning_rate": 0.25,
    "points": 25,
    "probes": 100,
    "pairs": 250,
    "samples": 50_000,
    "copies": 1,
}
_OWN_FILES = (*PARTS, "roads.gpkg", "demo.boundreg", "demo.report.html")


def run_demo(out: UPath, overwrite: bool, workers: Workers) -> dict[str, Any]:
    for name in (*_OWN_FILES, *(["report.html"] * (not overwrite))):
        claim(out / name, overwrite)
    if foreign := [name for name in (*PARTS, "roads.gpkg") if (out / name).exists() and not is_drawn(out / name)]:
        raise InputError(f"{out / foreign[0]} is not the demo's own, and would be replaced. Choose another folder.")
    scene = draw_scene(*SHAPE)
    for name, window in PARTS.items():
        write_image(scene, window, out / name)
    write_roads(scene, out / "roads.gpkg")
    changes = SETTINGS | {"origin": "the demo's drawn scene", "terms": "none"}
    data = TrainingSet.of(open_sources(out / "train.tif"), out / "roads.gpkg", "centerlines", "default", changes)
    model, misses = train(data, out / ".training", workers)
    remove(out / ".training")
    save_model(model, out / "demo.boundreg")
    write_training_report(out / "demo.report.html", "demo.boundreg", model.description.training, misses)
    run_images(
        model, open_sources(out / "ortho.tif"), out, False, RunOptions(tile_size=640, overwrite=overwrite), workers
    )
    return evaluate_results(out, out / "roads.gpkg", workers)
