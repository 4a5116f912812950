"""The graph of a run, the time of each of its tasks, and how long it would take on many cores."""

import heapq
import random
import time
from collections import Counter, defaultdict
from typing import NamedTuple

import dask
from dask.core import get_deps
from dask.order import order
from dask.utils import key_split

from boundreg_dask.imagery.images import open_sources
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.pipeline.run import run_images
from boundreg_dask.pipeline.run_options import RunOptions
from boundreg_dask.storage.paths import locate


class Planned(Exception):
    pass


class Recorder(Workers):
    """One thread that keeps a run's main graph, with its tasks' times, or else stops before running it."""

    client = True  # the graph must be a cluster's, whose tasks share no memory

    def __init__(self, threads, running):
        super().__init__(threads, threads * 2**31)
        self.running, self.seconds = running, {}

    def _get(self, tasks, keys, counted, bar, retries):
        if key_split(keys[0]) != "report":
            return dask.get(tasks, keys)
        self.tasks, self.keys, self.counted = tasks, keys, counted
        if not self.running:
            raise Planned

        def before(key, *_):
            self.seconds[key] = -time.process_time()

        def after(key, *_):
            self.seconds[key] += time.process_time()

        return dask.get(tasks, keys, callbacks=[(None, None, before, after, None)])


def recorded(model, image, out, threads=1, running=True):
    workers = Recorder(threads, running)
    try:
        run_images(model, open_sources(image), locate(out), False, RunOptions(blocks=True, overwrite=True), workers)
    except Planned:
        assert not running
    return workers


def size(task):
    """What a task's time grows with: its pixels, or the length of the rims that it joins."""
    given = getattr(task, "kwargs", {})
    if "cores" in given:
        return sum(core.size for core in given["cores"])
    if "blocks" in given:
        return sum(block.size for block in given["blocks"])
    if "below" in given:
        return len(given["below"].dependencies) * given["cell"].window.shape[0]
    if "inputs" in given:
        return given["inputs"].args[0].size
    return 1


def rates(run):
    """Seconds for each unit of size, by the kind of task."""
    seconds, sizes = Counter(), Counter()
    for key, own in run.seconds.items():
        seconds[key_split(key)] += own
        sizes[key_split(key)] += size(run.tasks[key])
    return {kind: seconds[kind] / sizes[kind] for kind in seconds}


class Costs(NamedTuple):
    scheduling: float  # the one scheduler's seconds for each task
    transfer: float  # the seconds that each of two workers spends on passing results from one to the other


class SimulatedCluster:
    """Workers of one thread, in simulated time, with tasks queued as dask's default settings queue them.

    Ready tasks go, in dask's order, to the workers that have the fewest, up to two each. A worker first fetches the
    results that it lacks. Workers do that on `cores` that they share, or else each on its own.
    """

    def __init__(self, tasks, seconds, workers, costs, cores=None):
        self.tasks, self.seconds, self.costs, self.cores = tasks, seconds, costs, cores or workers
        self.slots = [(0, worker) for worker in range(workers)] + [(1, worker) for worker in range(workers)]
        self.given = Counter()  # tasks, by worker
        self.arrivals = defaultdict(dict)  # by key and worker, when that has the result
        self.scheduler_free, self.core_free, self.thread_free = 0.0, defaultdict(float), defaultdict(float)
        self.random = random.Random(0)

    def makespan(self):
        rank, (needs, dependents) = order(self.tasks), get_deps(self.tasks)
        ready = sorted((rank[key], key) for key in self.tasks if not needs[key])
        missing, running, now = {key: len(needed) for key, needed in needs.items()}, [], 0.0
        while ready or running:
            while ready and self.slots:
                (_, key), (_, worker) = heapq.heappop(ready), heapq.heappop(self.slots)
                heapq.heappush(running, (self._end(key, worker, now), key, worker))
                self.given[worker] += 1
            now, key, worker = heapq.heappop(running)
            self.arrivals[key][worker] = now
            self.given[worker] -= 1
            heapq.heappush(self.slots, (self.given[worker], worker))
            for later in dependents[key]:
                missing[later] -= 1
                if not missing[later]:
                    heapq.heappush(ready, (rank[later], later))
        return now

    def _end(self, key, worker, now):
        sent = self.scheduler_free = max(self.scheduler_free, now) + self.costs.scheduling
        needed, fetched = [self.arrivals[one] for one in sorted(self.tasks[key].dependencies)], {}
        for arrivals in needed:
            if worker not in arrivals:
                peer = self.random.choice([other for other, arrived in arrivals.items() if arrived <= sent])
                arrivals[worker] = fetched[peer] = fetched.get(peer) or max(
                    self._busy(one, sent) for one in (peer, worker)
                )
        start = max(sent, self.thread_free[worker], *(arrivals[worker] for arrivals in needed))
        self.thread_free[worker] = start + self.seconds[key]
        return self.thread_free[worker]

    def _busy(self, worker, now):
        core = worker % self.cores
        self.core_free[core] = max(self.core_free[core], now) + self.costs.transfer
        return self.core_free[core]
