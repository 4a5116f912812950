"""The time of a 100 Gpx job on 1,000 cores, worked out from what can be measured on one machine.

python -m benchmarks.thousand_cores TILES SCRATCH MODEL...

A real run gives the time of each kind of task. The job's own graph is then built and sent to a real scheduler, and
300 real workers sleep through a smaller one, which gives the scheduler's time for each task and the workers' for each
transfer. The workers are taken to be started already, and the storage and the network to keep up.
"""

import gc
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
import rasterio
from dask.task_spec import DataNode
from dask.utils import key_split

from benchmarks.measuring import COMMAND, processor_seconds
from benchmarks.scenes import CORNER, TILED, repeated, tiled_geotiff
from benchmarks.sleepers import sleep
from benchmarks.task_graphs import Costs, SimulatedCluster, rates, recorded, size
from boundreg_dask.model.model_file import load_model
from boundreg_dask.parallel.cluster import send, watched
from boundreg_dask.storage.chunk_index import write_chunk_index
from boundreg_dask.storage.paths import locate
from tests.support.cluster import Processes

SIDE, CORES, SLEEPERS = 316_228, 1000, 300
RECORDED_SIDE, SLEPT_SIDE = 9216, 100_000
IDLE = 5  # seconds


@contextmanager
def timed(times, name, process=None):
    start = processor_seconds(process)
    yield
    times[name] = processor_seconds(process) - start


def planned(model, scratch, side, cores, times):
    """The graph of a scene that has no pixels on the disk, and so needs no room for results."""
    image, out = scratch / "blank.tif", scratch / "planned"
    blocks = {"blockxsize": 4096, "blockysize": 4096, "sparse_ok": True, "bigtiff": "YES", "nodata": 0}
    rasterio.open(image, "w", count=3, height=side, width=side, transform=CORNER, **TILED, **blocks).close()
    shutil.rmtree(out, ignore_errors=True)
    with patch("boundreg_dask.pipeline.run.require_space"), timed(times, "planning"):
        return recorded(model, image, out, cores, running=False)


def durations(job, rate):
    return {key: rate.get(key_split(key), 0) * size(task) for key, task in job.tasks.items()}


def load_package():
    __import__("boundreg_dask.pipeline.run")


@contextmanager
def scheduler(scratch):
    (scratch / "scheduler.json").unlink(missing_ok=True)
    with Processes(scratch) as cluster:
        cluster.client.run_on_scheduler(load_package)
        yield cluster


def submit(cluster, tasks, job, times):
    """The futures, of which the last is the job's end."""
    with timed(times, "sending"), timed(times, "taking in", cluster.scheduler.pid):
        futures = send(cluster.client, tasks, watched(job.keys, job.counted))
        while not cluster.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)):
            time.sleep(0.1)
    return futures


