"""Where compiled code is kept."""

import importlib.util
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba

from boundreg_dask.forest.simd import tree_scorer
from boundreg_dask.jit import cache_folder, compiled


def test_code_runs_where_neither_the_home_nor_the_install_can_be_written(tmp_path, monkeypatch):
    (tmp_path / "kernel.py").write_text("def double(x):\n    return 2 * x\n")
    for name in ("home", "__pycache__"):
        (tmp_path / name).touch()  # not even root can make a folder in a file
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    spec = importlib.util.spec_from_file_location("kernel", tmp_path / "kernel.py")
    spec.loader.exec_module(kernel := importlib.util.module_from_spec(spec))
    assert compiled(kernel.double)(21) == 42


def test_threads_that_first_ask_for_a_scorer_at_once_share_one_folder():
    folder, setting, interval = cache_folder(), numba.config.CACHE_DIR, sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            scorers = list(pool.map(tree_scorer.__wrapped__, [5] * 200))
    finally:
        sys.setswitchinterval(interval)
    assert {Path(scorer.stats.cache_path).parent for scorer in scorers} == {folder}
    assert setting == numba.config.CACHE_DIR
