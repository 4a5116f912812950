"""The package works outside its checkout, in an environment of its own."""

import subprocess
from pathlib import Path

import pytest

from tests.support.results import read_lines

pytestmark = [pytest.mark.installed, pytest.mark.timeout(600)]
CHECKOUT = Path(__file__).parents[1]


def call(folder, *command):
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def install(folder, package, *options):
    """Returns what each file of the package holds, and its dependencies and commands."""
    call(folder, "uv", "venv", "--quiet", "environment")
    call(folder, "uv", "pip", "install", "--quiet", "--python", "environment", *options, package)
    (site,) = folder.glob("environment/lib/*/site-packages")
    patterns = "boundreg_dask/**/*", "boundreg_dask-*/METADATA", "boundreg_dask-*/entry_points.txt"
    files = [path for pattern in patterns for path in site.glob(pattern) if path.is_file()]
    return {path.relative_to(site): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    folder = tmp_path_factory.mktemp("git")
    return folder, install(folder, f"git+{CHECKOUT.as_uri()}")


def test_demo_and_run_after_an_install_from_git(from_git):
    folder, _ = from_git
    command = folder / "environment/bin/boundreg-dask"
    assert float(call(folder, command, "demo", "-q").split()[2]) > 0.9
    call(folder, command, "run", "boundreg-demo/ortho.tif", "--tiles", "-o", "out", "-q")
    assert read_lines(folder / "out")["length"].sum() > 3000


def test_a_wheel_built_from_the_source_archive_installs_the_same(from_git, tmp_path):
    call(tmp_path, "git", "clone", "--quiet", CHECKOUT, "committed")
    call(tmp_path, "uv", "build", "--quiet", "--out-dir", "dist", "committed")
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    built, (_, expected) = install(tmp_path, wheel, "--no-deps"), from_git
    assert any(path.suffix == ".boundreg" for path in built)
    assert [path for path in {*built, *expected} if built.get(path) != expected.get(path)] == []
