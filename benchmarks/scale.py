"""How time and memory grow with the scene and shrink with the cores.

python -m benchmarks.scale TILES SCRATCH [size] [cores] [plan] [client] [files] [kills]
"""

import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.measuring import measure, processor_seconds, run, worker_processes
from benchmarks.scenes import repeated, small_files, tiled_geotiff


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
    """How the processor time of the client and of the workers grows with the scene."""
    with worker_processes(scratch, 2) as (file, _, others):
        used = []
        for side in (4472, 4472, 24_000):  # the first pays for the workers' imports
            command = run(repeated(scene, scratch / "big.vrt", side), out, "--scheduler", file, "--blocks")
            shutil.rmtree(out, ignore_errors=True)
            before = sum(psutil.Process().cpu_times()[2:4]), sum(map(processor_seconds, others[1:]))
            subprocess.run(list(map(str, command)), check=True)
            used.append(
                np.subtract((sum(psutil.Process().cpu_times()[2:4]), sum(map(processor_seconds, others[1:]))), before)
            )
    own, theirs = used[2] - used[1]
    print(
        f"from 20 to 576 Mpx: the client {own:.2f} s more, the workers {theirs:.1f} s, {theirs / own:.0f} times as much"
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
    from tests.support.results import contents, differences

    strip = repeated(scene, scratch / "strip.vrt", 8500, height=1000)  # three shards
    command = [str(part) for part in run(strip, out, "--tile-size", 800, "--blocks")]
    seconds, moments = measure(command, out).seconds, random.Random(0)
    clean, outcomes = contents(out, ".vrt"), []
    for _ in range(20):
        shutil.rmtree(out)
        with subprocess.Popen(command) as process:
            time.sleep(moments.uniform(0.02, 1) * seconds)
            process.kill()
        unfinished = not (out / "report.html").exists() or (out / ".unfinished/job.json").exists()
        outcomes.append(
            (
                process.returncode,
                unfinished and subprocess.run(command, timeout=120).returncode,
                differences(clean, contents(out, ".vrt")),
            )
        )
    print(
        f"20 kills, {sum(killed == -9 for killed, _, _ in outcomes)} in time: "
        f"{sum(not rerun and not differs for _, rerun, differs in outcomes)} reruns equal a clean run"
    )


def main(tiles, scratch, *parts):
    scratch = Path(scratch).absolute()
    scenes = [tiled_geotiff(Path(tiles), scratch / f"{across}.tif", 1500 * across) for across in (1, 2, 7)]
    known = {part.__name__: part for part in (size, cores, plan, client, files, kills)}
    for part in parts or known:
        known[part](scenes[-1], scratch, scratch / "out")


if __name__ == "__main__":
    main(*sys.argv[1:])
