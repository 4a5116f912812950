"""A thin image as chains of pixels that run from node to node, and the pruning of spurs and specks."""

from typing import NamedTuple

import numpy as np

from boundreg_dask.crests.neighbours import DEGREE, DOWN, EAST, FIRST, LINKS, steps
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


def set_at(mask: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The mask at (row, column) pixels, and False beyond it."""
    nearest = pixels.clip(0, np.array(mask.shape) - 1)
    return mask[nearest[..., 0], nearest[..., 1]] & (nearest == pixels).all(axis=-1)


def groups(pairs: np.ndarray, count: int) -> np.ndarray:
    """Number the connected groups of `count` nodes, in the order of their first nodes."""
    return _groups(np.ascontiguousarray(pairs, np.int64), count)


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
    return _chains_among(framed, np.flatnonzero(framed), np.zeros(framed.size, np.uint8))


def _chains_among(framed: np.ndarray, pixels: np.ndarray, links: np.ndarray) -> Chains:
    """`pixels` are flat indices of all that is set inside the frame. `links` is room to work in, and ends as zeros."""
    path, starts = np.empty((8 * len(pixels), 2), np.int64), np.zeros(4 * len(pixels) + 1, np.int64)
    count = _walk(framed.view(np.uint8).reshape(-1), pixels, steps(framed.shape[1]), LINKS, DEGREE, links, path, starts)
    return Chains(path[: starts[count]].copy(), starts[: count + 1].copy())


def pruned_chains(skeleton: np.ndarray, spur: int, speck: int) -> Chains:
    """The chains, less dead ends shorter than `spur` and whole pieces shorter than `speck` pixels."""
    framed = np.pad(skeleton, 1)
    pixels, links = np.flatnonzero(framed), np.zeros(framed.size, np.uint8)
    chains = _chains_among(framed, pixels, links)
    for _ in range(PRUNING_ROUNDS):
        nodes, pairs = chains.nodes()
        degrees = np.bincount(pairs.ravel(), minlength=len(nodes))
        dead_end = (degrees[pairs].min(axis=1) == 1) & (degrees[pairs].max(axis=1) > 2)
        framed[tuple(chains.select(dead_end & (chains.lengths < spur)).pixels.T + 1)] = False
        framed[tuple(nodes[degrees > 2].T + 1)] = True
        framed = thin(framed, 1)
        if (left := framed.take(pixels)).all():  # further rounds would change nothing either
            break
        pixels = pixels.compress(left)
        chains = _chains_among(framed, pixels, links)
    nodes, pairs = chains.nodes()
    piece = groups(pairs, len(nodes))[pairs[:, 0]]
    return chains.select(np.bincount(piece, chains.lengths)[piece] >= speck)


@compiled
def _groups(pairs: np.ndarray, count: int) -> np.ndarray:
    """Union-find. SciPy's spends most of its time on checking so small a graph."""
    parents = np.arange(count)
    for one, other in pairs:
        while parents[one] != one or parents[other] != other:
            parents[one], parents[other] = parents[parents[one]], parents[parents[other]]
            one, other = parents[one], parents[other]
        parents[max(one, other)] = min(one, other)
    found = 0
    for node in range(count):  # a parent comes before its children, so it has its number already
        is_root = parents[node] == node
        parents[node] = found if is_root else parents[parents[node]]
        found += is_root
    return parents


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
            pattern |= (image[np.uint64(pixel + around[bit])] != 0) << bit
        links[pixel] = link_table[pattern]
        image[pixel] = 1 + (degree[links[pixel]] != 2)  # for now, 2 is a node
    count = length = 0
    for rings in range(2):
        for first in pixels:
            while links[first] and (rings or image[first] == 2):
                pixel, (row, column) = first, divmod(first - around[7], around[6])
                path[length, 0], path[length, 1], length = row, column, length + 1
                while True:
                    bit = FIRST[links[pixel]]
                    links[pixel] ^= 1 << bit
                    pixel, row, column = pixel + around[bit], row + DOWN[bit], column + EAST[bit]
                    links[pixel] ^= 1 << (bit + 4) % 8
                    path[length, 0], path[length, 1], length = row, column, length + 1
                    if image[pixel] == 2 or pixel == first:
                        break
                count += 1
                starts[count] = length
    for pixel in pixels:
        image[pixel] = 1
    return count
