"""A deep filter bank: layers of 8-bit convolutions that were learned from labels, and are then frozen.

It is plain arrays. Its sums are of whole numbers, so a pixel's response does not depend on its tile.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from boundreg_dask.autocontext.bank_runtime import BankLayer, Runtime
from boundreg_dask.filters.normalisation import MIDDLE

DEEP_NAMES = ["deep_line", "deep_near", "deep_cosine", "deep_sine"]
ZERO, PER_LOG_ODDS, PER_COSINE = 128, 16, 120  # how the responses are written as bytes
# On x86 without VNNI, ONNX Runtime adds pairs of products in 16 bits, which larger weights could overflow.
MAX_WEIGHT = 64
MAX_LAYERS, MAX_CHANNELS, MAX_REACH = 200, 1024, 512
_OUTPUT_STRIDE = 4  # base pixels; the last layer gives 2 x 2 working pixels of each response at once
_MIRRORED = 32  # base pixels
_runtimes: dict[str, Runtime] = {}  # by digest, since each task on a cluster unpickles a bank of its own


class Placing(NamedTuple):
    """Where some pixels begin on the base grid, and the rows and columns that the whole image has there."""

    corner: tuple[int, int]
    limits: tuple[tuple[int, int], tuple[int, int]]


class _Spans(NamedTuple):
    """Along one axis: the bank's input, which pixels go where in it, and the wanted part of its result."""

    length: int
    source: slice
    target: slice
    result: slice
    overhang: tuple[int, int]


