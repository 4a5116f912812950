"""What `train` and `learn-bank` share."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from upath import UPath

from boundreg_dask.cli.options import take_workers
from boundreg_dask.errors import InputError
from boundreg_dask.model.model_file import save_model
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.report.training_report import write_training_report
from boundreg_dask.storage.paths import check_inputs_are_safe, claim, locate, remove
from boundreg_dask.training.train import Trained

log = logging.getLogger(__name__)


def parsed_changes(changes: Sequence[str]) -> dict[str, str]:
    if bare := [change for change in changes if "=" not in change]:
        raise InputError(f"--set {bare[0]} has no value. Write it like --set trees=300.")
    return dict(change.split("=", 1) for change in changes)


def train_to_file(
    train: Callable[[UPath, Workers], Trained], inputs: Sequence[str | None], options: dict[str, Any]
) -> None:
    path = claim(options["out"], options["overwrite"])
    report = claim(path.with_name(f"{path.stem}.report.html"), options["overwrite"])
    check_inputs_are_safe(filter(None, inputs), [path, report])
    scratch = path.with_name(f".{path.name}.unfinished")
    with take_workers(options) as workers:
        model, misses = train(locate(options["work_dir"]) if options["work_dir"] else scratch, workers)
    save_model(model, path)
    write_training_report(report, path.name, model.description.training, misses)
    remove(scratch)
    log.info("The model is %s, and its report is %s", options["out"], report)
