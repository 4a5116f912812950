"""An update from start to end. Workers exchange files in a work folder, and the client sees only figures."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from upath import UPath

from boundreg_dask.errors import InputError, with_keywords
from boundreg_dask.geometry.grid import Grid
from boundreg_dask.network.network_exports import remove_journals
from boundreg_dask.parallel.graph import RETRIES, Graph
from boundreg_dask.parallel.opening import open_workers
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.report.update_report import update_report_path, write_update_report
from boundreg_dask.results.output_folder import RESULTS
from boundreg_dask.results.results import Result, find_results
from boundreg_dask.storage.locks import empty, locked
from boundreg_dask.storage.paths import (
    PathLike,
    check_inputs_are_safe,
    claim,
    drafting,
    is_path,
    locate,
    move,
    to_share,
)
from boundreg_dask.updating.candidates import Candidates, find_candidates
from boundreg_dask.updating.found_lines import portions
from boundreg_dask.updating.moving import Moved, move_batch
from boundreg_dask.updating.new_roads import NewRoads, choose_roads
from boundreg_dask.updating.old_layer import OldLayer
from boundreg_dask.updating.pieces import sort_pieces
from boundreg_dask.updating.support import Findings, examine_block, summed
from boundreg_dask.updating.survey import Survey
from boundreg_dask.updating.updated_file import new_rows, write_updated
from boundreg_dask.vectors.geometries import extent_text, missed
from boundreg_dask.vectors.vector_query import VectorQuery

log = logging.getLogger(__name__)
STATUSES = ("confirmed", "unconfirmed", "unseen", "new")


@with_keywords
def update(
    out: PathLike,
    old: Any,
    path: PathLike,
    *,
    layer: str | None = None,
    where: str | None = None,
    keep_geometry: bool = False,
    min_support: float = 0.5,
    overwrite: bool = False,
    workers: int | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Bring a road layer up to date with the results of a run, as `boundreg-dask update` does.

    Parameters
    ----------
    out : path
        The folder that `run` wrote.
    old : path or GeoDataFrame
        The layer that you have, in any CRS. It is only read.
    path : path
        The GeoPackage to write. Its layer `roads` has every old feature and the new roads, each with a `status`
        (confirmed, unconfirmed, unseen or new), a `support` from 0 to 1, and a `shift` in metres.
        A map to review it on is written beside it, as NAME.report.html.
    layer, where : str, optional
        The old file's layer, and an SQL filter on it.
    keep_geometry : bool
        Leave the old lines where they are, and move the new ones to meet them.
    min_support : float
        Leave out new roads with less support than this.
    overwrite : bool
        Replace what exists.
    workers, progress
        As for a detector.

    Returns
    -------
    dict
        How many features have each status, and as `shift` the median of the confirmed ones.

    Examples
    --------
    >>> (folder,) = boundreg_dask.load("roads").run("ortho.tif", "seen", outputs=["lines", "scores"])
    >>> boundreg_dask.update(folder, "roads.gpkg", "updated.gpkg")
    {'confirmed': ..., 'unconfirmed': ..., 'unseen': ..., 'new': ..., 'shift': 0.0}
    """
    with open_workers(workers, progress=progress) as pool:
        return update_map(out, old, path, VectorQuery(layer, where), pool, keep_geometry, min_support, overwrite)


def update_map(
    out: PathLike,
    old: Any,
    path: PathLike,
    query: VectorQuery,
    workers: Workers,
    keep_geometry: bool,
    min_support: float,
    overwrite: bool,
) -> dict[str, Any]:
    """Returns how many features have each status, and the median shift of the confirmed ones."""
    if not 0 <= min_support <= 1:
        raise InputError(f"--min-support is {min_support:g}. Give a number from 0 to 1.")
    if locate(path).suffix.lower() != ".gpkg":
        raise InputError(f"{path} must end in .gpkg: the updated layer is a GeoPackage.")
    results = _checked(find_results(locate(out)))
    inputs = [result.folder / name for result in results for name in result.files]
    check_inputs_are_safe([*inputs, old] if is_path(old) else inputs, [locate(path)])
    if locate(path).name in RESULTS and any(locate(path).parent.resolve() == one.folder.resolve() for one in results):
        raise InputError(f"{path} is the name of a result in that folder. Choose another name.")
    target = claim(path, overwrite)
    claim(update_report_path(target), overwrite)
    folder = target.with_name(f".{target.name}.unfinished")
    with locked(folder, target):
        try:
            claim(path, overwrite)  # another update may have ended meanwhile
            layer = OldLayer.copied(old, query, folder)
            workers.check(to_share(folder / "shapes-0", results[0].folder / "scores.zarr" / "zarr.json"))
            surveys = [Survey.of(result, layer, folder / f"image-{at}") for at, result in enumerate(results)]
            draft = folder / target.name  # so a rerun clears what a killed update wrote
            totals = _Update(layer, surveys, keep_geometry, workers).write(draft, min_support)
            move(draft, target)
            remove_journals(target)
            write_update_report(locate(out), target)
        finally:
            empty(folder)
    return totals


def _checked(results: list[Result]) -> list[Result]:
    for result in results:
        if result.record["model"]["task"] != "centerlines":
            raise InputError(f"{result.folder} holds boundaries. Update a map from the results of a centerline model.")
        if "scores.zarr" not in result.files or not result.has_lines:
            raise InputError(f"{result.folder} lacks scores.zarr or lines. Run it again with both in --outputs.")
        if len(results) > 1 and not result.grid.placed:
            raise InputError(f"{result.folder} is of an image with no place on a map. Name its folder alone.")
    return results


