"""The planes of a new model, with any filter banks learned from patches of the training tiles."""

import hashlib
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import threadpool_limits
from upath import UPath

from boundreg_dask.autocontext.filter_banks import FilterBank, channels, smoothed, spacing_reach
from boundreg_dask.autocontext.planes import Planes
from boundreg_dask.autocontext.stages import SINGLE_SCALE, Layout
from boundreg_dask.autocontext.stored import bank_parts, banks_of
from boundreg_dask.filters.measures import MEASURES_REACH, colour_count, measure
from boundreg_dask.parallel.workers import Workers, job
from boundreg_dask.training.autocontext.problems import SampleTile, StageProblem
from boundreg_dask.training.autocontext.sparse_coding import SIZE, learn_filters, separate
from boundreg_dask.training.checkpoints import checkpointed
from boundreg_dask.training.data.examples import Tile
from boundreg_dask.training.settings import Settings

log = logging.getLogger(__name__)
_PATCH, _PATCHES, _TILES = 44, 600, 40
_FILTER_SETTINGS = {
    "task",
    "photographs",
    "resolution",
    "filters",
    "context_filters",
    "luv",
    "filter_scales",
    "sharpness",
    "target_reach",
    "people",
    "radii",
    "seed",
}
_TARGET = -1  # in place of a channel's number


def learn_planes(
    tiles: Sequence[Tile], bands: tuple[str, ...], settings: Settings, folder: UPath, data_key: str, workers: Workers
) -> Planes:
    if "learned" not in settings.planes:
        return Planes(bands, settings.planes)
    if colour_count(len(bands)) < 3:  # u and v would be blank, and take half of the filters
        settings = settings.model_copy(update={"luv": False})
    # Filters take long to learn, so trainings on the same data that differ only in their trees share them.
    depends = settings.model_dump_json(include=_FILTER_SETTINGS) + data_key + str(len(tiles))
    checkpoint = folder / f"filters-{hashlib.sha256(depends.encode()).hexdigest()[:16]}.zip"

    def learn() -> dict[str, Any]:
        shares = _shares(bands, settings)
        ranked = sorted(tiles, key=lambda tile: -sum(tile.contents.lines))
        richest = ranked[: 2 * _TILES : 2] if len(ranked) > _TILES else ranked
        count = -(-_PATCHES // len(richest))
        jobs = (
            job(_patches, tile=tile, kinds=list(shares), count=count, settings=settings, seed=seed)
            for seed, tile in enumerate(richest)
        )
        patches = [np.concatenate(parts) for parts in zip(*workers.run(jobs, "sampling patches"), strict=True)]
        jobs = (
            job(learn_bank, patches=own, kind=kind, count=shares[kind], seed=settings.seed)
            for own, kind in zip(patches, shares, strict=True)
        )
        with threadpool_limits(1):  # the products are small, and BLAS threads stall when a core is busy
            banks, errors = zip(*workers.run(jobs, "learning filters"), strict=True)
        log.info("Separable filters give the learned ones' responses to within %.1f%%.", 100 * max(errors))
        return bank_parts(banks)

    *image_banks, context_bank = banks_of(checkpointed(checkpoint, learn))
    return Planes(bands, settings.planes, settings.luv, tuple(image_banks), context_bank)


def _shares(bands: tuple[str, ...], settings: Settings) -> dict[tuple[int, int], int]:
    """How many filters each (channel, spacing) gets. Lightness gets a double share; the target's come last."""
    further = len(bands) - colour_count(len(bands))
    weights = {
        (channel, spacing): 2 if channel == 0 else 1
        for channel in range((3 if settings.luv else 1) + further)
        for spacing in settings.filter_scales
    }
    counts = {kind: max(2, settings.filters * weight // sum(weights.values())) for kind, weight in weights.items()}
    counts[0, settings.filter_scales[0]] += max(0, settings.filters - sum(counts.values()))
    return counts | {(_TARGET, 1): settings.context_filters}


def _patches(
    tile: Tile, kinds: Sequence[tuple[int, int]], count: int, settings: Settings, seed: int
) -> list[np.ndarray]:
    """Patches of each kind, around labelled lines."""
    example, window, random = tile.example, tile.window, np.random.default_rng([settings.seed, seed])
    regressed = settings.model_copy(update={"loss": "l2"})
    whole = SampleTile(example, window, SINGLE_SCALE, 0, ())
    target = StageProblem(regressed, Layout(Planes(("grey",)), 0, False, True, 0, False), 0).targets(whole)[0]
    margin = max(spacing * _PATCH // 2 + spacing_reach(spacing) for _, spacing in kinds)
    sources = channels(measure(*example.image.mirrored(window.grow(margin + MEASURES_REACH).scale(2))), settings.luv)
    patches = []
    for channel, spacing in kinds:
        source = (
            np.pad(target.clip(0), margin, "symmetric") if channel == _TARGET else smoothed(sources[channel], spacing)
        )
        pool = np.argwhere(target > 0.3)
        corners = pool[random.integers(len(pool), size=count)] if len(pool) else pool
        rows, columns = (corners + margin - spacing_reach(spacing) - spacing * _PATCH // 2).T
        patches.append(sliding_window_view(source, (spacing * _PATCH,) * 2)[rows, columns, ::spacing, ::spacing])
    return patches


def learn_bank(patches: np.ndarray, kind: tuple[int, int], count: int, seed: int) -> tuple[FilterBank, float]:
    """The bank, scaled so that a typical response is 1, and the relative error of its separable form's responses."""
    random = np.random.default_rng(seed)
    filters = learn_filters(patches, count, random)
    down, across, mix = separate(filters, random)
    basis = (down[:, :, None] * across[:, None]).reshape(len(down), -1)
    windows = sliding_window_view(patches, (SIZE, SIZE), axis=(1, 2))[:, ::5, ::5].reshape(-1, SIZE**2).astype(float)
    exact, separable = windows @ filters.reshape(count, -1).T, windows @ basis.T
    # What counts is the response to real imagery, so the last least squares is on that.
    ridge = 1e-4 * (separable.var(axis=0).mean() * len(windows) + 1e-9) * np.eye(len(basis))
    mix = mix + np.linalg.solve(separable.T @ separable + ridge, separable.T @ (exact - separable @ mix.T)).T
    typical = np.sqrt((exact**2).mean(axis=0)) + 1e-6
    error = float(np.sqrt((((exact - separable @ mix.T) / typical) ** 2).mean()))
    tables = (table.astype(np.float32) for table in (down, across, mix / typical[:, None]))
    return FilterBank(max(kind[0], 0), kind[1], *tables), error
