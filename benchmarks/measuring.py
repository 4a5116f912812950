"""Timing a command, with the memory and open files of all its processes."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

COMMAND = str(Path(sys.executable).with_name("boundreg-dask"))
ONE_CORE = ["taskset", "-c", "0"]


class Measured(NamedTuple):
    seconds: float
    peak_mb: int
    open_files: int
    first_tile: float | None  # seconds until one was finished


def measure(command, out, others=(), until_first_tile=False):
    """`others` are process numbers, such as a cluster's, whose memory counts too."""
    shutil.rmtree(out, ignore_errors=True)
    start, peak, files, first = time.perf_counter(), 0, 0, None
    with psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        watched = [process, *map(psutil.Process, others)]
        while process.poll() is None:
            with suppress(psutil.Error, OSError):
                peak, files = max(peak, sum(one.memory_info().rss for one in watched)), max(files, process.num_fds())
                if first is None and any(out.glob(".unfinished/*/tiles/*.npz")):
                    first = round(time.perf_counter() - start, 1)
            if first and until_first_tile:
                process.kill()
            with suppress(psutil.TimeoutExpired):
                process.wait(0.05)
    if process.returncode and not until_first_tile:
        raise SystemExit(f"{command} failed")
    return Measured(round(time.perf_counter() - start, 2), round(peak / 1e6), files, first)


def processor_seconds(process=None):
    """Of a process by its number, or of this one."""
    return sum(psutil.Process(process).cpu_times()[:2])


def run(image, out, *options):
    """With the model that BOUNDREG_MODEL names, or else `roads`."""
    return [COMMAND, "run", image, "-o", out, "-q", "-m", os.environ.get("BOUNDREG_MODEL", "roads"), *options]


@contextmanager
def worker_processes(folder, count):
    """A scheduler and single-threaded workers. Gives the scheduler file, a client, and the process numbers."""
    from tests.support.cluster import Processes

    (folder / "scheduler.json").unlink(missing_ok=True)
    with Processes(folder) as cluster:
        cluster.add_workers(count, memory="8GB")
        yield cluster.file, cluster.client, [process.pid for process in (cluster.scheduler, *cluster.workers)]
