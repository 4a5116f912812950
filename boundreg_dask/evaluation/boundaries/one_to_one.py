"""One-to-one matching of two sets of pixels: as many pairs as the tolerance allows, and of those the shortest.

Which pixels are paired matters as well as how many, since one person's matching is enough to confirm a pixel.
scipy's sparse assignment solves the same problem, but is several times slower and needs every candidate pair in memory.
"""

import heapq
from collections.abc import Sequence

import numpy as np

from boundreg_dask.jit import compiled

_COST_PER_PIXEL = 100  # whole numbers keep the prices exact
_UNPAIRED_REACHES = 200  # the official benchmark charges 100 for each of the two pixels that a lost pair leaves
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_NONE, _FAR = -1, 2**62


def pair_pixels(found: np.ndarray, people: Sequence[np.ndarray], reach: float) -> np.ndarray:
    """Which pixels of the mask `found` each person's matching takes, as (person, pixel in reading order).

    A person is given by the flat indices of their pixels. Partners are at most `reach` pixels apart.
    """
    width = found.shape[1]
    # The found pixels of any stretch of a row are a range of this numbering, so candidates need no search.
    found_before = np.zeros(found.size + 1, np.int32)
    np.cumsum(found, out=found_before[1:])
    pixels = np.divmod(np.flatnonzero(found), width)
    offsets = np.arange(int(reach) + 1)
    distances = np.hypot(offsets[:, None], offsets)
    half_widths = (distances <= reach).sum(axis=1) - 1
    costs = np.rint(distances * _COST_PER_PIXEL).astype(np.int64)
    unpaired = round(_UNPAIRED_REACHES * _COST_PER_PIXEL * max(reach, 1))
    taken = np.empty((len(people), found_before[-1]), bool)
    for person, marks in enumerate(people):
        # Marks taken in order along a line push ever longer chains ahead of them, which doubles the time.
        scattered = marks[np.argsort(marks * _GOLDEN_RATIO % 1)]
        taken[person] = _assign(np.divmod(scattered, width), pixels, found_before, width, half_widths, costs, unpaired)
    return taken


@compiled
def _assign(
    marks: tuple[np.ndarray, np.ndarray],
    pixels: tuple[np.ndarray, np.ndarray],
    found_before: np.ndarray,
    width: int,
    half_widths: np.ndarray,
    costs: np.ndarray,
    unpaired: int,
) -> np.ndarray:
    """The Hungarian method: each mark in turn enters by the cheapest chain of marks that change partners.

    A chain ends at a free pixel, or at a mark that goes without. Prices on the pixels keep every step's cost from
    being negative, so Dijkstra's search finds it, and seldom looks far.
    """
    (mark_rows, mark_columns), (rows, columns) = marks, pixels
    count, height, radius = len(columns), (len(found_before) - 1) // width, len(half_widths) - 1
    owner, partner = np.full(count, _NONE), np.full(len(mark_rows), _NONE)
    price, chain_cost = np.zeros(count, np.int64), np.full(count, _FAR)
    wanted_by, touched = np.empty(count, np.int64), np.empty(count, np.int64)
    queue = [0]  # each entry is cost * count + pixel
    for newcomer in range(len(mark_rows)):
        queue.clear()
        mark, spent, touches = newcomer, 0, 0
        best, last_mark, last_pixel = _FAR, _NONE, _NONE
        while mark != _NONE:
            row, column = mark_rows[mark], mark_columns[mark]
            if spent + unpaired < best:
                best, last_mark, last_pixel = spent + unpaired, mark, _NONE
            for near in range(max(row - radius, 0), min(row + radius + 1, height)):
                rise = abs(near - row)
                left, right = max(column - half_widths[rise], 0), min(column + half_widths[rise] + 1, width)
                for pixel in range(found_before[near * width + left], found_before[near * width + right]):
                    cost = spent + costs[rise, abs(columns[pixel] - column)] + price[pixel]
                    if cost >= best or cost >= chain_cost[pixel]:
                        continue
                    if owner[pixel] == _NONE:
                        best, last_mark, last_pixel = cost, mark, pixel
                        continue
                    if chain_cost[pixel] == _FAR:
                        touched[touches] = pixel
                        touches += 1
                    chain_cost[pixel], wanted_by[pixel] = cost, mark
                    heapq.heappush(queue, cost * count + pixel)
            mark = _NONE
            while queue and mark == _NONE and queue[0] < best * count:
                cost, pixel = divmod(heapq.heappop(queue), count)
                if cost == chain_cost[pixel]:  # otherwise a cheaper chain has reached it since
                    mark = owner[pixel]
                    given_up = costs[abs(rows[pixel] - mark_rows[mark]), abs(columns[pixel] - mark_columns[mark])]
                    spent = cost - price[pixel] - given_up
        for pixel in touched[:touches]:
            price[pixel] += max(best - chain_cost[pixel], 0)
            chain_cost[pixel] = _FAR
        mark, pixel = last_mark, last_pixel
        while True:
            if pixel != _NONE:
                owner[pixel] = mark
            partner[mark], pixel = pixel, partner[mark]
            if mark == newcomer:
                break
            mark = wanted_by[pixel]
    return owner != _NONE
