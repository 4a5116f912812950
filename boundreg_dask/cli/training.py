"""The commands that make models."""

import logging
from functools import partial
from itertools import chain
from typing import Any

import click

from boundreg_dask.cli import options as shared
from boundreg_dask.errors import InputError

log = logging.getLogger(__name__)
task = click.option(
    "--task", type=click.Choice(["centerlines", "boundaries"]), help="What to find.  [default: centerlines]"
)


@click.command()
@click.argument("images")
@click.argument("labels")
@shared.training
@click.option("--from", "start", metavar="MODEL", help="Adapt this model, such as roads, and do not start afresh.")
@task
@click.option("--preset", default="default", metavar="default|accurate|paper|pb", help="The settings to start from.")
@click.option("--align/--no-align", default=True, help="First move labels that are some metres off onto the imagery.")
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
    from boundreg_dask.cli.model_files import parsed_changes, train_to_file
    from boundreg_dask.model.model_file import load_model
    from boundreg_dask.training.data.dataset import TrainingSet
    from boundreg_dask.training.train import train as train_model
    from boundreg_dask.vectors.geometries import VectorQuery

    asked = parsed_changes(changes) | ({"radii": options["radii"]} if options["radii"] else {})
    query = VectorQuery(options["layer"], options["where"], options["width_field"])
    sources, model = shared.take_sources(images, options), load_model(start) if start else None
    data = TrainingSet.of(
        sources, labels, options["task"], options["preset"], asked, query, options["aoi"], model, options["align"]
    )
    train_to_file(partial(train_model, data), [images, labels, options["aoi"]], options)


@click.command("learn-bank")
@click.argument("places", nargs=-1, required=True, metavar="IMAGES LABELS [IMAGES LABELS]...")
@shared.training
@click.option(
    "--leave-out",
    nargs=2,
    multiple=True,
    metavar="IMAGES LABELS",
    help="A further place, kept from the bank until the trees and the threshold are chosen on it; may be repeated.",
)
@task
@click.option("--preset", default="default", metavar="default|accurate", help="A small bank, or a large one.")
@click.option("--batches", type=int, metavar="N", help="How long the bank learns.  [default: the preset's]")
@click.option("--teacher", metavar="MODEL", help="Also learn from what this model's bank sees.")
@shared.label_query
@shared.reading
@shared.working
@shared.overwrite
def learn_bank(places: tuple[str, ...], leave_out: tuple[tuple[str, str], ...], **options: Any) -> None:
    """Train a model with a deep filter bank of its own. It needs the extra `bank`.

    Each pair of IMAGES and LABELS is one place, as `train` takes them.
    """
    from boundreg_dask.cli.model_files import parsed_changes, train_to_file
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
    changes |= {"task": options["task"]} if options["task"] else {}
    recipe = BankRecipe.of(kept, aside, options["preset"], options["batches"], teacher, changes, query)
    train_to_file(recipe.train, [*places, *chain(*leave_out)], options)


COMMANDS = [train, learn_bank]
