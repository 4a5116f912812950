"""Object storage cannot rename, so a folder is copied there key by key. The workers list and copy the keys."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from upath import UPath

from boundreg_dask.parallel.graph import RETRIES, Graph
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.storage.guard import check_guards, guarded
from boundreg_dask.storage.locks import Lease
from boundreg_dask.storage.paths import remove

_COPIERS = 32  # each has several requests under way, and S3 promises 3,500 copies a second under one prefix
_BATCH = 500  # keys between two looks at the lease
_HEAD = "/zarr.json"  # a store opens only while this is there


def run_leased(calls: Sequence[Callable[[], None]], lease: Lease | None, workers: Workers) -> None:
    """Each call is a task, and must do no harm if it runs twice."""
    graph = Graph()
    workers.compute(graph, [graph.add(_leased, call=call, lease=lease) for call in calls], None, RETRIES)


def _leased(call: Callable[..., None], lease: Lease | None, **arguments: Any) -> None:
    """A task can outlive its client, and must then change nothing of the next job's."""
    with guarded(lease.confirm) if lease else nullcontext():
        call(**arguments)


def copy_ahead(pairs: Sequence[tuple[UPath, UPath]], lease: Lease, workers: Workers) -> None:
    """Do the bulk of `copy_rest` for these (source, target) folders. The number of tasks does not follow their size."""
    graph, tasks = Graph(), []
    for source, target in pairs:
        keys, shares = graph.add(_keys, folder=source), min(_COPIERS, math.ceil(workers.threads / len(pairs)))
        for share in range(shares):
            copy = partial(_copy, source, target, share=slice(share, None, shares))
            tasks.append(graph.add(_leased, call=copy, lease=lease, keys=keys))
    workers.compute(graph, tasks, None, RETRIES)


def copy_rest(source: UPath, target: UPath) -> None:
    """Copy a file, or the keys of a folder that the target lacks."""
    keys = _keys(source)
    _copy(source, target, sorted(set(keys) - {"", *_keys(target)}))
    for last in {"", _HEAD}.intersection(keys):
        check_guards()
        source.fs.cp_file(source.path + last, target.path + last)


def remove_keys(path: UPath) -> None:
    """Unlike `remove`, this leaves no half of a store that opens, and stops soon if the lease is lost."""
    remove(path / "zarr.json")
    for batch in _batches(_keys(path)):
        path.fs.rm([path.path + key for key in batch])
    remove(path)


def _keys(folder: UPath) -> list[str]:
    """What follows the folder's own key in each. A file has the one key ""."""
    return sorted(key.removeprefix(folder.path) for key in folder.fs.find(folder.path) if key[-1] != "/")


def _copy(source: UPath, target: UPath, keys: list[str], share: slice = slice(None)) -> None:
    for batch in _batches([key for key in keys[share] if key != _HEAD]):
        source.fs.copy([source.path + key for key in batch], [target.path + key for key in batch], on_error="raise")


def _batches(keys: list[str]) -> Iterator[list[str]]:
    for start in range(0, len(keys), _BATCH):
        check_guards()
        yield keys[start : start + _BATCH]
