"""The graph of a run, the time of each of its tasks, and how long it would take on many cores."""

import heapq
import time
from collections import Counter, defaultdict

import dask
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
    return len(task.dependencies) if key_split(task.key) == "write_vrts" else 1


def rates(run):
    """Seconds for each unit of size, by the kind of task."""
    seconds, sizes = Counter(), Counter()
    for key, own in run.seconds.items():
        seconds[key_split(key)] += own
        sizes[key_split(key)] += size(run.tasks[key])
    return {kind: seconds[kind] / sizes[kind] for kind in seconds}


def makespan(tasks, seconds, cores, scheduling):
    """Ready tasks start in dask's order. The one scheduler spends `scheduling` seconds on each before it starts."""
    rank, dependents = order(tasks), defaultdict(list)
    missing = {key: len(task.dependencies) for key, task in tasks.items()}
    for key, task in tasks.items():
        for needed in task.dependencies:
            dependents[needed].append(key)
    ready = sorted((rank[key], key) for key, count in missing.items() if not count)
    running, now, scheduler_free = [], 0.0, 0.0
    while ready or running:
        while ready and len(running) < cores:
            _, key = heapq.heappop(ready)
            scheduler_free = max(scheduler_free, now) + scheduling
            heapq.heappush(running, (scheduler_free + seconds[key], key))
        now, key = heapq.heappop(running)
        for later in dependents[key]:
            missing[later] -= 1
            if not missing[later]:
                heapq.heappush(ready, (rank[later], later))
    return now
