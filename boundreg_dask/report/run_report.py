"""`report.html`: the lines over the image, with the run's figures. Its size is bounded for any scene."""

import re
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import shapely
from upath import UPath

from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.report.doubt import NOTHING_NOTE, UNSURE_NOTE, Doubt
from boundreg_dask.report.pages import picture_url, write_page
from boundreg_dask.report.preview import Preview
from boundreg_dask.storage.score_store import MASKED
from boundreg_dask.vectors.ogr_paths import to_read

MAX_LINES, MAX_VERTICES = 50_000, 250_000
_BANDS = 64
_SUBPIXELS = 4  # the page's coordinates are whole numbers, so many to a base pixel


class LineSummary(NamedTuple):
    total: int
    metres: float
    longest: np.ndarray  # the geometries to draw, longest first
    file: str = "lines.gpkg"


def write_run_report(
    path: UPath,
    record: dict[str, Any],
    preview: Preview,
    doubt: Doubt,
    lines: LineSummary,
    base: Grid,
    work: dict[str, Any],
) -> None:
    extent = preview.grid.extent.scale(2)
    outline, ends, drawn = _drawing(lines.longest, base, extent)
    image, model = record["image"], record["model"]
    grid, region = Grid.from_json(image["grid"]), Window(*image["region"])
    height, width = grid.pixel_metres()
    scores = preview.layers[3]
    scored = scores != MASKED
    area = _square_metres(scored, base, extent, (grid.shape[1] / image["scale"][1], grid.shape[0] / image["scale"][0]))
    cell = _SUBPIXELS * (2 * preview.grid.stride or 1)
    own = 1 if preview.grid.stride else 2  # the preview's pixels to one of the score's
    tables = {
        "Result": {
            **_totals(lines),
            "area scored": f"{area / 1e6:,.2f} km²",
            **({} if doubt.sureness is None else {"sureness": f"{doubt.sureness:.2f}"}),
        },
        "Image": {
            "size": f"{region.shape[1]:,} by {region.shape[0]:,} pixels",
            "pixel": f"{width:.3g} by {height:.3g} m",
            "CRS": grid.describe_crs() or "none",
            "bands": ", ".join(image["bands"]),
            "mask": image["mask"] or "none",
        },
        "Model": {key: model[key] for key in ("task", "digest", "origin", "terms")},
        "Settings": {
            "base grid": f"{model['resolution']:g} m",
            "threshold": f"{record['lines']['threshold']:.3g}",
            **work,
        },
    }
    notes = _note_on_drawing(drawn, lines) + [_sentence(UNSURE_NOTE)] * doubt.unsure
    notes += map(_sentence, image["notes"])
    write_page(
        path,
        "run.html",
        title=image["name"],
        version=record["version"],
        tables=tables,
        notes=notes,
        width=scores.shape[1] * cell,
        height=scores.shape[0] * cell,
        metres=(base.pixel_metres_at(_meridian(extent))[:, 1] / _SUBPIXELS).tolist(),
        image=picture_url(preview.layers[:3] if scored.all() else preview.layers[:3] * scored),
        score=picture_url((scores * scored)[::own, ::own]),
        outline=outline,
        ends=ends,
        unsure="".join(_frame(one.scale(cell)) for one in doubt.unsure_cells),
    )


def with_other_lines(page: bytes, lines: LineSummary, base: Grid, shown: Window, threshold: float) -> bytes:
    """A report with its network replaced. It is edited, since the image that it shows may be gone."""
    outline, ends, drawn = _drawing(lines.longest, base, shown.scale(2))
    rows = _totals(lines) | {"threshold": f"{threshold:.3g}"}
    notes = "".join(f'<p class="note">{note}</p>' for note in _note_on_drawing(drawn, lines))
    changes = {
        '(<path id="lines" d=")[^"]*': outline,
        '(<path id="nodes" d=")[^"]*': ends,
        '()<p class="note">(?:The page draws|Nothing was found)[^<]*</p>': "",
        r"(</h1>\n  )": notes,
    } | {f"(<th>{name}</th><td>)[^<]*": value for name, value in rows.items()}
    text = page.decode()
    for pattern, value in changes.items():
        text = re.sub(pattern, rf"\g<1>{value}", text, count=1)
    return text.encode()


