"""The workers that run dask graphs: this machine's threads, or a cluster."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import dask
import dask.threaded
from dask.delayed import Delayed
from dask.task_spec import TaskRef
from dask.utils import funcname
from tqdm import tqdm
from upath import UPath

from boundreg_dask.parallel.allocator import reuse_freed_memory
from boundreg_dask.parallel.graph import Graph, checked_call
from boundreg_dask.parallel.naming import task_token
from boundreg_dask.storage.guard import check_guards
from boundreg_dask.version import code_version


def job(function: Callable[..., Any], **arguments: Any) -> Delayed:
    """A task. Only its `Delayed` arguments are looked into by dask, which would rebuild any dataclass."""
    lazy = {name: value for name, value in arguments.items() if isinstance(value, Delayed)}
    plain = {name: value for name, value in arguments.items() if name not in lazy}
    key = f"{funcname(function).strip('_')}-{task_token()}"
    call = dask.delayed(partial(_call, code_version(), function, tuple(lazy), **plain), pure=False)
    return call(*lazy.values(), dask_key_name=key)  # as keywords, they would not keep their results alive on a cluster


def _call(version: str, function: Callable[..., Any], names: Sequence[str], /, *values: Any, **plain: Any) -> Any:
    return checked_call(version, function, **dict(zip(names, values, strict=True)), **plain)


def progress_bar(total: int, label: str, shown: bool = True) -> Any:
    layout = "{desc:<24}{percentage:3.0f}% |{bar:24}| {n_fmt}/{total_fmt}, {elapsed} gone, {remaining} left"
    style: dict[str, Any] = {"mininterval": 0.2 if sys.stderr.isatty() else 10}
    if type(sys.stdout).__module__.startswith("ipykernel"):
        # Text, since a widget is an error once a saved notebook is reopened. Each bar is wiped from one shared line.
        style = {"file": sys.stdout, "position": 0, "leave": False, "delay": 0.5, "mininterval": 0.5}
    return tqdm(total=total, desc=label, bar_format=layout, disable=not shown, **style)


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
        return self.run([task], None)[0]

    def keep(self, jobs: Sequence[Delayed], label: str | None) -> list[Any]:
        """Stand-ins for the results, which stay where they were computed, for later jobs to take as arguments."""
        return self.run(jobs, label)

    def persist(self, array: Any) -> Any:
        return array.persist(scheduler="threads", num_workers=self.threads)

    def run(self, jobs: Iterable[Delayed], label: str | None) -> list[Any]:
        """All the results, which must be small."""
        graph = Graph()
        wanted = [graph.include(one) for one in jobs]
        return self.compute(graph, wanted, label)

    def compute(self, graph: Graph, wanted: Sequence[TaskRef], label: str | None, retries: int = 0) -> list[Any]:
        """The results that are wanted. On a cluster, dask runs a task that fails so many more times."""
        keys = [one.key for one in wanted]
        counted = {*graph.counted, *keys}
        with progress_bar(len(counted), label or "", self.progress and bool(label)) as bar:
            return list(self._get(graph.tasks, keys, counted, bar, retries)) if keys else []

    def _get(self, tasks: dict[Any, Any], keys: list[Any], counted: set[Any], bar: Any, retries: int) -> Sequence[Any]:
        def ended(key: Any, *_: Any) -> None:
            check_guards()
            bar.update(key in counted)

        reuse_freed_memory()  # before any thread takes an arena of its own
        callbacks = [(None, None, None, ended, None)]
        if self.threads == 1:  # in this thread, where Ctrl-C stops a long task at once
            return dask.get(tasks, keys, callbacks=callbacks)
        # Leaving the pool waits for running tasks, so that none writes on after an error or Ctrl-C.
        with ThreadPoolExecutor(self.threads) as pool:
            return dask.threaded.get(tasks, keys, pool=pool, callbacks=callbacks)
