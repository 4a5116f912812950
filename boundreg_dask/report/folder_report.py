"""The page over the results of a folder's images, the least sure first."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import quote

from upath import UPath

from boundreg_dask.report.doubt import UNSURE
from boundreg_dask.report.pages import data_in, page_bytes
from boundreg_dask.report.run_report import delivered
from boundreg_dask.results.results import inner_results
from boundreg_dask.storage.paths import write_whole

MAX_THUMBNAILS = 200
_HEAD = 2**16  # bytes of a report that hold its summary
_COLUMNS = ("sureness", "regions", "lines", "total length", "gaps bridged", "area scored")


def write_folder_report(root: UPath) -> None:
    write_whole(root / "report.html", folder_page(root, inner_results(root)))


def folder_page(root: UPath, folders: Sequence[UPath], served: bool = False) -> bytes:
    """Where it is `served`, results that have no report of their own have a map too."""
    with ThreadPoolExecutor(16) as pool:  # object storage takes long to answer
        rows: list[dict[str, Any]] = list(pool.map(lambda folder: _summary(folder) | {"thumbnail": None}, folders))
        rows.sort(key=_rank)
        for row, whole in zip(rows, pool.map(_summary, [row["folder"] for row in rows[:MAX_THUMBNAILS]]), strict=False):
            row["thumbnail"] = whole["thumbnail"]
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        linked = served or row["has_report"]
        row["link"] = f"./{quote(row['folder'].name, errors='surrogateescape')}/report.html" if linked else None
        for layer, own in row["totals"].items():
            totals[layer].update(own)
    figures = {"images": f"{len(rows):,}"} | Counter(row["doubt"] for row in rows if row["doubt"]) | delivered(totals)
    if square_metres := sum(row["square_metres"] or 0 for row in rows):
        figures["area scored"] = f"{square_metres / 1e6:,.2f} km²"
    notes = [
        "Sureness is how clearly the model marks what it sees, from 0 to 1. "
        f"Under {UNSURE} it leaves many faint traces, and its lines are usually poor."
    ] * any(row["sureness"] is not None for row in rows)
    if bare := sum(not row["figures"] for row in rows):
        notes.append(f"The totals leave out {bare:,} that have no report, or one from an earlier version.")
    columns = [name for name in _COLUMNS if any(name in row["figures"] for row in rows)]
    return page_bytes(
        "folder.html", title=root.name, notes=notes, tables={"In all": figures}, rows=rows, columns=columns
    )


def _summary(folder: UPath) -> dict[str, Any]:
    try:
        with (folder / "report.html").open("rb") as page:
            head = page.read(_HEAD)
    except FileNotFoundError:
        head = b""
    blank = dict.fromkeys(("sureness", "square_metres", "thumbnail")) | {"doubt": "", "figures": {}, "totals": {}}
    return (
        blank | {"name": folder.name} | (data_in(head, "summary") or {}) | {"folder": folder, "has_report": bool(head)}
    )


def _rank(row: dict[str, Any]) -> tuple[bool, float]:
    """A boundary model has no sureness, so there the mean confidence of the lines serves."""
    lines = row["totals"].get("lines", {})
    mean = lines["sure metres"] / lines["metres"] if lines.get("metres") else 2
    return not row["doubt"], mean if row["sureness"] is None else row["sureness"]
