"""The road models on places that they have not seen: accuracy, other light, sureness, and adapting.

python -m benchmarks.places DATA SCRATCH [--model roads] [--parts accuracy,light,adapting]
"""

import re
import shutil
import subprocess
import warnings
from pathlib import Path

import click
import geopandas
import numpy as np
import rasterio
import rasterio.features
from PIL import Image
from scipy.spatial import KDTree
from scipy.stats import spearmanr
from skimage.morphology import skeletonize

from benchmarks.measuring import COMMAND, measure
from boundreg_dask.report.doubt import UNSURE

UNSEEN = ("places/test/europe", "places/test/new_york", "places/test/us_cities")
HOME = "massachusetts/test"
LABELLED, FEWEST = 500_000, 300  # pixels to adapt on; pixels of line that give one image an F worth ranking


def false_colour(pixels):
    """An imitation: the data has no infrared."""
    red, green, blue = np.moveaxis(pixels, -1, 0)
    return np.dstack([0.8 * green + 3 * (green - (red + blue) / 2 + 4).clip(0), red, green])


LIGHT = {
    "red +15%, blue -15%": lambda pixels: pixels * [1.15, 1, 0.85],
    "green +15%, the others -15%": lambda pixels: pixels * [0.85, 1.15, 0.85],
    "haze: 0.45 x + 125": lambda pixels: 0.45 * pixels + 125,
    "exposure from 0.5 to 1.2 across": lambda pixels: pixels * np.linspace(0.5, 1.2, pixels.shape[1])[:, None],
    "grey": lambda pixels: pixels.mean(axis=2),
    "sepia": lambda pixels: pixels.mean(axis=2, keepdims=True) * [1.05, 1, 0.88],
    "false colour": false_colour,
}


def counts_of(results, label):
    """Labelled pixels that are found, all labelled, found pixels that are right, and all found on labelled ground."""
    with rasterio.open(label) as file:
        mask = file.read(1, masked=True)
    lines = geopandas.read_file(results / "lines.gpkg", layer="lines").geometry
    drawn = rasterio.features.rasterize(lines, mask.shape) if len(lines) else np.zeros(mask.shape)
    truth, found = (np.argwhere(skeletonize(one > 0)) for one in (mask.filled(0), drawn))
    recalled, right = (KDTree(others).query(own)[0] <= 3 for own, others in ((truth, found), (found, truth)))
    return recalled.sum(), len(truth), right.sum(), (right | ~np.ma.getmaskarray(mask)[tuple(found.T)]).sum()


def f_of(counts):
    recall, precision = counts[0] / max(counts[1], 1), counts[2] / max(counts[3], 1)
    return 2 * precision * recall / max(precision + recall, 1e-9)


def scored(model, images, labels, out, outputs="lines"):
    """Each image's counts, by its folder of results."""
    shutil.rmtree(out, ignore_errors=True)
    command = COMMAND, "run", images, "-m", model, "-o", out, "--outputs", outputs, "-q"
    subprocess.run(command, check=True, stderr=subprocess.DEVNULL)
    return {out / one.stem: counts_of(out / one.stem, labels / f"{one.stem}.png") for one in sorted(images.iterdir())}


def total_f(counts):
    return f_of(np.sum(list(counts.values()), axis=0))


def accuracy(model, data, scratch):
    ranked = []
    for name in (*UNSEEN, HOME):
        counts = scored(model, data / name / "images", data / name / "labels", scratch / "out", "lines,report")
        print(f"{name}: F {total_f(counts):.3f}", flush=True)
        for results, own in counts.items():
            stated = re.search(r"sureness</th><td>([\d.]+)", (results / "report.html").read_text("utf-8"))
            ranked += [(float(stated[1]) if stated else 0, f_of(own))] if own[1] >= FEWEST else []
    sureness, f = np.array(ranked).T
    print(f"Sureness ranks {len(f)} images by F with a Spearman correlation of {spearmanr(sureness, f)[0]:.2f}.")
    for name, chosen in (("unsure", sureness < UNSURE), ("the others", sureness >= UNSURE)):
        print(f"{name}: {chosen.sum()} images, with a mean F of {f[chosen].mean():.2f}")


def light(model, data, scratch):
    for change, changed in LIGHT.items():
        found = []
        for name in (*UNSEEN, HOME):
            shutil.rmtree(folder := scratch / "changed", ignore_errors=True)
            folder.mkdir()
            for image in (data / name / "images").iterdir():
                pixels = changed(np.asarray(Image.open(image), float)).round().clip(0, 255).astype(np.uint8)
                Image.fromarray(pixels).save(folder / f"{image.stem}.png", compress_level=0)
            found.append(total_f(scored(model, folder, data / name / "labels", scratch / "out")))
        print(f"{change}: F {np.mean(found[:-1]):.3f} on the unseen places, {found[-1]:.3f} at home", flush=True)


def split(place, folder, seed):
    """Images in a random order until half a square kilometre is labelled, the last of them only in part."""
    shutil.rmtree(folder, ignore_errors=True)
    for part in ("taught/images", "taught/labels", "rest/images"):
        (folder / part).mkdir(parents=True)
    wanted = LABELLED
    for image in np.random.default_rng(seed).permutation(sorted((place / "images").iterdir())):
        (folder / ("taught" if wanted > 0 else "rest") / "images" / image.name).symlink_to(image.absolute())
        if wanted > 0:
            label = np.array(Image.open(place / "labels" / f"{image.stem}.png"))
            label[-(-wanted // label.shape[1]) :] = 128
            Image.fromarray(label).save(folder / "taught/labels" / f"{image.stem}.png", transparency=128)
            wanted -= label.size


def adapting(model, data, scratch, seed=0):
    folder, out = scratch / "split", scratch / "out"
    for name in UNSEEN:
        split(data / name, folder, seed)
        rest = folder / "rest/images", data / name / "labels", out
        figures = [f"start {total_f(scored(model, *rest)):.3f}"]
        for way, options in (("afresh", []), ("adapted", ["--from", model])):
            trained = folder / way / "m.boundreg"
            command = [COMMAND, "train", folder / "taught/images", folder / "taught/labels", "-o", trained, "-q"]
            seconds = measure(command + options, trained.parent).seconds
            figures.append(f"{way} {total_f(scored(trained, *rest)):.3f} in {seconds:.0f} s")
        home = total_f(scored(trained, data / HOME / "images", data / HOME / "labels", out))
        print(f"{name}: F {', '.join(figures)}; adapted, at home {home:.3f}", flush=True)


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.argument("scratch", type=Path)
@click.option("--model", default="roads", show_default=True)
@click.option("--parts", default="accuracy,light,adapting", show_default=True)
def main(data, scratch, model, parts):
    warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
    scratch.mkdir(parents=True, exist_ok=True)
    for part in parts.split(","):
        {"accuracy": accuracy, "light": light, "adapting": adapting}[part](model, data, scratch)


if __name__ == "__main__":
    main()
