"""Labels drawn as rasters: masks of any usual kind, and region numbers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from skimage.segmentation import find_boundaries

from boundreg_dask.errors import InputError
from boundreg_dask.geometry.windows import Window
from boundreg_dask.imagery.mosaic import Mosaic
from boundreg_dask.imagery.source import Source

_FEW = 16  # up to so many distinct values are classes, whatever their edges


@dataclass(frozen=True)
class MaskRule:
    above: float = 0.0
    unlabelled: float | None = None
    masked_is_background: bool = False


class Values(NamedTuple):
    """What the whole of a label raster holds."""

    name: str
    counts: Counter[float]
    masked: int
    rim: tuple[int, float]  # the number and sum of marked pixels that border a 0
    nodata: float | None
    has_alpha: bool


def nodata_of(source: Source) -> float | None:
    """A palette's nodata is an index, which says nothing of the colours that are read."""
    if isinstance(source, Mosaic):
        return nodata_of(source.members[0])
    return getattr(source, "nodata", None) if getattr(source, "palette", None) is None else None


def without_nodata(source: Any) -> Source:
    """Masks often inherit their image's nodata tag, so what that value means has to be worked out."""
    if isinstance(source, Mosaic):
        return replace(source, members=tuple(map(without_nodata, source.members)))
    return source if nodata_of(source) is None else replace(source, nodata=None)


def _levels(source: Source, window: Window) -> tuple[np.ndarray, np.ndarray]:
    values, valid = source.read(window, range(len(source.bands)))
    return values.max(axis=0), valid


def count_values(source: Source, nodata: float | None) -> Values:
    counts: Counter[float] = Counter()
    masked, rim_count, rim_sum = 0, 0, 0.0
    for strip in source.grid.window.tiles(max(1, 2**24 // source.grid.shape[1]), source.grid.shape[1]):
        levels, valid = _levels(source, strip)
        zero = levels == 0
        marked = levels[valid & ~zero]
        if marked.dtype.kind == "f":  # few enough digits that a soft mask's table stays small
            mantissa, exponent = np.frexp(marked)
            marked = np.where(marked == nodata, marked, np.ldexp(mantissa.round(3), exponent))
        counts.update(dict(zip(*(part.tolist() for part in np.unique(marked, return_counts=True)), strict=True)))
        counts[0] += int(valid.sum()) - len(marked)
        masked += int((~valid).sum())
        rim = levels[1:, 1:][(valid & ~zero)[1:, 1:] & (zero[:-1, 1:] | zero[1:, :-1])]
        rim_count, rim_sum = rim_count + len(rim), rim_sum + float(rim.sum(dtype=float))
    return Values(source.name, +counts, masked, (rim_count, rim_sum), nodata, "alpha" in (source.mask_kind or ""))


def find_rules(masks: Sequence[Values], regions: bool) -> list[MaskRule | None]:
    """How to read each mask; None where it holds `regions` and not drawn lines.

    A mask of only 0 and nodata may be lines that are tagged as nodata, or an empty tile with a collar. The other masks
    of the set tell which. They also tell that a mask of one value, such as class 1, is all background.
    """
    collars = {one.nodata for one in masks if one.nodata and (one.nodata < 0 or set(one.counts) - {0, one.nodata})}
    levels = [set(one.counts) - ({one.nodata} & collars) for one in masks]
    backgrounds = {min(own) for own in levels if len(own) > 1}
    return [_rule(one, one.nodata if one.nodata in collars else None, backgrounds, regions) for one in masks]


def _rule(values: Values, unlabelled: float | None, backgrounds: set[float], regions: bool) -> MaskRule | None:
    counts = Counter({level: count for level, count in values.counts.items() if level != unlabelled})
    hidden = values.masked + values.counts.total() - counts.total()
    marked = counts.total() - counts[0]
    typical = sum(level**2 * count for level, count in counts.items()) / (
        sum(level * count for level, count in counts.items()) or 1
    )
    # Classes and road numbers meet the background at full value; soft edges and compression noise fade into it.
    soft = len(counts) > _FEW and values.rim[1] <= 0.35 * typical * values.rim[0]
    if regions and not (len(counts) <= 2 and values.rim[0] > 0.12 * marked):
        return None
    if hidden > counts.total() > 0 and (0 not in counts or (len(counts) == 1 and values.has_alpha)):
        return MaskRule(-np.inf, unlabelled, True)  # lines on a transparent or nodata background
    background = min(counts) if len(counts) > 1 or backgrounds & set(counts) else 0
    above = (background + max(counts)) / 2 if soft else background
    share = sum(count for level, count in counts.items() if level > above) / max(counts.total(), 1)
    if share > 0.6:
        raise InputError(
            f"{values.name} marks {share:.0%} of its pixels. Lines must be bright on a dark background: invert it, "
            "or if it holds region numbers, use --task boundaries."
        )
    return MaskRule(above, unlabelled)


def read_mask(source: Source, rule: MaskRule, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """Which pixels are marked, and which are labelled at all."""
    levels, known = _levels(source, window)
    if rule.unlabelled is not None:
        known &= levels != rule.unlabelled
    return known & (levels > rule.above), known | rule.masked_is_background


def read_outlines(source: Source, nodata: float | None, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """Where region numbers or colours change, and which pixels are labelled at all."""
    around = window.grow(1).clip(source.grid.window)
    values, known = source.read(around, range(len(source.bands)))
    if nodata:
        known &= (values != nodata).any(axis=0)
    outlines = np.any([find_boundaries(np.nan_to_num(band)) for band in values], axis=0)
    known &= ~find_boundaries(known)
    inner = window.within(around).slices
    return (outlines & known)[inner], known[inner]
