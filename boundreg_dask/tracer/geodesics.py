"""The cheapest ways through the score from the dead ends of crests to other crests."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from boundreg_dask.crests.chains import Chains, set_at, turns
from boundreg_dask.jit import compiled

_STRIDE, _STRIDES, _SIDE = 2, 40, 24  # a search goes so many strides ahead, and so many pixels to each side
_PER_END = 3
_HEADING = 14  # pixels of a crest that say where it is going
_OWN = 40  # a crest may meet itself only this far back, as a broken ring does
_STRAIGHT = 0.6  # the cosine of a turn that still continues a crest
_IN_LINE, _OFFSET = 0.85, 6  # the cosine, and the pixels to the side, at which two ends are one road
_FLANK, _ALONGSIDE = 4, 10  # a route may have a crest so many pixels beside it, for so many strides
_STEM_BUDGET = 0.25  # of a dead end's
_FLOOR = 0.3  # added to the level, so that ground with no score can be crossed
_BUDGET = 180.0  # about 54 pixels of such ground


class Geodesics(NamedTuple):
    """Routes as (route, stride, 2), of which `counts` are used. They join two indices into the crests' pixels."""

    routes: np.ndarray
    counts: np.ndarray
    ends: np.ndarray
    costs: np.ndarray


def find_geodesics(
    crests: Chains, score: np.ndarray, allowed: np.ndarray, strong: float, radii: np.ndarray | None
) -> Geodesics:
    """A pixel costs 1 / (score / strong + floor), and more where `radii` leave the end's.

    Both are on a grid half as fine as `allowed` and the crests, with one pixel more on every side.
    """
    nodes, pairs = crests.nodes()
    tips, headings, forks = _departures(crests, pairs.ravel(), len(nodes))

    nearest = _drawn_thick(crests.pixels, np.zeros(score.shape, np.int32))
    chain_of = np.repeat(np.arange(len(pairs)), crests.lengths + 1)
    most = _PER_END * len(tips)
    found = Geodesics(
        np.zeros((most, _STRIDES + 1, 2), np.int64), np.zeros(most, np.int64), np.zeros((most, 2), int), np.zeros(most)
    )
    widths = np.zeros((0, 0), np.float32) if radii is None else np.ascontiguousarray(radii)
    ground = np.ascontiguousarray(score), allowed, widths, 1 / strong
    _search(crests.pixels, tips, headings, forks, nearest, chain_of, *ground, *found)
    found.routes[:, 0] = np.repeat(crests.pixels[tips], _PER_END, axis=0)
    found = Geodesics(*(column[found.counts > 0] for column in found))
    apart = _strides_beside(found, nearest > 0) <= _ALONGSIDE
    return Geodesics(*(column[apart] for column in found))


