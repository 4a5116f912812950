"""Running many small dask graphs, on this machine's threads or on a cluster, with progress and bounded memory."""

from __future__ import annotations

import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

import dask
import dask.system
import dask.threaded
from dask.delayed import Delayed
from dask.utils import funcname, parse_bytes
from tqdm.auto import tqdm
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.storage.guard import check_guards
from boundreg_dask.version import code_version, require_version


def job(function: Callable[..., Any], **arguments: Any) -> Delayed:
    """A task. Only its `Delayed` arguments are looked into by dask, which would rebuild any dataclass."""
    lazy = {name: value for name, value in arguments.items() if isinstance(value, Delayed)}
    plain = {name: value for name, value in arguments.items() if name not in lazy}
    key = f"{funcname(function).strip('_')}-{uuid.uuid4().hex}"
    call = dask.delayed(partial(_call, code_version(), function, tuple(lazy), **plain), pure=False)
    return call(*lazy.values(), dask_key_name=key)  # as keywords, they would not keep their results alive on a cluster


def _call(version: str, function: Callable[..., Any], names: Sequence[str], /, *values: Any, **plain: Any) -> Any:
    require_version("A worker", code_version(), version)  # it may have joined after the cluster was checked
    return function(**dict(zip(names, values, strict=True)), **plain)


def progress_bar(total: int, label: str, shown: bool = True) -> Any:
    in_notebook = "ipykernel" in sys.modules
    start = "{desc} {bar}" if in_notebook else "{desc:<24}{percentage:3.0f}% |{bar:24}|"  # a widget needs a bare {bar}
    layout = start + " {n_fmt}/{total_fmt}, {elapsed} gone, {remaining} left"
    interactive = in_notebook or sys.stderr.isatty()
    pace = {"mininterval": 0.2 if interactive else 10, "leave": not in_notebook}  # dozens would bury a cell's result
    return tqdm(total=total, desc=label, bar_format=layout, disable=not shown, **pace)


class Workers:
    """Threads of this process, under dask's threaded scheduler."""

    client: Any = None

    def __init__(self, threads: int = 1, memory: int | None = None, progress: bool = False) -> None:
        self._threads, self._memory, self.progress = threads, memory, progress

    @property
    def threads(self) -> int:
        return self._threads

    def memory_per_thread(self) -> float:
        from distributed.system import memory_limit  # it knows of cgroups and ulimit, but is slow to import

        return (self._memory or 0.8 * memory_limit()) / self.threads

    def share(self, value: Any) -> Any:
        """A stand-in for a value that many jobs need, so that it travels once."""
        return value

    def check(self, paths: Iterable[UPath]) -> None:
        """Refuse to go on if a worker could not do its share."""

    def one(self, task: Delayed) -> Any:
        (result,) = self._results(iter([task]), 1, check_guards)
        return result

    def keep(self, jobs: Sequence[Delayed], label: str | None) -> list[Any]:
        """Stand-ins for the results, which stay where they were computed, for later jobs to take as arguments."""
        return self.run(jobs, len(jobs), label)

    def persist(self, array: Any) -> Any:
        return array.persist(scheduler="threads", num_workers=self.threads)

    def run(self, jobs: Iterable[Delayed], total: int, label: str | None) -> list[Any]:
        """All the results, which must be small."""
        return list(self.stream(jobs, total, label, ahead=64))

    def stream(self, jobs: Iterable[Delayed], total: int, label: str | None, ahead: int = 4) -> Iterator[Any]:
        """The results in order. At most `ahead` per thread exist at once, and jobs are made only as needed."""
        with progress_bar(total, label or "", self.progress and bool(label)) as bar:

            def tick() -> None:
                check_guards()
                bar.update()

            yield from self._results(iter(jobs), ahead, tick)

    def _results(self, jobs: Iterator[Delayed], ahead: int, tick: Callable[[], Any]) -> Iterator[Any]:
        # Leaving the pool waits for running tasks, so that none writes on after an error or Ctrl-C.
        with ThreadPoolExecutor(self.threads) as pool:
            while wave := list(islice(jobs, ahead * self.threads)):
                keys = {one.key for one in wave}
                callbacks = [(None, None, None, lambda key, *_, keys=keys: key in keys and tick(), None)]
                yield from dask.compute(*wave, scheduler=dask.threaded.get, pool=pool, callbacks=callbacks)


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
