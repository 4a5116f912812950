"""Every feature on one core, through the command and the Python API, beside a U-Net and a plain baseline.

    python -m benchmarks.speed TILES SCRATCH [--features roads,trace] [--scenes small,large] [--ways command,api]

TILES is a folder of 1,500 x 1,500 tiles at 1 m. All of it takes hours, most of them for the plain baseline and the
models of photographs on the large scene. What a feature starts from is made once, and kept in SCRATCH; another
model of widths can be put there as widths.boundreg.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from benchmarks.measuring import COMMAND, ONE_CORE, measure
from benchmarks.scenes import tiled_geotiff

MODELS = ("roads", "roads-accurate", "fields", "boundaries", "pb")
RUNS = (*MODELS, "widths")
FROM_RESULTS = ("trace", "trace-raster", "regions", "update", "evaluate", "apls")
FEATURES = (*RUNS, *FROM_RESULTS, "train", "adapt", "ingest", "info", "help")
WAYS = ("cold", "command", "api", "plain")  # `cold` is the command with nothing compiled yet
SCENES = {"small": 1, "tile": 2.25, "folder": None, "large": 225}  # megapixels
QUIET = "workers=1, progress=False"


class Bench:
    def __init__(self, tiles, scratch):
        self.tiles, self.scratch, self.out = tiles, scratch, scratch / "out"

    def scene(self, name):
        if name == "folder":
            return self.tiles
        return tiled_geotiff(self.tiles, self.scratch / f"{name}.tif", side=round(1000 * SCENES[name] ** 0.5))

    def made(self, name, *arguments):
        """What a feature starts from, made once and not timed."""
        if not (self.scratch / name).exists():
            subprocess.run([COMMAND, *map(str, arguments), "-o", self.scratch / name, "-q"], check=True)
        return self.scratch / name

    def results(self, scene, model="roads"):
        return self.made(f"{scene}-{model}", "run", self.scene(scene), "-m", model)

    def labels(self, scene):
        """Lines at a lower threshold stand in for labels: only the time counts here."""
        return self.made(f"{scene}.gpkg", "trace", self.results(scene), "--threshold", 0.3)

    def widths_model(self):
        from boundreg_dask.demo.files import drawn_roads

        if not (self.scratch / "drawn0.tif").exists():
            drawn_roads(self.scratch, 1000, half_widths=(3, 9))
        drawn = self.scratch / "drawn0.tif", self.scratch / "drawn0.gpkg"
        few = "--set", "samples=30000", "--set", "copies=0"
        return self.made("widths.boundreg", "train", *drawn, "--radii", "4,8", "--width-field", "width", *few)

    def calls(self, feature, scene):
        """The command's arguments, and the same job in Python."""
        image, out = str(self.scene(scene)), str(self.out)
        if feature in RUNS:
            model = feature if feature in MODELS else str(self.widths_model())
            script = f"b.load({model!r}).set_params({QUIET}).run({image!r}, {out!r})"
            return ["run", image, "-m", model, "-o", out], script
        if feature in FROM_RESULTS:
            return self.calls_on_results(feature, scene)
        if feature in ("train", "adapt"):
            pair, start = (image, str(self.labels(scene))), "roads" if feature == "adapt" else None
            arguments = ["train", *pair, "-o", f"{out}/m.boundreg", *(["--from", start] if start else [])]
            return arguments, f"b.CenterlineDetector({QUIET}).fit(*{pair!r}, start={start!r})"
        if feature == "ingest":
            store = f"{out}/image.zarr"
            return ["ingest", image, "-o", store], f"b.ingest({image!r}, {store!r}, workers=1)"
        return (["info", image], f"b.open_image({image!r})") if feature == "info" else (["--help"], "b.__version__")

    def calls_on_results(self, feature, scene):
        results, file = str(self.results(scene, "fields" if feature == "regions" else "roads")), f"{self.out}/new.gpkg"
        if feature == "regions":
            script = "from boundreg_dask.pipeline.region_tracing import trace_regions as trace"
            return ["trace", results, "--regions", "-o", file], f"{script}; trace({results!r}, {file!r}, {QUIET})"
        tracing = f"b.load().set_params({QUIET}).trace"
        if feature == "trace":
            scores = f"xarray.open_zarr({results + '/scores.zarr'!r})"
            return ["trace", results, "-o", file], f"import xarray; {tracing}({scores}).to_file({file!r})"
        if feature == "trace-raster":
            raster = f"{results}/score.tif"
            return ["trace", raster, "-o", file], f"{tracing}({raster!r}).to_file({file!r})"
        pair = results, str(self.labels(scene))
        if feature == "update":
            return ["update", *pair, "-o", file], f"b.update(*{pair!r}, {file!r}, {QUIET})"
        metric = feature.replace("evaluate", "centerline")
        return ["evaluate", *pair, "--metric", metric], f"b.evaluate(*{pair!r}, metric={metric!r}, {QUIET})"

    def time(self, feature, scene, way):
        arguments, script = self.calls(feature, scene)
        command = [COMMAND, *arguments, *["--workers", "1", "-q"] * (feature != "help")]
        if way == "api":
            command = [sys.executable, "-c", f"import boundreg_dask as b; {script}"]
        elif way == "plain":
            command = [sys.executable, "-m", "benchmarks.plain", self.scene(scene), self.out, feature]
        with tempfile.TemporaryDirectory() as empty:
            cache = ["env", f"NUMBA_CACHE_DIR={empty}"] * (way == "cold")
            return measure([*ONE_CORE, *cache, *command], self.out)


def applies(feature, scene, way):
    several_in = scene == "folder" and feature not in RUNS
    return not several_in and (way != "plain" or feature in MODELS[:2]) and (feature != "help" or scene == "small")


@click.command(help=__doc__)
@click.argument("tiles", type=Path)
@click.argument("scratch", type=Path)
@click.option("--features", default=",".join(FEATURES), show_default=True)
@click.option("--scenes", default=",".join(SCENES), show_default=True)
@click.option("--ways", default=",".join(WAYS), show_default=True)
@click.option("--unet", type=float, help="The U-Net's megapixels a second.  [default: measured now]")
def main(tiles, scratch, features, scenes, ways, unet):
    scratch.mkdir(parents=True, exist_ok=True)
    bench, sizes = Bench(tiles, scratch), SCENES | {"folder": 2.25 * len(list(tiles.iterdir()))}
    baseline = unet or float(subprocess.check_output([*ONE_CORE, sys.executable, "-m", "benchmarks.unet"]))
    print(f"U-Net: {baseline:.2f} Mpx/s\nfeature         scene   way      seconds  x U-Net     MB")
    for feature in features.split(","):
        bench.time(feature, "small", "command")  # warms the cache of compiled code
        for scene in scenes.split(","):
            for way in (way for way in ways.split(",") if applies(feature, scene, way)):
                timed = bench.time(feature, scene, way)
                ratio = sizes[scene] / timed.seconds / baseline
                figures = f"{timed.seconds:7.2f}  {ratio:7.2f}  {timed.peak_mb:5d}"
                print(f"{feature:15} {scene:7} {way:8} {figures}", flush=True)
    shutil.rmtree(bench.out, ignore_errors=True)


if __name__ == "__main__":
    main()
