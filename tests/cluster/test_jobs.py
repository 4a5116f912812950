import gc

import distributed

from boundreg_dask.parallel.opening import open_workers
from boundreg_dask.parallel.workers import job


def test_a_job_keeps_the_results_that_it_needs_alive():
    with (
        distributed.Client(processes=False, host="127.0.0.1", protocol="tcp", dashboard_address=None) as client,
        open_workers(scheduler=client) as workers,
    ):
        later = job(dict, earlier=workers.keep([job(dict, value=1)], None)[0])
        gc.collect()
        assert distributed.futures_of(later)
        assert workers.one(later) == {"earlier": {"value": 1}}
