"""A thin image as chains of pixels that run from node to node, and the pruning of spurs and specks."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from boundreg_dask.crests.neighbours import DEGREE, LINKS, steps
from boundreg_dask.crests.thinning import thin
from boundreg_dask.jit import compiled

PRUNING_ROUNDS = 2


class Chains(NamedTuple):
    """Chain i is `pixels[starts[i]:starts[i + 1]]`, as (row, column). A ring ends on its first pixel."""

    pixels: np.ndarray
    starts: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts) - 1

    @property
    def ends(self) -> np.ndarray:
        """Where in `pixels` each chain begins and ends: an array (chain, 2)."""
        return np.column_stack([self.starts[:-1], self.starts[1:] - 1])

    def nodes(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct end pixels in reading order, and the two that each chain joins."""
        ends = self.pixels[self.ends.ravel()]
        _, first, numbers = np.unique(pixel_keys(ends), return_index=True, return_inverse=True)
        return ends[first], numbers.reshape(-1, 2)

    def select(self, wanted: np.ndarray) -> "Chains":
        sizes = self.lengths + 1
        return Chains(
            self.pixels.compress(np.repeat(wanted, sizes), axis=0), np.concatenate([[0], np.cumsum(sizes[wanted])])
        )


def pixel_keys(pixels: np.ndarray) -> np.ndarray:
    """One number for each (row, column), in reading order."""
    return (pixels[..., 0].astype(np.int64) << 32) + pixels[..., 1]


def groups(pairs: np.ndarray, count: int) -> np.ndarray:
    """Number the connected groups of `count` nodes."""
    graph = coo_array((np.ones(len(pairs), bool), (pairs[:, 0], pairs[:, 1])), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def turns(nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every ordered pair of chain ends on one node. End 2i is chain i's first, and 2i + 1 its last."""
    order, degrees = np.argsort(nodes, kind="stable"), np.bincount(nodes)
    sizes = degrees[nodes]
    own = np.repeat(np.arange(len(nodes)), sizes)
    ranks = np.arange(len(own)) - (np.cumsum(sizes) - sizes)[own]
    onward = order[(np.cumsum(degrees) - degrees)[nodes[own]] + ranks]
    return own[own != onward], onward[own != onward]


def find_chains(skeleton: np.ndarray) -> Chains:
    framed = np.pad(skeleton, 1)
    pixels = np.flatnonzero(framed)
    path, starts = np.empty(8 * len(pixels), np.int64), np.zeros(4 * len(pixels) + 1, np.int64)
    links = np.zeros(framed.size, np.uint8)
    count = _walk(framed.reshape(-1), pixels, steps(framed.shape[1]), LINKS, DEGREE, links, path, starts)
    return Chains(np.column_stack(np.divmod(path[: starts[count]], framed.shape[1])) - 1, starts[: count + 1].copy())


def pruned_chains(skeleton: np.ndarray, spur: int, speck: int) -> Chains:
    """The chains, less dead ends shorter than `spur` and whole pieces shorter than `speck` pixels."""
    skeleton = skeleton.copy()
    for _ in range(PRUNING_ROUNDS):
        chains = find_chains(skeleton)
        nodes, pairs = chains.nodes()
        degrees = np.bincount(pairs.ravel(), minlength=len(nodes))
        dead_end = (degrees[pairs].min(axis=1) == 1) & (degrees[pairs].max(axis=1) > 2)
        skeleton[tuple(chains.select(dead_end & (chains.lengths < spur)).pixels.T)] = False
        skeleton[tuple(nodes[degrees > 2].T)] = True
        skeleton = thin(skeleton, 1)
    chains = find_chains(skeleton)
    nodes, pairs = chains.nodes()
    piece = groups(pairs, len(nodes))[pairs[:, 0]]
    return chains.select(np.bincount(piece, chains.lengths)[piece] >= speck)


@compiled
def _walk(
    image: np.ndarray,
    pixels: np.ndarray,
    around: np.ndarray,
    link_table: np.ndarray,
    degree: np.ndarray,
    links: np.ndarray,
    path: np.ndarray,
    starts: np.ndarray,
) -> int:
    """Follow and use up every link: from the nodes first, so that what is left is rings."""
    for pixel in pixels:
        pattern = 0
        for bit in range(8):
            pattern |= (image[pixel + around[bit]] != 0) << bit
        links[pixel] = link_table[pattern]
    for pixel in pixels:
        image[pixel] = degree[links[pixel]] != 2  # from here on: is it a node?
    count = length = 0
    for rings in range(2):
        for first in pixels:
            while links[first] and (rings or image[first]):
                pixel = path[length] = first
                length += 1
                while True:
                    bit = 0
                    while not links[pixel] >> bit & 1:
                        bit += 1
                    links[pixel] ^= 1 << bit
                    pixel += around[bit]
                    links[pixel] ^= 1 << (bit + 4) % 8
                    path[length] = pixel
                    length += 1
                    if image[pixel] or pixel == first:
                        break
                count += 1
                starts[count] = length
    return count
