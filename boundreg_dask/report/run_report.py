"""`report.html`: a run's results on the map, with its figures."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from PIL import Image, ImageChops
from upath import UPath

from boundreg_dask.geometry.grid import Grid
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.source import Source
from boundreg_dask.report.doubt import Doubt, doubt_notes
from boundreg_dask.report.map.ground import Ground
from boundreg_dask.report.map.layers import Layer, PartsLayer, open_layers
from boundreg_dask.report.map.page import Backdrop, MapPage, Shown, map_page
from boundreg_dask.report.map.pictures import BACKGROUND, Picture, crop_pictures
from boundreg_dask.report.map.places import faint_places, feature_places, in_turn, sight
from boundreg_dask.report.map.selection import Selection, merged, select
from boundreg_dask.report.pages import as_image, picture_url, sentence, with_data
from boundreg_dask.report.preview import Preview
from boundreg_dask.results.results import Result
from boundreg_dask.storage.paths import write_whole
from boundreg_dask.storage.score_store import MASKED
from boundreg_dask.vectors.styles import confidence_categories

Selections = dict[str, Selection | None]
_BANDS, _THUMBNAIL, _MOST_CELLS = 64, 240, 2000
_BACKGROUND = np.array(BACKGROUND, np.uint8)[:, None, None]


def backdrop_of(preview: Preview, doubt: Doubt, record: dict[str, Any], work: dict[str, Any]) -> Backdrop:
    image = record["image"]
    grid, (down, across) = Grid.from_json(image["grid"]), image["scale"]

    def box(on_base: Window) -> list[float]:
        return np.multiply(on_base.box, [across, down] * 2).round(3).tolist()

    images, scores, square_metres, thumbnail = [], [], 0.0, None
    for window, layers in preview.sheets:
        own, scored = box(preview.grid.on_base(window)), layers[3] != MASKED
        colours = layers[:3] if scored.all() else np.where(scored, layers[:3], _BACKGROUND)
        repeat = 1 if preview.grid.stride else 2  # the preview's pixels to one of the score's
        picture, score = as_image(colours), as_image((layers[3] * scored)[::repeat, ::repeat])
        images.append(Picture.of(own, picture))
        scores.append(Picture.of(own, score))
        square_metres += _square_metres(scored, grid, own)
        thumbnail = thumbnail or _thumbnail(picture, score)
    return Backdrop(
        region=image["region"],
        sheets=[picture.box for picture in images],
        images=images,
        scores=scores,
        reduction=preview.grid.step * max(down, across),
        unsure=[box(cell) for cell in doubt.unsure_cells[:_MOST_CELLS]],
        sureness=doubt.sureness,
        square_metres=square_metres,
        thumbnail=thumbnail,
        work=work,
    )


def _square_metres(scored: np.ndarray, grid: Grid, box: Sequence[float]) -> float:
    """By bands of rows, since a pixel's size changes with latitude. A picture may overhang the image."""
    left, top, right, bottom = np.minimum(box, grid.shape[::-1] * 2)
    meridian = np.column_stack([np.full(_BANDS, (left + right) / 2), np.linspace(top, bottom, 2 * _BANDS + 1)[1::2]])
    areas = grid.pixel_areas_at(meridian)[np.arange(len(scored)) * _BANDS // len(scored)]
    shares = np.count_nonzero(scored, axis=1) / scored.shape[1]
    return float((shares * areas).mean() * (right - left) * (bottom - top))


def _thumbnail(picture: Image.Image, score: Image.Image) -> str:
    """The image, dimmed, with the score in yellow."""
    size = [max(1, round(side * min(1, _THUMBNAIL / max(picture.size)))) for side in picture.size]
    picture, score = (one.resize((size[0], size[1]), Image.Resampling.BOX, reducing_gap=1) for one in (picture, score))
    glow = score.point(lambda level: 2 * level)
    dimmed = picture.point(lambda level: 0.7 * level)
    return picture_url(ImageChops.screen(dimmed, Image.merge("RGB", [glow, glow, Image.new("L", glow.size)])))


def select_share(files: Mapping[str, UPath], record: dict[str, Any], index: int, count: int) -> Selections:
    """From one of so many runs of the parts of each layer, which would take one task too long."""
    with ExitStack() as stack:
        layers = open_layers(files, Grid.from_json(record["image"]["grid"]), stack)
        return {
            name: select(name, one.share(index, count)) for name, one in layers.items() if isinstance(one, PartsLayer)
        }


def run_page(
    record: dict[str, Any], backdrop: Backdrop, layers: Mapping[str, Layer], shares: Sequence[Selections] = ()
) -> MapPage:
    image, model, shown = record["image"], record["model"], {}
    grid, region = Grid.from_json(image["grid"]), Window(*image["region"])
    for name, layer in layers.items():
        if selection := merged(name, (share[name] for share in shares)) if shares else select(name, layer):
            categories = confidence_categories(name, record) if name in ("lines", "regions") else ()
            shown[name] = Shown(layer, selection, categories)
    totals = {name: one.selection.totals for name, one in shown.items()}
    # Where there are regions, the lines are their borders, and need no look of their own.
    judged = ["regions"] if "regions" in shown else [name for name in ("lines", "gaps") if name in shown]
    kinds = {name: feature_places(name, shown[name].selection.doubtful, shown[name].layer) for name in judged}
    places = in_turn(kinds | {"faint": faint_places(backdrop.unsure)}, sight(grid))
    height, width = grid.pixel_metres()
    figures = _figures(totals, backdrop)
    tables = {
        "Result": figures,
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
            **backdrop.work,
        },
    }
    nothing = bool(totals) and not any(own["count"] for own in totals.values())
    doubts = doubt_notes(backdrop.sureness, nothing)
    summary = {
        "name": image["name"],
        "sureness": backdrop.sureness,
        "doubt": "nothing found" if nothing else "unsure" if doubts else "",
        "figures": figures,
        "totals": {name: dict(own) for name, own in totals.items()},
        "square_metres": backdrop.square_metres,
        "thumbnail": backdrop.thumbnail,
    }
    notes = [sentence(note) for note in (*doubts, *image["notes"])]
    return map_page(grid, backdrop, shown, places, title=image["name"], notes=notes, tables=tables, summary=summary)


