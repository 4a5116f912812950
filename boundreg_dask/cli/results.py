"""The commands that take the results of a run as they are."""

import logging
import time
from contextlib import suppress
from typing import Any

import click

from boundreg_dask.cli import options as shared

log = logging.getLogger(__name__)


@click.command()
@click.argument("out")
@shared.overwrite
def merge(out: str, overwrite: bool) -> None:
    """Make lines.gpkg and regions.gpkg of the GeoParquet parts that a run with --blocks wrote to OUT."""
    from boundreg_dask.results.merging import merge_parts
    from boundreg_dask.storage.paths import locate

    for path in merge_parts(locate(out), overwrite):
        log.info("Wrote %s", path)


@click.command()
@click.argument("out")
@click.option("--update", metavar="NEW.gpkg", help="Show what `update` made from these results.")
@click.option("--image", multiple=True, metavar="IMAGE", help="The imagery, if it has moved or needs a signed URL.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="[default: any that is free]")
@click.option("--open", "launch", is_flag=True, help="Open the map in the browser.")
@shared.reading
def view(out: str, update: str | None, image: tuple[str, ...], port: int, launch: bool, **reading: Any) -> None:
    """Serve the map of the results in OUT to this machine's browser, with imagery and score at full resolution."""
    from boundreg_dask.imagery.source import ReadOptions
    from boundreg_dask.report.viewer import serve

    del reading["mosaic"]  # the results say whether they are of one
    served = serve(out, update, list(image) or None, port, ReadOptions(**reading))
    with served, suppress(KeyboardInterrupt):
        click.echo(served.url)
        log.info("Open that address in a browser. Ctrl-C stops it.")
        if launch:
            click.launch(served.url)
        while True:
            time.sleep(3600)


COMMANDS = [merge, view]
