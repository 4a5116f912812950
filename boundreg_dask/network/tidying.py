"""Dropping short dead ends and small pieces from a network, square by square, and simplifying its edges."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import shapely

from boundreg_dask.crests.chains import groups
from boundreg_dask.network.joining import Edge, End, joined_so_far


def without_short(
    closed: list[Edge], unclosed: list[Edge], min_length: float, last: bool
) -> tuple[list[Edge], list[Edge], set[int]]:
    """A square's edges, less dead ends and whole pieces shorter than `min_length`. No other route is cut.

    Also gives the keys of the nodes whose fate depends on what lies beyond it. The `last` square has none.
    """
    if not (edges := closed + unclosed):
        return [], [], set()
    ends = np.array([(edge.start, edge.end) for edge in edges], np.int64)
    keys, pairs = np.unique(ends[..., 0], return_inverse=True)
    pairs, lengths = pairs.reshape(-1, 2), np.array([edge.length for edge in edges])
    pruned, lasting, seen = ends[..., 4] > 0, ends[..., 5] > 0, np.bincount(pairs.ravel())[pairs]
    degrees = np.where(last & ~lasting, seen, ends[..., 1])

    def at_nodes(flags: np.ndarray) -> np.ndarray:
        return np.bincount(pairs.ravel(), np.broadcast_to(flags, pairs.shape).ravel())[pairs].astype(int)

    short, open_ended = lengths < min_length, np.arange(len(edges)) >= len(closed)
    spurs = short & ~open_ended & ((degrees == 1) & ~pruned).any(axis=1) & (degrees > 2).any(axis=1)
    waiting = ~lasting & ((seen < degrees) | (at_nodes((short & open_ended)[:, None]) > 0))
    dropped = spurs & ~waiting.any(axis=1)
    degrees = degrees - at_nodes(dropped[:, None])

    piece = groups(pairs, len(keys))[pairs[:, 0]]
    sure = np.bincount(piece, lengths * ~(spurs | (short & open_ended)))[piece] >= min_length
    long = sure | (np.bincount(piece, lasting.any(axis=1))[piece] > 0)
    dropped |= ~long & (np.bincount(piece, waiting.any(axis=1))[piece] == 0)
    undecided = waiting | (~long | (spurs & ~dropped))[:, None]

    def changed(index: int, side: int, end: End) -> End:
        degree = int(degrees[index, side])
        return end._replace(
            degree=degree, pruned=end.pruned or degree != end.degree, lasting=not undecided[index, side]
        )

    kept = (
        edge._replace(start=changed(index, 0, edge.start), end=changed(index, 1, edge.end))
        for index, edge in enumerate(edges)
        if not dropped[index]
    )
    return *joined_so_far(kept), set(keys[pairs[undecided]].tolist())


def simplified(edges: Iterable[Edge], tolerance_at: Callable[[np.ndarray], float]) -> Iterator[Edge]:
    """Ends stay where they are, rings stay rings, and `length` remains that of the traced line."""
    for edge in edges:
        line = shapely.linestrings(edge.points).simplify(tolerance_at(edge.points[:1]))
        yield edge._replace(points=shapely.get_coordinates(line))
