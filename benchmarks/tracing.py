"""Traced networks against plain crests, and against the same tracer on a handcrafted measure of tubularity.

python -m benchmarks.tracing OUT TRAIN TEST WORK

OUT is what `run` wrote for TEST/images. TRAIN and TEST each hold `images` and `labels`. WORK is a new folder.
"""

import json
import sys
from itertools import product

import numpy as np
from skimage.filters import sato

from boundreg_dask.autocontext.stages import Layer
from boundreg_dask.crests.surface import HeldScores
from boundreg_dask.evaluation.metrics import evaluate_results
from boundreg_dask.filters.smoothing import halve
from boundreg_dask.imagery.images import open_sources
from boundreg_dask.network.network_exports import export_network
from boundreg_dask.parallel.graph import Graph
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.pipeline.lines import TraceOptions, traced_tables
from boundreg_dask.pipeline.retracing import trace_results
from boundreg_dask.pipeline.scene_scores import SceneScores
from boundreg_dask.results.results import find_results
from boundreg_dask.storage.paths import locate
from boundreg_dask.storage.score_store import score_bytes
from boundreg_dask.training.autocontext.problems import ScoreMap
from boundreg_dask.training.autocontext.validation import Validator
from boundreg_dask.training.data.dataset import TrainingSet
from boundreg_dask.training.tracer.path_classifier import train_tracer

CREST_THRESHOLDS = (0.2, 0.25, 0.3, 0.35, 0.4)
CHANNELS = {
    "bright": lambda red, green, blue: (red + green + blue) / 3,
    "dark": lambda red, green, blue: -(red + green + blue) / 3,
    "grey among green and brown": lambda red, green, blue: 3 * (blue - (red + green) / 2),
}
SIGMAS = ((1.5, 2.5), (2.5, 4))  # working pixels
HALF_RESPONSE = 0.06  # the filter's response that becomes a score of one half
SCORES = [ScoreMap("tubularity", Layer(0.0, 0, 1.0))]
WORKERS = Workers()


def tubularity(example, channel, sigmas):
    """Sato's ridge filter, as score bytes on the working grid."""
    bands, _ = example.image.read(example.base_region)
    response = sato(CHANNELS[channel](*map(halve, bands[:3])), sigmas, black_ridges=False, mode="reflect")
    return score_bytes(response / (response + HALF_RESPONSE))


def prepared(folder, work):
    data = TrainingSet.of(open_sources(folder / "images"), folder / "labels", "centerlines", "default", {})
    return data.prepare(work, WORKERS)[0], data.settings


def validated(tiles, settings, measure):
    """A validator of these tiles with the measure stored as their score, and its figures."""
    validator = Validator(tiles, settings, WORKERS)
    for example in validator.examples:
        example.create_scores({SCORES[0].name(0): example.region})
        example.write(SCORES[0].name(0), example.region, tubularity(example, *measure), example.region)
    return validator, validator.measure(SCORES, True, "tubularity")


def trace_tubularity(results, train, test, work):
    """The measure gets all that the learned score gets: its best settings, and a path classifier of its own."""
    tiles, settings = prepared(train, work / "train")
    few = tiles[:: max(1, len(tiles) // 6)]
    measure = max(product(CHANNELS, SIGMAS), key=lambda measure: validated(few, settings, measure)[1]["f"])
    validator, figures = validated(tiles, settings, measure)
    lines = validator.lines.at(figures["threshold"])
    tracer, _ = train_tracer([one._replace(lines=lines) for one in validator.validation_tiles(SCORES)], 0, WORKERS)
    examples = {tile.example.name: tile.example for tile in prepared(test, work / "test")[0]}
    for result in results:
        example, base = examples[result.folder.name], result.base
        scores = HeldScores(tubularity(example, *measure)[None], example.region, example.region)
        tables = traced_tables(Graph(), SceneScores.whole(scores, base, lines, tracer=tracer), TraceOptions(), WORKERS)
        export_network(work / "traced" / result.folder.name / "lines.gpkg", tables, base.crs, base.crs, result.record)
    return measure


def report(name, folder, labels, metrics=("apls", "diadem")):
    figures = {metric: evaluate_results(folder, labels, WORKERS, metric)[metric] for metric in metrics}
    print(json.dumps({"network": name, **figures}), flush=True)
    return figures


def compare(out, train, test, work):
    results, labels, routes = find_results(out), test / "labels", []
    report("traced", out, labels)
    for threshold in CREST_THRESHOLDS:
        for result in results:
            path = work / f"crests{threshold}" / result.folder.name / "lines.gpkg"
            trace_results(result.folder, path, TraceOptions(threshold, crests=True), None, False, WORKERS)
        routes.append(report(f"crests at {threshold}", work / f"crests{threshold}", labels, ["apls"])["apls"])
    best = CREST_THRESHOLDS[np.argmax(routes)]
    report(f"crests at {best}", work / f"crests{best}", labels, ["diadem"])
    measure = trace_tubularity(results, train, test, work / "tubularity")
    report(f"traced on Sato's filter {measure}", work / "tubularity/traced", labels)


if __name__ == "__main__":
    compare(*map(locate, sys.argv[1:]))