@dataclass(frozen=True)
class _Update:
    old: OldLayer
    surveys: list[Survey]
    keep_geometry: bool
    workers: Workers

    def write(self, path: UPath, min_support: float) -> dict[str, Any]:
        old, grid = self.old, self.surveys[0].result.grid
        if not old.crs and grid.crs:
            log.warning("%s has no CRS; its coordinates are taken to be the image's.", old.name)
        runs = np.concatenate(self._each(sort_pieces, "sorting", self._batches(surveys=self.surveys)))
        findings = self._examined(runs)
        evidence = summed(findings, old.starts[-1])
        if not evidence["seen"].any():
            extent = f"{extent_text(old.bounds)} ({Grid((1, 1), crs=old.crs).describe_crs() or 'no CRS'})"
            raise missed(old.name, extent, f"the imagery of {self.surveys[0].result.folder}", grid)
        new, files = self._new_roads(min_support)
        moved, junctions = self._moved(runs, evidence, np.concatenate([one.joints for one in findings]), new)
        with drafting(path) as draft:
            count = write_updated(draft, old, old.crs or grid.crs, new_rows(old, new, junctions, files))
        totals = sum((one.statuses for one in moved), Counter(new=count - old.starts[-1]))
        shifts = np.concatenate([one.shifts for one in moved])
        median = round(float(np.median(shifts)), 1) if len(shifts) else 0.0
        return {name: totals[name] for name in STATUSES} | {"shift": median}

    @cached_property
    def _neighbours(self) -> list[tuple[list[Survey], list[Survey]]]:
        """For each survey, the earlier ones near it and the later ones."""
        boxes = shapely.box(*np.reshape([survey.bounds for survey in self.surveys], (-1, 4)).T)
        tree, neighbours = shapely.STRtree(boxes), []
        for number, box in enumerate(boxes):
            near = np.sort(tree.query(box))
            earlier, later = ([self.surveys[at] for at in own] for own in (near[near < number], near[near > number]))
            neighbours.append((earlier, later))
        return neighbours

    def _each(self, function: Callable[..., Any], label: str, calls: Iterable[dict[str, Any]]) -> list[Any]:
        """The layer and the surveys travel to each worker once."""
        graph, shared = Graph(), {id(one) for one in (self.old, self.surveys, *self.surveys)}

        def sent(value: Any) -> Any:
            return graph.share(value) if id(value) in shared else value

        tasks = [graph.add(function, **{name: sent(one) for name, one in call.items()}) for call in calls]
        return self.workers.compute(graph, tasks, label, RETRIES)

    def _batches(self, **more: Any) -> list[dict[str, Any]]:
        return [{"old": self.old, "batch": batch, **more} for batch in self.old.batches]

    def _examined(self, runs: np.ndarray) -> list[Findings]:
        runs, calls = np.sort(runs, order=["survey", "block", "batch"]), []
        for number, survey in enumerate(self.surveys):
            survey.folder.mkdir(exist_ok=True)
            own = _rows_of(runs, runs["survey"], [number, number + 1])[0]
            blocks = _rows_of(own, own["block"], [*survey.blocks, np.inf])
            earlier, later = self._neighbours[number]
            common = {"old": self.old, "survey": survey, "earlier": earlier, "later": later}
            calls += [
                common | {"block": at, "runs": one} for at, one in zip(survey.blocks.tolist(), blocks, strict=True)
            ]
        return self._each(examine_block, "aligning", calls)

    def _new_roads(self, min_support: float) -> tuple[NewRoads, list[tuple[UPath, int]]]:
        """With the files that hold the candidates' lines, and how many each holds."""
        calls, images = list[dict[str, Any]](), []
        for number, survey in enumerate(self.surveys):
            common = {"survey": survey, "earlier": self._neighbours[number][0], "keep_geometry": self.keep_geometry}
            for at, portion in enumerate(portions(survey.result)):
                calls.append(common | {"portion": portion, "path": survey.folder / f"candidates-{at}"})
                images.append(number)
        found: list[Candidates] = self._each(find_candidates, "finding new roads", calls)
        new = choose_roads(found, images, self.surveys[0].pixel, min_support)
        return new, [(call["path"], len(one.rows)) for call, one in zip(calls, found, strict=True)]

    def _moved(
        self, runs: np.ndarray, evidence: np.ndarray, joints: np.ndarray, new: NewRoads
    ) -> tuple[list[Moved], np.ndarray]:
        """Each batch's figures, and the coordinates of the nodes at which new roads join old ones."""
        starts, calls = self.old.starts, self._batches(keep_geometry=self.keep_geometry)
        joints, order = joints[np.argsort(joints["feature"], kind="stable")], np.argsort(new.junctions[:, 0])
        nodes = _rows_of(order, new.junctions[order, 0], starts)
        batch_runs = _rows_of(runs, runs["batch"], range(len(starts)))
        batch_joints = _rows_of(joints, joints["feature"], starts)
        for batch, call in enumerate(calls):
            call["surveys"] = [self.surveys[number] for number in np.unique(batch_runs[batch]["survey"])]
            call["evidence"] = evidence[starts[batch] : starts[batch + 1]]
            call["joints"], call["junctions"] = batch_joints[batch], new.junctions[nodes[batch], 1]
        moved, junctions = self._each(move_batch, "moving", calls), np.zeros((len(order), 4))
        junctions[np.concatenate(nodes)] = np.concatenate([one.junctions for one in moved])
        return moved, junctions


def _rows_of(rows: np.ndarray, keys: np.ndarray, limits: Sequence[float]) -> list[np.ndarray]:
    """The rows whose sorted keys lie from each limit up to the next."""
    return np.split(rows, np.searchsorted(keys, limits))[1:-1]
