"""The file that `trace` writes from a run's scores. It may take the place of that run's own lines or regions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.geometry.grid import same_crs
from boundreg_dask.network.network_exports import claim_export, export_crs, export_network
from boundreg_dask.parallel.workers import Workers
from boundreg_dask.pipeline.shard_files import scratch_folder
from boundreg_dask.report.redrawing import with_report_redrawn
from boundreg_dask.results.output_folder import PARTS, RESULTS, present
from boundreg_dask.results.records import is_only_result, is_result
from boundreg_dask.results.results import Result, find_results
from boundreg_dask.storage.paths import is_local, remove
from boundreg_dask.vectors.geopackage import Tables


def scored_result(folder: UPath) -> Result:
    result, *others = find_results(folder)
    if others:
        raise InputError(f"{folder} holds the results of {len(others) + 1} images. Name one, such as {result.folder}.")
    if "scores.zarr" not in result.files:
        raise InputError(f"{result.folder} has no scores.zarr. Run it again with scores in --outputs.")
    return result


def check_no_results_beside(path: UPath) -> None:
    """Other results must not come to disagree with those beside them."""
    if path.name not in RESULTS or path.suffix == ".parquet":  # the results of that name are folders
        return
    if any(is_result(other) for other in present(path.parent, RESULTS) if other.name != path.name):
        raise InputError(f"{path} is the name of another result in that folder. Choose another name.")


@dataclass(frozen=True)
class RemadeFile:
    result: Result
    path: UPath
    crs: str | None
    is_own: bool
    outdated: list[UPath]  # the parts that it stands for

    @classmethod
    def claimed(cls, result: Result, own_name: str, out: Any, to_crs: str | None, overwrite: bool) -> RemadeFile:
        path, folder = claim_export(out, overwrite), result.folder
        crs = export_crs(path, result.base.crs, to_crs)
        here = path.parent.samefile(folder) if is_local(path) and is_local(folder) else path.parent == folder
        if not (here and path.name == own_name):
            check_no_results_beside(path)
            return cls(result, path, crs, False, [])
        if not same_crs(crs, result.base.crs):
            raise InputError(f"{path} must stay in the image's CRS, like the results beside it. Choose another name.")
        outdated = [folder / name for name in PARTS[own_name] if name in result.files]
        if outdated and not (overwrite and all(map(is_only_result, outdated))):
            raise InputError(f"{path} would take the place of {outdated[0]}. Add --overwrite, or choose another name.")
        return cls(result, path, crs, True, outdated)

    @contextmanager
    def scratch(self, workers: Workers) -> Iterator[UPath]:
        """A cluster may not see the folder of the file."""
        shared = [self.result.folder] if workers.client and is_local(self.path) else []
        with scratch_folder(workers, *shared, self.path.parent) as folder:
            yield folder
        for parts in self.outdated:
            remove(parts)

    def write(self, tables: Iterable[Tables], record: dict[str, Any], reported: dict[str, Any]) -> None:
        """`reported` is the record that a redrawn report shows."""
        own = with_report_redrawn(self.result, self.path, reported) if self.is_own else nullcontext(self.path)
        with own as path:
            export_network(path, tables, self.result.base.crs, self.crs, record)
