"""Pictures for notebooks, and the windows to draw them of. Each picture returns its matplotlib axes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import shapely
import xarray
from matplotlib import pyplot
from matplotlib.collections import LineCollection
from matplotlib.transforms import Affine2D
from sklearn.utils.validation import check_is_fitted

from boundreg_dask.autocontext.scorer import AutoContext
from boundreg_dask.errors import InputError, with_keywords
from boundreg_dask.estimators import Detector
from boundreg_dask.geometry.grid import Grid, pixel_units
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.arrays.array_grid import grid_of
from boundreg_dask.imagery.bands import FALSE_COLOUR, RGB, colour_places
from boundreg_dask.imagery.filled_window import filled_window
from boundreg_dask.imagery.images import open_imagery
from boundreg_dask.pipeline.network import Network
from boundreg_dask.report.notebook_views import Page
from boundreg_dask.storage.paths import PathLike, locate

MAX_PIXELS = 100_000_000
_SIDE = 2000  # pixels that are drawn, at most, along a side
_MAX_WINDOW = 6000  # pixels along a side of the window that is found, however fine they are
_LINE_COLOUR, _SCORE_COLOURS = "#ffe11a", "magma"


@with_keywords
def find_bounds(image: Any, metres: float = 1500) -> tuple[float, float, float, float]:
    """Find a square that has imagery, near the middle of an image that may be mostly empty.

    Parameters
    ----------
    image : path or array
        Anything that `open_image` takes or gives.
    metres : float
        The square's side. It is cut to where there is imagery, and to 6,000 pixels.

    Returns
    -------
    tuple of float
        West, south, east and north in the image's coordinates, for `crop` and for a detector's `run`.

    Examples
    --------
    >>> west, south, east, north = plot.find_bounds("ortho.tif", 100)
    >>> east - west
    100.0
    """
    if not metres > 0:
        raise InputError(f"`metres` is {metres}: give the side of a square, above 0.")
    source = open_imagery(image)
    side = min(metres / max(source.grid.pixel_metres()), _MAX_WINDOW)
    coarse = source.overview(side / 256)
    window = filled_window(coarse, max(2, round(side * coarse.grid.shape[1] / source.grid.shape[1])))
    return coarse.grid.part(window).footprint.bounds


def crop(array: Any, bounds: Sequence[float]) -> Any:
    """Select the same ground from an image or from its scores, whichever way their grids run. Nothing is computed.

    Parameters
    ----------
    array : xarray.DataArray or xarray.Dataset
        From `open_image`, or from a detector's `predict`, `features` or `predict_oriented`.
    bounds : sequence of float
        West, south, east and north, in the image's coordinates.

    Returns
    -------
    xarray.DataArray or xarray.Dataset

    Examples
    --------
    >>> plot.crop(boundreg_dask.open_image("ortho.tif"), plot.find_bounds("ortho.tif", 100)).shape
    (3, 100, 100)
    """
    raster = array["score"] if isinstance(array, xarray.Dataset) else array
    grid = grid_of(raster, "the array")
    window = Window.around(*grid.geometry_to_pixels(shapely.box(*bounds)).bounds).clip(grid.window)
    if not window.size:
        raise InputError(f"`bounds` {tuple(bounds)} lie outside the array, which covers {grid.footprint.bounds}.")
    return array.isel(dict(zip(raster.dims[-2:], window.slices, strict=True)))


def report(path: PathLike) -> Page:
    """Show a report inside a notebook.

    Parameters
    ----------
    path : path
        A page that `fit` or `run` wrote.

    Returns
    -------
    object
        It shows itself as a cell's last value, or through `display`.

    Examples
    --------
    >>> (folder,) = boundreg_dask.load("roads").run("ortho.tif", "shown", outputs=["report"])
    >>> plot.report(folder / "report.html")
    <The report ...report.html>
    """
    if not (page := locate(path)).is_file():
        raise InputError(f"{page} is no file. Name the page that `fit(report=...)` or `run` wrote.")
    return Page(page)


@with_keywords
def overlay(image: Any, lines: Network | None = None, scores: Any = None, *, axes: Any = None) -> Any:
    """Draw an image in its own coordinates, under scores and lines.

    Parameters
    ----------
    image : path or array
        It may be a window of `open_image`.
    lines, scores : optional
        From a detector's `trace` and `predict`.
    axes : matplotlib.axes.Axes, optional
        To draw on.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> axes = plot.overlay("ortho.tif", scores=boundreg_dask.load("roads").predict("ortho.tif"))
    """
    source = open_imagery(image)
    if source.dtype == "uint8":  # bytes are not stretched, so a white sky or a black collar may show as it is
        source = source.with_fill_as_data()
    _check_size(source.grid.window.size)
    values, valid = source.read(source.grid.window, _shown_bands(source.bands))
    axes = axes or pyplot.subplots(figsize=(8, 8), layout="constrained")[1]
    step = _step(source.grid)
    values, valid = values[:, ::step, ::step], valid[::step, ::step]
    black, white = (0, 255) if values.dtype == np.uint8 or not valid.any() else np.percentile(values[:, valid], [1, 99])
    colours = np.broadcast_to(((values.astype(float) - black) / max(white - black, 1e-9)).clip(0, 1), (3, *valid.shape))
    _show(axes, np.dstack([*np.nan_to_num(colours), valid]), source.grid, step)
    if scores is not None:
        score = _at_best_radius(scores["score"] if isinstance(scores, xarray.Dataset) else scores)
        _check_size(score.size)
        grid = grid_of(score, "the scores")
        levels = np.nan_to_num(score.to_numpy()[:: _step(grid), :: _step(grid)])
        _show(axes, levels, grid, _step(grid), cmap=_SCORE_COLOURS, vmin=0, vmax=1, alpha=np.minimum(2 * levels, 0.9))
    if lines is not None:
        curves = [shapely.get_coordinates(line) for line in lines.lines["geometry"]]
        axes.add_collection(LineCollection(curves, colors=_LINE_COLOUR, linewidths=1.2))
    left, low, right, high = source.grid.footprint.bounds
    down, across = np.divide(source.grid.pixel_metres(), pixel_units(source.grid.transform))  # degrees are not square
    in_pixels = not source.grid.crs and source.grid.transform.a == source.grid.transform.e == 1  # or a window of such
    axes.set(xlim=(left, right), ylim=(high, low) if in_pixels else (low, high), aspect=down / across)
    axes.ticklabel_format(style="plain", useOffset=False)
    axes.locator_params(nbins=4)
    return axes


def stages(scores: xarray.Dataset) -> Any:
    """Draw the score after each stage.

    Parameters
    ----------
    scores : xarray.Dataset
        From `predict(..., stages=True)`, or a window of it.

    Returns
    -------
    array of matplotlib.axes.Axes

    Examples
    --------
    >>> panels = plot.stages(boundreg_dask.load("roads").predict("ortho.tif", stages=True))
    """
    if "stages" not in scores:
        raise InputError("These scores hold only the last stage. Ask `predict` for stages=True.")
    each = _at_best_radius(scores["stages"])
    return layers(each.assign_coords(stage=np.arange(each.sizes["stage"]) + 1), cmap=_SCORE_COLOURS, vmin=0, vmax=1)


def layers(array: xarray.DataArray, columns: int = 4, **style: Any) -> Any:
    """Draw each plane, radius or orientation of an array.

    Parameters
    ----------
    array : xarray.DataArray
        As (layer, y, x).
    columns : int
        Pictures in a row.
    **style
        For `imshow`.

    Returns
    -------
    array of matplotlib.axes.Axes

    Examples
    --------
    >>> panels = plot.layers(boundreg_dask.load("roads").features("ortho.tif")[:3], cmap="viridis")
    """
    if array.ndim != 3:
        raise InputError(f"This array has the axes {array.dims}. Select from it until one is left beside y and x.")
    _check_size(array.size)
    name, (count, height, width) = str(array.dims[0]), array.shape
    grid = _panels(count, min(columns, count), 3.2, height / width)
    for axes, layer, label in zip(grid.flat, array.to_numpy(), array[name].to_numpy().tolist(), strict=False):
        axes.imshow(layer, **{"cmap": "gray"} | style)
        axes.set_title(label if isinstance(label, str) else f"{name} {label:.3g}", fontsize=10)
    return grid


def filters(detector: Detector) -> Any:
    """Draw each bank of learned filters.

    Parameters
    ----------
    detector : CenterlineDetector or BoundaryDetector
        Fitted with the planes `learned`.

    Returns
    -------
    array of matplotlib.axes.Axes

    Examples
    --------
    >>> trial = boundreg_dask.CenterlineDetector("paper", filters=6, context_filters=2, stages=1, trees=5, samples=2000)
    >>> panels = plot.filters(trial.fit("ortho.tif", "roads.gpkg"))
    """
    check_is_fitted(detector)
    scorer = detector.model_.scorer
    if not (isinstance(scorer, AutoContext) and scorer.planes.banks):
        raise InputError("This model has no learned filters. Train one with planes='learned' or the preset `paper`.")
    banks = {f"channel {bank.channel}, spacing {bank.spacing}": bank for bank in scorer.planes.banks}
    if scorer.planes.context_bank:
        banks["on the last score"] = scorer.planes.context_bank
    grid = _panels(len(banks), min(4, len(banks)), 4, 1)
    for axes, (title, bank) in zip(grid.flat, banks.items(), strict=False):
        taps, across = bank.filters, math.ceil(math.sqrt(len(bank.mix)))
        taps = taps / np.maximum(np.abs(taps).max(axis=(1, 2), keepdims=True), 1e-9)
        cells = np.pad(taps, [(0, -len(taps) % across), (0, 1), (0, 1)], constant_values=np.nan)
        sheet = np.block([list(cells[first : first + across]) for first in range(0, len(cells), across)])
        axes.imshow(sheet, cmap="gray", vmin=-1, vmax=1, interpolation="nearest")
        axes.set_title(title, fontsize=10)
    return grid


def curves(results: Detector | Mapping[str, Any], *, axes: Any = None) -> Any:
    """Draw precision against recall.

    Parameters
    ----------
    results : detector or dict
        A detector's stages in training, a result of `evaluate`, or several results by name.
    axes : matplotlib.axes.Axes, optional
        To draw on.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> axes = plot.curves(boundreg_dask.load("roads"))
    """
    named: Mapping[str, Any]
    if isinstance(results, Detector):
        named = {stage["step"]: stage for stage in results.validation_}
    else:
        named = {"": results} if "images" in results and "curve" in results else results
    axes = axes or pyplot.subplots(figsize=(4.5, 4.5), layout="constrained")[1]
    for name, result in named.items():
        if not isinstance(result, Mapping) or "curve" not in result:
            raise InputError("There is no curve here. Evaluate results that hold ridges.tif, by centerline or bsds.")
        recall, precision = _points(result["curve"])
        best = (2 * precision * recall / np.maximum(precision + recall, 1e-9)).max(initial=0)
        axes.plot(recall, precision, label=f"{name}: F {best:.3f}".removeprefix(": "))
    axes.set(xlim=(0, 1), ylim=(0, 1.01), xlabel="recall", ylabel="precision", aspect="equal")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower left")
    return axes


def _shown_bands(bands: Sequence[str]) -> Sequence[int]:
    """True colour, or else false colour, or else the first three or the first one."""
    if not set(RGB) <= set(bands) and set(FALSE_COLOUR) <= set(bands):
        return [bands.index(name) for name in FALSE_COLOUR]
    return colour_places(bands) if len(bands) >= 3 else [0]


def _points(curve: Sequence[Any]) -> np.ndarray:
    pairs = [(point["recall"], point["precision"]) if isinstance(point, Mapping) else point for point in curve]
    return np.array([pair for pair in pairs if pair[0] > 0]).reshape(-1, 2).T


def _at_best_radius(score: xarray.DataArray) -> xarray.DataArray:
    return score.max("radius") if "radius" in score.dims else score


def _check_size(pixels: int) -> None:
    if not pixels:
        raise InputError("This window is empty. Where y runs from north to south, select slice(north, south).")
    if pixels > MAX_PIXELS:
        raise InputError(
            f"A picture of {pixels:,} pixels would compute them all; the limit is {MAX_PIXELS:,}. "
            "Select a window with `plot.crop`, .sel or .isel."
        )


def _step(grid: Grid) -> int:
    return math.ceil(max(grid.shape) / _SIDE)


def _show(axes: Any, pixels: np.ndarray, grid: Grid, step: int, **style: Any) -> None:
    """Through the grid's own transform, which may turn or flip it."""
    placing = Affine2D(np.reshape(grid.transform[:9], (3, 3))) + axes.transData
    axes.imshow(pixels, extent=(0, step * pixels.shape[1], step * len(pixels), 0), transform=placing, **style)


def _panels(count: int, columns: int, inches: float, tallness: float) -> np.ndarray:
    rows = math.ceil(count / columns)
    size = columns * inches, rows * (inches * min(tallness, 2) + 0.3)
    grid = pyplot.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)[1]
    for axes in grid.flat:
        axes.set_axis_off()
    return grid
