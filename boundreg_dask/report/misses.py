"""A model's worst misses, as pictures and as a GeoPackage to label from."""

import hashlib
import json
import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ImageColor
from upath import UPath

from boundreg_dask.network.network_exports import remove_journals
from boundreg_dask.report.pages import as_image, picture_url
from boundreg_dask.storage.cog import RECORD_TAG
from boundreg_dask.storage.paths import drafting
from boundreg_dask.vectors.geopackage import write_layer
from boundreg_dask.vectors.ogr_paths import to_read, to_write
from boundreg_dask.vectors.styles import AMBER, CYAN, MISSES, PINK, Rule, add_styles, line_rules, outline_rule

log = logging.getLogger(__name__)
COLOURS = {"agreed": "#ffe11a", "found, not labelled": CYAN, "labelled, not found": PINK}


class Miss(NamedTuple):
    """A square of an image where the lines and the labels differ."""

    image: str
    place: str
    missed: int  # metres
    false: int
    picture: str
    crs: str | None
    square: Any  # in that CRS
    lines: Sequence[tuple[str, float, Any]]  # each one's kind, metres and geometry


def miss_picture(base: np.ndarray, *kinds: np.ndarray) -> str:
    """The image at twice its size, under the (row, column) pixels that are agreed, false and missed."""
    picture = (base[:3] if len(base) >= 3 else base[[0, 0, 0]]).repeat(2, axis=1).repeat(2, axis=2)
    for pixels, colour in zip(kinds, COLOURS.values(), strict=True):
        for corner in np.ndindex(3, 3):
            rows, columns = np.minimum(2 * pixels + corner, np.array(picture.shape[1:]) - 1).T
            picture[:, rows, columns] = np.array(ImageColor.getrgb(colour))[:, None]
    return picture_url(as_image(picture))


def misses_path(report: UPath) -> UPath:
    return report.with_name(f"{report.stem.removesuffix('.report')}.misses.gpkg")


def write_misses(path: UPath, misses: Sequence[Miss]) -> bool:
    """Returns whether it did. Images in a second CRS get the layers `misses_2` and `squares_2`, and so on."""
    if path.exists() and not _is_untouched(path):
        log.warning("%s has been edited or is not ours, so it is left alone. The new misses are not saved.", path)
        return False
    by_crs: dict[str | None, list[tuple[int, Miss]]] = defaultdict(list)
    for rank, miss in enumerate(misses, 1):
        by_crs[miss.crs].append((rank, miss))
    styles: dict[str, list[Rule]] = {}
    with drafting(path) as whole, to_write(whole) as draft:
        for number, (crs, ranked) in enumerate((by_crs or {None: []}).items(), 1):
            lines, squares = (name + f"_{number}" * (number > 1) for name in ("misses", "squares"))
            rows: list[Any] = [(rank, miss.image, *line) for rank, miss in ranked for line in miss.lines]
            table = _table(rows, rank=int, image=object, kind=object, length=float, geometry=object)
            write_layer(draft, lines, table, "LineString", crs)
            rows = [(rank, miss.image, miss.missed, miss.false, miss.square) for rank, miss in ranked]
            table = _table(rows, rank=int, image=object, missed_length=int, false_length=int, geometry=object)
            write_layer(draft, squares, table, "Polygon", crs)
            styles |= {lines: line_rules(MISSES), squares: [outline_rule("square", "", AMBER)]}
        add_styles(draft, styles, record={"digest": _digest(draft)})
    remove_journals(path)
    return True


def _digest(path: Path) -> str:
    import pyogrio  # it imports pandas, which is slow

    digest = hashlib.sha256()
    for layer in sorted(set(pyogrio.list_layers(path)[:, 0]) - {"layer_styles"}):
        digest.update(repr((layer, pyogrio.read_arrow(path, layer=layer)[1].to_pydict())).encode())
    return digest.hexdigest()


def _is_untouched(path: UPath) -> bool:
    """People label into this file, and the next training must not take their work."""
    import pyogrio

    with suppress(KeyError, TypeError, RuntimeError, ValueError, OSError), to_read(path) as local:
        record = json.loads(pyogrio.read_info(local, layer="layer_styles")["layer_metadata"][RECORD_TAG])
        return bool(record["digest"] == _digest(local))
    return False


def _table(rows: Sequence[Sequence[Any]], **types: type) -> dict[str, np.ndarray]:
    return {name: np.array([row[place] for row in rows], kind) for place, (name, kind) in enumerate(types.items())}
