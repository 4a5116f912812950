"""A dask cluster whose machines are network namespaces on one bridge, with no route to anywhere else."""

import os
import shutil
import signal
import subprocess
import sys
import uuid
from contextlib import ExitStack, contextmanager, suppress

import pytest

from tests.support.results import COMMAND

_EXECUTED = """
import sys, distributed
with distributed.Client(scheduler_file=sys.argv[1], timeout=60) as client:
    client.wait_for_workers(int(sys.argv[2]), timeout=60)
    for worker, count in client.run(lambda dask_worker: dask_worker.state.executed_count).items():
        print(distributed.comm.get_address_host(worker), count)
"""


def _ip(*arguments):
    subprocess.run(["ip", *arguments], check=True, capture_output=True, timeout=30)


def _kill(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class Host:
    def __init__(self, namespace, address, folder, cleanup):
        self.namespace, self.address, self.folder, self._cleanup = namespace, address, folder, cleanup
        self._inside = ["ip", "netns", "exec", namespace]
        folder.mkdir()

    def start(self, *command):
        """A process that lasts as long as the network, and logs to the host's folder."""
        with (self.folder / "log.txt").open("a") as log:
            process = subprocess.Popen(
                [*self._inside, *map(str, command)], cwd=self.folder, stdout=log, stderr=log, start_new_session=True
            )
        self._cleanup.callback(_kill, process)
        return process

    def run(self, *command):
        """The output of a command that must succeed."""
        done = subprocess.run(
            [*self._inside, *map(str, command)], cwd=self.folder, capture_output=True, text=True, timeout=240
        )
        assert done.returncode == 0, done.stderr
        return done.stdout


@contextmanager
def network(folder, names):
    """A host of each name. Even the bridge has its own namespace, so the addresses clash with nothing."""
    if not hasattr(os, "geteuid") or os.geteuid() != 0:
        pytest.skip("Network namespaces need root.")
    if not shutil.which("ip"):
        pytest.skip("Network namespaces need `ip`, from iproute2.")
    switch = f"boundreg-{uuid.uuid4().hex[:8]}"
    try:
        _ip("netns", "add", switch)
    except subprocess.CalledProcessError as error:  # root in a container often lacks the capability
        pytest.skip(f"Network namespaces cannot be made here: {error.stderr.decode().strip()}")
    with ExitStack() as cleanup:
        cleanup.callback(_ip, "netns", "delete", switch)
        _ip("-n", switch, "link", "add", "name", "bridge0", "up", "type", "bridge")
        hosts = []
        for number, name in enumerate(names, 1):
            host, port = Host(f"{switch}-{name}", f"10.77.0.{number}", folder / name, cleanup), f"port{number}"
            _ip("netns", "add", host.namespace)
            cleanup.callback(_ip, "netns", "delete", host.namespace)
            _ip("-n", switch, "link", "add", port, "type", "veth", "peer", "name", "eth0", "netns", host.namespace)
            _ip("-n", switch, "link", "set", port, "master", "bridge0", "up")
            _ip("-n", host.namespace, "address", "add", f"{host.address}/24", "dev", "eth0")
            for device in ("lo", "eth0"):
                _ip("-n", host.namespace, "link", "set", device, "up")
            hosts.append(host)
        yield hosts


class NamespaceCluster:
    """Only `client` can reach the scheduler: the tests' own process is not on the network."""

    def __init__(self, client, scheduler, *workers):
        self.client, self.workers, self.scheduler_file = client, workers, scheduler.folder / "scheduler.json"
        dask = [sys.executable, "-m", "dask"]
        shared = ["--scheduler-file", self.scheduler_file, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        scheduler.start(*dask, "scheduler", "--host", scheduler.address, *shared)
        for worker in workers:
            size = "--nthreads", 1, "--memory-limit", "3GB"
            worker.start(*dask, "worker", "--no-nanny", "--host", worker.address, *size, *shared)

    def succeed(self, *arguments):
        """Run boundreg-dask on the cluster."""
        return self.client.run(COMMAND, *arguments, "--scheduler", self.scheduler_file)

    def executed(self):
        """How many tasks the worker at each address has run, once all have joined."""
        listing = self.client.run(sys.executable, "-c", _EXECUTED, self.scheduler_file, len(self.workers))
        return {address: int(count) for address, count in map(str.split, listing.splitlines())}


@contextmanager
def namespace_cluster(folder, workers=2):
    with network(folder, ["client", "scheduler", *(f"worker{number}" for number in range(workers))]) as hosts:
        cluster = NamespaceCluster(*hosts)
        cluster.executed()  # waits for the workers
        yield cluster
