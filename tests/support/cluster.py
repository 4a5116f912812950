"""A scheduler and workers as separate processes on loopback, which tests may kill and replace."""

import subprocess
import sys
import time
from pathlib import Path

from distributed import Client

DASK = str(Path(sys.executable).with_name("dask"))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


class Processes:
    def __init__(self, folder):
        self.folder, self.file, self.workers = folder, folder / "scheduler.json", []
        self.scheduler = self._start(["scheduler", "--port", "0", "--no-dashboard"])
        self.client = Client(scheduler_file=str(self.file), set_as_default=False)

    def _start(self, arguments, prefix=(), **options):
        local = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", str(self.file)]
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(
                [*prefix, DASK, *arguments, *local], stdout=log, stderr=log, cwd=self.folder, **options
            )

    def add_workers(self, count, memory="4GB", **options):
        wanted = len(self.client.nthreads()) + count
        arguments = ["worker", "--nthreads", "1", "--no-nanny", "--no-dashboard", "--memory-limit", memory]
        self.workers += [self._start(arguments, **options) for _ in range(count)]
        wait_until(lambda: len(self.client.nthreads()) >= wanted)

    def kill_workers(self, count=None):
        for worker in self.workers[:count]:
            worker.kill()
            worker.wait()
            self.workers.remove(worker)
        wait_until(lambda: len(self.client.nthreads()) == len(self.workers))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        for process in (*self.workers, self.scheduler):
            process.kill()
            process.wait()
