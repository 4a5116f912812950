"""Options that several commands share, each declared once."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _together(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _band_numbers(_context: click.Context, _option: click.Parameter, text: str | None) -> list[int] | None:
    return None if text is None else [click.INT(number) for number in text.split(",")]


reading = _together(
    click.option("--mosaic", is_flag=True, help="Treat all the images as one seamless scene."),
    click.option("--res", type=float, metavar="METRES", help="Ground size of a pixel, overriding the file."),
    click.option("--crs", metavar="CRS", help="CRS of the image, overriding the file."),
    click.option(
        "--bidx", metavar="1,2,3", callback=_band_numbers, help="Bands to read, as red, green, blue, infrared."
    ),
    click.option("--nodata", type=float, metavar="VALUE", help="Value of missing pixels, overriding the file."),
    click.option(
        "--alpha", type=click.Choice(["auto", "mask", "data"]), default="auto", help="What an alpha band holds."
    ),
)
working = _together(
    click.option("--workers", type=int, metavar="N", help="Cores of this machine to use.  [default: all]"),
    click.option("--scheduler", metavar="ADDRESS|FILE", help="A dask scheduler's address, or its scheduler file."),
    click.option("--memory", metavar="SIZE", help="Memory to plan for, such as 4GB: here in all, or on each worker."),
    click.option("-q", "--quiet", is_flag=True, help="Show no progress."),
)
aoi = click.option("--aoi", metavar="FILE", help="Polygons, in any CRS, to keep within.")
planning = _together(
    click.option(
        "-m",
        "--model",
        default="roads",
        show_default=True,
        help="roads, roads-accurate, fields, boundaries, pb, or a file from `train`.",
    ),
    click.option(
        "--tiles/--no-tiles", default=True, help="Work in tiles (the default), or on the whole image at once."
    ),
    click.option("--tile-size", type=int, metavar="N", help="Tile side in input pixels.  [default: from memory]"),
    click.option("--bounds", type=float, nargs=4, metavar="W S E N", help="A part of the image, in its CRS."),
    aoi,
    click.option(
        "--outputs",
        default="all",
        metavar="NAME,...",
        help="Of: score, ridges, lines, radius, mask, regions, scores, stages, report.  [default: all but stages]",
    ),
    click.option("--out-res", type=float, metavar="METRES", help="Pixel size of the rasters.  [default: the input's]"),
    click.option("--blocks/--no-blocks", default=None, help="Write results in many files.  [default: over 4 Gpx]"),
)
label_query = _together(
    click.option("--layer", metavar="NAME", help="The layer of the label file."),
    click.option("--where", metavar="SQL", help="Use only the labels that match, such as \"kind = 'road'\"."),
)
training = _together(
    click.option("-o", "--out", required=True, metavar="FILE", help="The model file. Its report is written beside it."),
    click.option("--set", "changes", multiple=True, metavar="KEY=VALUE", help="Change one setting; may be repeated."),
    click.option(
        "--work-dir", metavar="PATH", help="Keep checkpoints here.  [default: beside FILE, until it is written]"
    ),
)
lining = _together(
    click.option("--threshold", type=float, metavar="T", help="Score that makes a line.  [default: the model's]"),
    click.option("--crests", is_flag=True, help="Give the score's plain crests as lines, with no tracing."),
)
overwrite = click.option("--overwrite", is_flag=True, help="Replace existing results.")


def take_sources(images: Any, options: dict[str, Any]) -> Any:
    """Open the images, taking the `reading` options out of `options`."""
    from boundreg_dask.imagery.images import open_sources
    from boundreg_dask.imagery.source import ReadOptions

    stated = ReadOptions(**{name: options.pop(name) for name in ("res", "crs", "bidx", "nodata", "alpha")})
    return open_sources(images, stated, options.pop("mosaic"))


def take_workers(options: dict[str, Any]) -> Any:
    """The context of the workers, taking the `working` options out of `options`."""
    from boundreg_dask.parallel.opening import open_workers

    return open_workers(
        options.pop("workers"), options.pop("scheduler"), options.pop("memory"), not options.pop("quiet")
    )
