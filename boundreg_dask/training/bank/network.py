"""The networks that banks are learned as: residual encoders (He et al., 2016) with a light decoder."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from boundreg_dask.autocontext.deep_bank import DEEP_NAMES
from boundreg_dask.training.bank.designs import Design

IMAGENET = "timm/resnet18.tv_in1k"  # on huggingface.co
IMAGENET_ORIGIN = "the bank's first layers began as torchvision's ResNet-18, trained on ImageNet"
IMAGENET_TERMS = "ResNet-18 weights: BSD-3-Clause, from ImageNet images offered for non-commercial research"
_HALVING = torch.tensor([-1, 5, 5, -1]) / 8
_TO_IMAGENET = 0.65  # our deviation of 38 bytes, in those that ResNet learned with


class Step(NamedTuple):
    """A layer, as `BankLayer` has it, before its numbers become bytes."""

    kind: Literal["convolve", "add", "pool", "double"]
    reads: tuple[int, ...]
    rectified: bool = False


class Network(nn.Module):
    """A list of steps, so that learning and freezing walk the same graph."""

    def __init__(self, bands: int, design: Design) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.channels, self.units = [bands], nn.ModuleDict()
        self.resnet_names: dict[int, tuple[str, str]] = {}  # of each convolution and its batch norm
        self.fixed = 0  # so many steps at the start are not learned
        self.design, widths, skips = design, design.widths, []
        if design.imagenet:
            image = self._halve() if design.halved else 0
            stem = self._convolve(image, widths[0], side=7, stride=2, names=("conv1", "bn1"))
            latest, skips = self._append(Step("pool", (stem,))), [stem] if design.halved else []
        else:
            latest = self._convolve(self._convolve(0, 16, side=4, stride=2), widths[0], stride=2)
        for level, (width, blocks) in enumerate(zip(widths, design.blocks, strict=True), 1):
            for block in range(blocks):
                latest = self._residual(latest, width, f"layer{level}.{block}")
            skips.append(latest)
        for skip, width in reversed(list(zip(skips, design.decoder, strict=False))):
            narrowed = self._convolve(latest, self.channels[skip], side=1, rectified=False)
            joined = self._append(Step("add", (self._append(Step("double", (narrowed,))), skip)))
            latest = self._convolve(joined, width)
        head = self._append(Step("convolve", (latest,)), 4 * len(DEEP_NAMES))
        self.units[str(head)] = nn.Sequential(last := nn.Conv2d(self.channels[latest], self.channels[head], 3, 1, 1))
        last.bias.data[:8] = -2.5  # type: ignore[union-attr]  # lines are rare

    def _append(self, step: Step, channels: int | None = None) -> int:
        self.steps.append(step)
        self.channels.append(channels or self.channels[step.reads[0]])
        return len(self.steps)

    def _convolve(
        self,
        read: int,
        width: int,
        side: int = 3,
        stride: int = 1,
        rectified: bool = True,
        names: tuple[str, str] | None = None,
    ) -> int:
        number = self._append(Step("convolve", (read,), rectified), width)
        convolution = nn.Conv2d(self.channels[read], width, side, stride, (side - 1) // 2, bias=False)
        self.units[str(number)] = nn.Sequential(convolution, nn.BatchNorm2d(width))
        if names:
            self.resnet_names[number] = names
        return number

    def _halve(self) -> int:
        """Resampling as a convolution, so that a bank needs no other kind of layer."""
        bands = self.channels[0]
        convolution = nn.Conv2d(bands, bands, 4, 2, 1).requires_grad_(False)
        convolution.weight.copy_(_TO_IMAGENET * torch.eye(bands)[..., None, None] * torch.outer(_HALVING, _HALVING))
        convolution.bias.zero_()  # type: ignore[union-attr]
        self.units[str(number := self._append(Step("convolve", (0,))))] = nn.Sequential(convolution)
        return number

    def _residual(self, read: int, width: int, name: str) -> int:
        stride = width // self.channels[read]
        path = self._convolve(read, width, stride=stride, names=(f"{name}.conv1", f"{name}.bn1"))
        path = self._convolve(path, width, rectified=False, names=(f"{name}.conv2", f"{name}.bn2"))
        if stride > 1:
            names = f"{name}.downsample.0", f"{name}.downsample.1"
            read = self._convolve(read, width, side=1, stride=stride, rectified=False, names=names)
        return self._append(Step("add", (path, read), rectified=True))

    def start_from_imagenet(self) -> None:
        """Its first layer then stays as it is, which spares the dearest gradient."""
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        weights = load_file(hf_hub_download(IMAGENET, "model.safetensors"))
        first, bands = weights["conv1.weight"], self.channels[0]
        weights["conv1.weight"] = first if bands == 3 else first.sum(dim=1, keepdim=True).repeat(1, bands, 1, 1) / bands
        for number, names in self.resnet_names.items():
            for module, name in zip(self.units[str(number)].children(), names, strict=True):
                module.load_state_dict({key: weights[f"{name}.{key}"] for key in module.state_dict()})
        self.fixed = min(self.resnet_names) + 1 if bands == 3 else 0

    def gentle_units(self) -> list[nn.Module]:
        """Those that learn slowly and keep their statistics: a few wide crops say less of these than ImageNet did."""
        return [self.units[str(number)] for number in self.resnet_names] if self.design.halved else []

    def activations(self, images: Tensor) -> list[Tensor]:
        """The images, in deviations from their local mean, and the result of every step."""
        results = [images]
        for number, step in enumerate(self.steps, 1):
            first = results[step.reads[0]]
            with torch.set_grad_enabled(self.training and number > self.fixed):
                if step.kind == "convolve":
                    result = self.units[str(number)](first)
                elif step.kind == "add":
                    result = first + results[step.reads[1]]
                elif step.kind == "pool":
                    result = functional.max_pool2d(first, 3, 2, 1)
                else:
                    result = functional.interpolate(first, scale_factor=2.0)
                results.append(result.relu_() if step.rectified else result)
        return results

    def forward(self, images: Tensor) -> Tensor:
        """On the working grid: the log-odds of being on a line and near one, and twice the line's angle."""
        return functional.pixel_shuffle(self.activations(images)[-1], 2)
