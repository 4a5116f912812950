"""The experiments of Sironi et al. at their tuning size of 40,000 samples and 150 trees, and some of our own.

    python -m benchmarks.paper DATA OUT [roads] [bsds] [widths]

Roads are read in grey, as the paper read them, except where that is set against the preset's Luv.
Every figure is from validation images. It writes `figures.json` and one precision-recall plot for each experiment.
"""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from matplotlib import pyplot

from benchmarks.widths import width_figures
from boundreg_dask import BoundaryDetector, CenterlineDetector, evaluate, plot

TUNING = {"samples": 40_000, "trees": 150, "progress": False}
PAPER = {"preset": "paper", "stages": 1, "depth": 5, "feature_share": 0.5}
OURS = {"preset": "default", "normalise": False, "stages": 2, "copies": 0, "learning_rate": 0.12, "pairs": 500}
OURS |= {"keep": 360, "feature_share": 0.35}  # the same for roads and for photographs
EXPERIMENTS = {
    "loss": {loss: PAPER | {"loss": loss} for loss in ("l2", "l1", "exponential", "logistic")},
    "depth": {f"depth {depth}": PAPER | {"depth": depth} for depth in (2, 3, 4, 5, 7)},
    "stages": {f"N = {kept - 1}": PAPER | {"stages": 4, "kept": kept} for kept in (1, 2, 3, 4)},
    "regression against classification": {
        "regression, N = 2": PAPER | {"stages": 4, "kept": 3},
        "classification, N = 2": PAPER | {"stages": 3, "loss": "exponential"},
    },
    "learned against fixed filters": {
        "fixed": OURS,
        "learned": OURS | {"planes": "learned"},
        "both": OURS | {"planes": "basic,learned"},
    },
    "steered against not": {"steered": OURS, "along the axes": OURS | {"steered": False}},
}
ON_ROADS = {
    title: {name: settings | {"luv": False} for name, settings in variants.items()}
    for title, variants in EXPERIMENTS.items()
}
ON_ROADS["grey against colour"] = {"grey": PAPER | {"luv": False}, "Luv": PAPER}


def files(folder):
    return sorted(folder.iterdir())


class Study:
    def __init__(self, detector, images, labels, validation, truth, scratch, **measure):
        self.detector, self.images, self.labels, self.validation, self.truth = (
            detector,
            images,
            labels,
            validation,
            truth,
        )
        self.scratch, self.measure, self.models, self.figures = scratch, measure, {}, {}

    def run(self, kept=None, **settings):
        """Train once for each distinct set of settings. `kept` cuts the chain of stages short."""
        key = json.dumps({"loss": "l2", "depth": 5} | settings, sort_keys=True)
        if key not in self.models:
            self.models[key] = self.detector(**TUNING, **settings).fit(
                self.images, self.labels, work_dir=self.scratch / "work"
            )
        if (key, kept) not in self.figures:
            model, out = self.models[key].model_, self.scratch / "out"
            shortened = self.detector(progress=False)
            chains = tuple(chain[:kept] for chain in model.scorer.chains)
            shortened.model_ = replace(model, scorer=replace(model.scorer, chains=chains, interior=None))
            shortened.run(
                self.validation,
                out,
                outputs="ridges,radius,mask" if model.description.radii else "ridges",
                overwrite=True,
            )
            found = evaluate(out, self.truth, progress=False, **self.measure)
            self.figures[key, kept] = {"f": found.get("ods") or found["ridges"]["f"], "curve": found["curve"]}
            self.figures[key, kept] |= width_figures(out, self.truth) if model.description.radii else {}
        return self.figures[key, kept]


def studies(data, scratch):
    roads, bsds, wide = data / "massachusetts", data / "bsds500", data / "roads_wide/train"
    taught = files(roads / "five/images")
    others = [path for path in files(roads / "train/images") if path.name not in {own.name for own in taught}]
    busiest = sorted(others, key=lambda path: -(roads / f"train/labels/{path.stem}.png").stat().st_size)[:6]
    yield (
        "roads",
        ON_ROADS,
        Study(
            CenterlineDetector,
            taught,
            roads / "five/labels",
            busiest,
            roads / "train/labels",
            scratch / "roads",
            thresholds=24,
        ),
    )
    photographs = (
        files(bsds / "train/images")[::8],
        bsds / "train/labels",
        files(bsds / "val/images")[::5],
        bsds / "val/labels",
    )
    yield "bsds", EXPERIMENTS, Study(BoundaryDetector, *photographs, scratch / "bsds", metric="bsds", thresholds=14)
    images, scale_space = files(wide / "images"), OURS | {"radii": (8, 14)}
    combining = {
        "with and without the final regressor": {"with": scale_space, "without": scale_space | {"combine": False}}
    }
    yield (
        "widths",
        combining,
        Study(
            CenterlineDetector,
            images[1::2],
            wide / "labels",
            images[::4],
            wide / "labels",
            scratch / "widths",
            thresholds=24,
        ),
    )


def save_curves(path, title, results):
    axes = plot.curves(results)
    axes.set_title(title)
    axes.figure.savefig(path, dpi=110)
    pyplot.close(axes.figure)


def main(data, out, *wanted):
    out = Path(out)
    out.mkdir(parents=True, exist_ok=True)
    record = out / "figures.json"
    figures = json.loads(record.read_text()) if record.exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, experiments, study in studies(Path(data), Path(scratch)):
            for title, variants in experiments.items() if name in (wanted or [name]) else ():
                results = {variant: study.run(**settings) for variant, settings in variants.items()}
                save_curves(out / f"{name}-{title.replace(' ', '-')}.png", f"{name}: {title}", results)
                figures[f"{name}: {title}"] = {
                    variant: {key: value for key, value in found.items() if key != "curve"}
                    for variant, found in results.items()
                }
                print(f"{name}: {title}", figures[f"{name}: {title}"], flush=True)
                record.write_text(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
