"""The commands that make a network again, and measure it."""

import json
import logging
from typing import Any

import click

from boundreg_dask.cli import options as shared

log = logging.getLogger(__name__)


@click.command()
@click.argument("scores", metavar="OUT|RASTER")
@click.option("-o", "--out", required=True, metavar="FILE", help="A .gpkg, .shp, .geojson, .parquet or .graphml file.")
@shared.lining
@click.option("--min-length", default=0.0, metavar="METRES", help="Drop shorter dead ends and lone pieces.")
@click.option("--regions", is_flag=True, help="Give a boundary model's regions, and not its lines.")
@click.option("--min-area", type=float, metavar="M2", help="Give regions, none smaller than so many square metres.")
@click.option("--simplify", default=0.0, metavar="METRES", help="Drop vertices, moving no line further than this.")
@click.option("--to-crs", metavar="CRS", help="CRS of the file.  [default: the image's; WGS 84 for GeoJSON]")
@click.option("-m", "--model", help="Whose tracer reads a RASTER.  [default: roads]")
@shared.reading
@shared.working
@shared.overwrite
def trace(scores: str, out: str, to_crs: str | None, model: str | None, overwrite: bool, **options: Any) -> None:
    """Make the network or the regions again from the scores in OUT, or trace any one-band RASTER of probabilities.

    A lower threshold finds more roads, and a higher one fewer false ones. For a RASTER it is 0.5 by default.
    """
    from boundreg_dask.errors import InputError
    from boundreg_dask.imagery.images import is_folder
    from boundreg_dask.imagery.source import AS_SAVED, ReadOptions
    from boundreg_dask.model.model_file import load_model
    from boundreg_dask.pipeline.lines import TraceOptions
    from boundreg_dask.pipeline.raster_scores import open_probabilities
    from boundreg_dask.pipeline.region_tracing import write_regions
    from boundreg_dask.pipeline.regions import RegionOptions
    from boundreg_dask.pipeline.retracing import trace_raster, trace_results
    from boundreg_dask.storage.paths import locate
    from boundreg_dask.storage.score_store import stored_record

    pool, path, mosaic = shared.take_workers(options), locate(scores), options.pop("mosaic")
    stated = ReadOptions(**{name: options.pop(name) for name in ("res", "crs", "bidx", "nodata", "alpha")})
    min_area = options.pop("min_area")
    regions, asked = options.pop("regions") or min_area is not None, TraceOptions(**options)
    path = path.parent if stored_record(path) else path
    is_raster = mosaic or not is_folder(path)
    if regions and (is_raster or asked.crests or asked.min_length):
        raise InputError("Regions come from the folder of a boundary model's run, with no --crests or --min-length.")
    if not is_raster and (model or stated != AS_SAVED):
        raise InputError(f"{path} is a folder. --model and the options for reading are for a raster, or a --mosaic.")
    with pool as workers:
        if regions:
            write_regions(
                path, out, RegionOptions(asked.threshold, min_area, asked.simplify), to_crs, overwrite, workers
            )
        elif is_raster:
            source = open_probabilities(path, stated, mosaic)
            trace_raster(source, load_model(model or "roads"), out, asked, to_crs, overwrite, workers)
        else:
            trace_results(path, out, asked, to_crs, overwrite, workers)
    log.info("The regions are %s" if regions else "The network is %s", out)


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
    """Score the results in OUT, or a file of lines or a mask, against labels, as JSON."""
    from boundreg_dask.evaluation.metrics import evaluate_results

    with shared.take_workers(options) as workers:
        figures = evaluate_results(out, labels, workers, **options)
    click.echo(json.dumps(figures, indent=2))
    log.info("%s: %.3f", options["metric"], figures[options["metric"]])  # the curve has scrolled it away


COMMANDS = [trace, evaluate]
