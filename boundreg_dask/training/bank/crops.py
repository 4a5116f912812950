"""Random crops of labelled places, turned, rescaled and changed as other cameras and countries would show them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt
from torch.nn import functional

from boundreg_dask.filters.measures import colour_count
from boundreg_dask.filters.normalisation import MIDDLE, normalised
from boundreg_dask.labels.labels import UNLABELLED
from boundreg_dask.training.bank.variations import recoloured, refocused, with_dirt_road, with_shadows
from boundreg_dask.training.data.examples import Tile

SIDE = 224  # base pixels
_FAR, _PER_PIXEL = 30, 8  # distances from a line are kept as bytes: up to so many base pixels, in so many steps each
_ON_A_LINE, _TURNED, _ZOOM = 0.7, 0.6, 0.2  # shares of the crops; the deviation of a turned one's log scale


class Sheet(NamedTuple):
    """A tile in memory."""

    layers: np.ndarray  # the bands; then 255 where valid; 255 where labelled; and the distance from a line
    on_lines: np.ndarray  # (row, column) of some pixels of its lines
    anywhere: np.ndarray  # and of some that are labelled


class Batch(NamedTuple):
    images: np.ndarray  # normalised bytes (crop, band, row, column)
    distances: np.ndarray  # base pixels from a line, on the working grid
    labelled: np.ndarray
    valid: np.ndarray


def load_place(tiles: Sequence[Tile]) -> list[Sheet]:
    return [_sheet(tile) for tile in tiles if tile.contents.labelled]


def _sheet(tile: Tile) -> Sheet:
    window = tile.window.scale(2)
    base, valid = tile.example.image.read(window)
    truth = tile.example.read("truth", window).max(axis=0)
    lines, labelled = (truth > 0) & (truth != UNLABELLED), (truth != UNLABELLED) & valid
    distance = distance_transform_edt(~lines).clip(0, _FAR) if lines.any() else np.full(lines.shape, _FAR)
    planes = [plane.astype(np.uint8) for plane in (255 * valid, 255 * labelled, np.rint(_PER_PIXEL * distance))]
    return Sheet(np.stack([*base, *planes]), np.argwhere(lines & labelled)[::8], np.argwhere(labelled)[::509].copy())


class Crops:
    """A place is drawn by the root of its length of lines, so that small places count without taking over."""

    def __init__(self, places: Sequence[Sequence[Sheet]], light_bands: int, seed: int) -> None:
        self._sheets, self._light_bands = [sheet for place in places for sheet in place], light_bands
        self._random = np.random.default_rng(seed)
        shares = np.sqrt([sum(len(sheet.on_lines) for sheet in place) for place in places])
        self._odds = {}
        for kind in ("on_lines", "anywhere"):
            counts = [np.array([len(getattr(sheet, kind)) for sheet in place]) for place in places]
            odds = np.concatenate([own * share / own.sum() for own, share in zip(counts, shares, strict=True)])
            self._odds[kind] = odds / odds.sum()

    def batch(self, count: int) -> Batch:
        return Batch(*(np.stack(column) for column in zip(*(self._crop() for _ in range(count)), strict=True)))

    def _crop(self) -> tuple[np.ndarray, ...]:
        random = self._random
        layers, zoom = self._cut()
        image, valid, labelled, distance = layers[:-3], layers[-3] > 254, layers[-2] > 128, layers[-1]
        image, distance, colours = image / 255, distance / np.float32(_PER_PIXEL * zoom), colour_count(len(image))
        if (distance < 3).mean() < 0.025 and random.random() < 0.3:
            distance = with_dirt_road(image[:colours], distance, random)
        if random.random() < 0.25:
            with_shadows(image[:colours], random)
        image[:colours] = recoloured(image[:colours], random)
        levels = normalised(refocused(image, random), valid, self._light_bands, np.s_[0:SIDE, 0:SIDE])
        # A crop's own deviation is not that of the wider ground, which the bank will meet.
        contrast, shift = np.exp(random.normal(0, 0.15)), random.normal(0, 6) + random.normal(0, 2, len(levels))
        tables = np.rint((np.arange(256) - MIDDLE) * contrast + MIDDLE + shift[:, None]).clip(0, 255).astype(np.uint8)
        levels = np.stack([table.take(band) for table, band in zip(tables, levels, strict=True)])
        distance = (distance[::2, ::2] + distance[1::2, ::2] + distance[::2, 1::2] + distance[1::2, 1::2]) / 4
        return np.where(valid, levels, np.uint8(MIDDLE)), distance, (labelled & valid)[::2, ::2], valid[::2, ::2]

    def _cut(self) -> tuple[np.ndarray, float]:
        """A crop of a sheet's layers, mirrored beyond its edge, and how many of its pixels span one of the crop's."""
        random = self._random
        kind = "on_lines" if random.random() < _ON_A_LINE else "anywhere"
        sheet = self._sheets[random.choice(len(self._sheets), p=self._odds[kind])]
        points, shape = getattr(sheet, kind), np.array(sheet.layers.shape[1:])
        centre = points[random.integers(len(points))] + random.integers(-SIDE // 3, SIDE // 3, 2)
        inset = np.minimum(SIDE // 2 - 16, shape // 2)
        centre = centre.clip(inset, shape - inset)
        turned = random.random() < _TURNED
        zoom = float(np.exp(np.clip(random.normal(0, _ZOOM), -0.45, 0.45))) if turned else 1.0
        angle = random.uniform(0, 2 * np.pi) if turned else random.integers(4) * np.pi / 2
        cosine, sine = zoom * np.cos(angle), zoom * np.sin(angle)
        half = int(SIDE / 2 * (abs(cosine) + abs(sine))) + 2
        first, last = np.maximum(centre - half, 0), np.minimum(centre + half, shape)
        piece = torch.from_numpy(sheet.layers[None, :, first[0] : last[0], first[1] : last[1]].astype(np.float32))
        steps = torch.arange(SIDE) - (SIDE - 1) / 2
        down, across = steps[:, None], steps * float(random.choice([-1, 1]))
        (row, column), (height, width) = centre - first, last - first
        x = (cosine * across + column - sine * down) * (2 / width) - 1
        y = (sine * across + row + cosine * down) * (2 / height) - 1
        grid = torch.stack([x, y], dim=-1)[None]
        return functional.grid_sample(piece, grid, padding_mode="reflection", align_corners=False)[0].numpy(), zoom
