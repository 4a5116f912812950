"""The layers of a deep filter bank under ONNX Runtime, on (row, column, channel) bytes.

All the layers move down the image together, and each keeps only the rows that later ones still read. Given a whole
tile, the runtime would take several times the tile's memory, and spend as long on getting that as on its sums.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from boundreg_dask.autocontext.onnx_operator import Operation, operator
from boundreg_dask.filters.normalisation import MIDDLE

_STRIP = 16  # rows of a layer's result that are made at once
_ADVANCE = 64  # rows of the last layer's result by which all the layers move on


class BankLayer(BaseModel):
    """It reads earlier layers by number, where 0 is the image. A byte b of its result stands for (b - zero) * step."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    kind: Literal["convolve", "add", "pool", "double"]
    reads: tuple[int, ...] = Field(min_length=1, max_length=2)
    stride: Literal[1, 2] = 1
    step: float = Field(gt=0)
    zero: int = Field(ge=0, le=255)  # a zero of 0 cuts off all that is negative, as a rectifier does


class _Step(NamedTuple):
    """A layer's operation, on windows of `side` rows that lie `stride` apart. It pads its columns but not its rows."""

    operation: Operation
    channels: int
    side: int = 1
    stride: float = 1
    fill: Any = 0  # of the rows beyond the edge

    def reads(self, first: int, last: int) -> tuple[int, int]:
        """The rows behind some of its own."""
        before = (self.side - 1) // 2
        return int(first * self.stride) - before, int((last - 1) * self.stride) - before + self.side


