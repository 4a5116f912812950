"""LightGBM's fit across workers, and each of its known traps."""

import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import distributed
import numpy as np
import psutil
import pytest

from boundreg_dask import InputError, load
from boundreg_dask.parallel.cluster import Cluster
from boundreg_dask.parallel.workers import Workers, job
from boundreg_dask.training.boosting import cluster_boosting
from boundreg_dask.training.boosting.cluster_boosting import fit_on_cluster
from boundreg_dask.training.boosting.local_boosting import BoostingRound, Samples, fit_here
from boundreg_dask.training.settings import Settings
from boundreg_dask.training.side_by_side import side_by_side
from tests.support.cluster import wait_until
from tests.support.drawing import paint, surface, write_raster
from tests.support.plain_forest import plain_prediction
from tests.support.results import succeed

SETTINGS = Settings(trees=12, learning_rate=0.5, feature_share=1, l2=0)
SMALL = [
    f"--set={one}"
    for one in ("stages=2", "trees=30", "learning_rate=0.3", "points=25", "pairs=60", "samples=20000", "copies=1")
]


def on_cluster(jobs, width, settings, pair):
    return fit_on_cluster(
        jobs, BoostingRound(settings, settings.trees, width, (None, False, True)), Cluster(pair.client), int
    )


def tile_maker():
    def tile(number, rows, width=2):
        """Feature 0 is constant in every tile but the first, where it alone tells the target."""
        random = np.random.default_rng(number)
        features = random.integers(256, size=(rows, width), dtype=np.uint8)
        features[:, 0] *= number == 0
        return Samples(
            features, (features[:, 0] > 127).astype(np.float32), random.random(rows) < 0.5, np.empty((rows, 0))
        )

    return tile  # a local function travels to the workers whole


def tiles(*sizes, width=2):
    return [job(tile_maker(), number=number, rows=rows, width=width) for number, rows in enumerate(sizes)]


def assert_learned(forests):
    for forest in forests:
        assert plain_prediction(np.array([[20] * 200, [220] * 200]), forest) == pytest.approx([0, 1], abs=0.03)


def test_a_feature_that_is_constant_on_one_worker_is_kept(pair):
    forests, span = on_cluster(tiles(3000, 3000), 2, SETTINGS, pair)
    assert_learned(forests)
    assert span == 2


def test_idle_workers_and_empty_tiles_and_a_team_that_grows_with_the_samples(pair):
    pair.add_workers(1)
    forests, span = on_cluster(tiles(3000, 0, 0, 0), 2, SETTINGS, pair)
    assert_learned(forests)
    assert span == 2
    many = BoostingRound(SETTINGS, SETTINGS.trees, 2, (None,))
    forests, span = fit_on_cluster(tiles(160_000, 0), many, Cluster(pair.client), int)
    pair.kill_workers(1)
    assert_learned(forests)
    assert span == 3


def test_two_fits_at_once_do_not_hang(pair):
    with ThreadPoolExecutor(2) as pool:
        for forests, _ in pool.map(lambda _: on_cluster(tiles(3000), 2, SETTINGS, pair), range(2)):
            assert_learned(forests)


def test_fits_repeat_exactly_and_reach_their_depth():
    plan = BoostingRound(SETTINGS.model_copy(update={"feature_share": 0.5}), 12, 8, (None,))
    one, other = (fit_here(tiles(4000, 4000, width=8), plan, Workers(2), int)[0] for _ in range(2))
    assert np.array_equal(one.leaves, other.leaves)
    assert (one.thresholds[:, 16:] < 255).any()


def continued_tiles():
    """Each fit goes on from predictions of its own."""

    def with_starts(samples):
        return samples._replace(starts=np.random.default_rng(0).random((len(samples.folds), 3)))

    return [job(with_starts, samples=tile) for tile in tiles(3000, width=8)]


def assert_alike(forests, others):
    assert len({forest.leaves.tobytes() for forest in forests}) == 3
    for one, other in zip(forests, others, strict=True):
        assert np.array_equal(one.leaves, other.leaves) and np.array_equal(one.thresholds, other.thresholds)


def test_fits_run_side_by_side_on_threads_and_give_the_same_trees():
    plan, together, waited = BoostingRound(SETTINGS, 12, 8, (None, False, True), True), threading.Barrier(3), []
    side_by_side = fit_here(continued_tiles(), plan, Workers(3), lambda _: waited.append(together.wait(60)))
    assert len(waited) == 3 * 12
    assert_alike(side_by_side, fit_here(continued_tiles(), plan, Workers(1), int))


def test_fits_run_side_by_side_on_teams_and_give_the_same_trees(pair, monkeypatch):
    plan, teams, fit = BoostingRound(SETTINGS, 12, 8, (None, False, True), True), [], cluster_boosting._fit
    monkeypatch.setattr(cluster_boosting, "_fit", lambda *given: teams.append(given[2]) or fit(*given))
    in_turn, _ = fit_on_cluster(continued_tiles(), plan, Cluster(pair.client), int)
    pair.add_workers(2)
    side_by_side, span = fit_on_cluster(continued_tiles(), plan, Cluster(pair.client), int)
    pair.kill_workers(2)
    assert ([len(one) for one in teams], span) == ([1, 2], 2)
    assert_alike(side_by_side, in_turn)


