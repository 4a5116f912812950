"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import json
import logging
from typing import Any

import click

from boundreg_dask.cli import networks, results, training
from boundreg_dask.cli import options as shared
from boundreg_dask.cli.process import Commands, importing
from boundreg_dask.version import __version__

log = logging.getLogger(__name__)


@click.group(
    cls=Commands,
    commands=[*training.COMMANDS, *networks.COMMANDS, *results.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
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

    IMAGE is a file or a folder. After a crash or Ctrl-C, the same command keeps the tiles that were finished.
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
@click.argument("results", metavar="OUT")
@click.argument("old")
@click.option(
    "-o", "--out", required=True, metavar="NEW.gpkg", help="The updated layer. Its report is written beside it."
)
@click.option("--layer", metavar="NAME", help="The layer of OLD.")
@click.option("--where", metavar="SQL", help="Take only the features of OLD that match, such as \"kind = 'road'\".")
@click.option(
    "--keep-geometry", is_flag=True, help="Leave the old lines where they are, and move new ones to meet them."
)
@click.option(
    "--min-support", default=0.5, show_default=True, metavar="S", help="Leave out new roads with less support."
)
@shared.working
@shared.overwrite
def update(results: str, old: str, out: str, layer: str | None, where: str | None, **options: Any) -> None:
    """Bring the road layer OLD up to date with the results in OUT.

    Each old feature is moved onto the imagery and marked confirmed, unconfirmed or unseen. Missing roads are added.
    """
    with importing():
        from boundreg_dask.report.update_report import update_report_path
        from boundreg_dask.storage.paths import locate
        from boundreg_dask.updating.update import update_map
        from boundreg_dask.vectors.vector_query import VectorQuery

    with shared.take_workers(options) as workers:
        totals = update_map(results, old, out, VectorQuery(layer, where), workers, **options)
    log.info(
        "%(confirmed)d roads are confirmed, %(unconfirmed)d unconfirmed, %(unseen)d unseen and %(new)d new. "
        "The confirmed ones were typically %(shift).1f m off.",
        totals,
    )
    log.info("The updated layer is %s. Review it in %s", out, update_report_path(locate(out)))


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
