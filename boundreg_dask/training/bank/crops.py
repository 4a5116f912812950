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
from boundreg_dask.training.bank.designs import Design
from boundreg_dask.training.bank.variations import recoloured, refocused, with_dirt_road, with_shadows
from boundreg_dask.training.data.examples import Tile
from boundreg_dask.training.data.target import distance_target
from boundreg_dask.training.settings import Settings

_FAR, _PER_PIXEL = 30, 8  # distances from a line are kept as bytes: up to so many base pixels, in so many steps each
_ON_A_LINE, _TURNED, _ZOOM = 0.7, 0.6, 0.2  # shares of the crops; the deviation of a turned one's log scale
_TILT = 0.2  # the deviation of a photograph's angle
_CONE = {"target_reach": 5.5, "sharpness": 0.01, "people": "mean", "loss": "l2"}  # around each person's outline
_CONE_GAIN = 1.3  # it flattens the cone's tip


class Sheet(NamedTuple):
    """A tile in memory."""

    layers: np.ndarray  # the bands; then 255 where valid; 255 where labelled; and the distance from a line
    outlines: np.ndarray  # for boundaries, on the working grid: how far people agree on one; and 255 inside a region
    on_lines: np.ndarray  # (row, column) of some pixels of its lines
    anywhere: np.ndarray  # and of some that are labelled


class Batch(NamedTuple):
    images: np.ndarray  # normalised bytes (crop, band, row, column)
    distances: np.ndarray  # base pixels from a line, on the working grid
    labelled: np.ndarray
    valid: np.ndarray
    outlines: np.ndarray  # as a sheet's, in 0..1


def load_place(tiles: Sequence[Tile], settings: Settings) -> list[Sheet]:
    return [_sheet(tile, settings) for tile in tiles if tile.contents.labelled]


def _sheet(tile: Tile, settings: Settings) -> Sheet:
    window = tile.window.scale(2)
    base, valid = tile.example.image.read(window)
    truths = tile.example.read("truth", window)
    truth, outlines = truths.max(axis=0), np.empty((0, *tile.window.shape), np.uint8)
    if settings.task == "boundaries":
        agreed = _CONE_GAIN * distance_target(truths, window, tile.window, settings.model_copy(update=_CONE))
        inside = tile.example.read("interior", window)[::2, ::2] > 0
        outlines = np.rint(255 * np.stack([agreed.clip(0, 1), inside])).astype(np.uint8)
    lines, labelled = (truth > 0) & (truth != UNLABELLED), (truth != UNLABELLED) & valid
    distance = distance_transform_edt(~lines).clip(0, _FAR) if lines.any() else np.full(lines.shape, _FAR)
    planes = [plane.astype(np.uint8) for plane in (255 * valid, 255 * labelled, np.rint(_PER_PIXEL * distance))]
    points = np.argwhere(lines & labelled)[::8].copy(), np.argwhere(labelled)[::509].copy()
    return Sheet(np.stack([*base, *planes]), outlines, *points)


