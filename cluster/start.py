"""Start a dask scheduler here, and workers here or over SSH, until Ctrl-C."""

import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import click
from distributed import LocalCluster, Security

LOOPBACK = "127.0.0.1"
GRACE = 15  # seconds for a worker to stop by itself
# Left to itself, a worker listens on every interface. This runs the command that follows it on the host's own
# address towards the scheduler's.
ON_ONE_ADDRESS = (
    "import os, sys; from distributed.utils import get_ip; "
    "os.execvp(sys.argv[2], [*sys.argv[2:], '--host', get_ip(sys.argv[1])])"
)


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.option("--scheduler-file", type=click.Path(dir_okay=False, path_type=Path), default="scheduler.json")
@click.option("--workers", type=click.IntRange(1), metavar="N", help="Processes on each machine.  [default: by cores]")
@click.option("--threads", type=click.IntRange(1), metavar="N", help="Threads in each.  [default: the cores, shared]")
@click.option("--memory", default="auto", metavar="SIZE", help="Memory of each process, such as 8GB.")
@click.option("--host", "hosts", multiple=True, metavar="[USER@]HOST", help="Run workers there, not here; repeatable.")
@click.option("--listen", metavar="ADDRESS", help="This machine's address as the hosts see it.  [default: loopback]")
@click.option("--port", type=click.IntRange(0, 65535), default=8786, help="The scheduler's; 0 picks a free one.")
@click.option("--dashboard-port", type=click.IntRange(0, 65535), default=8787, help="Always on loopback.")
@click.option("--ssh", default="ssh", metavar="COMMAND", help="How to log in, such as 'ssh -p 2222'.")
@click.option("--python", default=sys.executable, metavar="PATH", show_default="this one", help="The workers' Python.")
@click.argument("worker_options", nargs=-1)
def main(
    scheduler_file: Path,
    workers: int | None,
    threads: int | None,
    memory: str,
    hosts: tuple[str, ...],
    listen: str | None,
    port: int,
    dashboard_port: int,
    ssh: str,
    python: str,
    worker_options: tuple[str, ...],
) -> None:
    """Start a dask scheduler here, and workers here or over SSH, until Ctrl-C.

    Options after `--` go to `dask worker`. TLS follows dask's own settings.
    """
    if hosts and not listen:
        raise click.UsageError("--host needs --listen: the address at which the hosts reach this machine.")
    if threads and not workers:
        raise click.UsageError("--threads needs --workers.")
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        cluster = stack.enter_context(start_scheduler(listen or LOOPBACK, port, dashboard_port, scheduler_file))
        if listen and not cluster.security.require_encryption:
            click.echo(f"Without TLS, whoever can reach {listen} can run code as you.", err=True)
        command = [python, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--nworkers", str(workers or "auto"), "--nthreads", str(threads or 0), "--memory-limit", memory]
        command += ["--death-timeout", "60", "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
        command += [*tls_options(cluster.security), *worker_options]
        if not {"--host", "--interface", "--listen-address"} & {option.split("=")[0] for option in worker_options}:
            bound = [python, "-c", ON_ONE_ADDRESS, listen or LOOPBACK, *command]
            command = bound if hosts else [*command, "--host", listen or LOOPBACK]
        commands = {host: over_ssh(ssh, host, command) for host in hosts} or {"this machine": command}
        processes = {place: stack.enter_context(running(line)) for place, line in commands.items()}
        click.echo(f"The scheduler is at {cluster.scheduler_address}. Pass --scheduler {scheduler_file}; Ctrl-C stops.")
        watch(processes)


def start_scheduler(address: str, port: int, dashboard_port: int, scheduler_file: Path) -> LocalCluster:
    try:
        scheduler_file.parent.mkdir(parents=True, exist_ok=True)
        return LocalCluster(
            n_workers=0,
            host=address,
            scheduler_port=port,
            dashboard_address=f"{LOOPBACK}:{dashboard_port}",
            scheduler_kwargs={"scheduler_file": str(scheduler_file)},
        )
    except (OSError, RuntimeError) as error:
        raise click.ClickException(f"{error}. Check --listen, --port and dask's TLS settings.") from error


def tls_options(security: Security) -> list[str]:
    """SSH carries no environment, so name the files. Inline keys stay off the command line, which anyone can read."""
    if not security.require_encryption:
        return []
    files = {"ca-file": security.tls_ca_file, "cert": security.tls_worker_cert, "key": security.tls_worker_key}
    return [f"--tls-{name}={Path(file).absolute()}" for name, file in files.items() if file and "\n" not in file]


def over_ssh(ssh: str, host: str, command: list[str]) -> list[str]:
    # With a terminal (-tt), the workers are hung up on when the connection ends, however it ends.
    options = ["-tt", "-o", "BatchMode=yes", "-o", "ConnectTimeout=30", "-o", "ServerAliveInterval=30"]
    return [*shlex.split(ssh), *options, "--", host, f"exec {shlex.join(command)}"]


@contextmanager
def running(command: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    try:
        # In a group of its own, so that Ctrl-C reaches only this script, which stops things in order.
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        raise click.ClickException(f"{command[0]} cannot be started: {error.strerror}.") from error
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            process.wait(GRACE)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def watch(processes: dict[str, subprocess.Popen[bytes]]) -> None:
    """A job outlives the loss of some machines, so give up only when all are gone."""
    while processes:
        time.sleep(0.5)
        for place in [place for place, process in processes.items() if process.poll() is not None]:
            click.echo(f"The workers on {place} ended with status {processes.pop(place).returncode}.", err=True)
    raise click.ClickException("No workers are left.")


if __name__ == "__main__":
    main()
