"""The displacement of each training tile's labels, and how far they were off."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from boundreg_dask.alignment.displacement import NONE, Displacement
from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.windows import Window, crop
from boundreg_dask.labels.labels import Labels
from boundreg_dask.model.model import Model
from boundreg_dask.parallel.workers import Workers, job
from boundreg_dask.training.aligning.evidence import Evidence, choose_evidence
from boundreg_dask.training.aligning.moved_labels import moved_labels
from boundreg_dask.training.aligning.tile_view import TileView
from boundreg_dask.training.data.examples import Example, PixelCounts, Tile, store_truth

log = logging.getLogger(__name__)
_HALO = 96  # working pixels
_TAUGHT, _TEACHERS = 2_500_000, 40  # the most working pixels, and tiles, on which the evidence is chosen
_ARROWS = 400


class TileAlignment(NamedTuple):
    displacement: Displacement | None  # None where the labels stay
    arrows: np.ndarray  # rows of x, y, and east and north in metres, spread evenly along the lines
    omitted: np.ndarray  # packed bits on the working grid: where the labels seem to lack a line


def aligned(
    tiles: Sequence[Tile], labels: Sequence[Labels], areas: Sequence[Area], model: Model | None, workers: Workers
) -> tuple[list[PixelCounts], dict[str, Any] | None]:
    """Store anew the truth of the tiles whose labels are off. Returns every tile's counts, and the record.

    The `model` can read the tiles' imagery as it is stored, and may or may not know these lines.
    """
    counts = [tile.contents for tile in tiles]
    lined = {at: tile for at, tile in enumerate(tiles) if tile.contents and sum(tile.contents.lines)}
    if not lined:
        return counts, None
    found, jobs = _alignments(list(lined.values()), model, workers), {}
    for (at, (example, window, _)), (displacement, _, omitted) in zip(lined.items(), found, strict=True):
        if displacement:
            moved = moved_labels(labels[at], displacement, window.scale(2)).within(areas[at])
            jobs[at] = job(_redraw, example=example, window=window, labels=moved, omitted=omitted)
    redrawn = dict(zip(jobs, workers.run(jobs.values(), None), strict=True))
    return [redrawn.get(at, own) for at, own in enumerate(counts)], _record(list(lined.values()), found)


def _redraw(example: Example, window: Window, labels: Labels, omitted: np.ndarray) -> PixelCounts:
    unknown = np.unpackbits(omitted, axis=1, count=window.shape[1]).view(bool).repeat(2, axis=0).repeat(2, axis=1)
    return store_truth(example, window, labels, unknown=unknown)


def _alignments(tiles: Sequence[Tile], model: Model | None, workers: Workers) -> list[TileAlignment]:
    ranked = sorted(tiles, key=lambda tile: -sum(tile.contents.lines))[:_TEACHERS]
    count = max(1, int((np.cumsum([tile.window.size for tile in ranked]) <= _TAUGHT).sum()))
    evidence = workers.one(job(_chosen, tiles=ranked[:count], model=model))
    shared = workers.share(evidence) if evidence else None
    return workers.run((job(_align, tile=tile, evidence=shared) for tile in tiles), "aligning labels")


def _chosen(tiles: Sequence[Tile], model: Model | None) -> Evidence | None:
    return choose_evidence([TileView(tile.example, tile.window) for tile in tiles], model)


def _align(tile: Tile, evidence: Evidence | None) -> TileAlignment:
    view, base = TileView(tile.example, tile.window.grow(_HALO).clip(tile.example.region)), tile.example.base
    displacement, omitted = NONE, np.zeros(view.window.shape, bool)
    if evidence:
        score = evidence.score(view)
        displacement = evidence.displacement(view.lines, score)
        omitted = evidence.omissions(score, view.lines.moved(displacement.at(view.lines.points)))
    points = view.lines.points[tile.window.holds(view.lines.points[:, ::-1] / 2)][::16]
    vectors = displacement.at(points)
    places, spans = base.to_map(points), base.to_map(points + vectors) - base.to_map(points)
    metres = base.metres_between(points, points + vectors) / np.maximum(np.hypot(*spans.T), 1e-30)
    arrows, omitted = np.hstack([places, spans * metres[:, None]]), crop(omitted, view.window, tile.window)
    return TileAlignment(displacement if vectors.any() else None, arrows, np.packbits(omitted, axis=1))


def _record(tiles: Sequence[Tile], found: Sequence[TileAlignment]) -> dict[str, Any]:
    """For the model's description and its report."""
    arrows = np.concatenate([one.arrows for one in found])
    names = np.repeat([tile.example.name for tile in tiles], [len(one.arrows) for one in found])
    metres = np.hypot(*arrows[:, 2:].T)
    median, p90 = np.percentile(metres, (50, 90)) if len(metres) else (0, 0)
    moved = np.flatnonzero(metres >= 0.5)
    shown = moved[:: len(moved) // _ARROWS + 1]
    return {
        "median": round(float(median), 1),
        "p90": round(float(p90), 1),
        "moved": round(len(moved) / max(len(metres), 1), 3),
        "arrows": [[str(names[at]), *arrows[at, :2].tolist(), *arrows[at, 2:].round(1).tolist()] for at in shown],
    }


def tell_alignment(record: dict[str, Any]) -> None:
    if record["moved"]:
        log.info(
            "The labels were off: %.0f%% of them are moved onto the imagery. "
            "Half were off by %.1f m or more, and a tenth by %.1f m.",
            100 * record["moved"],
            record["median"],
            record["p90"],
        )
    else:
        log.info("The labels lie on the imagery as they are, and are not moved.")
