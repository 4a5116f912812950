"""Telling which files are the bands of one scene, as satellite imagery is delivered."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from boundreg_dask.imagery.band_stack import make_stack
from boundreg_dask.imagery.bands import HEIGHTS, RGB, ROLES, band_name, declared_names
from boundreg_dask.imagery.files.raster_file import RasterFile
from boundreg_dask.imagery.source import Source, some_names

log = logging.getLogger(__name__)
_BAND = re.compile(rf"b\d+a?|band\d+|coastal|rededge\d*|swir\d*|nir\d+|yellow|{'|'.join((*ROLES[:4], *HEIGHTS))}")
# Sentinel-2's and Planet's masks, previews and atmospheric layers
_EXTRAS = {"scl", "aot", "wvp", "tci", "pvi", "visual", "udm", "udm2", "qa", "cldprb", "snwprb"}


class _BandFile(NamedTuple):
    file: RasterFile
    label: str
    scene: str  # the file's name without its band and pixel size


def stack_band_files(sources: Sequence[Source], bidx: Sequence[int] | None, mosaic: bool) -> list[Source]:
    """The sources, with each scene's band files as one. Outside a mosaic, only files that make up a colour image."""
    by_ground = defaultdict(list)
    for source in sources:
        if isinstance(source, RasterFile):
            by_ground[_footprint_key(source)].append(source)
    replaced: dict[Source, Source | None] = {}
    for files in by_ground.values():
        if len(files) == 1:
            continue
        extras = [file for file in files if _EXTRAS & set(_words(file)) and (mosaic or file.bands != RGB)]
        imagery = [file for file in files if file not in extras]
        if files[0].grid.placed and extras and imagery:
            log.warning("Left out, as masks or previews of the imagery beside them: %s.", some_names(extras))
            replaced |= dict.fromkeys(extras)
        for scene in _scenes(imagery, mosaic):
            replaced |= dict.fromkeys(part.file for part in scene)
            replaced[scene[0].file] = _stacked(scene, bidx)
    return list(filter(None, (replaced.get(source, source) for source in sources)))


def _footprint_key(file: RasterFile) -> tuple:
    if not file.grid.placed:
        return file.grid.shape
    return file.grid.crs, *(f"{side:.8g}" for side in file.grid.footprint.bounds)


def _words(file: RasterFile) -> list[str]:
    words = re.findall(r"[^\W_]+", re.sub(r"band[\W_]", "band", file.path.stem.lower()))
    return [word for word in words if not re.fullmatch(r"\d+c?m", word)]


def _band_file(file: RasterFile, numbered: bool) -> _BandFile | None:
    """The band is the file's description, or a word of its name. With `numbered`, a last small number will do."""
    words = _words(file)
    named = [place for place, word in enumerate(words) if _BAND.fullmatch(band_name(word) or word)]
    if not named and numbered and words and re.fullmatch(r"0?\d", words[-1]):
        named = [len(words) - 1]
    word = words.pop(named[-1]) if named else None
    described = band_name(file.labels[0])
    label = described if described and _BAND.fullmatch(described) else word
    return _BandFile(file, label, "_".join(words)) if label else None


def _scenes(files: Sequence[RasterFile], mosaic: bool) -> list[list[_BandFile]]:
    placed = bool(files) and files[0].grid.placed
    parts = list(filter(None, (_band_file(file, mosaic) for file in files if len(file.bands) == 1)))
    by_name = defaultdict(list)
    alone = placed and len({part.label for part in parts}) == len(parts)
    for part in sorted(parts, key=lambda part: (len(part.label), part.label)):
        by_name["" if alone else part.scene].append(part)
    scenes, colour = [], [file for file in files if set(RGB) <= set(file.bands)]
    for scene in by_name.values():
        names = declared_names([part.label for part in scene])
        if set(RGB) <= set(names):
            scenes.append(scene)
        elif mosaic and len(colour) == len(by_name) == 1 and all(names) and not set(names) & set(colour[0].bands):
            scenes.append([_BandFile(colour[0], "", ""), *scene])  # such as infrared or heights beside the colours
        elif mosaic and len(scene) > 1:
            scenes.append(scene)
    return scenes


def _stacked(scene: Sequence[_BandFile], bidx: Sequence[int] | None) -> Source:
    """Of a band that comes in several pixel sizes, the finest."""
    finest = {part.label: part for part in sorted(scene, key=lambda part: part.file.grid.window.size)}
    kept = [part for part in scene if part is finest[part.label]]
    if spare := [part.file for part in scene if part is not finest[part.label]]:
        log.warning("Left out, as other files hold the same bands as finely or more so: %s.", some_names(spare))
    files = [part.file for part in kept]
    labels = [label for part in kept for label in ([part.label] if part.label else part.file.bands)]
    shared = os.path.commonprefix([file.path.stem for file in files])  # noqa: RUF071  (of names, not paths)
    stem = re.sub(r"(?i)(^|[\W_]+)(b|band)[\W_]?\d*$|[\W_]+$", "", shared).replace(".", "_")
    folder = files[0].path.parent
    stack = make_stack(str(folder / stem if stem else folder), files, labels, bidx)
    return replace(stack, notes=(f"its files are stacked as the bands {', '.join(stack.bands)}", *stack.notes))