def _sentence(note: str) -> str:
    return note[0].upper() + note[1:] + "."


def _frame(window: Window) -> str:
    return f"M{window.left} {window.top}H{window.right}V{window.bottom}H{window.left}z"


def _totals(lines: LineSummary) -> dict[str, str]:
    return {"lines": f"{lines.total:,}", "total length": f"{lines.metres / 1000:,.2f} km"}


def _note_on_drawing(drawn: int, lines: LineSummary) -> list[str]:
    if not lines.total:
        return [_sentence(NOTHING_NOTE)]
    if drawn == lines.total:
        return []
    return [f"The page draws {drawn:,} of the longest lines; {lines.file} has all {lines.total:,}."]


def _meridian(extent: Window) -> np.ndarray:
    """The middles of bands from the top of the picture to its bottom, since a pixel's size changes with latitude."""
    rows = extent.top + (np.arange(_BANDS) + 0.5) / _BANDS * extent.shape[0]
    return np.column_stack([np.full(_BANDS, (extent.left + extent.right) / 2), rows])


def _square_metres(scored: np.ndarray, base: Grid, extent: Window, limit: tuple[float, float]) -> float:
    """`limit` is the image's far corner, which the picture may overhang."""
    bands = np.arange(len(scored)) * _BANDS // len(scored)
    pixel = (scored.mean(axis=1) * base.pixel_areas_at(_meridian(extent))[bands]).mean()
    return float(pixel * (min(extent.right, limit[0]) - extent.left) * (min(extent.bottom, limit[1]) - extent.top))


def summary_of(path: UPath) -> LineSummary:
    """Of a GeoPackage."""
    import pyogrio  # it imports pandas, which is slow

    with to_read(path) as local:
        read = partial(pyogrio.raw.read, local, layer="lines", columns=["length"])
        _, _, shapes, (lengths,) = read(max_features=MAX_LINES + 1)
        if len(lengths) > MAX_LINES:
            _, ids, _, (lengths,) = read(read_geometry=False, return_fids=True)
            shapes = read(fids=ids[np.argsort(-lengths, kind="stable")[:MAX_LINES]])[2]
        else:
            shapes = shapes[np.argsort(-lengths, kind="stable")]
    return LineSummary(len(lengths), float(lengths.sum()), shapely.from_wkb(shapes))


def _drawing(shapes: np.ndarray, base: Grid, extent: Window) -> tuple[str, str, int]:
    """SVG path data for the lines and for their ends, and how many lines that is."""
    shapes = base.geometry_to_pixels(shapes)
    for tolerance in (0.5, 2, 8):
        if shapely.get_num_coordinates(shapes).sum() > MAX_VERTICES:
            shapes = shapely.simplify(shapes, tolerance, preserve_topology=False)
    shapes = shapes[np.cumsum(shapely.get_num_coordinates(shapes)) <= MAX_VERTICES]
    points, owners = shapely.get_coordinates(shapes, return_index=True)
    points = np.rint((points - [extent.left, extent.top]) * _SUBPIXELS).astype(np.int64)
    first = np.diff(owners, prepend=-1) > 0
    steps = np.where(first[:, None], points, np.diff(points, axis=0, prepend=points[:1]))
    outline = "".join(
        f"{'M' if begins else 'l'}{x} {y}" for begins, (x, y) in zip(first.tolist(), steps.tolist(), strict=True)
    )
    ends = np.unique(points[first | np.roll(first, -1)], axis=0)
    return outline, "".join(f"M{x} {y}h0" for x, y in ends.tolist()), len(shapes)
