"""Drawn scenes as the files that a user would bring."""

import itertools
import shutil
from contextlib import suppress
from pathlib import Path

import pyogrio
import rasterio
import shapely
from affine import Affine
from pyogrio.errors import DataSourceError
from rasterio.errors import RasterioIOError
from upath import UPath

from boundreg_dask.demo.scene import DrawnScene, draw_scene
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.storage.paths import PathLike, claim, drafting
from boundreg_dask.vectors.ogr_paths import to_read, to_write

GRID = Grid((1, 1), Affine(1, 0, 500_000, 0, -1, 4_650_000), "EPSG:32618")


def is_drawn(path: UPath) -> bool:
    """Whether an image or a file of roads has the place, or the lone field, that this module gives it."""
    with to_read(path) as local, suppress(RasterioIOError, DataSourceError):
        if path.suffix == ".gpkg":
            alone = pyogrio.list_layers(local)[:, 0].tolist() == ["roads"]
            return alone and pyogrio.read_info(local)["fields"].tolist() == ["width"]
        with rasterio.open(local, driver="GTiff") as file:
            return bool(file.crs == GRID.crs and file.bounds.top == GRID.transform.f and file.res == (1, 1))
    return False


def write_image(scene: DrawnScene, window: Window, path: UPath, compress: str = "deflate") -> None:
    profile = {"height": window.shape[0], "width": window.shape[1], "count": 3, "dtype": "uint8", "tiled": True}
    profile |= {"crs": GRID.crs, "transform": GRID.part(window).transform, "compress": compress}
    colours = "YCBCR" if compress == "jpeg" else "RGB"
    with drafting(path) as draft, rasterio.open(draft, "w", "GTiff", photometric=colours, **profile) as file:
        file.write(scene.pixels[(..., *window.slices)])


def write_roads(scene: DrawnScene, path: UPath) -> None:
    """Split where they cross: the measures of networks take any other crossing for a bridge."""
    pieces = shapely.get_parts(shapely.union_all(scene.roads))
    owners = shapely.STRtree(scene.roads).nearest(shapely.line_interpolate_point(pieces, 0.5, normalized=True))
    roads, widths = shapely.to_wkb(GRID.geometry_to_map(pieces)), [scene.widths[owners].round(1)]
    with drafting(path) as draft, to_write(draft) as plain:
        pyogrio.raw.write(str(plain), roads, widths, ["width"], layer="roads", geometry_type="LineString", crs=GRID.crs)


def drawn_roads(
    folder: PathLike, side: int = 800, seed: int = 0, half_widths: tuple[float, float] = (3, 5)
) -> tuple[UPath, UPath]:
    """Write a square orthophoto at 1 m and its roads, which have a field `width`. Returns both paths."""
    image, roads = (claim(UPath(folder) / f"drawn{seed}{suffix}", False) for suffix in (".tif", ".gpkg"))
    scene = draw_scene(side, side, seed, half_widths)
    write_image(scene, Window(0, 0, side, side), image)
    write_roads(scene, roads)
    return image, roads


def drawn_mosaic(folder: str | Path, across: int = 20, side: int = 1000) -> Path:
    """Fill a new folder with `across` by `across` copies of one drawn orthophoto, each in a place of its own."""
    folder, whole = Path(folder), Window(0, 0, side, side)
    folder.mkdir(parents=True)
    write_image(draw_scene(side, side), whole, UPath(folder / "0_0.tif"), "jpeg")
    for row, column in list(itertools.product(range(across), repeat=2))[1:]:
        with rasterio.open(shutil.copy(folder / "0_0.tif", folder / f"{row}_{column}.tif"), "r+") as file:
            file.transform = GRID.part(whole.shift(row * side, column * side)).transform
    return folder
