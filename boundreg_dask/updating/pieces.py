"""The old lines as short pieces in an image's pixels, sorted by block, so that a task reads only its own."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from upath import UPath

from boundreg_dask.alignment.fitting import HALO
from boundreg_dask.alignment.line_points import LinePoints
from boundreg_dask.updating.old_layer import OldLayer
from boundreg_dask.updating.survey import Survey
from boundreg_dask.updating.vertices import Vertices, divided, parsed

# `places` are those of its two ends among its batch's vertices, and `tips` says which of them end their part.
PIECE = np.dtype([("feature", "i8"), ("places", "f8", 2), ("ends", "f8", (2, 2)), ("tips", "?", 2)])
RUN = np.dtype([(name, "i8") for name in ("survey", "block", "batch", "start", "stop")])  # of pieces in a file
_LONGEST = 32  # base pixels
_ABSURD = 10**7  # base pixels; a longer segment comes of a wrong coordinate


def piece_counts(vertices: Vertices, surveys: Sequence[Survey]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each survey, the segments that may touch it, and how many pieces they need."""
    segments = vertices.segments
    ends = vertices.coordinates[np.stack([segments, segments + 1]), :2]
    lows, highs = ends.min(axis=0), ends.max(axis=0)
    for survey in surveys:
        near = np.flatnonzero(((highs >= survey.bounds[0]) & (lows <= survey.bounds[1])).all(axis=1))
        with np.errstate(invalid="ignore"):
            lengths = np.hypot(*(survey.to_pixels(ends[1, near]) - survey.to_pixels(ends[0, near])).T)
        sound = lengths < _ABSURD
        yield segments[near[sound]], (lengths[sound] // _LONGEST).astype(int) + 1


def sort_pieces(old: OldLayer, batch: int, surveys: Sequence[Survey]) -> np.ndarray:
    """Write a batch's pieces, and return the runs in which they lie. A piece is in each block whose halo holds it."""
    vertices, runs, written = Vertices.of(parsed(old.shapes(batch))), [np.empty(0, RUN)], 0
    tips = np.diff(vertices.parts, prepend=-1, append=-1) != 0
    with _file(old, batch).open("wb") as file:
        for number, (survey, (segments, counts)) in enumerate(
            zip(surveys, piece_counts(vertices, surveys), strict=True)
        ):
            owners, steps = divided(counts)
            pieces, firsts = np.empty(len(owners), PIECE), segments[owners]
            pieces["feature"] = old.starts[batch] + vertices.features[firsts]
            pieces["places"] = firsts[:, None] + (steps[:, None] + (0, 1)) / counts[owners, None]
            pieces["tips"] = np.column_stack([tips[firsts], tips[firsts + 2]]) & (pieces["places"] % 1 == 0)
            pieces["ends"] = survey.to_pixels(vertices.at(pieces["places"].ravel()).coordinates[:, :2]).reshape(
                -1, 2, 2
            )
            blocks, members = _blocks_around(pieces["ends"].mean(axis=1), survey)
            numbers, starts, sizes = np.unique(blocks, return_index=True, return_counts=True)
            file.write(pieces[members].tobytes())
            runs.append(
                np.rec.fromarrays(
                    np.broadcast_arrays(number, numbers, batch, written + starts, written + starts + sizes), RUN
                )
            )
            written += len(members)
    return np.concatenate(runs)


def _blocks_around(middles: np.ndarray, survey: Survey) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a block and a point in its halo, by block."""
    extent = survey.extent
    near = np.flatnonzero(extent.grow(_LONGEST).holds(middles[:, ::-1]))
    limits = (extent.left, extent.top), (extent.right - 1, extent.bottom - 1)
    corners = [(middles[near] + corner).clip(*limits) for corner in product((-HALO, HALO), repeat=2)]
    blocks = np.sort([survey.blocks_at(corner) for corner in corners], axis=0).T
    points, which = np.nonzero(np.diff(blocks, axis=1, prepend=-1))
    order = np.argsort(blocks[points, which], kind="stable")
    return blocks[points, which][order], near[points[order]]


def read_pieces(old: OldLayer, runs: np.ndarray) -> np.ndarray:
    spans = [
        (_file(old, batch), start * PIECE.itemsize, stop * PIECE.itemsize) for *_, batch, start, stop in runs.tolist()
    ]
    return np.frombuffer(
        b"".join(path.fs.cat_file(path.path, start=start, end=stop) for path, start, stop in spans), PIECE
    ).copy()


def _file(old: OldLayer, batch: int) -> UPath:
    return old.folder / f"pieces-{batch}"


def points_along(pieces: np.ndarray, step: float) -> tuple[LinePoints, np.ndarray]:
    """Points at most `step` pixels apart, and the piece of each."""
    starts, spans = pieces["ends"][:, 0], np.diff(pieces["ends"], axis=1)[:, 0]
    lengths = np.hypot(*spans.T)
    counts = np.ceil(lengths / step).astype(int)
    owners, steps = divided(counts)
    points = starts[owners] + spans[owners] * ((steps + 0.5) / counts[owners])[:, None]
    normals = spans[owners, ::-1] * (1, -1) / lengths[owners, None]
    return LinePoints(points, normals, lengths[owners] / counts[owners]), owners
