"""Input, stores and output on a real S3 server on loopback."""

import json
import os
import signal
import subprocess
import sys
import zipfile
from itertools import count

import fsspec
import pytest
import rasterio.shutil

from boundreg_dask import open_image
from boundreg_dask.parallel import copying
from boundreg_dask.parallel.cluster import Cluster
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.pipeline import scoring
from boundreg_dask.results.output_folder import Order, output_folder, publish_all
from boundreg_dask.storage import locks
from boundreg_dask.storage.paths import locate
from boundreg_dask.storage.s3 import LiteralS3
from tests.support.cluster import Processes, wait_until
from tests.support.drawing import paint, write_raster, write_vectors
from tests.support.results import COMMAND, contents, differences, printed, read_lines, refusal, succeed
from tests.support.servers import SECRET, serving


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    return tmp_path_factory.mktemp("s3")


@pytest.fixture(scope="module")
def s3(ortho, model, server):
    with serving("s3", server) as address, pytest.MonkeyPatch.context() as patch:
        settings = {"ENDPOINT_URL": address, "DEFAULT_REGION": "us-east-1", "EC2_METADATA_DISABLED": "true"}
        for name, value in (settings | {"ACCESS_KEY_ID": "tester", "SECRET_ACCESS_KEY": SECRET}).items():
            patch.setenv(f"AWS_{name}", value)
        patch.setenv("CPL_AWS_AUTODETECT_EC2", "NO")
        files = fsspec.filesystem("s3", use_listings_cache=False)
        files.mkdir("county")
        files.put_file(ortho, "county/images/ortho.tif")
        files.put_file(model, "county/small.boundreg")
        yield files
        files.clear_instance_cache()
        LiteralS3.clear_instance_cache()


@pytest.fixture(scope="module")
def cluster(s3, tmp_path_factory):
    """Its worker signs with a key of its own, which tells its requests from the client's."""
    with Processes(tmp_path_factory.mktemp("cluster")) as started:
        started.add_workers(1, env=os.environ | {"AWS_ACCESS_KEY_ID": "worker"})
        yield started


def fetched(s3, name, folder):
    s3.get(f"county/{name}/", str(folder / name), recursive=True)
    assert not any(SECRET.encode() in path.read_bytes() for path in (folder / name).rglob("*") if path.is_file())
    return folder / name


RUN = "run", "s3://county/images/ortho.tif", "-m", "s3://county/small.boundreg"


def test_a_cluster_runs_from_s3_to_s3(s3, server, cluster, local_results, countryside, tmp_path):
    said = succeed(*RUN, "-o", "s3://county/out", "--scheduler", cluster.file, "--tile-size", 400).stderr
    assert SECRET not in said + (cluster.folder / "log").read_text()
    made = [line.split() for line in (server / "requests").read_text().splitlines()]
    assert {key for path, key, _ in made if path.startswith("/county/out/") and "/c/" in path} == {"worker"}
    assert not differences(local_results, contents(fetched(s3, "out", tmp_path)))
    assert len(s3.ls("county/out")) == 5
    assert "--overwrite" in refusal(*RUN, "-o", "s3://county/out")
    succeed(*RUN, "-o", "s3://county/out", "--overwrite", "--blocks")
    assert not differences(local_results, contents(fetched(s3, "out", tmp_path / "again"), ".vrt"))
    assert (
        printed("evaluate", "s3://county/out", write_vectors(tmp_path / "a.gpkg", countryside.roads))["centerline"]
        > 0.95
    )


def made_up_results(edition, chunks):
    head = json.dumps({"attributes": {"boundreg": {"edition": edition}}})
    texts = {"scores.zarr/zarr.json": head, "report.html": f"{edition} boundreg-dask</title>"}
    texts |= {f"scores.zarr/score/c/{number}": edition for number in range(chunks)}
    return {key: text.encode() for key, text in texts.items()}


