"""The commands, on workers that share a disk but each have their own address."""

import os
import subprocess

import pytest

from boundreg_dask.model.model_file import load_model
from tests.support.drawing import on_map, write_vectors
from tests.support.namespaces import namespace_cluster, network
from tests.support.results import agreement, contents, differences, read_lines, succeed


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with namespace_cluster(tmp_path_factory.mktemp("hosts")) as cluster:
        yield cluster


def test_a_run_on_two_hosts_equals_a_local_run(cluster, ortho, model, local_results):
    before = cluster.executed()
    # Each host has its own current folder, so a relative path works only if the client resolves it.
    cluster.succeed("run", os.path.relpath(ortho, cluster.client.folder), "-o", "out", "-m", model, "--tile-size", 256)
    after = cluster.executed()

    assert [after[worker.address] > before[worker.address] for worker in cluster.workers] == [True, True]
    assert local_results["lines"]
    assert differences(local_results, contents(cluster.client.folder / "out")) == []


def test_every_fit_spans_both_hosts(cluster, ortho, countryside, tmp_path):
    labels, trained = write_vectors(tmp_path / "roads.gpkg", countryside.roads), tmp_path / "roads.boundreg"
    small = {"stages": 2, "trees": 20, "learning_rate": 0.4, "points": 25, "pairs": 20, "samples": 10_000, "copies": 0}
    cluster.succeed("train", ortho, labels, "-o", trained, *(f"--set={key}={value}" for key, value in small.items()))
    succeed("run", ortho, "-m", trained, "-o", tmp_path / "out", "--workers", 1, "--outputs", "lines")

    stages = load_model(trained).description.training["validation"]
    assert [stage["workers"] for stage in stages] == [2, 2]
    assert agreement(read_lines(tmp_path / "out").geometry, on_map(countryside.roads)) > 0.7


def test_a_failing_test_leaves_no_process_or_namespace(tmp_path):
    with pytest.raises(KeyError), network(tmp_path, ["alone"]) as (host,):
        sleeper = host.start("sleep", 60)
        raise KeyError
    assert sleeper.poll() is not None
    assert host.namespace.removesuffix("-alone") not in subprocess.check_output(["ip", "netns", "list"], text=True)
