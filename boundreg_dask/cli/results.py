"""The commands that take the results of a run as they are."""

import logging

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


COMMANDS = [merge]
