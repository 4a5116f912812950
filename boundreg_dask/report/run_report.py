"""`report.html`: the lines over the image, with the run's figures. Its size is bounded for any scene."""

from functools import partial
from typing import Any

import numpy as np
import shapely
from upath import UPath

from boundreg_dask.io.grid import Grid
from boundreg_dask.io.ogr_paths import to_read
from boundreg_dask.io.score_store import MASKED
from boundreg_dask.report.pages import picture_url, write_page
from boundreg_dask.report.preview import Preview
from boundreg_dask.tiling.windows import Window

MAX_LINES, MAX_VERTICES = 50_000, 250_000
_SUBPIXELS = 4  # the page's coordinates are whole numbers, so many to a base pixel


def write_run_report(
    path: UPath,
    record: dict[str, Any],
    preview: Preview,
    lines: UPath,
    base: Grid,
    work: dict[str, Any],
    timings: dict[str, float],
) -> None:
    lengths, shapes = _longest_lines(lines)
    extent = preview.grid.extent.scale(2)
    outline, ends, drawn = _drawing(shapes, base, extent)
    image, model = record["image"], record["model"]
    grid, region = Grid.from_json(image["grid"]), Window(*image["region"])
    height, width = grid.pixel_metres()
    scores = preview.layers[3]
    scored = scores != MASKED
    area = min(scored.mean() * extent.size * np.prod(base.pixel_metres()), region.size * height * width)
    cell = _SUBPIXELS * (2 * preview.grid.stride or 1)
    own = 1 if preview.grid.stride else 2  # the preview's pixels to one of the score's
    tables = {
        "Result": {
            "lines": f"{len(lengths):,}",
            "total length": f"{lengths.sum() / 1000:,.2f} km",
            "area scored": f"{area / 1e6:,.2f} km²",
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
        "Timings": {phase: f"{seconds:.2f} s" for phase, seconds in timings.items()},
    }
    notes = [note[0].upper() + note[1:] + "." for note in image["notes"]]
    if drawn < len(lengths):
        notes.append(f"The page draws the {drawn:,} longest lines; lines.gpkg has all {len(lengths):,}.")
    write_page(
        path,
        "run.html",
        title=image["name"],
        version=record["version"],
        tables=tables,
        notes=notes,
        width=scores.shape[1] * cell,
        height=scores.shape[0] * cell,
        metres=float(np.mean(base.pixel_metres())) / _SUBPIXELS,
        image=picture_url(preview.layers[:3] if scored.all() else preview.layers[:3] * scored),
        score=picture_url((scores * scored)[::own, ::own]),
        outline=outline,
        ends=ends,
    )


def _longest_lines(path: UPath) -> tuple[np.ndarray, np.ndarray]:
    """Every line's length, and the geometries of the longest, longest first."""
    import pyogrio  # it imports pandas, which is slow

    with to_read(path) as local:
        read = partial(pyogrio.raw.read, local, layer="lines", columns=["length"])
        _, _, shapes, (lengths,) = read(max_features=MAX_LINES + 1)
        if len(lengths) > MAX_LINES:
            _, ids, _, (lengths,) = read(read_geometry=False, return_fids=True)
            shapes = read(fids=ids[np.argsort(-lengths, kind="stable")[:MAX_LINES]])[2]
        else:
            shapes = shapes[np.argsort(-lengths, kind="stable")]
    return lengths, shapely.from_wkb(shapes)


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
