"""What the path classifier sees, as bytes: the score on and beside a path, its shape, and where its ends lead."""

import numpy as np

from boundreg_dask.crests.chains import groups, turns
from boundreg_dask.crests.surface import Surface
from boundreg_dask.jit import compiled
from boundreg_dask.tracer.paths import Paths, unit_vectors

FEATURE_COUNT = 43
_BESIDE = (3, 6, 11, 18)  # pixels
_HEADING = 10  # pixels that give the direction at an end
_SWEEPS = 8


def path_features(
    paths: Paths, along: np.ndarray, surface: Surface, strong: float, radii: np.ndarray | None
) -> np.ndarray:
    """A (path, feature) matrix, given the score `along` the paths. No feature depends on which way a path runs."""
    chains, lengths = paths.chains, np.maximum(paths.chains.lengths, 1)
    normals = unit_vectors(paths.chords)[:, ::-1] * [1, -1]
    mean, least, most, roughness, strays = _profiles(chains.pixels, chains.starts, along, normals)
    columns = [_level(mean), _level(least), _level(most), paths.links, _size(lengths), roughness * 30]
    columns += _either_end(_level(along[chains.ends]))

    stations = chains.pixels[chains.starts[:-1, None] + chains.lengths[:, None] * np.arange(1, 10, 2) // 10]
    for distance in _BESIDE:
        shifts = np.rint(normals * distance).astype(np.int64)[:, None]
        beside = surface.at(np.stack([stations + shifts, stations - shifts], axis=1)).mean(axis=2, dtype=float)
        columns += _either_end(beside / (beside + mean[:, None] + 1e-6))
    columns.append(strays / lengths * 4)
    if radii is None:
        columns += [np.zeros(len(mean))] * 2
    else:
        radius = radii[tuple((chains.pixels // 2 + 1).T)]
        columns += [_size(paths.means(radius)), _size(paths.means(np.abs(radius - paths.means(radius)[paths.owners])))]
    columns += _context(paths, mean, strong)
    return (np.column_stack(columns).clip(0, 1) * 255 + 0.5).astype(np.uint8)


def _level(score: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(score, 0))


def _size(pixels: np.ndarray) -> np.ndarray:
    return np.log1p(pixels) / 7  # full at about 1,100 pixels, so that a block's size does not show


def _either_end(values: np.ndarray) -> list[np.ndarray]:
    one, other = values.reshape(-1, 2).T
    return [np.minimum(one, other), np.maximum(one, other)]


def _context(paths: Paths, mean: np.ndarray, strong: float) -> list[np.ndarray]:
    chains, seeds, count = paths.chains, paths.seeds.ravel(), int(paths.seeds.max()) + 1
    lengths = np.maximum(chains.lengths, 1)
    inner = chains.ends + np.minimum(chains.lengths, _HEADING)[:, None] * [1, -1]
    inward = unit_vectors(chains.pixels[inner] - chains.pixels[chains.ends]).reshape(-1, 2)
    own, onward = turns(seeds)
    rival = paths.links[own // 2] & paths.links[onward // 2]
    own, onward = own[~rival], onward[~rival]
    straightness = (1 - (inward[own] * inward[onward]).sum(axis=1)) / 2

    def best(values: np.ndarray) -> np.ndarray:
        found = np.zeros(len(seeds))
        np.maximum.at(found, own, values)
        return found

    columns = _either_end(best(straightness)) + _either_end(_level(best(mean[onward // 2])))
    columns += _either_end(np.bincount(paths.seeds[~paths.links].ravel(), minlength=count)[seeds] / 8)
    for weights, memory in ((straightness**2, 20), (straightness, 70), (np.ones(len(own)), 40)):
        ahead = np.zeros(len(seeds))
        _look_ahead(own, onward, weights, mean, memory / (memory + lengths), ahead)
        columns += _either_end(_level(ahead))
    for share in (1.0, 0.0):  # how much road each end is part of, and whether it is the same road
        kept = ~paths.links & (mean >= share * strong)
        piece = groups(paths.seeds[kept], count)
        sizes = np.bincount(piece[paths.seeds[kept, 0]], lengths[kept], count)[piece[paths.seeds]]
        columns += [*_either_end(_size(sizes)), piece[paths.seeds[:, 0]] == piece[paths.seeds[:, 1]]]
        if share:
            anchored, weakest = kept & (sizes[:, 0] >= 120), np.zeros(len(seeds))
            _weakest_on_way(own, onward, mean, anchored, weakest)
            columns += _either_end(_level(weakest))
    # The whole crest from junction to junction.
    degrees = np.bincount(paths.seeds[~paths.links].ravel(), minlength=count)
    through = (degrees[seeds[own]] == 2) & ~paths.links[own // 2] & ~paths.links[onward // 2]
    crest = groups(np.column_stack([own, onward])[through] // 2, len(mean))
    total = np.bincount(crest, lengths)
    crest_mean = (np.bincount(crest, lengths * mean) / total)[crest]
    forks = np.bincount(crest, (degrees[paths.seeds] > 2).sum(axis=1))[crest]
    rivalry = np.zeros(len(mean))
    np.maximum.at(rivalry, paths.rivals.ravel(), (1 / lengths)[paths.rivals[:, ::-1].ravel()])
    return [*columns, _size(total[crest]), _level(crest_mean), forks / 2, rivalry * lengths / 4]


@compiled
def _profiles(pixels: np.ndarray, starts: np.ndarray, along: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Each path's mean, least and greatest score, its mean change, and how far it strays from its chord."""
    found = np.empty((5, len(normals)))
    for path, (down, east) in enumerate(normals):
        first, count = starts[path], starts[path + 1] - starts[path]
        total, least, most, change, strays = 0.0, 1.0, 0.0, 0.0, 0.0
        for at in range(first, first + count):
            total, least, most = total + along[at], min(least, along[at]), max(most, along[at])
            change += min(abs(along[at] - along[at - 1]), 0.03) if at > first else 0.03
            strays += abs((pixels[at, 0] - pixels[first, 0]) * down + (pixels[at, 1] - pixels[first, 1]) * east)
        found[:, path] = total / count, least, most, change / count, strays / count
    return found


@compiled
def _look_ahead(
    own: np.ndarray, onward: np.ndarray, weights: np.ndarray, mean: np.ndarray, carry: np.ndarray, ahead: np.ndarray
) -> None:
    """The fading mean score along the best way on from each end."""
    for _ in range(_SWEEPS):
        before = ahead.copy()
        for turn in range(len(own)):
            path = onward[turn] // 2
            value = mean[path] + carry[path] * (before[onward[turn] ^ 1] - mean[path])
            ahead[own[turn]] = max(ahead[own[turn]], weights[turn] * value)


@compiled
def _weakest_on_way(
    own: np.ndarray, onward: np.ndarray, mean: np.ndarray, anchored: np.ndarray, weakest: np.ndarray
) -> None:
    """The faintest path on the best way from each end to a sure road."""
    for _ in range(_SWEEPS):
        before = weakest.copy()
        for turn in range(len(own)):
            path = onward[turn] // 2
            value = 1.0 if anchored[path] else min(mean[path], before[onward[turn] ^ 1])
            weakest[own[turn]] = max(weakest[own[turn]], value)