def test_two_plans_take_a_team_each_and_fit_at_the_same_time(pair, monkeypatch):
    plan, teams, fit = BoostingRound(SETTINGS, 12, 2, (None,)), [], cluster_boosting._fit
    together = threading.Barrier(2)

    def met(*given):
        teams.extend(given[2])
        together.wait(60)
        return fit(*given)

    monkeypatch.setattr(cluster_boosting, "_fit", met)
    pair.add_workers(2)
    plans = [lambda workers: fit_on_cluster(tiles(3000), plan, workers, int)] * 2
    (one, _), (other, _) = side_by_side(plans, 1, Cluster(pair.client))
    pair.kill_workers(2)
    assert_learned(one + other)
    assert len({*teams[0], *teams[1]}) == 4


def fit_processes(pair):
    return [child for worker in pair.workers for child in psutil.Process(worker.pid).children()]


def exchanging_histograms(pair):
    """Whether the process of each worker's fit has waited for its peer many times."""
    fits = fit_processes(pair)
    return len(fits) == 2 and all(fit.num_ctx_switches().voluntary > 2000 for fit in fits)


@pytest.fixture
def endless(monkeypatch):
    """The first attempt cannot end by itself, so a test acts inside it on a machine of any speed."""
    lengths, fit = iter([10**6]), cluster_boosting._fit
    monkeypatch.setattr(
        cluster_boosting,
        "_fit",
        lambda held, plan, *rest: fit(held, plan._replace(trees=next(lengths, plan.trees)), *rest),
    )


def listening(processes):
    return {one.laddr for process in processes for one in process.net_connections() if one.status == psutil.CONN_LISTEN}


def test_a_fit_opens_no_port_and_outlives_its_process_and_cancels_only_its_own_tasks(pair, endless):
    workers = [psutil.Process(worker.pid) for worker in pair.workers]
    before, theirs = listening(workers), pair.client.submit(int, 7, key="_train_part-of-the-user")
    with ThreadPoolExecutor(1) as pool:
        fitting = pool.submit(on_cluster, tiles(10_000, 10_000, width=20), 20, SETTINGS, pair)
        try:
            wait_until(lambda: exchanging_histograms(pair))
            assert listening(workers) == before
            assert not any(fit.net_connections("all") for fit in fit_processes(pair))
        finally:
            fit_processes(pair)[0].kill()
        forests, span = fitting.result(120)
    assert_learned(forests)
    assert (span, theirs.result()) == (2, 7)
    wait_until(lambda: not fit_processes(pair))


def test_a_fit_over_tls_repeats_one_without_exactly_and_reaches_its_depth(pair):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    plan = BoostingRound(SETTINGS.model_copy(update={"loss": "exponential", "feature_share": 0.5}), 12, 8, (None,))
    with (
        distributed.LocalCluster(n_workers=2, processes=False, protocol="tls", security=True, **local) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        (secure,), span = fit_on_cluster(tiles(4000, 4000, width=8), plan, Cluster(client), int)
    (plain,), _ = fit_on_cluster(tiles(4000, 4000, width=8), plan, Cluster(pair.client), int)
    assert span == 2 and plain.leaves.any()
    assert np.array_equal(secure.leaves, plain.leaves)
    assert (plain.thresholds[:, 16:] < 255).any()


@pytest.mark.parametrize(
    ("victim", "training"), [(0, False), (1, False), (0, True)], ids=["one starting", "the other starting", "training"]
)
def test_a_worker_killed_during_a_fit(pair, caplog, endless, victim, training):
    pair.workers.sort(key=lambda worker: worker.pid, reverse=victim)
    with ThreadPoolExecutor(1) as pool:
        fitting = pool.submit(on_cluster, tiles(10_000, 10_000, width=20), 20, SETTINGS, pair)
        try:
            wait_until(lambda: exchanging_histograms(pair) if training else len(fit_processes(pair)) == 2)
        finally:
            pair.kill_workers(1)
        assert_learned(fitting.result(120)[0])
    assert "A fit was lost" in caplog.text


def test_a_fit_that_cannot_fit_in_memory_is_refused(pair):
    with pytest.raises(InputError, match="samples="):
        on_cluster(tiles(3000), 10**6, SETTINGS, pair)


def test_the_command_trains_on_two_workers_as_in_one_process(pair, countryside, tmp_path, monkeypatch):
    for name, pixels, roads in (("town", countryside.pixels, countryside.roads), ("grass", paint([], (520, 640)), [])):
        write_raster(tmp_path / f"images/{name}.tif", pixels)
        write_raster(tmp_path / f"labels/{name}.tif", np.uint8(surface(roads, (520, 640), half_width=2) > 0.5))
    command = "train", tmp_path / "images", tmp_path / "labels", *SMALL
    succeed(*command, "-o", tmp_path / "here.boundreg", "--workers", 1)
    # The client holds neither pixels nor samples.
    monkeypatch.setattr("boundreg_dask.imagery.files.raster_file.RasterFile.read_from", None)
    monkeypatch.setattr(Samples, "__new__", None)
    succeed(*command, "-o", tmp_path / "there.boundreg", "--scheduler", pair.file)
    here, there = (load(tmp_path / f"{name}.boundreg").validation_ for name in ("here", "there"))
    assert [stage["workers"] for stage in there] == [2, 2]
    assert there[-1]["f"] == pytest.approx(here[-1]["f"], abs=0.005)
    with zipfile.ZipFile(tmp_path / "there.boundreg") as archive:
        assert not any(b"127.0.0.1" in archive.read(name) for name in archive.namelist())
