"""What the map keeps of a layer of any size: its totals, its largest features, and its most doubtful ones."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from boundreg_dask.report.map.layers import SHAPE, Layer, Rows
from boundreg_dask.vectors.styles import STATUSES

MAX_LINES, MAX_DOUBTFUL = 50_000, 1000
LOW_SUPPORT = 0.6  # of a new road that needs a look


class Measures(NamedTuple):
    """Of some rows."""

    size: np.ndarray  # the greatest are drawn
    doubt: np.ndarray  # the greatest are looked at first, and those of 0 not at all
    totals: dict[str, float]


def numbers(rows: Rows, field: str) -> np.ndarray:
    """With 0 for what is missing: older results lack some fields, and a GIS can add features that have no values."""
    if field not in rows.column_names:
        return np.zeros(len(rows))
    return np.nan_to_num(rows[field].to_numpy().astype(float))


def _lines(rows: Rows) -> Measures:
    lengths = numbers(rows, "length")
    confidence = numbers(rows, "confidence")
    doubt = (1.001 - confidence) * lengths / (lengths + 20)  # a stub of a few metres matters little
    return Measures(lengths, doubt, {"metres": lengths.sum(), "sure metres": lengths @ confidence})


def _gaps(rows: Rows) -> Measures:
    lengths = numbers(rows, "length")
    return Measures(lengths, lengths, {"metres": lengths.sum()})


def _nodes(rows: Rows) -> Measures:
    degrees, crossing = numbers(rows, "degree"), numbers(rows, "crossing")
    totals = {"junctions": (degrees > 2).sum(), "dead ends": (degrees == 1).sum(), "crossings": crossing.sum()}
    return Measures(crossing, 0 * crossing, totals)  # most crossings are plain crossroads


def _regions(rows: Rows) -> Measures:
    areas = numbers(rows, "area")
    doubt = (1 - numbers(rows, "confidence")) * areas / (areas + 400)
    return Measures(areas, doubt, {"square metres": areas.sum()})


def _roads(rows: Rows) -> Measures:
    """Of an update. Among equals, those of more vertices come first, which spares measuring a million lines."""
    import pyarrow.compute

    statuses, support = rows["status"].to_numpy(), numbers(rows, "support")
    has = {one.label: statuses == one.value for one in STATUSES}
    weight = np.nan_to_num(pyarrow.compute.binary_length(rows[SHAPE]).to_numpy().astype(float))
    doubtful = has["unconfirmed"] | (has["new"] & (support < LOW_SUPPORT))
    rank = 1.001 - support + 1e-4 * weight / (weight + 1000)
    size = rank + 2 * (doubtful.astype(int) + (doubtful | has["new"]) + ~has["unseen"])
    totals = {status: own.sum() for status, own in has.items()} | {"doubtful": doubtful.sum()}
    return Measures(size, size * (doubtful | has["new"]), totals)


class Kind(NamedTuple):
    measure: Callable[[Rows], Measures]
    share: float  # of MAX_LINES that are drawn
    text: str  # about a feature, from its `fields`
    numeric: tuple[str, ...] = ()

    def fields(self, rows: Rows) -> dict[str, Any]:
        statuses = rows["status"].to_pylist() if "{status}" in self.text else []
        own = {name: numbers(rows, name) for name in self.numeric}
        return own | ({"status": [status.capitalize() for status in statuses]} if statuses else {})

    @property
    def most(self) -> int:
        return round(self.share * MAX_LINES)


KINDS = {
    "lines": Kind(_lines, 1, "Line of {length:,.0f} m, confidence {confidence:.2f}", ("length", "confidence")),
    "gaps": Kind(_gaps, 0.2, "Gap of {length:,.0f} m, bridged", ("length",)),
    "nodes": Kind(_nodes, 0.4, ""),
    "regions": Kind(_regions, 0.4, "Region of {area:,.0f} m², confidence {confidence:.2f}", ("area", "confidence")),
    "roads": Kind(_roads, 1, "{status} road, support {support:.2f}", ("support",)),
}


class Selection(NamedTuple):
    largest: Rows
    doubtful: Rows  # the most so first
    totals: Counter[str]  # with the `count` of rows


def select(name: str, layer: Layer) -> Selection | None:
    """None of a layer that has no parts."""

    def whole(rows: Rows) -> Selection:
        totals: Any = {key: float(value) for key, value in KINDS[name].measure(rows).totals.items()}
        return Selection(rows, rows, Counter(totals | {"count": len(rows)}))

    return merged(name, map(whole, layer.batches()))


def merged(name: str, selections: Iterable[Selection | None]) -> Selection | None:
    """Of runs of a layer's rows, in order. It does not depend on where the runs were cut."""
    held: list[Selection] = []
    for selection in filter(None, selections):
        held.append(selection)
        if sum(len(one.largest) for one in held) > 3 * MAX_LINES:
            held = [_best(KINDS[name], held)]
    return _best(KINDS[name], held) if held else None


def _best(kind: Kind, selections: list[Selection]) -> Selection:
    import pyarrow

    largest, doubtful, totals = zip(*selections, strict=True)
    rows, candidates = pyarrow.concat_tables(largest), pyarrow.concat_tables(doubtful)
    sizes, doubt = kind.measure(rows).size, kind.measure(candidates).doubt
    worst = np.argsort(-doubt, kind="stable")[: min(MAX_DOUBTFUL, int(np.count_nonzero(doubt > 0)))]
    return Selection(
        rows.take(np.argsort(-sizes, kind="stable")[: kind.most]), candidates.take(worst), sum(totals, Counter())
    )