def published(s3, name):
    keys = [key for key in s3.find(f"county/{name}") if ".unfinished" not in key]
    return {key.removeprefix(f"county/{name}/"): s3.cat_file(key) for key in keys}


def publish(s3, name, results, workers, when_built=list):
    root = locate(f"s3://county/{name}")
    with output_folder(root, [Order(root, ["scores.zarr", "report.html"], "an image")], {}, True) as (space,):
        if not space.is_built():
            s3.pipe({f"{space.staged.path}/{key}": content for key, content in results.items()})
            space.mark_built()
        when_built()
        publish_all([space], workers)


def test_publishing_costs_the_client_the_same_for_any_scene(s3, server, cluster, monkeypatch):
    monkeypatch.setattr(Cluster, "threads", 3)
    made = []
    for chunks in (2, 20):
        s3.pipe({f"county/cost{chunks}/{key}": text for key, text in made_up_results("old", chunks + 1).items()})
        results = made_up_results("new", chunks)
        publish(s3, f"cost{chunks}", results, Cluster(cluster.client), (server / "requests").unlink)
        lines = [line.split() for line in (server / "requests").read_text().splitlines()]
        made.append([path for path, key, _ in lines if key != "worker" and not path.endswith("/lock")])
        assert published(s3, f"cost{chunks}") == results
        assert not s3.find(f"county/cost{chunks}/.unfinished")
    assert abs(len(made[1]) - len(made[0])) <= 3  # the lease is renewed by the clock
    assert not [path for path in made[1] if "/c/" in path]


def test_publishing_that_is_cut_short_mixes_nothing_and_can_be_finished(s3, monkeypatch):
    old, new, real = made_up_results("old", 3), made_up_results("new", 3), copying.check_guards
    monkeypatch.setattr(copying, "_BATCH", 2)
    s3.pipe({f"county/cut/{key}": content for key, content in old.items()})

    def cut():
        if next(steps) == last:
            raise ConnectionError
        real()

    monkeypatch.setattr(copying, "check_guards", cut)
    chunks, seen = {key: text for key, text in new.items() if "/c/" in key}, []
    for last in (1, 2, 1, 3):  # noqa: B007  (amid the deleting, after it, amid the copying, and before the last file)
        steps = count()
        with pytest.raises(ConnectionError):
            publish(s3, "cut", new, Workers())
        seen.append(published(s3, "cut"))
    assert seen[0].items() < old.items() and "scores.zarr/zarr.json" not in seen[0]
    assert {} == seen[1] != seen[2] and seen[2].items() < chunks.items()
    assert new.keys() - seen[3].keys() == {"report.html"}
    monkeypatch.setattr(copying, "check_guards", real)
    publish(s3, "cut", new, Workers())
    assert published(s3, "cut") == new


def test_a_worker_copies_nothing_once_another_job_has_taken_over(s3, cluster):
    s3.pipe_file("county/late/staged/chunk", b"old")
    source, target = locate("s3://county/late/staged"), locate("s3://county/late/out")
    with locks.locked(source.parent, "") as earlier:
        pass
    with locks.locked(source.parent, ""), pytest.raises(locks.LockLost):
        copying.copy_ahead([(source, target)], earlier, Cluster(cluster.client))
    assert not s3.find(target.path)


def test_stores_folders_and_vrts_on_s3(s3, ortho, model, local_results, tmp_path):
    succeed("ingest", "s3://county/images", "-o", "s3://county/ortho.zarr")
    rasterio.shutil.copy(ortho, ortho.with_suffix(".vrt"), "VRT")
    s3.put_file(ortho.with_suffix(".vrt"), "county/images/ortho.vrt")
    for image in ("s3://county/ortho.zarr", "s3://county/images/ortho.vrt"):
        succeed("run", image, "-m", model, "-o", tmp_path, "--overwrite")
        assert not differences(local_results, contents(tmp_path))
    assert "does not exist" in refusal("run", "s3://county/none.tif", "-m", model, "-o", tmp_path)
    assert "nobucket" in refusal(*RUN, "-o", "s3://nobucket/out")


