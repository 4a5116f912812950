"""Maps of boundary strength, from a run or from any other detector."""

import numpy as np
from upath import UPath

from boundreg_dask.errors import InputError
from boundreg_dask.imagery.images import is_folder, list_folder
from boundreg_dask.imagery.source import Source
from boundreg_dask.results.results import check_finished, find_results

_MAP_SUFFIXES = (".png", ".tif", ".tiff")


def find_maps(root: UPath) -> list[tuple[str, UPath]]:
    """Each image's stem and map: the ridges of a run, the files of a plain folder, or one file."""
    if not root.exists():
        raise InputError(f"{root} does not exist. Check the path.")
    if not is_folder(root):
        return [(root.stem, root)]
    check_finished(root)
    if only := _ridges(root):
        return [(_recorded_stem(root), only)]
    folders = sorted((path for path in root.iterdir() if is_folder(path)), key=str)
    if maps := [(folder.name, ridges) for folder in folders if (ridges := _ridges(folder))]:
        return maps
    if any((folder / "score.tif").exists() for folder in (root, *folders)):
        raise InputError(f"The results in {root} have no ridges.tif. Run them again with ridges in --outputs.")
    if maps := [(file.stem, file) for file in list_folder(root, _MAP_SUFFIXES)]:
        return maps
    raise InputError(f"{root} holds no boundary maps. Name the folder that `run -o` wrote, or one of PNGs or TIFFs.")


def _ridges(folder: UPath) -> UPath | None:
    return next((path for name in ("ridges.tif", "ridges.vrt") if (path := folder / name).exists()), None)


def _recorded_stem(folder: UPath) -> str:
    """Another detector's map carries no record, and then the folder's name must do."""
    try:
        return UPath(find_results(folder)[0].record["image"]["name"]).stem
    except InputError:
        return folder.name


def read_strength(source: Source) -> np.ndarray:
    """The whole map from 0 to 1, with 0 where it is masked. Integers span the range of their type."""
    values, valid = source.read(source.grid.window, range(len(source.bands)))
    values = np.where(valid, values, 0)
    if (values != values[0]).any():
        raise InputError(f"{source.name} has bands that differ, so it is no boundary map. Give one band of strengths.")
    strength = values[0] / np.iinfo(values.dtype).max if values.dtype.kind in "ui" else values[0]
    if strength.min() < 0 or strength.max() > 1:
        raise InputError(
            f"{source.name} holds values from {values.min():g} to {values.max():g}. "
            "Scale them to floats from 0 to 1, or to unsigned integers."
        )
    return strength
