"""Of more labelled ground than the samples need, the tiles to learn from."""

import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import shapely
from dask.delayed import Delayed

from boundreg_dask.geometry.area import Area
from boundreg_dask.geometry.windows import Window, crop
from boundreg_dask.imagery.base.base_image import READ_SIDE, BaseImage
from boundreg_dask.labels.labels import UNLABELLED, Labels
from boundreg_dask.parallel.workers import Workers, job
from boundreg_dask.training.data.examples import TILE

log = logging.getLogger(__name__)
_LEAST_GROUND, _GROUND_PER_SAMPLE = 256_000_000, 640  # base pixels
_RIM = 96  # base pixels beside a tile that is left out, which serve only as context


class Candidate(NamedTuple):
    image: int
    window: Window  # on the working grid


def select_tiles(
    candidates: Sequence[Candidate],
    image_of: Callable[[int], BaseImage],
    labels: Sequence[Labels],
    samples: int | None,
    seed: int,
    workers: Workers,
) -> list[Candidate]:
    """All the candidates if their labelled ground is within the limit, and otherwise a random choice that fills it.

    Tiles are looked at only until it is full and those with lines fill half of it, so that rare lines are found.
    """
    limit = max(_LEAST_GROUND, _GROUND_PER_SAMPLE * (samples or 0))
    if sum(one.window.scale(2).size for one in candidates) <= limit:
        return list(candidates)
    shuffled = [candidates[index] for index in np.random.default_rng(seed).permutation(len(candidates))]
    batches = np.cumsum([one.window.scale(2).size for one in shuffled]) // (limit // 4)
    lined: dict[Candidate, int] = {}
    bare: dict[Candidate, int] = {}
    for _, members in itertools.groupby(zip(batches, shuffled, strict=True), key=lambda pair: pair[0]):
        batch = [one for _, one in members]
        jobs = [_survey(one, image_of(one.image), labels[one.image]) for one in batch]
        for one, (ground, has_lines) in zip(batch, workers.run(jobs, None), strict=True):
            if ground:
                (lined if has_lines else bare)[one] = ground
        with_lines = sum(lined.values())
        if with_lines >= limit / 2 and with_lines + sum(bare.values()) > limit:
            break
    if sum(lined.values()) + sum(bare.values()) <= limit:
        return list(candidates)
    ranked = lined | bare
    chosen = sorted(itertools.compress(ranked, np.cumsum(list(ranked.values())) <= limit))
    log.info(
        "There is more labelled ground than the samples need: %d of %d tiles are used.", len(chosen), len(candidates)
    )
    return chosen


def _survey(candidate: Candidate, image: BaseImage, labels: Labels) -> Delayed:
    block = candidate.window.scale(2).clip(image.extent)
    return job(_labelled_ground, image=image.part(block), labels=labels.part(block), block=block)


def _labelled_ground(image: BaseImage, labels: Labels, block: Window) -> tuple[int, bool]:
    """How many of a block's pixels are valid and labelled, and whether any of those is on a line."""
    valid = np.empty(block.shape, bool)
    for piece in block.tiles(max(8, int(READ_SIDE / max(image.step)))):
        crop(valid, block, piece)[...] = image.values(piece)[1]
    if not valid.any():
        return 0, False
    truth = labels.truth(block)[valid]
    known = truth[truth != UNLABELLED]
    return known.size, bool(known.any())


def inner_areas(chosen: Sequence[Candidate], candidates: Sequence[Candidate]) -> Iterator[Area]:
    """For each chosen tile, the base pixels that are not so near one left out as to lack their surroundings."""
    left_out = {(image, *window[:2]): window for image, window in set(candidates) - set(chosen)}
    for image, window in chosen:
        corners = [(image, *beside[:2]) for beside in window.grow(TILE).tiles(TILE)]
        rims = [shapely.box(*left_out[corner].scale(2).grow(_RIM).box) for corner in corners if corner in left_out]
        yield Area(shapely.box(*window.scale(2).box) - shapely.union_all(rims) if rims else None)
