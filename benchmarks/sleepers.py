"""Many real dask workers in one process, on loopback: python -m benchmarks.sleepers SCHEDULER_FILE COUNT"""

import asyncio
import resource
import sys
import time

import dask
from distributed import Worker


def sleep(seconds, /, **_):
    """In place of a task's function."""
    time.sleep(seconds)


async def main(file, count):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
    quiet = {"distributed.worker.profile.enabled": False, "distributed.admin.system-monitor.interval": "1h"}
    with dask.config.set(quiet | {"distributed.admin.tick.interval": "5s", "distributed.admin.tick.limit": "1h"}):
        workers = [await Worker(scheduler_file=file, nthreads=1, memory_limit=0, **local) for _ in range(int(count))]
        await asyncio.gather(*(worker.finished() for worker in workers))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
