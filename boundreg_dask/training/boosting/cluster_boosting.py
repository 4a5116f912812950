"""LightGBM's data-parallel fit on a cluster. The samples stay on the workers, and a lost worker costs one attempt."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any

import distributed
import numpy as np
from dask.delayed import Delayed

from boundreg_dask.errors import InputError
from boundreg_dask.forest.tables import Forest
from boundreg_dask.parallel.cluster import POLL, USABLE_MEMORY, Cluster, patience
from boundreg_dask.parallel.workers import job
from boundreg_dask.storage.guard import check_guards
from boundreg_dask.training.boosting.fit_share import FitBroken, close_share, fit_share, open_share
from boundreg_dask.training.boosting.local_boosting import BYTES_PER_CELL, BoostingRound, Samples, check_enough

log = logging.getLogger(__name__)
ATTEMPTS = 5
ROWS_PER_WORKER = 50_000  # with fewer, exchanging histograms outweighs building them
_fitting: set[str] = set()  # the workers that this process's fits have taken
_freed = threading.Condition()


def fit_on_cluster(
    jobs: Sequence[Delayed], plan: BoostingRound, cluster: Cluster, tick: Callable[[int], Any]
) -> tuple[list[Forest], int]:
    """The forests, and how many workers fitted each. Its fits run side by side if there are teams for them."""
    tiles = cluster.keep(jobs, None)
    sizes = np.array(cluster.run((job(_fold_sizes, samples=tile) for tile in tiles), None))
    check_enough(sizes.sum(axis=0))
    cause = None
    for _ in range(ATTEMPTS):
        with _taken_teams(cluster, sizes.sum(axis=0), plan) as teams:
            try:
                held = [_partition(tiles, sizes, team, cluster.client) for team in teams]
                forests = _fit(held, plan, teams, cluster)
            except FitBroken as broken:
                cause = str(broken)
                log.warning("A fit was lost (%s); fitting again.", cause)
                continue
        tick(plan.trees * len(plan.fits))
        return forests, len(teams[0])
    raise InputError(
        f"A fit failed {ATTEMPTS} times ({cause}). Check that the workers have enough memory and can reach each "
        "other; the same command goes on from the last finished stage."
    )


def _fold_sizes(samples: Samples) -> np.ndarray:
    return np.bincount(samples.folds, minlength=2)


@contextmanager
def _taken_teams(cluster: Cluster, in_each_fold: np.ndarray, plan: BoostingRound) -> Iterator[list[list[str]]]:
    """A team for each of the plan's fits, or as many as are free. It waits for one."""
    with _freed:
        while not (teams := _free_teams(cluster, in_each_fold, plan.width)[: len(plan.fits)]):
            _freed.wait(POLL)
            check_guards()
        _fitting.update(*teams)
    try:
        yield teams
    finally:
        with _freed:
            _fitting.difference_update(*teams)
            _freed.notify_all()


def _free_teams(cluster: Cluster, in_each_fold: np.ndarray, width: int) -> list[list[str]]:
    """Each has two workers or more if there are, and enough to hold the samples. Its size decides the trees."""
    rows = int(in_each_fold.sum())
    workers = cluster.present()
    room = min(USABLE_MEMORY * (worker["memory_limit"] or np.inf) for worker in workers.values())
    needed, available = rows * width * BYTES_PER_CELL, room * len(workers)
    if needed > available:
        raise InputError(
            f"A fit needs about {needed / 1e9:.1f} GB, and the {len(workers)} workers have {available / 1e9:.1f} GB "
            f"for it. Add workers or memory, or --set samples={int(rows * available / needed)}."
        )
    size = min(max(2, int(np.ceil(needed / room)), rows // ROWS_PER_WORKER), len(workers), int(in_each_fold.min()))
    free = sorted(set(workers) - _fitting)
    return [free[first : first + size] for first in range(0, len(free) - size + 1, size)]


def _partition(tiles: Sequence[Delayed], sizes: np.ndarray, team: list[str], client: Any) -> list[distributed.Future]:
    """Each worker's samples, on that worker.

    The rows of each fold go round the team in turn: LightGBM takes each feature's bins from one worker's rows alone.
    """
    firsts, held = np.cumsum(sizes, axis=0) - sizes, []
    for rank, worker in enumerate(team):
        parts = [
            job(_every_nth, samples=tile, offsets=((rank - first) % len(team)).tolist(), step=len(team))
            for tile, first, size in zip(tiles, firsts, sizes, strict=True)
            if size.any()
        ]
        held.append(client.submit(_together, *client.compute(parts), workers=[worker], pure=False))
    return held


def _every_nth(samples: Samples, offsets: Sequence[int], step: int) -> Samples:
    rows = [np.flatnonzero(samples.folds == fold)[offset::step] for fold, offset in enumerate(offsets)]
    return samples.take(np.sort(np.concatenate(rows)))


def _together(*parts: Samples) -> list[Samples]:
    return list(parts)


def _fit(
    held: list[list[distributed.Future]], plan: BoostingRound, teams: list[list[str]], cluster: Cluster
) -> list[Forest]:
    """Every team holds all the samples. A worker's rank is its place in its team, so a fit repeats exactly."""
    client, everyone, samples = cluster.client, list(chain(*teams)), list(chain(*held))
    fits = {uuid.uuid4().hex: team for team in teams}
    shares: list[distributed.Future] = []
    try:
        _wait(samples, everyone, cluster)
        for (fit, team), own, parts in zip(fits.items(), plan.split(len(teams)), held, strict=True):
            try:
                client.run(open_share, fit, team, workers=team)
            except OSError as error:
                raise FitBroken("a worker has gone") from error
            for worker, part in zip(team, parts, strict=True):
                shares.append(client.submit(fit_share, part, own, fit, team, patience(), workers=[worker], pure=False))
        _wait(shares, everyone, cluster)
        return [forest for share in shares[:: len(teams[0])] for forest in cluster.wait(share)]
    finally:
        with suppress(Exception):  # the scheduler may be gone too
            client.cancel(samples + shares)
            for fit, team in fits.items():
                client.run(close_share, fit, team, workers=list(set(team) & set(client.nthreads())), on_error="ignore")


def _wait(futures: list[distributed.Future], team: list[str], cluster: Cluster) -> None:
    """Until all have finished. A task that is bound to a worker that has gone would wait for it for ever."""
    deadline = time.monotonic() + 12 * patience()
    while futures:
        with suppress(TimeoutError):
            futures[0].exception(timeout=POLL)
        check_guards()
        if not set(team) <= set(cluster.present()):
            raise FitBroken("a worker has gone")
        for ended in [future for future in futures if future.done()]:
            cluster.wait(ended, fetch=False)
            futures = [future for future in futures if future is not ended]
        if time.monotonic() > deadline:
            raise InputError(f"A fit has not ended in {12 * patience():g} s. Check the workers' logs.")
