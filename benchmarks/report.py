"""What the report costs a run, in CPU seconds on one thread: python -m benchmarks.report IMAGE OUT"""

import sys
import time
from collections import Counter
from functools import wraps
from pathlib import Path

import boundreg_dask
from boundreg_dask.pipeline import scene_run
from boundreg_dask.report.preview import PreviewGrid

STEPS = {
    "the tiles' pieces of the picture, made for sureness too": (PreviewGrid, "piece"),
    "the page": (scene_run, "_report"),
    "the crops": (scene_run, "add_crops"),
}


def timed(function, step, seconds):
    @wraps(function)
    def call(*arguments, **named):
        seconds[step] -= time.thread_time()
        result = function(*arguments, **named)
        seconds[step] += time.thread_time()
        return result

    return call


def main(image, out):
    seconds = Counter()
    for step, (owner, name) in STEPS.items():
        setattr(owner, name, timed(getattr(owner, name), step, seconds))
    roads = boundreg_dask.load("roads").set_params(workers=1, progress=False)
    timed(roads.run, "the whole run", seconds)(image, out, overwrite=True)
    for step, spent in seconds.items():
        print(f"{spent:6.2f} s  {step}")
    print(f"{Path(out, 'report.html').stat().st_size / 1e6:6.1f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
