"""LightGBM's data-parallel fit on a cluster. The samples stay on the workers, and a lost worker costs one attempt."""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import distributed
import numpy as np
from dask.delayed import Delayed

from boundreg_dask.errors import InputError
from boundreg_dask.forest.tables import Forest
from boundreg_dask.parallel.cluster import POLL, USABLE_MEMORY, Cluster, patience
from boundreg_dask.parallel.workers import job
from boundreg_dask.training.boosting.fit_share import FitBroken, close_share, fit_share, open_share
from boundreg_dask.training.boosting.local_boosting import BYTES_PER_CELL, BoostingRound, Samples, check_enough

log = logging.getLogger(__name__)
ATTEMPTS = 5
ROWS_PER_WORKER = 50_000  # with fewer, exchanging histograms outweighs building them
_ONE_FIT_AT_A_TIME = threading.Lock()  # two fits that each hold a worker that the other needs would wait for ever


def fit_on_cluster(
    jobs: Sequence[Delayed], plan: BoostingRound, cluster: Cluster, tick: Callable[[int], Any]
) -> tuple[list[Forest], int]:
    """The forests, and how many workers fitted them."""
    tiles = cluster.keep(jobs, None)
    sizes = np.array(cluster.run((job(_fold_sizes, samples=tile) for tile in tiles), len(tiles), None))
    check_enough(sizes.sum(axis=0))
    cause = None
    for _ in range(ATTEMPTS):
        with _ONE_FIT_AT_A_TIME:
            team = _team(cluster, int(sizes.sum()), plan.width)[: sizes.sum(axis=0).min()]
            try:
                forests = _fit(_partition(tiles, sizes, team, cluster.client), plan, team, cluster)
            except FitBroken as broken:
                cause = str(broken)
                log.warning("A fit was lost (%s); fitting again.", cause)
                continue
        tick(plan.trees * len(plan.fits))
        return forests, len(team)
    raise InputError(
        f"A fit failed {ATTEMPTS} times ({cause}). Check that the workers have enough memory and can reach each "
        "other; the same command goes on from the last finished stage."
    )


def _fold_sizes(samples: Samples) -> np.ndarray:
    return np.bincount(samples.folds, minlength=2)


def _team(cluster: Cluster, rows: int, width: int) -> list[str]:
    """Two workers or more if there are, and enough to hold the samples."""
    workers = cluster.present()
    room = min(USABLE_MEMORY * (worker["memory_limit"] or np.inf) for worker in workers.values())
    needed, available = rows * width * BYTES_PER_CELL, room * len(workers)
    if needed > available:
        raise InputError(
            f"A fit needs about {needed / 1e9:.1f} GB, and the {len(workers)} workers have {available / 1e9:.1f} GB "
            f"for it. Add workers or memory, or --set samples={int(rows * available / needed)}."
        )
    return sorted(workers)[: max(2, int(np.ceil(needed / room)), rows // ROWS_PER_WORKER)]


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


def _fit(held: list[distributed.Future], plan: BoostingRound, team: list[str], cluster: Cluster) -> list[Forest]:
    """A worker's rank is its place in the team, so the fit repeats exactly."""
    client, fit, shares = cluster.client, uuid.uuid4().hex, []
    try:
        _wait(held, team, cluster)  # a share holds its thread, which another's samples may need
        try:
            client.run(open_share, fit, team, workers=team)
        except OSError as error:
            raise FitBroken("a worker has gone") from error
        for worker, parts in zip(team, held, strict=True):
            shares.append(client.submit(fit_share, parts, plan, fit, team, patience(), workers=[worker], pure=False))
        _wait(shares, team, cluster)
        return cluster.wait(shares[0])
    finally:
        with suppress(Exception):  # the scheduler may be gone too
            client.cancel(held + shares)
            client.run(close_share, fit, team, workers=list(set(team) & set(client.nthreads())), on_error="ignore")


def _wait(futures: list[distributed.Future], team: list[str], cluster: Cluster) -> None:
    """Until all have finished. A task that is bound to a worker that has gone would wait for it for ever."""
    deadline = time.monotonic() + 12 * patience()
    while futures:
        with suppress(TimeoutError):
            futures[0].exception(timeout=POLL)
        if not set(team) <= set(cluster.present()):
            raise FitBroken("a worker has gone")
        for ended in [future for future in futures if future.done()]:
            cluster.wait(ended, fetch=False)
            futures = [future for future in futures if future is not ended]
        if time.monotonic() > deadline:
            raise InputError(f"A fit has not ended in {12 * patience():g} s. Check the workers' logs.")