class Runtime:
    """The first layer must be a convolution of stride 2, and the only one to read the image."""

    def __init__(self, layers: Sequence[BankLayer], arrays: Mapping[str, np.ndarray]) -> None:
        self._layers, self._arrays = layers, arrays
        self._codings = [(np.float32(1), np.uint8(MIDDLE))]
        self._codings += [(np.float32(layer.step), np.uint8(layer.zero)) for layer in layers]
        self._steps = {1: self._stem()}
        for number in range(2, len(layers) + 1):
            self._steps[number] = self._step(number)
        self._readers = {
            read: [number for number, layer in enumerate(layers, 1) if read in layer.reads]
            for read in range(len(layers) + 1)
        }

    def respond(
        self, image: Callable[[int, int], np.ndarray], shape: tuple[int, int], wanted: range
    ) -> Iterator[np.ndarray]:
        """The last layer's `wanted` rows, some at a time. `image` gives the (band, row, column) bytes of some rows."""
        shapes, last = {0: shape}, len(self._layers)
        for number, step in self._steps.items():
            height, width = shapes[self._layers[number - 1].reads[0]]
            shapes[number] = int(height // step.stride), int(width // step.stride)
        done = {number: first for number, (first, _) in self._needed(wanted.start, wanted.stop, shapes).items()}
        held: dict[int, np.ndarray] = {}  # of each layer, the rows that end where it is `done`

        def rows(number: int, first: int, stop: int, fill: Any) -> np.ndarray:
            top, bottom = max(first, 0), min(stop, shapes[number][0])
            start = done[number] - len(held.get(number, ()))
            found = held[number][top - start : bottom - start] if number else image(top, bottom).transpose(1, 2, 0)
            beyond = [(top - first, stop - bottom), (0, 0), (0, 0)]
            return np.pad(found, beyond, constant_values=fill) if any(beyond[0]) else found

        for top in range(wanted.start, wanted.stop, _ADVANCE):
            bottom = min(top + _ADVANCE, wanted.stop)
            for number, (_, stop) in list(self._needed(top, bottom, shapes).items())[1:]:
                step, reads, kept = self._steps[number], self._layers[number - 1].reads, held.get(number, ())
                start = done[number] - len(kept)
                held[number] = result = np.empty((stop - start, shapes[number][1], step.channels), np.uint8)
                result[: len(kept)] = kept if len(kept) else 0
                for first in range(done[number], stop, _STRIP):
                    end = min(first + _STRIP, stop)
                    given = (rows(read, *step.reads(first, end), step.fill) for read in reads)
                    step.operation(result[first - start : end - start], *given)
                done[number] = stop
                for read in (read for read in reads if read and self._readers[read][-1] == number):
                    firsts = (self._steps[one].reads(done[one], 0)[0] for one in self._readers[read] if one in done)
                    held[read] = held[read][max(len(held[read]) - done[read] + min(firsts), 0) :].copy()
            start = done[last] - len(held[last])
            yield held[last][top - start : bottom - start]
            held[last] = held[last][bottom - start :]

    def _needed(self, first: int, last: int, shapes: Mapping[int, tuple[int, int]]) -> dict[int, tuple[int, int]]:
        """The rows of each layer that some of the last one's depend on, in the layers' order."""
        spans = {len(self._layers): (first, last)}
        for number in reversed(range(len(self._layers) + 1)):
            if number not in spans:  # nothing reads it
                continue
            first, last = max(spans[number][0], 0), min(spans[number][1], shapes[number][0])
            doubles = number and self._steps[number].stride < 1
            spans[number] = (first - first % 2, last + last % 2) if doubles else (first, last)
            for read in self._layers[number - 1].reads if number else ():
                own = self._steps[number].reads(*spans[number])
                spans[read] = min(own[0], spans.get(read, own)[0]), max(own[1], spans.get(read, own)[1])
        return dict(sorted(spans.items()))

    def _tables(self, number: int) -> list[np.ndarray]:
        return [self._arrays[f"{number}/{name}"] for name in ("weights", "steps", "biases")]

    def _convolution(self, number: int, tables: Sequence[np.ndarray], **geometry: Any) -> Operation:
        (weights, steps, biases), (read,) = tables, self._layers[number - 1].reads
        inputs = [None, *self._codings[read], weights, steps, np.int8(0), *self._codings[number], biases]
        return operator("QLinearConv", inputs, channels_last=1, **geometry)

    def _step(self, number: int) -> _Step:
        layer = self._layers[number - 1]
        channels = self._steps[layer.reads[0]].channels
        if layer.kind == "double":
            return _Step(_double, channels, stride=0.5)
        if layer.kind == "add":
            first, second = (self._codings[read] for read in layer.reads)
            return _Step(operator("QLinearAdd", [None, *first, None, *second, *self._codings[number]]), channels)
        if layer.kind == "pool":
            pool = operator("NhwcMaxPool", [None], kernel_shape=[3, 3], pads=[0, 1] * 2, strides=[2, 2])
            return _Step(pool, channels, 3, 2)
        tables = self._tables(number)
        count, _, side, _ = tables[0].shape
        convolve = self._convolution(number, tables, pads=[0, (side - 1) // 2] * 2, strides=[layer.stride] * 2)
        return _Step(convolve, count, side, layer.stride, self._codings[layer.reads[0]][1])

    def _stem(self) -> _Step:
        """The runtime is slow on few channels. So cells of 2 x 4 pixels become channels, and each gives two results."""
        weights, steps, biases = self._tables(1)
        count, bands, side, _ = weights.shape
        down, across, before = -(-side // 2), -(-(side + 2) // 4), (side - 1) // 2
        pair = np.zeros((2, count, bands, 2 * down, 4 * across), np.int8)
        pair[0, ..., :side, :side] = pair[1, ..., :side, 2 : side + 2] = weights
        folded = pair.reshape(2 * count, bands, down, 2, across, 4).transpose(0, 1, 3, 5, 2, 4)
        tables = folded.reshape(2 * count, -1, down, across), np.tile(steps, 2), np.tile(biases, 2)
        convolve = self._convolution(1, tables)

        def of_strip(result: np.ndarray, rows: np.ndarray) -> np.ndarray:
            height, width, _ = rows.shape
            padded = np.full((bands, height + side % 2, width + 4 * across - 4), MIDDLE, np.uint8)
            padded[:, :height, before : before + width] = rows.transpose(2, 0, 1)
            cells = np.stack([band[row::2] for band in padded.view(np.uint32) for row in (0, 1)], axis=-1)
            return convolve(result.reshape(len(result), -1, 2 * count), cells.view(np.uint8))

        return _Step(of_strip, count, side, 2, MIDDLE)


def _double(result: np.ndarray, rows: np.ndarray) -> np.ndarray:
    result[::2] = result[1::2] = rows.repeat(2, axis=1)
    return result