class Crops:
    """A place is drawn by the root of its length of lines, so that small places count without taking over."""

    def __init__(
        self, places: Sequence[Sequence[Sheet]], design: Design, settings: Settings, light_bands: int, seed: int
    ) -> None:
        self._design, self._settings = design, settings
        self._sheets, self._light_bands = [sheet for place in places for sheet in place], light_bands
        self._random = np.random.default_rng(seed)
        shares = np.sqrt([sum(len(sheet.on_lines) for sheet in place) for place in places])
        self._odds = {}
        for kind in ("on_lines", "anywhere"):
            counts = [np.array([len(getattr(sheet, kind)) for sheet in place]) for place in places]
            odds = np.concatenate([own * share / own.sum() for own, share in zip(counts, shares, strict=True)])
            self._odds[kind] = odds / odds.sum()

    def batch(self) -> Batch:
        return Batch(
            *(np.stack(column) for column in zip(*(self._crop() for _ in range(self._design.crops)), strict=True))
        )

    def _crop(self) -> tuple[np.ndarray, ...]:
        layers, outlines, zoom = self._cut()
        image, valid, labelled = layers[:-3] / 255, layers[-3] > 254, layers[-2] > 128
        distance = layers[-1] / np.float32(_PER_PIXEL * zoom)
        if self._settings.task == "centerlines" and (distance < 3).mean() < 0.025 and self._random.random() < 0.3:
            distance = with_dirt_road(image[: colour_count(len(image))], distance, self._random)
        levels = np.where(valid, self._levels(image, valid), np.uint8(MIDDLE))
        distance = (distance[::2, ::2] + distance[1::2, ::2] + distance[::2, 1::2] + distance[1::2, 1::2]) / 4
        return levels, distance, (labelled & valid)[::2, ::2], valid[::2, ::2], outlines / 255

    def _levels(self, image: np.ndarray, valid: np.ndarray) -> np.ndarray:
        """The bytes that the bank reads."""
        random, colours = self._random, colour_count(len(image))
        if self._settings.task == "centerlines" and random.random() < 0.25:
            with_shadows(image[:colours], random)
        if self._settings.normalise:
            image[:colours] = recoloured(image[:colours], random)
            whole = slice(0, self._design.side)
            levels = normalised(refocused(image, random), valid, self._light_bands, (whole, whole))
        else:
            levels = (image * 255 + 0.5).astype(np.uint8)
        # A crop's own deviation is not that of the wider ground, which the bank will meet.
        contrast, shift = np.exp(random.normal(0, 0.15)), random.normal(0, 6) + random.normal(0, 2, len(levels))
        tables = np.rint((np.arange(256) - MIDDLE) * contrast + MIDDLE + shift[:, None]).clip(0, 255).astype(np.uint8)
        return np.stack([table.take(band) for table, band in zip(tables, levels, strict=True)])

    def _cut(self) -> tuple[np.ndarray, np.ndarray, float]:
        """A crop of a sheet's layers and outlines, and how many of its pixels span one of the crop's."""
        random, side = self._random, self._design.side
        kind = "on_lines" if random.random() < _ON_A_LINE else "anywhere"
        sheet = self._sheets[random.choice(len(self._sheets), p=self._odds[kind])]
        points, shape = getattr(sheet, kind), np.array(sheet.layers.shape[1:])
        centre = points[random.integers(len(points))] + random.integers(-side // 3, side // 3, 2)
        inset = np.minimum(side // 2 - 16, shape // 2)
        centre = centre.clip(inset, shape - inset)
        turned = random.random() < _TURNED
        zoom = float(np.exp(np.clip(random.normal(0, _ZOOM), -0.45, 0.45))) if turned else 1.0
        angle = random.uniform(0, 2 * np.pi) if turned else random.integers(4) * np.pi / 2
        if self._settings.photographs:  # they have an up
            angle = random.normal(0, _TILT) if turned else 0
        turn = zoom * np.cos(angle), zoom * np.sin(angle), float(random.choice([-1, 1]))
        return (
            _resampled(sheet.layers, centre, side, *turn),
            _resampled(sheet.outlines, centre / 2, side // 2, *turn),
            zoom,
        )


def _resampled(
    layers: np.ndarray, centre: np.ndarray, side: int, cosine: float, sine: float, flip: float
) -> np.ndarray:
    """A turned square of the layers, mirrored beyond their edge."""
    half, middle = int(side / 2 * (abs(cosine) + abs(sine))) + 2, centre.astype(int)
    first, last = np.maximum(middle - half, 0), np.minimum(middle + half, layers.shape[1:])
    piece = torch.from_numpy(layers[None, :, first[0] : last[0], first[1] : last[1]].astype(np.float32))
    steps = torch.arange(side) - (side - 1) / 2
    down, across = steps[:, None], steps * flip
    (row, column), (height, width) = centre - first, last - first
    x = (cosine * across + column - sine * down) * (2 / width) - 1
    y = (sine * across + row + cosine * down) * (2 / height) - 1
    grid = torch.stack([x, y], dim=-1)[None]
    return functional.grid_sample(piece, grid, padding_mode="reflection", align_corners=False)[0].numpy()
