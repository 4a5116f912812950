"""The graph of candidate paths: seeds on the score's crests, joined along the crests and across their gaps."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from boundreg_dask.crests.chains import Chains
from boundreg_dask.crests.surface import Surface
from boundreg_dask.jit import compiled
from boundreg_dask.tracer.geodesics import Geodesics, find_geodesics

_LONGEST, _SHORTEST = 32, 5  # pixels of crest between seeds
_BESIDE = 4.5  # pixels within which two links are the same road


class Paths(NamedTuple):
    chains: Chains
    seeds: np.ndarray  # (path, end)
    links: np.ndarray  # whether a path is a geodesic across a gap, and not a stretch of crest
    rivals: np.ndarray  # pairs of paths of which at most one can be right

    @property
    def owners(self) -> np.ndarray:
        """The path of each pixel."""
        return np.repeat(np.arange(len(self.links)), self.chains.lengths + 1)

    @property
    def middles(self) -> np.ndarray:
        """The same pixel whichever way a path was walked."""
        ends = self.chains.ends.sum(axis=1)
        return (self.chains.pixels[ends // 2] + self.chains.pixels[(ends + 1) // 2]) // 2

    @property
    def chords(self) -> np.ndarray:
        first, last = self.chains.pixels[self.chains.ends.T]
        return last - first

    def means(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.chains.starts[:-1], dtype=float) / (self.chains.lengths + 1)


def unit_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.hypot(vectors[..., 0], vectors[..., 1]), 1e-9)[..., None]


def candidate_paths(
    crests: Chains, surface: Surface, allowed: np.ndarray, strong: float, radii: np.ndarray | None
) -> Paths:
    """`strong` is the score at which a crest alone would count as a line."""
    geodesics = find_geodesics(crests, surface.blurred, allowed, strong, radii)
    is_seed = np.zeros(len(crests.pixels), bool)
    _place_seeds(crests.starts, surface.at(crests.pixels) >= strong, geodesics.ends, is_seed)
    stretches, links = _stretches(crests, is_seed), _links(crests, geodesics)
    chains = Chains(
        np.concatenate([stretches.pixels, links.pixels]),
        np.concatenate([stretches.starts[:-1], links.starts + len(stretches.pixels)]),
    )
    count = len(stretches.lengths)
    return Paths(chains, chains.nodes()[1], np.arange(len(chains.lengths)) >= count, _rivals(links) + count)


def _stretches(crests: Chains, is_seed: np.ndarray) -> Chains:
    inner = is_seed.copy()
    inner[crests.ends] = False
    places = np.cumsum(1 + inner) - 1  # an inner seed ends one stretch and starts the next
    inner[crests.starts[:-1]], repeats = True, 1 + inner
    return Chains(np.repeat(crests.pixels, repeats, axis=0), np.append(places[inner], repeats.sum()))


def _links(crests: Chains, geodesics: Geodesics) -> Chains:
    """The geodesics in unit steps from seed to seed. Two ends that found each other keep the cheaper way."""
    order = np.argsort(geodesics.costs, kind="stable")
    keys = np.sort(crests.pixels[geodesics.ends[order]] @ [1 << 15, 1], axis=1) @ [1 << 30, 1]
    routes, counts, ends, _ = (column[order[np.unique(keys, return_index=True)[1]]] for column in geodesics)
    routes[:, 0], routes[np.arange(len(counts)), counts - 1] = crests.pixels[ends.T]
    used = np.arange(routes.shape[1] - 1) < counts[:, None] - 1
    origins, moves = routes[:, :-1][used], np.diff(routes, axis=1)[used]
    steps = np.maximum(np.abs(moves).max(axis=1), 1)
    lasts = np.cumsum(counts - 1) - 1
    sizes = steps.copy()
    sizes[lasts] += 1
    move = np.repeat(np.arange(len(moves)), sizes)
    shares = (np.arange(len(move)) - (np.cumsum(sizes) - sizes)[move]) / steps[move]
    pixels = origins[move] + np.floor(moves[move] * shares[:, None] + 0.5).astype(np.int64)
    return Chains(pixels, np.append(0, np.cumsum(sizes)[lasts]))


def _rivals(links: Chains) -> np.ndarray:
    """Links that leave one end, or that run side by side."""
    first, middle, last = (links.pixels[at] for at in (links.ends[:, 0], links.ends.sum(axis=1) // 2, links.ends[:, 1]))
    same_end = KDTree(first).query_pairs(0.5, output_type="ndarray")
    along = KDTree(links.pixels[::2], balanced_tree=False, compact_nodes=False)
    close = KDTree(middle).sparse_distance_matrix(along, _BESIDE, output_type="ndarray")
    one, other = close["i"], np.searchsorted(links.starts, 2 * close["j"], side="right") - 1
    headings = unit_vectors(last - first)
    # Two links that meet head on at a crossroads are close too, but neither's middle lies between the other's ends.
    between = ((middle[one] - first[other]) * (last[other] - middle[one])).sum(axis=1) > 0
    beside = (one != other) & between & (np.abs((headings[one] * headings[other]).sum(axis=1)) > 0.7)
    pairs = np.sort(np.concatenate([same_end, np.column_stack([one, other])[beside]]), axis=1)
    return np.column_stack(np.divmod(np.unique(pairs @ [1 << 32, 1]), 1 << 32))


@compiled
def _place_seeds(starts: np.ndarray, strong: np.ndarray, link_ends: np.ndarray, is_seed: np.ndarray) -> None:
    """At nodes, where links land, where a crest turns faint, and at intervals. Landings move onto a seed nearby."""
    for chain in range(len(starts) - 1):
        is_seed[starts[chain]] = is_seed[starts[chain + 1] - 1] = True
    for link in range(len(link_ends)):
        landing = link_ends[link, 1]
        for step in range(2 * _SHORTEST):  # a chain's own end is met before any seed of the next chain
            near = landing + (step + 1) // 2 * (1 if step % 2 else -1)
            if is_seed[near]:
                landing = near
                break
        is_seed[landing], link_ends[link, 1] = True, landing
    previous = 0
    for index in range(len(is_seed)):
        if not is_seed[index] and index - previous >= _SHORTEST:
            wanted = strong[index] != strong[index - 1] or index - previous >= _LONGEST
            is_seed[index] = wanted and not is_seed[index : index + _SHORTEST].any()
        if is_seed[index]:
            previous = index