def delivered(totals: Mapping[str, Mapping[str, float]]) -> dict[str, str]:
    """In words, from each layer's totals."""
    figures, own = dict[str, str](), {name: Counter(one) for name, one in totals.items()}
    if (regions := own.get("regions")) is not None:
        figures |= {"regions": f"{regions['count']:,}", "their area": f"{regions['square metres'] / 1e6:,.2f} km²"}
    if (lines := own.get("lines")) is not None:
        figures |= {"lines": f"{lines['count']:,}", "total length": f"{lines['metres'] / 1000:,.2f} km"}
    if (gaps := own.get("gaps")) and gaps["count"]:
        figures["gaps bridged"] = f"{gaps['count']:,} ({gaps['metres'] / 1000:,.2f} km)"
    if (nodes := own.get("nodes")) and regions is None:
        figures |= {name: f"{nodes[name]:,.0f}" for name in ("junctions", "dead ends")}
        figures |= {"crossings": f"{nodes['crossings']:,.0f}"} if nodes["crossings"] else {}
    return figures


def _figures(totals: Mapping[str, Mapping[str, float]], backdrop: Backdrop) -> dict[str, str]:
    figures = delivered(totals)
    if backdrop.square_metres is not None:
        figures["area scored"] = f"{backdrop.square_metres / 1e6:,.2f} km²"
    return figures | ({} if backdrop.sureness is None else {"sureness": f"{backdrop.sureness:.2f}"})


def add_crops(path: UPath, windows: Sequence[Window], parts: Sequence[Source]) -> None:
    write_whole(path, with_data(path.read_bytes(), "crops", crop_pictures(windows, parts)))


def redrawn_report(result: Result, record: dict[str, Any], drafts: Mapping[str, UPath]) -> bytes:
    """The report as it is to be once `drafts`, such as {"lines.gpkg": path}, have replaced the result's files."""
    ground, files = Ground([result]), {name: result.folder / name for name in result.files} | dict(drafts)
    with ExitStack() as stack:
        page = run_page(record, ground.backdrop, open_layers(files, result.grid, stack))
    return ground.with_crops(page)