def test_training_with_everything_on_s3(s3, countryside, tmp_path):
    for part in write_vectors(tmp_path / "labels/roads.shp", countryside.roads).parent.iterdir():
        s3.put_file(part, f"county/{part.name}")
    small = [f"--set={one}" for one in ("stages=1", "trees=20", "points=25", "samples=10000", "copies=0")]
    succeed("train", RUN[1], "s3://county/roads.shp", "-o", "s3://county/models/m.boundreg", *small)
    assert printed("info", "s3://county/models/m.boundreg")["training"]["validation"][0]["f"] > 0.8
    assert sorted(path.name for path in fetched(s3, "models", tmp_path).iterdir()) == [
        "m.boundreg",
        "m.misses.gpkg",
        "m.report.html",
    ]
    with zipfile.ZipFile(tmp_path / "models/m.boundreg") as archive:
        assert SECRET.encode() not in archive.read("model.json")


def test_a_run_on_s3_excludes_others_and_outlives_a_dead_holder(s3, local_results, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT", 0.1)
    monkeypatch.setattr(locks, "STALE", 1.5)
    command = *RUN, "-o", "s3://county/resumed", "--tile-size", 330, "--workers", 1
    with locks.locked(locate("s3://county/resumed/.unfinished"), ""):
        assert "Another job" in refusal(*command)
    real, tiles = scoring.score_tile, []

    def third_fails(*arguments):
        tiles.append(arguments[-1])
        if len(tiles) == 3:
            raise OSError("the network is down")
        return real(*arguments)

    monkeypatch.setattr(scoring, "score_tile", third_fails)
    refusal(*command)
    s3.pipe_file("county/resumed/.unfinished/lock", b"left by a killed job")
    succeed(*command)
    assert len(tiles) == 5
    assert not differences(local_results, contents(fetched(s3, "resumed", tmp_path)))


def test_missing_credentials_get_a_clear_error(s3, model, tmp_path, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))
    ended = subprocess.run([COMMAND, *RUN, "-o", tmp_path], capture_output=True, text=True)
    assert ended.returncode == 2
    assert "credentials" in ended.stderr


@pytest.fixture
def small(s3, countryside, tmp_path):
    """Puts a small image in the bucket, and returns its path."""

    def put(name, pixels=countryside.pixels[:, :200, :200], **options):
        s3.put_file(write_raster(tmp_path / "small.tif", pixels), f"county/{name}", **options)
        return f"s3://county/{name}"

    return put


def test_a_name_that_looks_like_a_pattern_touches_no_other_key(s3, small, model):
    others = {f"county/town1/{name}": b"theirs" for name in ("score.tif", "scores.zarr/zarr.json", ".unfinished/a/b")}
    others |= {"county/a1.zarr/zarr.json": b"theirs", "county/.a1.zarr.unfinished/new.zarr/zarr.json": b"theirs"}
    s3.pipe(others)
    for _ in range(2):
        succeed("ingest", small("a[1].tif"), "-o", "s3://county/a[1].zarr", "--overwrite")
        command = "run", "s3://county/a[1].zarr", "-m", model, "-o", "s3://county/town[1]"
        succeed(*command, "--overwrite", "--outputs", "score,scores")
    assert s3.cat(list(others)) == others
    assert [str(path) for path in locate("s3://county/town[1]").glob("*.tif")] == ["s3://county/town[1]/score.tif"]
    assert s3.ls("county/town[1]") == ["county/town[1]/score.tif", "county/town[1]/scores.zarr"]
    assert not s3.find("county/.a[1].zarr.unfinished")