def _strides_beside(routes: Geodesics, on_crest: np.ndarray) -> np.ndarray:
    """A route that keeps to the flank of a crest doubles that road, and between two carriageways it changes sides."""
    places = routes.routes
    chords = places[np.arange(len(places)), routes.counts - 1] - places[:, 0]
    aside = np.rint(chords[:, None, ::-1] * [1, -1] * _FLANK / np.hypot(*chords.T).clip(1)[:, None, None]).astype(int)
    beside = set_at(on_crest, (places + aside) // 2) | set_at(on_crest, (places - aside) // 2)
    return (beside & (np.arange(places.shape[1]) < routes.counts[:, None])).sum(axis=1)


def _departures(crests: Chains, nodes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ends of crests that nothing continues, their headings, and which are the stems of T junctions.

    A road that crosses two carriageways often has no crest between them, so a stem counts if its road goes on beyond.
    Any other, such as a motorway's ramp, would be led across the median.
    """
    behind = crests.ends + np.minimum(crests.lengths, _HEADING)[:, None] * [1, -1]
    headings = (crests.pixels[crests.ends] - crests.pixels[behind]).reshape(-1, 2).astype(float)
    headings /= np.maximum(np.hypot(*headings.T), 1e-9)[:, None]
    own, onward = turns(nodes)
    continued = np.zeros(len(nodes), bool)
    continued[own[(headings[own] * headings[onward]).sum(axis=1) < -_STRAIGHT]] = True
    forks = np.bincount(nodes, minlength=count)[nodes] > 1
    wanted = ~forks | (~continued & (np.repeat(crests.lengths, 2) >= _HEADING))
    wanted[wanted] = ~forks[wanted] | _faces_another(crests.pixels[crests.ends.ravel()[wanted]], headings[wanted])
    return crests.ends.ravel()[wanted], headings[wanted], forks[wanted]


def _faces_another(places: np.ndarray, headings: np.ndarray) -> np.ndarray:
    """Which ends have another ahead of them, on the same straight line."""
    pairs = KDTree(places).query_pairs(_STRIDE * _STRIDES / 2, output_type="ndarray")
    one, other = pairs.T
    step, way = places[other] - places[one], headings[one] - headings[other]
    ahead, aside = (step * way).sum(axis=1) / 2, np.abs(step[:, 0] * way[:, 1] - step[:, 1] * way[:, 0]) / 2
    facing = ((headings[one] * headings[other]).sum(axis=1) < -_IN_LINE) & (ahead > 0) & (aside <= _OFFSET)
    return np.bincount(pairs[facing].ravel(), minlength=len(places)) > 0


@compiled
def _drawn_thick(pixels: np.ndarray, canvas: np.ndarray) -> np.ndarray:
    """Each pixel's number from 1, on a grid half as fine, and so thick that no stride steps over a crest."""
    for down, east in ((-1, -1), (-1, 1), (1, -1), (1, 1), (0, 0)):
        for number, (row, column) in enumerate(pixels):
            canvas[max(row + down, 0) // 2, max(column + east, 0) // 2] = number + 1
    return canvas


@compiled
def _search(
    pixels: np.ndarray,
    tips: np.ndarray,
    headings: np.ndarray,
    forks: np.ndarray,
    nearest: np.ndarray,
    chain_of: np.ndarray,
    score: np.ndarray,
    allowed: np.ndarray,
    radii: np.ndarray,
    gain: float,
    routes: np.ndarray,
    counts: np.ndarray,
    ends: np.ndarray,
    costs: np.ndarray,
) -> None:
    """Every stride goes ahead, so one sweep finds the optimum with no queue, and no route doubles back."""
    middle, index = _SIDE + 2, np.uint64  # numba checks a signed index for being negative
    totals = np.empty((_STRIDES + 1, 2 * middle + 1), np.float32)
    prices = np.empty(totals.shape, np.float32)
    aside = np.arange(-2, 3)
    strides = (np.sqrt(_STRIDE**2 + aside**2) * (1 + 0.08 * aside**2)).astype(np.float32)
    landings = np.zeros((_PER_END, 3), np.int64)  # crest pixel, stride, lane
    for number in range(len(tips)):
        tip, down, east = tips[number], headings[number, 0], headings[number, 1]
        row, column = pixels[tip, 0] + 0.5, pixels[tip, 1] + 0.5
        own_radius = radii[pixels[tip, 0] // 2 + 1, pixels[tip, 1] // 2 + 1] if radii.size else 1.0
        best = costs[number * _PER_END : (number + 1) * _PER_END]
        best[:], landings[:], totals[:] = _BUDGET * (_STEM_BUDGET if forks[number] else 1.0), -1, np.inf
        totals[0, middle], low, high = 0, middle, middle
        for stride in range(1, _STRIDES + 1):
            first, last, limit = max(low - 2, 2), min(high + 2, 2 * middle - 2), best.max()
            low, high, before = 2 * middle, 0, totals[stride - 1]
            for lane in range(first, last + 1):
                y = int(row + stride * _STRIDE * down + (lane - middle) * east)
                x = int(column + stride * _STRIDE * east - (lane - middle) * down)
                if not (0 < y < allowed.shape[0] and 0 < x < allowed.shape[1] and allowed[index(y), index(x)]):
                    continue
                # Interpolated, since routes on the coarser grid cost enough more to lose some gaps.
                own, beside = index((y >> 1) + 1), index((y >> 1) + (y & 1) * 2)
                at, next_to = index((x >> 1) + 1), index((x >> 1) + (x & 1) * 2)
                level = 9 * score[own, at] + 3 * (score[own, next_to] + score[beside, at]) + score[beside, next_to]
                price = np.float32(1 / (level * (gain / 16) + _FLOOR))
                if radii.size:
                    price *= np.float32(1 + 0.5 * min(abs(radii[own, at] / own_radius - 1), 1.0))
                total = before[index(lane)] + price * strides[2]
                total = min(total, min(before[index(lane - 1)], before[index(lane + 1)]) + price * strides[1])
                total = min(total, min(before[index(lane - 2)], before[index(lane + 2)]) + price * strides[0])
                if total >= limit:
                    continue
                prices[stride, index(lane)], met = price, nearest[index(y >> 1), index(x >> 1)] - 1
                leaving = forks[number] and stride <= 2  # still on the crest that the stem meets
                if met < 0 or leaving or (chain_of[met] == chain_of[tip] and abs(met - tip) < _OWN):
                    totals[stride, index(lane)], low, high = total, min(low, lane), lane
                    continue
                slot = int(best.argmax())
                for other in range(_PER_END):  # one route to each crest
                    if landings[other, 0] >= 0 and chain_of[landings[other, 0]] == chain_of[met]:
                        slot = other
                if total < best[slot]:
                    best[slot], landings[slot, 0], landings[slot, 1], landings[slot, 2] = total, met, stride, lane
            if low > high:
                break
        for slot in range(_PER_END):
            met, last, lane = landings[slot, 0], landings[slot, 1], landings[slot, 2]
            if met < 0:
                continue
            route = number * _PER_END + slot
            counts[route], ends[route, 0], ends[route, 1] = last + 1, tip, met
            for stride in range(last, 0, -1):
                routes[route, stride, 0] = int(row + stride * _STRIDE * down + (lane - middle) * east)
                routes[route, stride, 1] = int(column + stride * _STRIDE * east - (lane - middle) * down)
                lane += (totals[stride - 1, lane - 2 : lane + 3] + prices[stride, lane] * strides).argmin() - 2
