"""The paper's figures 2 to 4 in its own protocol: 240 x 160 images, its features, and a tolerance of 2 pixels."""

import tempfile
from functools import partial

import numpy as np
from upath import UPath

from benchmarks.pb.baselines import tuned_baselines
from benchmarks.pb.calibration import calibration, tally
from benchmarks.pb.detectors import across_maxima
from benchmarks.pb.photographs import measured, people_measured, read_split
from boundreg_dask.filters.oriented_filters import ANGLES
from boundreg_dask.imagery.images import open_sources
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.pb.classifiers import CLASSIFIERS
from boundreg_dask.training.data.dataset import TrainingSet
from boundreg_dask.training.pb.classifier_fitting import fit_classifier
from boundreg_dask.training.pb.sampling import read_features
from boundreg_dask.training.pb.train import fit_cues, make_sampler

# Not being photographs, the images are the base grid, and are scored at half their size.
PROTOCOL = {"photographs": False, "diagonal": 288.4, "forms": "raw,localised", "roots": False, "label_reach": 2}
SIGNALS = ("oe0", "oe1", "oe2", "tg0", "tg1", "tg2")
TOLERANCE, TOLERANCES = 2, (1, 1.5, 2, 2.5, 3)
FOOTNOTES = {
    "epsilon": [0.1, 0.075, 0.013, 0.057, 0.016, 0.005],
    "r": [2.1, 2.5, 3.1, 6.66, 9.31, 11.72],
    "coefficients": [0.088, -0.029, 0.019, 0.31, 0.26, 0.27, -2.79],
}
# A trial is a classifier, a form and the signals that it reads.
WHOLE = ("logistic", "localised", SIGNALS)
EXPERIMENTS = {
    **{
        f"{form} features": {"all": ("logistic", form, SIGNALS)} | {one: ("logistic", form, (one,)) for one in SIGNALS}
        for form in ("raw", "localised")
    },
    "combinations": {
        "all": WHOLE,
        "oe2+tg1": ("logistic", "localised", ("oe2", "tg1")),
        "oe*": ("logistic", "localised", SIGNALS[:3]),
        "tg*": ("logistic", "localised", SIGNALS[3:]),
    },
    "classifiers": {name: (name, "localised", SIGNALS) for name in CLASSIFIERS},
}


def fit_trials(train):
    """The cues, and for each trial the features that it reads and its classifier. All learn from the same samples."""
    data = TrainingSet.of(open_sources(train / "images"), train / "labels", "boundaries", "pb", PROTOCOL)
    workers, fitted = Workers(), {}
    with tempfile.TemporaryDirectory() as folder:
        sampler = make_sampler(data, data.prepare(UPath(folder), workers)[0], data.settings, workers)
        cues = fit_cues(data.settings, sampler)
        rows, labels = sampler.draw(partial(read_features, cues), None)
    for trial in dict.fromkeys(trial for trials in EXPERIMENTS.values() for trial in trials.values()):
        name, form, signals = trial
        columns = [cues.recipe.names.index(f"{signal}_{form}") for signal in signals]
        fitted[trial] = columns, fit_classifier(name, rows[:, columns], labels, 0, workers)
    return cues, fitted


def run_study(bsds, count=100):
    cues, fitted = fit_trials(bsds / "train")
    photographs = read_split(bsds / "test", count, halved=True)
    maps, tallies = {trial: [] for trial in fitted}, dict.fromkeys(EXPERIMENTS["classifiers"].values(), 0)
    for photograph in photographs:
        features, labels = photograph.features(cues), photograph.labels()
        for trial, (columns, classifier) in fitted.items():
            oriented = classifier.probability(features[columns])
            maps[trial].append(across_maxima(oriented.max(axis=0), np.take(ANGLES, oriented.argmax(axis=0))))
            if trial in tallies:
                tallies[trial] += tally(oriented, labels)
    curves = {trial: measured(own, photographs, TOLERANCE) for trial, own in maps.items()}
    figures = {title: {name: curves[one] for name, one in trials.items()} for title, trials in EXPERIMENTS.items()}

    baselines = tuned_baselines(read_split(bsds / "train", 40, halved=True), 1, TOLERANCE)
    rivals = {"Pb": maps[WHOLE]} | {
        name: [detect(one.grey) for one in photographs] for name, detect in baselines.items()
    }
    by_tolerance = {
        pixels: {name: measured(own, photographs, pixels) for name, own in rivals.items()}
        | {"people": people_measured(photographs, pixels)}
        for pixels in TOLERANCES
    }
    ours = {"epsilon": cues.epsilons, "r": cues.windows, "coefficients": fitted[WHOLE][1].arrays["weights"]}
    vectors = fitted[EXPERIMENTS["classifiers"]["svm"]][1].arrays
    return {
        "curves": figures | {"detectors": by_tolerance[TOLERANCE]},
        "tolerance": {
            name: {one: by_tolerance[one][name]["ods"] for one in TOLERANCES} for name in [*rivals, "people"]
        },
        "calibration": {name: calibration(counts) for (name, _, _), counts in tallies.items()},
        "fitted": {
            **{name: {"paper": FOOTNOTES[name], "ours": [float(f"{one:.3g}") for one in ours[name]]} for name in ours},
            **{name: detect.keywords for name, detect in baselines.items()},
            "svm": {"vectors": len(vectors["weights"]), "sigma": round(float(2 * vectors["gamma"]) ** -0.5, 2)},
        },
    }
