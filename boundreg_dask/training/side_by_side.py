"""Independent fits at the same time, where there are workers and memory for them."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextvars import copy_context
from functools import partial
from typing import TypeVar

from boundreg_dask.parallel.workers import Workers
from boundreg_dask.storage.guard import guarded

Result = TypeVar("Result")


def in_threads(calls: Sequence[Callable[[], Result]], count: int) -> list[Result]:
    """So many calls at a time. An error or Ctrl-C stops the others where they next check their guards."""
    if min(count, len(calls)) < 2:
        return [call() for call in calls]
    stopped = threading.Event()

    def check() -> None:
        if stopped.is_set():
            raise CancelledError

    with ThreadPoolExecutor(count) as pool:
        try:
            with guarded(check):
                futures = [pool.submit(copy_context().run, call) for call in calls]
            for future in as_completed(futures):
                future.result()
        finally:
            stopped.set()
            pool.shutdown(cancel_futures=True)
    return [future.result() for future in futures]


def side_by_side(fits: Sequence[Callable[[Workers], Result]], bytes_each: float, workers: Workers) -> list[Result]:
    """Each fit gets a share of the threads. On a cluster, each takes the workers that it needs as they come free."""
    if len(fits) == 1:
        return [fits[0](workers)]
    memory = workers.memory_per_thread() * workers.threads
    count = max(1, int(min(len(fits), workers.threads, memory / bytes_each)))
    share = workers if workers.client else Workers(workers.threads // count, int(memory), workers.progress)
    return in_threads([partial(fit, share) for fit in fits], count)
