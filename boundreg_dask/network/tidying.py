"""Dropping short dead ends and small pieces from a whole network, and simplifying its edges."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import shapely

from boundreg_dask.crests.chains import groups
from boundreg_dask.network.joining import Edge, End, join_pieces


def without_short(edges: Iterable[Edge], min_length: float) -> Iterator[Edge]:
    """Less dead ends and whole pieces shorter than `min_length`. No route between the other nodes is cut."""
    kept = list(edges)
    if not kept:
        return iter(())
    keys, pairs = np.unique([[edge.start.key, edge.end.key] for edge in kept], return_inverse=True)
    pairs, lengths = pairs.reshape(-1, 2), np.array([edge.length for edge in kept])
    degrees = np.bincount(pairs.ravel())[pairs]
    wanted = (degrees.min(axis=1) > 1) | (degrees.max(axis=1) == 1) | (lengths >= min_length)
    piece = groups(pairs, len(keys))[pairs[:, 0]]
    wanted &= np.bincount(piece, lengths * wanted)[piece] >= min_length
    degrees = np.bincount(pairs[wanted].ravel(), minlength=len(keys))[pairs]
    return join_pieces(
        [edge._replace(start=End(edge.start.key, first), end=End(edge.end.key, last))]
        for edge, keep, (first, last) in zip(kept, wanted, degrees.tolist(), strict=True)
        if keep
    )


def simplified(edges: Iterable[Edge], tolerance_at: Callable[[np.ndarray], float]) -> Iterator[Edge]:
    """Ends stay where they are, rings stay rings, and `length` remains that of the traced line."""
    for edge in edges:
        line = shapely.linestrings(edge.points).simplify(tolerance_at(edge.points[:1]))
        yield edge._replace(points=shapely.get_coordinates(line))