def test_a_replaced_image_is_read_anew_here_and_on_a_cluster(cluster, small, countryside, model, tmp_path):
    def length(*where):
        succeed("run", "s3://county/changing.tif", "-m", model, "-o", tmp_path / "out", "--overwrite", *where)
        return read_lines(tmp_path / "out").length.sum()

    places = ("--workers", 1), ("--scheduler", cluster.file)
    small("changing.tif", countryside.pixels[:, :300, :300])
    assert all(length(*where) > 200 for where in places)
    small("changing.tif", paint([], (300, 300)))
    assert [length(*where) for where in places] == [0, 0]


@pytest.fixture
def requests(s3, small, server, monkeypatch):
    """Reads an image, and a store, with other AWS settings. Returns the (path, key, payer) of each request."""
    image = small("public/a.tif", ACL="public-read")
    if not s3.exists("county/public/a.zarr"):
        succeed("ingest", image, "-o", "s3://county/public/a.zarr")
        for key in s3.find("county/public/a.zarr"):
            s3.chmod(key, "public-read")

    def read(**settings):
        for name, value in settings.items():
            monkeypatch.setenv(f"AWS_{name}", str(value)) if value else monkeypatch.delenv(f"AWS_{name}")
        LiteralS3.clear_instance_cache()
        (server / "requests").write_text("")
        assert (open_image(image).to_numpy() == open_image("s3://county/public/a.zarr").to_numpy()).all()
        return [line.split() for line in (server / "requests").read_text().splitlines()]

    yield read
    LiteralS3.clear_instance_cache()


def test_a_public_bucket_is_read_unsigned(requests):
    assert {key for _, key, _ in requests(NO_SIGN_REQUEST="YES")} == {"unsigned"}


def test_the_requester_pays_for_every_request(requests):
    assert {payer for *_, payer in requests(REQUEST_PAYER="requester")} == {"requester"}


def test_an_endpoint_may_be_given_as_gdal_takes_it(requests):
    assert requests(S3_ENDPOINT=os.environ["AWS_ENDPOINT_URL"].removeprefix("http://"), HTTPS="NO", ENDPOINT_URL=None)


def test_the_config_file_may_give_an_endpoint_with_a_path_and_a_program_for_credentials(requests, tmp_path):
    (tmp_path / "keys.py").write_text("""print('{"Version": 1, "AccessKeyId": "fetched", "SecretAccessKey": "x"}')""")
    (tmp_path / "config").write_text(
        f"[default]\nendpoint_url = {os.environ['AWS_ENDPOINT_URL']}/gateway\n"
        f"credential_process = {sys.executable} {tmp_path / 'keys.py'}\n"
    )
    unset = dict.fromkeys(("ENDPOINT_URL", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY"))
    made = requests(CONFIG_FILE=tmp_path / "config", SHARED_CREDENTIALS_FILE=tmp_path / "none", **unset)
    assert {(path.split("/")[1], key) for path, key, _ in made} == {("gateway", "fetched")}


def test_a_paused_run_stops_when_another_has_taken_over(s3, model, monkeypatch):
    quick = "from boundreg_dask.storage import locks; locks.HEARTBEAT, locks.STALE = 0.1, 1"
    program = f"{quick}; from boundreg_dask.cli.main import main; main()"
    command = [sys.executable, "-c", program, *RUN, "-o", "s3://county/paused", "--tile-size=100", "--workers=1", "-q"]
    monkeypatch.setattr(locks, "HEARTBEAT", 0.1)
    monkeypatch.setattr(locks, "STALE", 1)

    def tiles():
        return sum("/tiles/" in key for key in s3.find("county/paused"))

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as old:
        try:
            wait_until(tiles)
            old.send_signal(signal.SIGSTOP)
            with locks.locked(locate("s3://county/paused/.unfinished"), "") as lease:
                before = tiles()
                old.send_signal(signal.SIGCONT)
                assert old.wait(60) == 2
                lease.confirm()
        finally:
            old.kill()
        assert "took over" in old.stderr.read()
    assert tiles() <= before + 2  # those that were under way
    assert s3.ls("county/paused") == ["county/paused/.unfinished"]
    assert s3.exists("county/paused/.unfinished/job.json")
