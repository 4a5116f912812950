"""The old lines as short pieces in an image's pixels, sorted by block, so that a task reads only its own."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from upath import UPath

from boundreg_dask.alignment.fitting import HALO
from boundreg_dask.alignment.line_points import LinePoints
from boundreg_dask.updating.old_layer import OldLayer
from boundreg_dask.updating.survey import Survey
from boundreg_dask.updating.vertices import Vertices, divided
from boundreg_dask.updating.wkb import parsed

PIECE = np.dtype(
    [
        ("feature", "i8"),
        ("places", "f8", 2),  # of its two ends, among its batch's vertices
        ("points", "f8", (2, 2)),  # in the layer's CRS
        ("ends", "f8", (2, 2)),  # in base pixels
        ("tips", "?", 2),  # which of them end their part
    ]
)
RUN = np.dtype([(name, "i8") for name in ("survey", "block", "batch", "start", "stop")])  # of pieces in a file
_LONGEST = 32  # base pixels
_ABSURD = 10**7  # base pixels; a longer segment comes of a wrong coordinate


def piece_places(vertices: Vertices, surveys: Sequence[Survey]) -> Iterator[np.ndarray]:
    """For each survey, the places of both ends of each piece within its bounds."""
    segments = vertices.segments
    ends = vertices.coordinates[np.stack([segments, segments + 1]), :2]
    lows, highs = ends.min(axis=0), ends.max(axis=0)
    for survey in surveys:
        near = np.flatnonzero(((highs >= survey.bounds[0]) & (lows <= survey.bounds[1])).all(axis=1))
        inside = _shares_inside(ends[0, near], ends[1, near], survey.bounds)
        crosses = inside[:, 0] < inside[:, 1]
        firsts, inside = segments[near[crosses], None], inside[crosses]
        starts, stops = (survey.to_pixels(vertices.at(one).coordinates[:, :2]) for one in (firsts + inside).T)
        lengths = np.hypot(*(stops - starts).T)
        counts = np.where(lengths < _ABSURD, lengths // _LONGEST + 1, 0).astype(int)
        owners, steps = divided(counts)
        shares = (steps[:, None] + (0, 1)) / counts[owners, None]
        yield firsts[owners] + (inside[owners, :1] * (1 - shares) + inside[owners, 1:] * shares)


def _shares_inside(starts: np.ndarray, stops: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """How far along each segment it enters a box, and how far along it leaves."""
    with np.errstate(divide="ignore"):
        one, other = (bounds[:, None] - starts) / (stops - starts)
    return np.column_stack([np.fmin(one, other).max(axis=1), np.fmax(one, other).min(axis=1)]).clip(0, 1)


@np.errstate(invalid="ignore", over="ignore")  # a layer may hold coordinates that are no numbers
def sort_pieces(old: OldLayer, batch: int, surveys: Sequence[Survey]) -> np.ndarray:
    """Write a batch's pieces, and return the runs in which they lie. A piece is in each block whose halo holds it."""
    vertices, runs, written = Vertices.of(parsed(old.shapes(batch))), [], 0
    with _file(old, batch).open("wb") as file:
        for number, places in enumerate(piece_places(vertices, surveys)):
            pieces = _pieces(vertices, places, surveys[number], old.starts[batch])
            blocks, members = _blocks_around(pieces["ends"].mean(axis=1), surveys[number])
            file.write(pieces[members].tobytes())
            for block, size in zip(*np.unique(blocks, return_counts=True), strict=True):
                runs.append((number, block, batch, written, written + size))
                written += size
    return np.array(runs, RUN)


def _pieces(vertices: Vertices, places: np.ndarray, survey: Survey, first_feature: int) -> np.ndarray:
    pieces, ends = np.empty(len(places), PIECE), vertices.at(places.ravel())
    pieces["feature"], pieces["places"] = first_feature + ends.features[::2], places
    pieces["points"] = ends.coordinates[:, :2].reshape(-1, 2, 2)
    pieces["ends"] = survey.to_pixels(ends.coordinates[:, :2]).reshape(-1, 2, 2)
    parts = ends.parts[::2]
    firsts, lasts = np.searchsorted(vertices.parts, parts), np.searchsorted(vertices.parts, parts, "right") - 1
    pieces["tips"] = places == np.column_stack([firsts, lasts])
    return pieces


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