def measured_costs(model, scratch, rate):
    """From a job of 10 Gpx whose tasks carry their real arguments. Heartbeats take a share of the scheduler."""
    with patch("boundreg_dask.pipeline.scoring._MANY_TILES", 0):  # for tasks like those of the whole job
        job = planned(model, scratch, SLEPT_SIDE, 1, {})
    seconds, times = durations(job, rate), {}
    tasks = {
        key: task if isinstance(task, DataNode) else type(task)(key, sleep, seconds[key], **task.kwargs)
        for key, task in job.tasks.items()
    }
    with scheduler(scratch) as cluster:
        command = [sys.executable, "-m", "benchmarks.sleepers", cluster.file, str(SLEEPERS // 3)]
        with (scratch / "sleepers.log").open("w") as log:  # one process could not open enough connections
            cluster.workers += [subprocess.Popen(command, stderr=log) for _ in range(3)]
        cluster.client.wait_for_workers(SLEEPERS, timeout=120)
        cluster.client.run(load_package)

        def used():
            own, *workers = (processor_seconds(one.pid) for one in (cluster.scheduler, *cluster.workers))
            return np.array([own, sum(workers), time.perf_counter()])

        first = used()
        time.sleep(IDLE)
        start = used()
        futures = submit(cluster, tasks, job, times)
        futures[-1].result(timeout=120)
        idle, busy = start - first, used() - start
        transfers = sum(cluster.client.run(lambda dask_worker: dask_worker.transfer_outgoing_count_total).values())
    wall, heartbeats = busy[2], idle[0] / idle[2]
    scheduling, transferring, _ = busy - idle * wall / idle[2]
    costs = Costs((scheduling - times["taking in"]) / len(tasks), transferring / transfers / 2)
    here, apart = (
        SimulatedCluster(tasks, seconds, SLEEPERS, costs, cores).makespan() for cores in (os.cpu_count(), None)
    )
    print(
        f"{SLEEPERS} workers slept through {len(tasks):,} tasks in {wall:.0f} s, where {here:.0f} s was worked out, "
        f"and {apart:.0f} s if each had a core. Scheduling took {costs.scheduling * 1e3:.2f} ms a task, heartbeats "
        f"{heartbeats:.0%} of a core, and each end of {transfers:,} transfers {costs.transfer * 1e3:.2f} ms"
    )
    return costs._replace(scheduling=costs.scheduling / (1 - heartbeats * CORES / SLEEPERS))


def vrt_seconds(job, key):
    """Of the task that writes the VRTs, given the windows of all the job's files."""
    task, times = job.tasks[key], {}
    needed = {one: job.tasks[one] for one in task.dependencies}
    given = {one: own() if isinstance(own, DataNode) else own.kwargs["inputs"].args[0] for one, own in needed.items()}
    with timed(times, "writing"):
        task(given)
    return times["writing"]


def file_seconds(job, scratch, times):
    """Of listing as many chunks as the job writes, and of deleting its marks."""
    counts = [key_split(key) for key in job.tasks]
    tiles = sum(len(task.kwargs["cores"]) for key, task in job.tasks.items() if key_split(key) == "score")
    marks = tiles + sum(kind in ("choose_paths", "fit_lines", "find_regions") for kind in counts)
    for folder, count in (("store/score/c/0/0", 4 * tiles), ("marks", marks)):
        (scratch / folder).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            (scratch / folder / str(number)).touch()
    with timed(listing := {}, "chunks"):
        write_chunk_index(locate(scratch / "store"))
    with timed(times, "publishing"):
        shutil.rmtree(scratch / "marks")
    shutil.rmtree(scratch / "store")
    return listing["chunks"]


def main(tiles, scratch, *names):
    scratch = Path(scratch).absolute()
    scene = tiled_geotiff(Path(tiles), scratch / "7.tif")
    gc.set_threshold(100_000)  # as the command does
    costs = None
    for name in names:
        model, times = load_model(name), {}
        recorded(model, repeated(scene, scratch / "big.vrt", 3300), scratch / "out")  # imports and machine code
        rate = rates(recorded(model, repeated(scene, scratch / "big.vrt", RECORDED_SIDE), scratch / "out"))
        costs = costs or measured_costs(model, scratch, rate)
        before = sum(psutil.Process().cpu_times()[2:4])
        subprocess.run([COMMAND, "info", scene, "-m", name], check=True, stdout=subprocess.DEVNULL)
        times["starting"] = sum(psutil.Process().cpu_times()[2:4]) - before
        job = planned(model, scratch, SIDE, CORES, times)
        with scheduler(scratch) as cluster:
            submit(cluster, job.tasks, job, times)
        seconds, last_of = durations(job, rate), {key_split(key): key for key in job.tasks}
        seconds[last_of["close_store"]] += file_seconds(job, scratch, times)
        seconds[last_of["write_vrts"]] = vrt_seconds(job, last_of["write_vrts"])
        times["tasks"] = SimulatedCluster(job.tasks, seconds, CORES, costs).makespan()
        work, total = sum(seconds.values()), sum(times.values())
        print(
            f"{name}: {len(seconds):,} tasks, {work / SIDE**2 * 1e9:.0f} ns a pixel, {total:.1f} s "
            f"({', '.join(f'{step} {own:.1f}' for step, own in times.items())}): {work / CORES / total:.0%} efficiency"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
