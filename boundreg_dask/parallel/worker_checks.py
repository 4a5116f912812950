"""Whether a cluster's machines run the same code and see the same files as the client."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.version import code_version, require_version


def check_cluster(client: Any, paths: Sequence[UPath]) -> None:
    def installed() -> str:  # a local function travels whole, so it runs where the package is missing
        try:
            from boundreg_dask.version import code_version as theirs
        except ImportError:
            return "none"
        return theirs()

    require_version("The scheduler", client.run_on_scheduler(installed), code_version())
    for worker, found in client.run(installed, on_error="ignore").items():
        require_version(f"Worker {worker}", found, code_version())
    for worker, missing in client.run(_first_missing, list(paths), on_error="ignore").items():
        if missing:
            raise InputError(
                f"Worker {worker} cannot see {missing}. Every worker needs the images, the output and the work folder "
                "under the same paths: use a shared disk, or s3:// with credentials in each worker's environment."
            )


def _first_missing(paths: list[UPath]) -> str | None:
    for path in paths:
        with suppress(Exception):  # each storage library has errors of its own for missing credentials
            if path.exists():
                continue
        return str(path)
    return None
