"""Keeping the reports in step with results that are made again."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from upath import UPath

from boundreg_dask.network.network_exports import remove_journals
from boundreg_dask.report.folder_report import write_folder_report
from boundreg_dask.report.run_report import redrawn_report
from boundreg_dask.results.records import is_folder_report
from boundreg_dask.results.results import Result
from boundreg_dask.storage.paths import drafting, is_local


@contextmanager
def with_report_redrawn(result: Result, path: UPath, record: dict[str, Any]) -> Iterator[UPath]:
    """Where to write the result's own GeoPackage. Neither it nor the report gets its name unless both are whole."""
    if "report.html" not in result.files:
        yield path
        return
    with drafting(result.folder / "report.html") as page, drafting(path) as draft:
        yield UPath(draft)
        page.write_bytes(redrawn_report(result, record, {path.name: UPath(draft)}))
    remove_journals(path)
    root = (result.folder.resolve() if is_local(result.folder) else result.folder).parent
    if is_folder_report(root / "report.html"):
        write_folder_report(root)
