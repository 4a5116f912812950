"""Whether Pb's cues help the regression detector: small trainings with and without them, on validation images."""

import tempfile
import time

from boundreg_dask import BoundaryDetector, evaluate

SMALL = {"samples": 100_000, "trees": 120, "stages": 2, "copies": 0, "learning_rate": 0.15, "workers": 1}


def _files(folder, kind):
    return sorted(path for path in (folder / kind).iterdir() if path.is_file())


def _compared(train, taught, validation, checked, **measure):
    """`taught` and `checked` are slices of the two folders' images."""
    figures, images = {}, _files(validation, "images")[checked]
    for planes in ("basic,edges", "basic,edges,pb"):
        detector = BoundaryDetector(planes=planes, progress=False, **SMALL)
        detector.fit(_files(train, "images")[taught], train / "labels")
        with tempfile.TemporaryDirectory() as out:
            start = time.process_time()
            detector.run(images, out, outputs=["ridges", "lines"])
            seconds = (time.process_time() - start) / len(images)
            score = evaluate(out, validation / "labels", workers=1, **measure)[measure["metric"]]
        figures[planes] = {"f": score, "cpu_seconds_an_image": round(seconds, 3)}
    return figures


def run_planes(data):
    bsds, fields = data / "bsds500", data / "fields_naip/train"
    return {
        "bsds": _compared(
            bsds / "train", slice(0, None, 7), bsds / "val", slice(0, None, 4), metric="bsds", thresholds=14
        ),
        "fields": _compared(fields, slice(0, None, 2), fields, slice(1, None, 2), metric="centerline", thresholds=14),
    }
