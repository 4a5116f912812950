"""Planes and scores as lazy xarray."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import dask.array
import numpy as np
import xarray
from dask.tokenize import tokenize
from dask.utils import funcname

from boundreg_dask.errors import InputError, call_with_keywords, redact
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.arrays.array_image import ArrayImage
from boundreg_dask.imagery.arrays.lazy import tiled_array
from boundreg_dask.imagery.base.base_image import BaseImage
from boundreg_dask.imagery.base.radiometry import Levels, Normalisation, Radiometry
from boundreg_dask.imagery.base.rescaling import BaseReader
from boundreg_dask.imagery.source import Source
from boundreg_dask.model.model import Model
from boundreg_dask.model.model_file import digest
from boundreg_dask.model.scale_zones import zone_margin, zoned_scores
from boundreg_dask.model.tile_scores import score_tile, tile_input
from boundreg_dask.parallel.naming import named_after, task_token
from boundreg_dask.parallel.workers import job
from boundreg_dask.pb.scorer import Pb
from boundreg_dask.pipeline.scene import Scene, scene_for, tell
from boundreg_dask.pipeline.scoring import stored_arrays
from boundreg_dask.storage.score_store import FULL, MASKED
from boundreg_dask.storage.stores import grid_coordinates
from boundreg_dask.version import code_version

SIDE = 1024  # working pixels
FOOTPRINTS = "boundreg_footprints"


def lazy_scores(model: Model, source: Source, tile_size: int | None, stages: bool, stretch: bool) -> xarray.Dataset:
    scene, arrays, about = _scene(model, source), stored_arrays(model, stages), model.description
    ends = np.cumsum([math.prod(axes.values()) for axes in arrays.values()]).tolist()
    layers = _tiles(partial(_scores, names=tuple(arrays)), model, scene, tile_size, stretch, ends[-1], "float32")
    variables = {
        name: ((*axes, "y", "x"), layers[start:end].reshape(*axes.values(), *layers.shape[1:]))
        for (name, axes), start, end in zip(arrays.items(), [0, *ends], ends, strict=False)
    }
    radii = [layer.radius * about.resolution for layer in model.layers]
    dataset = xarray.Dataset(variables, {**grid_coordinates(scene.working), "radius": radii})
    for variable in dataset.data_vars.values():
        variable.encoding["grid_mapping"] = "spatial_ref"
    # xarray keeps an encoding through a selection, and drops it when the values change.
    dataset["score"].encoding[FOOTPRINTS] = scene.footprints
    image = {"grid": scene.grid.to_json(), "scale": list(scene.scale)}
    dataset["score"].attrs["comment"] = comment = _grid_comment(scene)
    return dataset.assign_attrs(comment=comment, boundreg={"image": image, "model": {"resolution": about.resolution}})


def lazy_features(model: Model, source: Source, tile_size: int | None, stretch: bool) -> xarray.DataArray:
    scorer = model.scorer
    lazy = _lazy_layers("features", scorer.feature_axes, scorer.feature_dtype, model, source, tile_size, stretch)
    return lazy.rename(scorer.feature_name)


def lazy_oriented(model: Model, source: Source, tile_size: int | None, stretch: bool) -> xarray.DataArray:
    if not isinstance(model.scorer, Pb):
        raise InputError('Only a Pb model has orientations. Use load("pb"), or fit BoundaryDetector("pb").')
    axes = {"orientation": model.scorer.feature_axes["orientation"]}
    return _lazy_layers("oriented", axes, "float32", model, source, tile_size, stretch).rename("pb")


def _lazy_layers(
    method: str, axes: dict[str, Any], dtype: str, model: Model, source: Source, tile_size: int | None, stretch: bool
) -> xarray.DataArray:
    """What a method of the scorer gives, with these labels on its axes before y and x."""
    scene, shape = _scene(model, source), [len(labels) for labels in axes.values()]
    layers = _tiles(partial(_layers, method=method), model, scene, tile_size, stretch, math.prod(shape), dtype)
    coordinates = {**grid_coordinates(scene.working), **axes}
    lazy = xarray.DataArray(layers.reshape(*shape, *layers.shape[1:]), coordinates, (*axes, "y", "x"))
    lazy.attrs["comment"] = _grid_comment(scene)
    lazy.encoding["grid_mapping"] = "spatial_ref"
    return lazy


def _grid_comment(scene: Scene) -> str:
    own, given = (max(grid.pixel_metres()) for grid in (scene.working, scene.grid))
    return f"On the model's grid of {own:.3g} m pixels; the image has {given:.3g} m"


def _scene(model: Model, source: Source) -> Scene:
    scene = scene_for(model, replace(source, shares_chunks=True) if isinstance(source, ArrayImage) else source)
    tell((source.name, note) for note in scene.notes)
    return scene


def _tiles(
    compute: Any, model: Model, scene: Scene, tile_size: int | None, stretch: bool, count: int, dtype: str
) -> dask.array.Array:
    """`count` layers on the working grid, each tile from `compute(core, model, image, scaling)`."""
    source = scene.source
    usual = SIDE if count * np.dtype(dtype).itemsize <= 200 else SIDE // 2
    side = usual if tile_size is None else max(1, round(tile_size / (2 * np.mean(scene.scale))))
    pixels = source.name, source.paths(), source.bands, source.identity(), scene.grid.to_json()
    with named_after(code_version(), digest(model), funcname(compute), compute.keywords, pixels, side, stretch):
        return _named_tiles(partial(_tile, compute), model, scene, side, stretch, count, dtype)


def _named_tiles(
    compute: Any, model: Model, scene: Scene, side: int, stretch: bool, count: int, dtype: str
) -> dask.array.Array:
    image, extent, source = scene.base_image(scene.reduced()), scene.working.window, scene.source
    radiometry = model.description.radiometry
    if isinstance(radiometry, Normalisation):
        image, scaling = replace(image, scaling=radiometry), _held(radiometry)
    else:
        levels = image.survey() if stretch else None
        scaling = job(_told, radiometry=radiometry, name=source.name, dtype=source.dtype, levels=levels)
    model = model.sized_for(source.grid)
    shared = _held(model)
    if isinstance(image.part(image.extent), BaseImage):
        return tiled_array(
            compute, extent, side, (count,), dtype, f"tile-{tokenize(scaling.key)}", shared, _held(image), scaling
        )

    margin = zone_margin(model, image)

    def block(core: Window) -> dask.array.Array:
        task = job(
            compute,
            core=core,
            model=shared,
            image=image.part(tile_input(model, core.grow(margin), image.extent)),
            scaling=scaling,
        )
        return dask.array.from_delayed(task, (count, *core.shape), dtype)

    return dask.array.block([[block(core) for core in row.tiles(side)] for row in extent.tiles(side, extent.right)])


def _tile(compute: Any, core: Window, model: Model, image: BaseImage, scaling: Levels) -> np.ndarray:
    return call_with_keywords(image.source.name, compute, core, model, image, scaling)


def _held(value: Any) -> Any:
    """One node of the graph for a value that every tile needs."""
    return dask.delayed(value, name=f"{type(value).__name__.lower()}-{task_token()}", traverse=False)


def _told(radiometry: Radiometry, name: str, dtype: str, levels: Levels | None) -> Levels:
    scaling, note = radiometry.scaling_for(dtype, levels)
    if note:
        import distributed  # it is slow to import

        tell([(name, note)])
        with suppress(ValueError):  # this is no worker, so the user has the log before them
            distributed.get_worker()
            distributed.warn(f"{redact(name)}: {note}.")
    return scaling


def _reader(image: BaseImage, scaling: Levels | Normalisation) -> BaseReader:
    return BaseReader(replace(image, scaling=scaling).read, image.extent)


def _scores(core: Window, model: Model, image: BaseImage, scaling: Levels, names: tuple[str, ...]) -> np.ndarray:
    zoned = zoned_scores(model, replace(image, scaling=scaling), core, names)
    tile = zoned or score_tile(model, _reader(image, scaling), core)._asdict()
    scores = np.concatenate([tile[name].reshape(-1, *core.shape) for name in names])
    return np.where(scores == MASKED, np.float32("nan"), scores / np.float32(FULL))


def _layers(core: Window, model: Model, image: BaseImage, scaling: Levels, method: str) -> np.ndarray:
    return getattr(model.scorer, method)(_reader(image, scaling), core)
