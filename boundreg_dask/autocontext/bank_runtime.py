"""The layers of a deep filter bank under ONNX Runtime, on (row, column, channel) bytes.

Each layer goes over the image in strips. Given a whole tile, the runtime would take several times the tile's memory
for scratch space, and spend as long on getting that as on its sums.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from boundreg_dask.autocontext.onnx_operator import Operation, operator
from boundreg_dask.filters.normalisation import MIDDLE

_STRIP = 16  # rows of a layer's result


class BankLayer(BaseModel):
    """It reads earlier layers by number, where 0 is the image. A byte b of its result stands for (b - zero) * step."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    kind: Literal["convolve", "add", "pool", "double"]
    reads: tuple[int, ...] = Field(min_length=1, max_length=2)
    stride: Literal[1, 2] = 1
    step: float = Field(gt=0)
    zero: int = Field(ge=0, le=255)  # a zero of 0 cuts off all that is negative, as a rectifier does


class Runtime:
    """The first layer must be a convolution of stride 2, and the only one to read the image."""

    def __init__(self, layers: Sequence[BankLayer], arrays: Mapping[str, np.ndarray]) -> None:
        self._layers, self._arrays = layers, arrays
        self._codings = [(np.float32(1), np.uint8(MIDDLE))]
        self._codings += [(np.float32(layer.step), np.uint8(layer.zero)) for layer in layers]
        self._operations = [self._stem(), *map(self._operation, range(2, len(layers) + 1))]

    def respond(self, image: np.ndarray) -> np.ndarray:
        """From (band, row, column) bytes to the last layer's result."""
        results = {0: image}
        for number, (layer, operation) in enumerate(zip(self._layers, self._operations, strict=True), 1):
            latest = results[number] = operation(*(results[read] for read in layer.reads))
            results = {read: results[read] for later in self._layers[number:] for read in later.reads if read <= number}
        return latest

    def _tables(self, number: int) -> list[np.ndarray]:
        return [self._arrays[f"{number}/{name}"] for name in ("weights", "steps", "biases")]

    def _convolution(self, number: int, tables: Sequence[np.ndarray], **geometry: Any) -> Operation:
        (weights, steps, biases), (read,) = tables, self._layers[number - 1].reads
        inputs = [None, *self._codings[read], weights, steps, np.int8(0), *self._codings[number], biases]
        return operator("QLinearConv", inputs, channels_last=1, **geometry)

    def _operation(self, number: int) -> Operation:
        layer = self._layers[number - 1]
        if layer.kind == "double":
            return lambda pixels: pixels.repeat(2, axis=1).repeat(2, axis=0)
        if layer.kind == "add":
            first, second = (self._codings[read] for read in layer.reads)
            add = operator("QLinearAdd", [None, *first, None, *second, *self._codings[number]])
            return lambda one, other: add(np.empty(one.shape, np.uint8), one, other)
        if layer.kind == "pool":
            pool = operator("NhwcMaxPool", [None], kernel_shape=[3, 3], pads=[0, 1] * 2, strides=[2, 2])
            return lambda pixels: _in_strips(pool, pixels, 3, 2, 0, pixels.shape[2])
        tables = self._tables(number)
        count, _, side, _ = tables[0].shape
        convolve = self._convolution(number, tables, pads=[0, (side - 1) // 2] * 2, strides=[layer.stride] * 2)
        fill = self._codings[layer.reads[0]][1]
        return lambda pixels: _in_strips(convolve, pixels, side, layer.stride, fill, count)

    def _stem(self) -> Operation:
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

        return lambda image: _in_strips(of_strip, image.transpose(1, 2, 0), side, 2, MIDDLE, count)


def _in_strips(operation: Operation, pixels: np.ndarray, side: int, stride: int, fill: Any, count: int) -> np.ndarray:
    """`count` channels from an operation on windows of `side` pixels, which pads its columns but not its rows."""
    result = np.empty((len(pixels) // stride, pixels.shape[1] // stride, count), np.uint8)
    for top in range(0, len(result), _STRIP):
        rows, first = result[top : top + _STRIP], top * stride - (side - 1) // 2
        last = first + (len(rows) - 1) * stride + side
        strip, beyond = pixels[max(first, 0) : last], (max(-first, 0), max(last - len(pixels), 0))
        operation(rows, np.pad(strip, [beyond, (0, 0), (0, 0)], constant_values=fill) if any(beyond) else strip)
    return result
