"""The commands that make a network again, and measure it."""

import json
import logging
from typing import Any

import click

from boundreg_dask.cli import options as shared

log = logging.getLogger(__name__)


@click.command()
@click.argument("results", metavar="OUT")
@click.option("-o", "--out", required=True, metavar="FILE", help="A .gpkg, .shp, .geojson, .parquet or .graphml file.")
@shared.lining
@click.option("--min-length", default=0.0, metavar="METRES", help="Drop shorter dead ends and lone pieces.")
@click.option("--simplify", default=0.0, metavar="METRES", help="Drop vertices, moving no line further than this.")
@click.option("--to-crs", metavar="CRS", help="CRS of the file.  [default: the image's; WGS 84 for GeoJSON]")
@shared.working
@shared.overwrite
def trace(results: str, out: str, to_crs: str | None, overwrite: bool, **options: Any) -> None:
    """Make the network again from the scores in OUT, without scoring again.

    A lower threshold finds more roads, and a higher one fewer false ones.
    """
    from boundreg_dask.pipeline.lines import TraceOptions
    from boundreg_dask.pipeline.retracing import trace_results
    from boundreg_dask.storage.paths import locate

    pool = shared.take_workers(options)
    asked = TraceOptions(**options)
    with pool as workers:
        trace_results(locate(results), out, asked, to_crs, overwrite, workers)
    log.info("The network is %s", out)


@click.command()
@click.argument("out")
@click.argument("labels")
@click.option(
    "--metric",
    type=click.Choice(["centerline", "bsds", "apls", "topo", "diadem"]),
    default="centerline",
    show_default=True,
)
@click.option(
    "--tolerance",
    type=float,
    metavar="N",
    help="How near counts as found: metres, or for bsds a share of the diagonal.",
)
@click.option(
    "--thresholds", type=click.IntRange(1, 1000), metavar="N", help="Points on the curve.  [default: 49; 99 for bsds]"
)
@shared.aoi
@shared.label_query
@shared.working
def evaluate(out: str, labels: str, **options: Any) -> None:
    """Score the results in OUT against labels, as JSON."""
    from boundreg_dask.evaluation.metrics import evaluate_results

    with shared.take_workers(options) as workers:
        figures = evaluate_results(out, labels, workers, **options)
    click.echo(json.dumps(figures, indent=2))
    log.info("%s: %.3f", options["metric"], figures[options["metric"]])  # the curve has scrolled it away


COMMANDS = [trace, evaluate]
