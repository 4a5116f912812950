"""The bundled model and the baselines on the whole test set, by the Berkeley benchmark's usual tolerance."""

import math
import time

from benchmarks.pb.baselines import tuned_baselines
from benchmarks.pb.calibration import calibration, tally
from benchmarks.pb.photographs import measured, people_measured, read_split
from boundreg_dask import evaluate, load
from boundreg_dask.evaluation.boundaries.bsds_measure import TOLERANCE

PIXELS = TOLERANCE * math.hypot(481, 321)


def run_full_size(bsds, out, count=50):
    """`count` photographs serve for calibration, and all for the rest."""
    photographs, detector = read_split(bsds / "test", 200, halved=False), load("pb").set_params(workers=1)
    baselines = tuned_baselines(read_split(bsds / "train", 25, halved=False), 2, PIXELS)
    curves = {
        name: measured([detect(one.grey) for one in photographs], photographs, PIXELS)
        for name, detect in baselines.items()
    }
    pb = detector.model_.scorer
    tallies = sum(
        tally(pb.classifier.probability(one.features(pb.cues)), one.labels())
        for one in photographs[:: max(1, len(photographs) // count)]
    )
    start = time.process_time()
    detector.run(bsds / "test/images", out / "results", outputs=["ridges"], overwrite=True)
    seconds = (time.process_time() - start) / len(photographs)
    curves["Pb"] = evaluate(out / "results", bsds / "test/labels", metric="bsds", thresholds=14, workers=1)
    return {
        "curves": {"detectors": curves | {"people": people_measured(photographs, PIXELS)}},
        "calibration": {"bundled": calibration(tallies)},
        "fitted": {name: detect.keywords for name, detect in baselines.items()},
        "cpu_seconds_an_image": round(seconds, 3),
    }
