"""The figures of Martin, Fowlkes and Malik, on one core.

    python -m benchmarks.pb DATA OUT [study] [full-size] [planes]

`study` is the paper's protocol, and `full-size` sets the bundled model against the baselines on BSDS500 as it is. Each
writes a JSON file and a sheet of plots. `planes` tries Pb's cues in the regression detector. Whatever is fitted or
tuned here sees only training images.
"""

import json
import sys
from pathlib import Path

from benchmarks.pb.full_size import run_full_size
from benchmarks.pb.planes import run_planes
from benchmarks.pb.plots import plot
from benchmarks.pb.study import run_study


def main(data, out, *parts):
    Path(out).mkdir(parents=True, exist_ok=True)
    bsds = Path(data) / "bsds500"
    runs = {
        "study": lambda: run_study(bsds),
        "full-size": lambda: run_full_size(bsds, Path(out)),
        "planes": lambda: run_planes(Path(data)),
    }
    for part in parts or runs:
        figures = runs[part]()
        (Path(out) / f"pb-{part}.json").write_text(json.dumps(figures, indent=1))
        if "curves" in figures:
            plot(figures, Path(out) / f"pb-{part}.png")
        curves = figures.pop("curves", {})
        scores = {title: {name: one["ods"] for name, one in own.items()} for title, own in curves.items()}
        for name, values in (scores | figures).items():
            print(f"{part}, {name}: {json.dumps(values)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