@dataclass(frozen=True, eq=False)
class DeepBank:
    """For convolution number n, `arrays` has `n/weights` (out, in, y, x), `n/steps` (out,) and `n/biases` (out,)."""

    bands: int
    layers: tuple[BankLayer, ...]
    arrays: dict[str, np.ndarray]

    def __post_init__(self) -> None:
        channels, stride, reach = self._shapes[-1]
        if (channels, stride) != (4 * len(DEEP_NAMES), _OUTPUT_STRIDE) or reach > MAX_REACH or self._period > 64:
            raise ValueError("the deep filter bank has the wrong shape")
        first, *later = self.layers
        if (first.kind, first.stride) != ("convolve", 2) or any(0 in layer.reads for layer in later):
            raise ValueError("the deep filter bank does not begin with one convolution of stride 2")

    @cached_property
    def _shapes(self) -> list[tuple[int, int, int]]:
        """Of the image and each layer: its channels, its pixel size, and how far beyond that pixel it looks."""
        shapes = [(self.bands, 1, 0)]
        for number, layer in enumerate(self.layers, 1):
            if number > MAX_LAYERS or not all(0 <= read < number for read in layer.reads):
                raise ValueError("a layer of the deep filter bank reads one that does not exist")
            (channels, stride, reach), *others = (shapes[read] for read in layer.reads)
            if [other[:2] for other in others] != [(channels, stride)] * (layer.kind == "add"):
                raise ValueError("the layers of the deep filter bank do not fit each other")
            if layer.kind == "convolve":
                channels, _, side, _ = self._checked_weights(number, channels).shape
                shapes.append((channels, stride * layer.stride, reach + (side - 1) // 2 * stride))
            elif layer.kind == "pool":
                shapes.append((channels, 2 * stride, reach + stride))
            elif layer.kind == "double":
                shapes.append((channels, stride // 2, reach + stride // 2))
            else:
                shapes.append((channels, stride, max(reach, others[0][2])))
        return shapes

    def _checked_weights(self, number: int, channels: int) -> np.ndarray:
        weights, steps, biases = (self.arrays[f"{number}/{name}"] for name in ("weights", "steps", "biases"))
        count, reads, side, width = weights.shape
        typed = (weights.dtype, steps.dtype, biases.dtype) == (np.int8, np.float32, np.int32)
        shaped = reads == channels and steps.shape == biases.shape == (count,) and 0 < count <= MAX_CHANNELS
        square = side == width and side in (1, 3, 5, 7, 2 + self.layers[number - 1].stride)
        if not (typed and shaped and square and np.isfinite(steps).all()):
            raise ValueError("a layer of the deep filter bank has the wrong shape or type")
        return weights

    @property
    def _period(self) -> int:
        """Base pixels to one of the coarsest layer's. Responses repeat only under shifts by multiples of it."""
        return max(stride for _, stride, _ in self._shapes)

    @property
    def reach(self) -> int:
        """In working pixels."""
        return -(-(self._shapes[-1][2] + _OUTPUT_STRIDE - 2) // 2)

    @property
    def products(self) -> float:
        """Multiplications for each base pixel."""
        sizes = (self.arrays.get(f"{number}/weights", np.empty(0)).size for number in range(len(self._shapes)))
        return sum(size / stride**2 for size, (_, stride, _) in zip(sizes, self._shapes, strict=True))

    @property
    def scratch_bytes(self) -> float:
        """For each base pixel of a tile of some size: the responses, and the rows that the layers hold."""
        return 1.5 + 0.6 * max(channels / stride**2 for channels, stride, _ in self._shapes[1:])

    def planes(self, base: np.ndarray, valid: np.ndarray, place: Placing, margin: int) -> list[np.ndarray]:
        """From normalised bytes of the base grid. The responses leave off `margin` working pixels."""
        down, across = (
            self._spans(first, length, limits, margin)
            for first, length, limits in zip(place.corner, valid.shape, place.limits, strict=True)
        )
        pixels, known = base[:, down.source, across.source], valid[down.source, across.source]

        def rows(first: int, last: int) -> np.ndarray:
            image = np.full((self.bands, last - first, across.length), MIDDLE, np.uint8)
            top = max(first, down.target.start)
            bottom = max(min(last, down.target.stop), top)
            own = slice(top - down.target.start, bottom - down.target.start)
            target = image[:, top - first : bottom - first, across.target]
            np.copyto(target, pixels[:, own], where=known[own].all() or known[own])
            return image

        responses = self._responses(rows, (down.length, across.length), down.result)[..., across.result]
        overhangs = [(0, 0), down.overhang, across.overhang]
        return list(np.pad(responses, overhangs, "edge") if np.any(overhangs) else responses)

    def _spans(self, first: int, length: int, limits: tuple[int, int], margin: int) -> _Spans:
        """The bank sees whole periods of the image's own grid, and only a little of the mirror image beyond it."""

        def widened(start: int, stop: int, extra: int) -> tuple[int, int]:
            return (start - extra) // self._period * self._period, -(-(stop + extra) // self._period) * self._period

        start, stop = first + 2 * margin, first + length - 2 * margin
        (low, high), (least, most) = widened(start, stop, 2 * self.reach), widened(*limits, _MIRRORED)
        low, high = max(low, least), min(high, most)
        held = max(low, first), min(high, first + length)
        return _Spans(
            length=high - low,
            source=slice(held[0] - first, held[1] - first),
            target=slice(held[0] - low, held[1] - low),
            result=slice(max(start - low, 0) // 2, (min(stop, high) - low) // 2),
            overhang=(max(low - start, 0) // 2, max(stop - high, 0) // 2),
        )

    def respond(self, images: np.ndarray) -> np.ndarray:
        """From (image, band, row, column) bytes to (image, response, row, column) bytes of half the size."""
        shape, every_row = images.shape[2:], slice(0, images.shape[2] // 2)
        return np.stack([self._responses(partial(_rows_of, image), shape, every_row) for image in images])

    def _responses(self, image: Callable[[int, int], np.ndarray], shape: tuple[int, int], rows: slice) -> np.ndarray:
        """Some of their rows, from a function that gives the image's."""
        if self.digest not in _runtimes:
            _runtimes[self.digest] = Runtime(self.layers, self.arrays)
        wanted, count, width = range(rows.start // 2, -(-rows.stop // 2)), len(DEEP_NAMES), shape[1] // _OUTPUT_STRIDE
        # Each pair of neighbours moves as one 16-bit word, which is several times quicker.
        pairs, top = np.empty((count, len(wanted), 2, width), np.uint16), 0
        for packed in _runtimes[self.digest].respond(image, shape, wanted):
            words = packed.view(np.uint16).reshape(len(packed), width, count, 2)
            pairs[:, top : top + len(packed)], top = words.transpose(2, 0, 3, 1), top + len(packed)
        planes = pairs.view(np.uint8).reshape(count, 2 * len(wanted), 2 * width)
        return planes[:, rows.start % 2 : rows.stop - 2 * wanted.start]

    @cached_property
    def digest(self) -> str:
        arrays = (self.arrays[name].tobytes() for name in sorted(self.arrays))
        return hashlib.sha256(repr(self.layers).encode() + b"".join(arrays)).hexdigest()


def _rows_of(image: np.ndarray, first: int, last: int) -> np.ndarray:
    return image[:, first:last]
