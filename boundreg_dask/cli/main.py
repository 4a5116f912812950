"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import json
import logging
from functools import partial
from itertools import chain
from typing import Any

import click

from boundreg_dask.cli import options as shared
from boundreg_dask.cli.process import Commands, importing
from boundreg_dask.errors import InputError
from boundreg_dask.version import __version__

log = logging.getLogger(__name__)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def main() -> None:
    """Find road centerlines and boundaries in orthophotos of any size."""


@main.command()
@click.argument("images", nargs=-1, required=True, metavar="IMAGE...")
@click.option("-o", "--out", required=True, metavar="OUT", help="Folder for the results.")
@shared.planning
@shared.lining
@click.option(
    "--stretch/--no-stretch", default=True, help="Scale unfamiliar values, for a model that does not normalise."
)
@shared.reading
@shared.working
@shared.overwrite
def run(images: tuple[str, ...], out: str, model: str, **options: Any) -> None:
    """Turn images into score rasters, a network and a report.

    IMAGE is a file or a folder. After a crash or Ctrl-C, the same command does only what is left.
    """
    with importing():
        from boundreg_dask.imagery.images import names_several
        from boundreg_dask.model.model_file import load_model
        from boundreg_dask.pipeline.run import run_images
        from boundreg_dask.pipeline.run_options import RunOptions
        from boundreg_dask.storage.paths import locate

    loaded, by_stem = load_model(model), not options["mosaic"] and names_several(images)
    sources, pool = shared.take_sources(images, options), shared.take_workers(options)
    asked = RunOptions(**options)
    with pool as workers:
        run_images(loaded, sources, locate(out), by_stem, asked, workers)
    log.info("The results are in %s", out)


@main.command()
@click.argument("images")
@click.argument("labels")
@shared.training
@click.option("--from", "start", metavar="MODEL", help="Adapt this model, such as roads, and do not start afresh.")
@click.option("--task", type=click.Choice(["centerlines", "boundaries"]), help="What to find.  [default: centerlines]")
@click.option("--preset", default="default", metavar="default|accurate|paper|pb", help="The settings to start from.")
@shared.aoi
@shared.label_query
@click.option("--radii", metavar="6,8", help="Radii to train at, in base pixels, for a model that gives widths.")
@click.option("--width-field", metavar="NAME", help="Field with each line's width in metres.")
@shared.reading
@shared.working
@shared.overwrite
def train(images: str, labels: str, start: str | None, changes: tuple[str, ...], **options: Any) -> None:
    """Train a model on images and their labels.

    IMAGES and LABELS are files or folders; folders pair by name. LABELS are masks, or lines or polygons in any CRS.
    """
    from boundreg_dask.cli.training import parsed_changes, train_to_file
    from boundreg_dask.model.model_file import load_model
    from boundreg_dask.training.data.dataset import TrainingSet
    from boundreg_dask.training.train import train as train_model
    from boundreg_dask.vectors.geometries import VectorQuery

    asked = parsed_changes(changes) | ({"radii": options["radii"]} if options["radii"] else {})
    query = VectorQuery(options["layer"], options["where"], options["width_field"])
    sources, model = shared.take_sources(images, options), load_model(start) if start else None
    data = TrainingSet.of(sources, labels, options["task"], options["preset"], asked, query, options["aoi"], model)
    train_to_file(partial(train_model, data), [images, labels, options["aoi"]], options)


@main.command("learn-bank")
@click.argument("places", nargs=-1, required=True, metavar="IMAGES LABELS [IMAGES LABELS]...")
@shared.training
@click.option(
    "--leave-out",
    nargs=2,
    multiple=True,
    metavar="IMAGES LABELS",
    help="A further place, kept from the bank until the trees and the threshold are chosen on it; may be repeated.",
)
@click.option("--preset", default="default", metavar="default|accurate", help="A small bank, or a large one.")
@click.option("--batches", type=int, metavar="N", help="How long the bank learns.  [default: the preset's]")
@click.option("--teacher", metavar="MODEL", help="Also learn from what this model's bank sees.")
@shared.label_query
@shared.reading
@shared.working
@shared.overwrite
def learn_bank(places: tuple[str, ...], leave_out: tuple[tuple[str, str], ...], **options: Any) -> None:
    """Train a centerline model with a deep filter bank of its own. It needs the extra `bank`.

    Each pair of IMAGES and LABELS is one place, as `train` takes them.
    """
    from boundreg_dask.cli.training import parsed_changes, train_to_file
    from boundreg_dask.model.model_file import load_model
    from boundreg_dask.training.bank.recipe import BankRecipe
    from boundreg_dask.vectors.geometries import VectorQuery

    if len(places) % 2:
        raise InputError(f"{places[-1]} has no labels after it. Give IMAGES and LABELS in pairs.")
    kept, aside = (
        [(shared.take_sources(images, dict(options)), labels) for images, labels in pairs]
        for pairs in (zip(places[::2], places[1::2], strict=True), leave_out)
    )
    teacher = load_model(options["teacher"]) if options["teacher"] else None
    changes, query = parsed_changes(options["changes"]), VectorQuery(options["layer"], options["where"])
    recipe = BankRecipe.of(kept, aside, options["preset"], options["batches"], teacher, changes, query)
    train_to_file(recipe.train, [*places, *chain(*leave_out)], options)


@main.command()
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


@main.command()
@click.argument("out")
@shared.overwrite
def merge(out: str, overwrite: bool) -> None:
    """Make lines.gpkg and regions.gpkg of the GeoParquet parts that a run with --blocks wrote to OUT."""
    from boundreg_dask.results.merging import merge_parts
    from boundreg_dask.storage.paths import locate

    for path in merge_parts(locate(out), overwrite):
        log.info("Wrote %s", path)


@main.command()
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


@main.command()
@click.argument("images", nargs=-1, required=True, metavar="IMAGE...")
@click.option("-o", "--out", required=True, metavar="IMAGE.zarr", help="The store to write.")
@shared.reading
@shared.working
@shared.overwrite
def ingest(images: tuple[str, ...], out: str, overwrite: bool, **options: Any) -> None:
    """Store imagery as chunked zarr, which every command reads. Several images become one mosaic."""
    from boundreg_dask.imagery.images import to_keep
    from boundreg_dask.imagery.ingest import ingest_to

    options["mosaic"] = True
    (source,) = shared.take_sources(images, options)
    with shared.take_workers(options) as workers:
        ingest_to(to_keep(source), out, overwrite, workers)
    log.info("The store is %s", out)


@main.command()
@click.argument("subject", metavar="IMAGE|MODEL|OUT")
@shared.planning
@shared.reading
@shared.working
def info(subject: str, **options: Any) -> None:
    """Describe a model, results, or an image and the plan for running it, as JSON."""
    from boundreg_dask.cli.describe import describe

    click.echo(json.dumps(describe(subject, options), indent=2))


@main.command()
@click.option("-o", "--out", default="boundreg-demo", show_default=True, metavar="OUT", help="Folder for everything.")
@shared.working
@shared.overwrite
def demo(out: str, overwrite: bool, **options: Any) -> None:
    """Draw a scene, train on one part of it, and run on another."""
    from boundreg_dask.demo.walkthrough import run_demo
    from boundreg_dask.storage.paths import locate

    with shared.take_workers(options) as workers:
        figures = run_demo(locate(out), overwrite, workers)
    click.echo(f"F = {figures['centerline']:.3f} on the part that the model has not seen.")
    click.echo(f"The report is {locate(out) / 'report.html'}")
