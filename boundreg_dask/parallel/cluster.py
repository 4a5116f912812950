"""Workers on a dask cluster, which may be late, be replaced or die."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import dask
import distributed
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.utils import parse_timedelta
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.parallel.worker_checks import check_cluster
from boundreg_dask.parallel.workers import Workers, job, progress_bar
from boundreg_dask.storage.guard import check_guards

log = logging.getLogger(__name__)
POLL, LONGEST_POLL = 1.0, 5.0  # seconds
MAX_WATCHED = 1000  # tasks whose ends the client hears of, for the progress bar
USABLE_MEMORY = 0.7  # dask pauses a worker at 0.8 of its limit
_GONE = "The scheduler has gone. Start it, and run the same command again to go on."


def patience() -> float:
    """How many seconds to wait for any worker at all, or for a task to finish."""
    return float(parse_timedelta(dask.config.get("boundreg.patience", "1h")))


@contextmanager
def connect(scheduler: Any) -> Iterator[distributed.Client | None]:
    """A client of an address or a scheduler file; with neither, the current client if there is one."""
    with ExitStack() as stack:
        client = scheduler
        if scheduler is None:
            with suppress(ValueError):
                client = distributed.Client.current()
        elif not isinstance(scheduler, distributed.Client):
            with dask.config.set({"distributed.client.scheduler-info-interval": "1h"}):  # we ask when we need it
                client = stack.enter_context(_new_client(str(scheduler)))
        try:
            yield client
        except Exception:
            # Whichever call was under way has failed in a way of its own.
            if client is not None and client.status != "running":
                raise InputError(_GONE) from None
            raise


def _new_client(scheduler: str) -> distributed.Client:
    try:
        if "://" in scheduler or (scheduler.rpartition(":")[2].isdigit() and not Path(scheduler).exists()):
            return distributed.Client(scheduler, set_as_default=False)
        deadline = time.monotonic() + parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        while not (Path(scheduler).is_file() and Path(scheduler).read_text().rstrip().endswith("}")):
            if time.monotonic() > deadline:
                raise FileNotFoundError("no whole scheduler file appeared")
            time.sleep(0.2)
        return distributed.Client(scheduler_file=scheduler, set_as_default=False)
    except (OSError, ValueError, KeyError, RuntimeError, TypeError) as error:
        raise InputError(
            f"The scheduler at {scheduler} cannot be reached ({error}). Check the address, that it is running, "
            "and dask's TLS settings."
        ) from error


class Cluster(Workers):
    def __init__(self, client: distributed.Client, memory: int | None = None, progress: bool = False) -> None:
        super().__init__(1, memory, progress)
        self.client = client
        self._paths: list[UPath] = []
        self._demand: distributed.Future | None = None

    def present(self) -> dict[str, Any]:
        """The workers, once there is one."""
        deadline, told = time.monotonic() + patience(), False
        while not (workers := self._connected().scheduler_info(n_workers=-1)["workers"]):
            if time.monotonic() > deadline:
                raise InputError(
                    f"The cluster has had no workers for {patience():g} s. Start some and run the same command again, "
                    "or set DASK_BOUNDREG__PATIENCE=12h to wait longer."
                )
            if not told:
                log.warning("Waiting for workers to join the cluster.")
                # An adaptive cluster grows only while a task is pending, and keeps a worker only if it holds a result.
                self._demand = self.client.submit(int, pure=False)
            told = True
            time.sleep(POLL / 4)
        return workers

    def _connected(self) -> distributed.Client:
        if self.client.status != "running":
            raise InputError(_GONE)
        return self.client

    @property
    def threads(self) -> int:
        return sum(self.client.nthreads().values()) or sum(one["nthreads"] for one in self.present().values())

    def memory_per_thread(self) -> float:
        return min(
            (self._memory or USABLE_MEMORY * (worker["memory_limit"] or float("inf"))) / worker["nthreads"]
            for worker in self.present().values()
        )

    def share(self, value: Any) -> Any:
        # A task, unlike scattered data, comes back by itself when every worker has been replaced.
        return self.keep([job(_identity, value=value)], None)[0]

    def keep(self, jobs: Sequence[Delayed], label: str | None) -> list[Any]:
        kept = self.client.persist(list(jobs))
        # A job that is submitted at once may reach the scheduler before what it depends on, and be dropped.
        with progress_bar(len(kept), label or "", self.progress and bool(label)) as bar:
            self._watch(distributed.futures_of(kept), bar)
        return kept

    def persist(self, array: Any) -> Any:
        kept = self.client.persist(array)
        self._watch(distributed.futures_of(kept))
        return kept

    def check(self, paths: Iterable[UPath]) -> None:
        self._paths = list(paths)
        self.present()
        check_cluster(self.client, self._paths)

    def wait(self, future: distributed.Future, fetch: bool = True) -> Any:
        """The result, or an error if the cluster stays empty or the task makes no progress."""
        self._watch([future])
        return future.result() if fetch else None

    def _watch(self, futures: list[distributed.Future], bar: Any = None) -> None:
        """Return when all have finished. Dask itself would wait for ever on a cluster that is empty or stuck."""
        pending, deadline, poll = futures, time.monotonic() + patience(), POLL
        while pending:
            with suppress(TimeoutError, CancelledError):
                pending[-1].exception(timeout=poll)
            poll = min(1.25 * poll, LONGEST_POLL)
            check_guards()
            before, pending = len(pending), [future for future in pending if future.status != "finished"]
            for future in pending:
                if future.status in ("error", "cancelled"):
                    self._raise_failure(future)
            if len(pending) < before:
                deadline = time.monotonic() + patience()
                if bar is not None:
                    bar.update(before - len(pending))
            elif not self._connected().nthreads():
                self.present()
                deadline = time.monotonic() + patience()
            elif time.monotonic() > deadline:
                raise InputError(
                    f"No task has finished in {patience():g} s. Check the workers' logs and run the same "
                    "command again, or set DASK_BOUNDREG__PATIENCE=12h to wait longer."
                )

    def _raise_failure(self, failed: distributed.Future) -> None:
        try:
            failed.result()
        except distributed.KilledWorker as error:
            raise InputError(
                "Workers died several times on one task, most likely for lack of memory. Give them more, "
                "or pass a smaller --tile-size; the same command then does what is left."
            ) from error
        except CancelledError as error:
            raise InputError("The scheduler dropped the work. Run the same command again to go on.") from error
        except Exception:
            check_cluster(self.client, self._paths)  # a late worker's blindness explains more than its error
            raise

    def _get(self, tasks: dict[Any, Any], keys: list[Any], counted: set[Any], bar: Any, retries: int) -> Sequence[Any]:
        futures = send(self.client, tasks, watched(keys, counted), retries)
        bar.total = len(futures)
        try:
            self._watch(futures, bar)
            return self.client.gather(futures[-len(keys) :])
        finally:
            for future in futures:  # not cancelled: the scheduler fails to cancel futures that depend on each other
                future.release()


def watched(keys: list[Any], counted: set[Any]) -> list[Any]:
    """An even sample of the counted tasks, and then those that are wanted."""
    others = sorted(counted.difference(keys))
    return [*others[:: len(others) // MAX_WATCHED + 1], *keys]


def send(client: distributed.Client, tasks: dict[Any, Any], keys: list[Any], retries: int = 0) -> list[Any]:
    """The futures of these keys. Given the plain dict, dask would hash every argument of every task to name it."""
    return client.get(HighLevelGraph.from_collections("tasks", tasks), keys, sync=False, retries=retries)


def _identity(value: Any) -> Any:
    return value
