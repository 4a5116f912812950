"""cluster/start.py, as a user runs it on one machine."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import distributed
import psutil
import pytest

from tests.support.cluster import wait_until
from tests.support.results import COMMAND, contents, differences

SCRIPT = [sys.executable, Path(__file__).parents[2] / "cluster" / "start.py", "--port=0", "--dashboard-port=0"]


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def started(folder, workers, environment=None, more=()):
    """The script's process, and the scheduler's address."""
    file, options = folder / "scheduler.json", [f"--workers={workers}", "--threads=1", "--memory=3GB"]
    script = psutil.Popen([*SCRIPT, *options, *more], cwd=folder, env=environment)
    try:
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        yield script, json.loads(file.read_text())["address"]
    finally:
        if script.poll() is None:
            script.terminate()
        script.wait(60)


def tls_environment(folder):
    """Dask's settings for one self-signed certificate, which every role shares."""
    made = distributed.Security.temporary()
    (folder / "cert.pem").write_text(made.tls_ca_file)
    (folder / "key.pem").write_text(made.tls_client_key)
    settings = {"REQUIRE_ENCRYPTION": "True", "TLS__CA_FILE": folder / "cert.pem"}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        settings |= {f"TLS__{role}__CERT": folder / "cert.pem", f"TLS__{role}__KEY": folder / "key.pem"}
    return os.environ | {f"DASK_DISTRIBUTED__COMM__{name}": str(value) for name, value in settings.items()}


def test_it_listens_on_loopback_only_and_ctrl_c_stops_everything(tmp_path):
    with started(tmp_path, workers=2) as (script, address):
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
            workers = client.scheduler_info()["workers"].values()
        assert [(worker["nthreads"], worker["memory_limit"]) for worker in workers] == [(1, 3e9)] * 2
        family = [script, *script.children(recursive=True)]
        sockets = [socket for process in family for socket in process.net_connections()]
        assert {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN} == {"127.0.0.1"}

        script.send_signal(signal.SIGINT)
        assert script.wait(60) == 0
        wait_until(lambda: not any(map(alive, family)), seconds=5)
        assert not (tmp_path / "scheduler.json").exists()


def test_workers_on_other_hosts_listen_on_one_address(tmp_path):
    (tmp_path / "login").write_text('for last; do :; done; exec sh -c "$last"')  # as ssh does, but here
    more = "--listen=127.0.0.2", "--host=node", "--ssh=sh login"
    with started(tmp_path, workers=1, more=more) as (script, address):
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(1, timeout=60)
        sockets = [socket for process in script.children(recursive=True) for socket in process.net_connections()]
        assert {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_a_run_over_tls_equals_a_local_run_and_needs_the_certificate(tmp_path, ortho, model, local_results):
    environment = tls_environment(tmp_path)
    command = [COMMAND, "run", ortho, "-m", model, "--tile-size=400", "-o", "out", "--scheduler", "scheduler.json"]
    options = {"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 120}
    with started(tmp_path, workers=1, environment=environment) as (_, address):
        without = subprocess.run(command, **options)
        trusted = subprocess.run(command, env=environment, **options)

    assert address.startswith("tls://127.0.0.1:")
    assert without.returncode == 2 and "TLS settings" in without.stderr
    assert trusted.returncode == 0, trusted.stderr
    assert differences(local_results, contents(tmp_path / "out")) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--host=localhost", "--ssh=false"], "--host needs --listen"),
        (["--host=localhost", "--ssh=false", "--listen=127.0.0.1"], "The workers on localhost ended with status 1"),
        (["--python=./missing"], "./missing cannot be started"),
    ],
)
def test_it_says_why_there_are_no_workers(tmp_path, options, message):
    done = subprocess.run([*SCRIPT, *options], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode != 0
    assert message in done.stderr
    assert not (tmp_path / "scheduler.json").exists()
