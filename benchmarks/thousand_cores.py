"""The time of a 100 Gpx job on 1,000 cores, worked out from what can be measured on one machine.

python -m benchmarks.thousand_cores TILES SCRATCH MODEL...

A real run gives the time of each kind of task. The job's own graph is then built and sent to a real scheduler, and
300 real workers sleep through a smaller one, which gives the scheduler's time for each task. The workers are taken to
be started already, and the storage and the network to keep up.
"""

import gc
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import psutil
import rasterio
from dask.task_spec import List, Task, TaskRef
from dask.utils import key_split

from benchmarks.measuring import COMMAND, processor_seconds
from benchmarks.scenes import CORNER, TILED, repeated, tiled_geotiff
from benchmarks.task_graphs import makespan, rates, recorded, size
from boundreg_dask.model.model_file import load_model
from boundreg_dask.parallel.cluster import send
from boundreg_dask.storage.chunk_index import write_chunk_index
from boundreg_dask.storage.paths import locate
from tests.support.cluster import Processes

SIDE, CORES, SLEEPERS = 316_228, 1000, 300
RECORDED_SIDE, SLEPT_SIDE = 9216, 100_000
IDLE = 10  # seconds
SLOWED = 3  # the sleepers share a few processes, which must not be what holds them up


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


@contextmanager
def scheduler(scratch):
    (scratch / "scheduler.json").unlink(missing_ok=True)
    with Processes(scratch) as cluster:
        yield cluster


def submit(cluster, tasks, wanted, times):
    with timed(times, "sending"), timed(times, "taking in", cluster.scheduler.pid):
        futures = send(cluster.client, tasks, list(wanted))
        while not cluster.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)):
            time.sleep(0.2)
    return futures


def scheduling_seconds(model, scratch, rate):
    """Of the scheduler, for each task of a job of 10 Gpx."""
    with patch("boundreg_dask.pipeline.scoring._MANY_TILES", 0):  # for tasks like those of the whole job
        job = planned(model, scratch, SLEPT_SIDE, 1, {})
    seconds = {key: SLOWED * own for key, own in durations(job, rate).items()}
    tasks = {
        key: Task(key, lambda own, _: time.sleep(own), seconds[key], List(*map(TaskRef, task.dependencies)))
        for key, task in job.tasks.items()
    }
    times = {}
    with scheduler(scratch) as cluster:
        command = [sys.executable, "-m", "benchmarks.sleepers", cluster.file, str(SLEEPERS // 3)]
        with (scratch / "sleepers.log").open("w") as log:  # one process could not open enough connections
            cluster.workers += [subprocess.Popen(command, stderr=log) for _ in range(3)]
        cluster.client.wait_for_workers(SLEEPERS, timeout=120)
        with timed(times, "idle", cluster.scheduler.pid):
            time.sleep(IDLE)
        start = time.perf_counter()
        with timed(times, "all", cluster.scheduler.pid):
            futures = submit(cluster, tasks, [*job.counted], times)
            last = next(future for future in futures if future.key == job.keys[0])
            last.result(timeout=120)
        wall = time.perf_counter() - start
    heartbeats = times["idle"] / IDLE  # a share of the scheduler's time, which grows at most as the workers do
    each = (times["all"] - times["taking in"] - heartbeats * wall) / len(tasks)
    print(
        f"{SLEEPERS} workers slept through {len(tasks):,} tasks in {wall:.0f} s, where "
        f"{makespan(tasks, seconds, SLEEPERS, each):.0f} s was worked out; scheduling took {each * 1e3:.2f} ms each, "
        f"and {heartbeats:.0%} of a core for heartbeats"
    )
    return each / (1 - heartbeats * CORES / SLEEPERS)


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
    each = None
    for name in names:
        model, times = load_model(name), {}
        recorded(model, repeated(scene, scratch / "big.vrt", 1500), scratch / "out")  # imports and machine code
        rate = rates(recorded(model, repeated(scene, scratch / "big.vrt", RECORDED_SIDE), scratch / "out"))
        each = each or scheduling_seconds(model, scratch, rate)
        before = sum(psutil.Process().cpu_times()[2:4])
        subprocess.run([COMMAND, "info", scene, "-m", name], check=True, stdout=subprocess.DEVNULL)
        times["starting"] = sum(psutil.Process().cpu_times()[2:4]) - before
        job = planned(model, scratch, SIDE, CORES, times)
        with scheduler(scratch) as cluster:
            cluster.client.run_on_scheduler(lambda: bool(__import__("boundreg_dask.pipeline.run")))  # it is warm too
            submit(cluster, job.tasks, job.counted, times)
        seconds = durations(job, rate)
        (closing,) = (key for key in seconds if key_split(key) == "close_store")
        seconds[closing] += file_seconds(job, scratch, times)
        times["tasks"] = makespan(job.tasks, seconds, CORES, each)
        work, total = sum(seconds.values()), sum(times.values())
        print(
            f"{name}: {len(seconds):,} tasks, {work / SIDE**2 * 1e9:.0f} ns a pixel, {total:.1f} s "
            f"({', '.join(f'{step} {own:.1f}' for step, own in times.items())}): {work / CORES / total:.0%} efficiency"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
