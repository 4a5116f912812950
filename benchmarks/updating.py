"""Time `update` beside the `run` before it, and with a million old features on a sparse mosaic.

python -m benchmarks.updating TILES SCRATCH
"""

import sys
from pathlib import Path

import geopandas
import numpy as np
import rasterio
import shapely
from affine import Affine

from benchmarks.measuring import COMMAND, measure, run

CRS, APART, FEATURES = "EPSG:32619", 15_000, 1_000_000


def scatter(tiles: Path, folder: Path) -> None:
    """The tiles as GeoTIFFs, in rows of four that lie kilometres apart."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(sorted(tiles.iterdir())):
        with rasterio.open(path) as tile:
            pixels = tile.read()
        corner = Affine(1, 0, 300_000 + number % 4 * APART, 0, -1, 4_700_000 - number // 4 * APART)
        shape = dict(zip(("count", "height", "width"), pixels.shape, strict=True))
        with rasterio.open(folder / f"{number}.tif", "w", dtype="uint8", crs=CRS, transform=corner, **shape) as copy:
            copy.write(pixels)


def old_layers(out: Path, scratch: Path) -> None:
    """Four fifths of the lines found, 6 m off; and the same among copies of them all over the mosaic's box."""
    random = np.random.default_rng(0)
    lines = geopandas.read_file(out / "lines.gpkg", layer="lines").sample(frac=0.8, random_state=0).translate(5, -3)
    lines.to_file(scratch / "some.gpkg")
    copies = [lines.translate(*random.uniform(-APART, APART, 2)) for _ in range(FEATURES // len(lines))]
    shapes = random.permutation(np.concatenate([lines, *copies]))[:FEATURES]
    fields = {"name": [f"Road {number}" for number in range(len(shapes))], "length": shapely.length(shapes)}
    geopandas.GeoDataFrame(fields, geometry=shapes, crs=CRS).to_crs(4326).to_file(scratch / "million.gpkg")


def main(tiles: Path, scratch: Path) -> None:
    scatter(tiles, scratch / "images")
    out, new = scratch / "out", scratch / "new"
    print("run", measure(run(scratch / "images", out, "--mosaic", "--workers", 1), out), flush=True)
    old_layers(out, scratch)
    for name in ("some", "million"):
        command = [COMMAND, "update", out, scratch / f"{name}.gpkg", "-o", new / "new.gpkg", "--workers", 1, "-q"]
        print(name, measure(command, new), flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
