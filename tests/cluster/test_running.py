import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster

import boundreg_dask
from boundreg_dask import open_image
from tests.support.cluster import Processes, wait_until
from tests.support.results import COMMAND, contents, differences, read_lines, refusal, succeed


@pytest.fixture
def command(processes, ortho, model, tmp_path):
    return "run", ortho, "-m", model, "-o", tmp_path / "out", "--scheduler", processes.file, "--tile-size", 90


@contextmanager
def in_background(command):
    with subprocess.Popen([COMMAND, *map(str, command), "-q"], stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
            assert process.wait(120) == 0, process.stderr.read()
        finally:
            process.kill()


def marks(folder):
    return len(list(folder.glob("out/.unfinished/*/tiles/*.npz")))


def test_worker_processes_write_exactly_what_one_thread_does(pair, command, local_results, tmp_path):
    succeed(*command)
    assert not differences(local_results, contents(tmp_path / "out"))
    succeed(*command[:6], "--scheduler", pair.client.scheduler.address, "--overwrite", "--blocks")
    assert not differences(local_results, contents(tmp_path / "out", ".vrt"))


def test_the_api_uses_the_current_client(pair, ortho, detector, local_results, tmp_path, monkeypatch):
    expected = detector.predict(ortho)["score"].to_numpy()
    monkeypatch.setattr("boundreg_dask.imagery.base.base_image.BaseImage.read", None)  # no pixel is read here
    with Client(scheduler_file=str(pair.file)):
        image = open_image(ortho, chunks=300)
        for lazy in (image, (image + 0).persist()):
            scores = detector.predict(lazy, tile_size=400)
            assert np.array_equal(scores["score"], expected)
            detector.run(lazy, tmp_path, overwrite=True)
            assert not differences(local_results, contents(tmp_path))
        assert len(detector.trace(scores).to_geopandas()) == len(read_lines(tmp_path))


def test_a_killed_worker_costs_nothing(pair, command, local_results, tmp_path):
    with in_background(command):
        wait_until(lambda: marks(tmp_path) > 2)
        pair.kill_workers(1)
    assert not differences(local_results, contents(tmp_path / "out"))


def test_workers_may_come_late_and_all_be_replaced(bare, command, local_results, tmp_path):
    with in_background(command) as process:
        assert "Waiting for workers" in process.stderr.readline()
        bare.add_workers(1)
        wait_until(lambda: marks(tmp_path) > 2)
        bare.kill_workers()
        assert marks(tmp_path) < 48
        bare.add_workers(1)
    assert not differences(local_results, contents(tmp_path / "out"))


def test_waiting_has_a_deadline(bare, command, tmp_path):
    with dask.config.set({"boundreg.patience": "1s", "distributed.comm.timeouts.connect": "1s"}):
        assert "no workers" in refusal(*command)
        assert "cannot be reached" in refusal(*command, "--scheduler", tmp_path / "none.json")


def test_a_worker_of_another_version_is_named_before_work_starts(bare, command, tmp_path):
    copy = shutil.copytree(Path(boundreg_dask.__file__).parent, tmp_path / "other/boundreg_dask")
    (copy / "version.py").write_text((copy / "version.py").read_text().replace(boundreg_dask.__version__, "0.0.1"))
    bare.add_workers(1, env=os.environ | {"PYTHONPATH": str(copy.parent)})
    assert "has boundreg-dask version 0.0.1" in refusal(*command)
    assert not any((tmp_path / "out").iterdir())


@pytest.mark.skipif(os.geteuid() != 0, reason="hiding a folder from one process takes root")
def test_a_worker_that_cannot_see_the_output_is_named_before_work_starts(bare, command, tmp_path):
    bare.add_workers(1, prefix=["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', tmp_path])
    assert f"cannot see {tmp_path}" in refusal(*command)
    assert not any((tmp_path / "out").iterdir())


def test_an_adaptive_cluster_with_no_workers_is_asked_for_one(ortho, detector, local_results, tmp_path):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, processes=False, protocol="tcp", **local) as cluster, Client(cluster):
        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        with dask.config.set({"boundreg.patience": "60s"}):
            detector.run(ortho, tmp_path)
    assert not differences(local_results, contents(tmp_path))


def test_a_killed_scheduler_gets_one_message(command, tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "3s")
    with Processes(tmp_path) as cluster:
        cluster.add_workers(1)
        arguments = [COMMAND, *map(str, command), "--scheduler", cluster.file, "-q"]
        with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
            wait_until(lambda: marks(tmp_path))
            cluster.client.close()
            cluster.scheduler.kill()
            said = process.communicate(timeout=120)[1]
    assert process.returncode == 2
    assert said == "Error: The scheduler has gone. Start it, and run the same command again to go on.\n"
