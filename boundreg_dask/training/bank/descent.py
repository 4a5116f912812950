"""Gradient descent on a network, with one cycle of the learning rate."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from boundreg_dask.autocontext.deep_bank import PER_LOG_ODDS, ZERO, DeepBank
from boundreg_dask.filters.normalisation import DEVIATION, MIDDLE
from boundreg_dask.training.bank.crops import Batch, Crops
from boundreg_dask.training.bank.network import Network

_LINE, _NEAR = (1.5, 4.5), (6.0, 10.0)  # base pixels from a line, over which each target falls from 1 to 0
_TEACHERS_SHARE = 0.5
_GENTLE = 0.1  # of the learning rate


def as_input(images: np.ndarray) -> Tensor:
    levels = torch.from_numpy(images).contiguous(memory_format=torch.channels_last)
    return (levels.float() - MIDDLE) / DEVIATION


def descend(network: Network, crops: Crops, batches: int, teacher: DeepBank | None, tick: Callable[[], Any]) -> None:
    network.to(memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    rate, gentle = network.design.rate, {one for unit in network.gentle_units() for one in unit.eval().parameters()}
    groups = [
        {
            "params": [one for one in network.parameters() if (one.ndim > 1, one in gentle) == (decays, slow)],
            "weight_decay": 0.05 if decays else 0.0,
            "lr": rate * _GENTLE if slow else rate,
        }
        for decays, slow in product((True, False), repeat=2)
    ]
    optimiser = torch.optim.AdamW(groups, rate, betas=(0.9, 0.99), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda done: min((done + 1) / (0.04 * batches + 1), 1, (1 - done / batches) / 0.8)
    )
    # Where the processor lacks bfloat16, PyTorch imitates it, which is far slower than float32.
    halved = torch.ops.mkldnn._is_mkldnn_bf16_supported()
    for _ in range(batches):
        batch = crops.batch()
        with torch.autocast("cpu", torch.bfloat16, enabled=halved):
            responses = network(as_input(batch.images))
        optimiser.zero_grad()
        _loss(responses.float().contiguous(), batch, teacher).backward()
        optimiser.step()
        schedule.step()
        tick()


def _loss(responses: Tensor, batch: Batch, teacher: DeepBank | None) -> Tensor:
    """Cross-entropy and Dice on being on a line, cross-entropy on being near one, and the error of its direction."""
    distance, labelled = torch.from_numpy(batch.distances)[:, None], torch.from_numpy(batch.labelled)[:, None].float()
    targets = torch.cat([((far - distance) / (far - near)).clamp(0, 1) for near, far in (_LINE, _NEAR)], dim=1)
    beside = targets[:, 1:] * labelled
    turning = ((responses[:, 2:] - _directions(distance)).square() * beside).sum() / (beside.sum() + 100)
    if batch.outlines.size:  # all of a region counts as near its outline, which is how the trees learn of class 0
        agreed, inside = torch.from_numpy(batch.outlines).split(1, dim=1)
        targets = torch.cat([agreed, torch.maximum(targets[:, 1:], inside)], dim=1)
    if teacher:
        taught = torch.sigmoid((torch.from_numpy(teacher.respond(batch.images))[:, :2].float() - ZERO) / PER_LOG_ODDS)
        targets = torch.lerp(taught, targets, labelled * (1 - _TEACHERS_SHARE))
        labelled = torch.from_numpy(batch.valid)[:, None].float()
    entropy = functional.binary_cross_entropy_with_logits(responses[:, :2], targets, reduction="none") * labelled
    found, wanted = torch.sigmoid(responses[:, :1]) * labelled, targets[:, :1] * labelled
    dice = (found - wanted).square().sum() / ((found.square() + wanted.square()).sum() + 100)
    return (2 * entropy[:, 0].sum() + 0.5 * entropy[:, 1].sum()) / (labelled.sum() + 1) + 0.7 * dice + 0.15 * turning


def _directions(distance: Tensor) -> Tensor:
    """The cosine and sine of twice the nearest line's angle. The line lies across the slope of the distance."""
    padded = functional.pad(distance, (1, 1, 1, 1), "replicate")
    dx, dy = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    tensor = functional.pad(torch.cat([dy * dy - dx * dx, -2 * dx * dy, dx * dx + dy * dy], dim=1), (1, 1, 1, 1))
    tensor = tensor[..., :-2, :] + tensor[..., 1:-1, :] + tensor[..., 2:, :]
    tensor = tensor[..., :-2] + tensor[..., 1:-1] + tensor[..., 2:]
    return tensor[:, :2] / (tensor[:, 2:] + 1e-3)
