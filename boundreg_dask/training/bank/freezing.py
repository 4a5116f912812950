"""From a trained network to a bank of 8-bit arrays."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import fuse_conv_bn_eval

from boundreg_dask.autocontext.deep_bank import MAX_WEIGHT, PER_COSINE, PER_LOG_ODDS, ZERO, BankLayer, DeepBank
from boundreg_dask.filters.normalisation import DEVIATION
from boundreg_dask.training.bank.network import Network

_CLIPPED = 2e-5  # the share of a layer's values that may fall outside its bytes, at each end


@torch.no_grad()
def freeze(network: Network, batches: Iterable[Tensor]) -> DeepBank:
    """The batches show what range each layer's bytes must cover."""
    network.eval()
    ranges = np.mean([[_range(result) for result in network.activations(batch)[1:]] for batch in batches], axis=0)
    layers: list[BankLayer] = []
    arrays: dict[str, np.ndarray] = {}
    for number, (step, (low, high)) in enumerate(zip(network.steps, ranges, strict=True), 1):
        read = layers[step.reads[0] - 1] if step.reads[0] else None
        size = max(high - low, 1e-6) / 255
        coding: dict[str, Any] = {"step": size, "zero": round(-low / size)}
        if read and step.kind in ("pool", "double"):
            coding = {"step": read.step, "zero": read.zero}
        if step.kind == "convolve":
            convolution, *norm = network.units[str(number)].children()
            fused: Any = fuse_conv_bn_eval(convolution, norm[0]) if norm else convolution  # type: ignore[type-var, arg-type]
            weights, biases = fused.weight.double().numpy(), fused.bias.double().numpy()
            if not read:
                weights = weights / DEVIATION
            if number == len(network.steps):
                gains = np.repeat([PER_LOG_ODDS, PER_COSINE], len(biases) // 2)
                weights, biases, coding = (
                    weights * gains[:, None, None, None],
                    biases * gains,
                    {"step": 1, "zero": ZERO},
                )
            tables = _quantised(weights, biases, read.step if read else 1)
            arrays |= {f"{number}/{name}": table for name, table in tables.items()}
            coding["stride"] = fused.stride[0]
        layers.append(BankLayer(kind=step.kind, reads=step.reads, **coding))
    return DeepBank(network.channels[0], tuple(layers), arrays)


def _range(result: Tensor) -> tuple[float, float]:
    low, high = np.quantile(result.numpy().ravel("K"), [_CLIPPED, 1 - _CLIPPED])
    return min(float(low), 0), max(float(high), 0)


def _quantised(weights: np.ndarray, biases: np.ndarray, input_step: float) -> dict[str, np.ndarray]:
    # A filter that has died away must still have room for its bias in 32 bits.
    steps = np.maximum(np.abs(weights).max(axis=(1, 2, 3)) / MAX_WEIGHT, (np.abs(biases) + 1e-9) / input_step / 2**24)
    return {
        "weights": np.rint(weights / steps[:, None, None, None]).astype(np.int8, order="C"),
        "steps": steps.astype(np.float32),
        "biases": np.rint(biases / steps / input_step).astype(np.int32),
    }
