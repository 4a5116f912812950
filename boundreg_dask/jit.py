"""How this package compiles with numba, and where it keeps the machine code."""

import hashlib
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import platformdirs

_redirecting = threading.Lock()  # numba takes a function's folder from a global setting


def cache_folder() -> Path:
    """One folder per kind of processor.

    numba numbers the files in a folder without a lock, so two kinds of machine that share a home folder and
    compile at the same moment could each be handed the other's instructions.
    """
    config: Any = numba.config
    processor = (
        llvmlite.binding.get_host_cpu_name(),
        llvmlite.binding.get_host_cpu_features().flatten(),
        config.CPU_NAME,
        config.CPU_FEATURES,
        numba.__version__,
    )
    root = config.CACHE_DIR or platformdirs.user_cache_dir("boundreg-dask")
    return Path(root) / hashlib.sha256(repr(processor).encode()).hexdigest()[:16]


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile without the GIL and without fast-math, so that results are the same on every tile and machine.

    A compiled function may call only those of its own file: numba's cache does not watch other files.
    Where nothing can be written, each process compiles anew.
    """
    config: Any = numba.config
    with _redirecting:
        folder = cache_folder()
        theirs, config.CACHE_DIR = config.CACHE_DIR, str(folder)
        try:
            return numba.njit(nogil=True, cache=_is_writable(folder), error_model="numpy")(function)
        finally:
            config.CACHE_DIR = theirs
