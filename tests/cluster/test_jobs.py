import gc
import threading

import dask
import distributed
import pytest

from boundreg_dask.parallel.cluster import MAX_WATCHED, watched
from boundreg_dask.parallel.graph import Graph
from boundreg_dask.parallel.opening import open_workers
from boundreg_dask.parallel.workers import job

ALL_THREE = threading.Barrier(3)


@pytest.fixture(scope="module")
def workers():
    """Three in this process, which keep the tasks that they are given."""
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": False}
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        distributed.Client(n_workers=3, threads_per_worker=1, **local) as client,
        open_workers(scheduler=client) as opened,
    ):
        yield opened


def test_a_job_keeps_the_results_that_it_needs_alive(workers):
    later = job(dict, earlier=workers.keep([job(dict, value=1)], None)[0])
    gc.collect()
    assert distributed.futures_of(later)
    assert workers.one(later) == {"earlier": {"value": 1}}


def meet(model):
    return ALL_THREE.wait(20)


def test_tasks_that_share_a_value_start_on_every_worker_at_once(workers):
    graph, model = Graph(), bytes(100)
    tasks = [graph.add(meet, model=graph.share(model)) for _ in range(3)]
    assert sorted(workers.compute(graph, tasks, None)) == [0, 1, 2]


def test_the_client_hears_of_a_bounded_number_of_tasks():
    for count in (0, 10, MAX_WATCHED, 50 * MAX_WATCHED + 1):
        *sample, last = watched(["end"], {"end", *map(str, range(count))})
        assert last == "end"
        assert min(count, MAX_WATCHED / 2) <= len(sample) <= MAX_WATCHED
