"""From a user's options to workers."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask.system
from dask.utils import parse_bytes

from boundreg_dask.errors import InputError
from boundreg_dask.parallel.workers import Workers


@contextmanager
def open_workers(
    workers: int | None = None, scheduler: Any = None, memory: str | int | None = None, progress: bool = True
) -> Iterator[Workers]:
    """The cluster at `scheduler`; or else `workers` cores here; or else the current `Client`; or else every core."""
    if workers is not None and (workers < 1 or scheduler is not None):
        raise InputError("--workers takes a number of cores on this machine, from 1, and does not go with --scheduler.")
    try:
        limit = None if memory is None else parse_bytes(memory)
    except ValueError as error:
        raise InputError(f"--memory {memory} is not a size. Write it like 4GB.") from error
    if scheduler is not None or (workers is None and "distributed" in sys.modules):
        from boundreg_dask.parallel.cluster import Cluster, connect

        with connect(scheduler) as client:
            if client is not None:
                yield Cluster(client, limit, progress)
                return
    yield Workers(workers or dask.system.CPU_COUNT, limit, progress)
