"""How time and memory grow with the scene and shrink with the cores.

python -m benchmarks.scale TILES SCRATCH [size] [cores] [plan] [client] [files] [kills]
"""

import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from benchmarks.measuring import measure, processor_seconds, run, worker_processes
from benchmarks.scenes import repeated, small_files, tiled_geotiff
from tests.support.results import contents, differences, succeed


def size(scene, scratch, out):
    for side in (14_143, 44_722):
        timed = measure(run(repeated(scene, scratch / "big.vrt", side), out, "--workers", 2), out)
        print(
            f"{side**2 / 1e6:.0f} Mpx, 2 workers: {timed.seconds} s, "
            f"{timed.seconds / side**2 * 1e9:.1f} ns a pixel, {timed.peak_mb} MB"
        )


def cores(scene, scratch, out):
    image = repeated(scene, scratch / "big.vrt", 18_432)
    seconds = [
        measure([*["taskset", "-c", "0"] * (count == 1), *run(image, out, "--workers", count)], out).seconds
        for count in (1, 2)
    ]
    print(f"340 Mpx, threads: {seconds} s, {seconds[0] / seconds[1]:.2f} times")
    seconds = []
    for count in (1, 2):
        with worker_processes(scratch, count) as (file, _, others):
            measure(run(scene.with_name("1.tif"), out, "--scheduler", file), out)  # the workers' imports
            pinned = ["taskset", "-c", "0"] * (count == 1)
            for process in others if pinned else []:
                subprocess.run(["taskset", "-apc", "0", str(process)], check=True, stdout=subprocess.DEVNULL)
            timed = measure([*pinned, *run(image, out, "--scheduler", file)], out, others)
            seconds.append(timed.seconds)
    print(f"340 Mpx, worker processes: {seconds} s, {seconds[0] / seconds[1]:.2f} times, {timed.peak_mb} MB in all")


def plan(scene, scratch, out):
    with worker_processes(scratch, 2) as (file, _, _):
        image = repeated(scene, scratch / "huge.vrt", 162_000)
        timed = measure(run(image, out, "--tile-size", 512, "--scheduler", file), out, until_first_tile=True)
    print(f"100,489 tiles: the first is finished after {timed.first_tile} s, with {timed.peak_mb} MB on the client")


def client(scene, scratch, out):
    """How the processor time of the client, the scheduler and the workers grows with the scene.

    The command runs in this process: its imports are the same for any scene, and vary by more than all the rest.
    """
    with worker_processes(scratch, 2) as (file, spare_client, others):
        spare_client.close()
        used = []
        for side in (4472, 4472, 24_000):  # the first pays for the imports
            _, *command = run(repeated(scene, scratch / "big.vrt", side), out, "--scheduler", file, "--blocks")
            shutil.rmtree(out, ignore_errors=True)
            before = time.process_time(), *map(processor_seconds, others)
            succeed(*command)
            used.append(np.subtract((time.process_time(), *map(processor_seconds, others)), before))
    own, scheduler, *workers = used[2] - used[1]
    print(
        f"from 20 to 576 Mpx: the client {own:.3f} s more, the scheduler {scheduler:.2f} s, "
        f"and the workers {sum(workers):.1f} s, {sum(workers) / own:.0f} times as much as the client"
    )


def files(scene, scratch, out):
    area = small_files(scene, scratch / "files")
    timed = measure(run(scratch / "files", out, "--mosaic", "--workers", 2), out)
    print(
        f"{len(list((scratch / 'files').iterdir()))} files, {area:.1f} km²: {timed}, "
        f"{area / timed.seconds * 3600:,.0f} km² an hour"
    )
    timed = measure(run(scratch / "files", out, "--mosaic", "--workers", 2, "--out-res", 1), out)
    print(f"with --out-res 1: {area / timed.seconds * 3600:,.0f} km² an hour")


def kills(scene, scratch, out):
    """Fifteen at moments spread over the run, and five between the renames that publish it."""
    strip = repeated(scene, scratch / "strip.vrt", 8500, height=500)  # three shards
    command = [str(part) for part in run(strip, out, "--tile-size", 800, "--blocks")]
    measure(command, out)  # machine code
    seconds, draw = measure(command, out).seconds, random.Random(0)
    clean, in_time, equal = contents(out, ".vrt"), 0, 0
    moments = [((part + draw.random()) / 15 * seconds, 0) for part in range(15)]
    for wait, renames in [*moments, *((120, renames) for renames in (1, 3, 5, 7, 9))]:
        shutil.rmtree(out)
        with subprocess.Popen([sys.executable, "-m", "benchmarks.killed", str(renames), *command]) as process:
            with suppress(subprocess.TimeoutExpired):
                process.wait(wait)
            process.kill()
        unfinished = (out / ".unfinished/job.json").exists() or not (out / "report.html").exists()
        in_time += process.returncode == -signal.SIGKILL and unfinished
        equal += not subprocess.run(command, timeout=120).returncode and not differences(clean, contents(out, ".vrt"))
    print(f"20 kills, {in_time} between start-up and the end of publishing: {equal} reruns equal a clean run")


def main(tiles, scratch, *parts):
    scratch = Path(scratch).absolute()
    scenes = [tiled_geotiff(Path(tiles), scratch / f"{across}.tif", 1500 * across) for across in (1, 2, 7)]
    known = {part.__name__: part for part in (size, cores, plan, client, files, kills)}
    for part in parts or known:
        known[part](scenes[-1], scratch, scratch / "out")


if __name__ == "__main__":
    main(*sys.argv[1:])
