"""The networks that banks are learned as: residual encoders (He et al., 2016) with a light decoder."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from boundreg_dask.autocontext.deep_bank import DEEP_NAMES

IMAGENET = "timm/resnet18.tv_in1k"  # on huggingface.co
IMAGENET_ORIGIN = "the bank's first layers began as torchvision's ResNet-18, trained on ImageNet"
IMAGENET_TERMS = "ResNet-18 weights: BSD-3-Clause, from ImageNet images offered for non-commercial research"
Size = Literal["small", "large"]
_WIDTHS = {"small": (32, 64, 128), "large": (64, 128, 256)}  # channels at 4, 8 and 16 base pixels
_DECODER_WIDTHS = 32, 64


class Step(NamedTuple):
    """A layer, as `BankLayer` has it, before its numbers become bytes."""

    kind: Literal["convolve", "add", "pool", "double"]
    reads: tuple[int, ...]
    rectified: bool = False


class Network(nn.Module):
    """A list of steps, so that learning and freezing walk the same graph. A large one has ResNet-18's first layers."""

    def __init__(self, bands: int, size: Size) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.channels, self.units = [bands], nn.ModuleDict()
        self.resnet_names: dict[int, tuple[str, str]] = {}  # of each convolution and its batch norm
        self.fixed = 0  # so many steps at the start are not learned
        widths = _WIDTHS[size]
        if size == "large":
            latest = self._convolve(0, widths[0], side=7, stride=2, names=("conv1", "bn1"))
            latest = self._append(Step("pool", (latest,)))
        else:
            latest = self._convolve(self._convolve(0, 16, side=4, stride=2), widths[0], stride=2)
        skips = []
        for level, width in enumerate(widths, 1):
            for block in range(2):
                latest = self._residual(latest, width, f"layer{level}.{block}")
            skips.append(latest)
        for skip, width in reversed(list(zip(skips, _DECODER_WIDTHS, strict=False))):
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

    def _residual(self, read: int, width: int, name: str) -> int:
        stride = width // self.channels[read]
        path = self._convolve(read, width, stride=stride, names=(f"{name}.conv1", f"{name}.bn1"))
        path = self._convolve(path, width, rectified=False, names=(f"{name}.conv2", f"{name}.bn2"))
        if stride > 1:
            names = f"{name}.downsample.0", f"{name}.downsample.1"
            read = self._convolve(read, width, side=1, stride=stride, rectified=False, names=names)
        return self._append(Step("add", (path, read), rectified=True))

    def start_from_imagenet(self) -> None:
        """For a large network. Its first layer then stays as it is, which spares the dearest gradient."""
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        weights = load_file(hf_hub_download(IMAGENET, "model.safetensors"))
        first, bands = weights["conv1.weight"], self.channels[0]
        weights["conv1.weight"] = first if bands == 3 else first.sum(dim=1, keepdim=True).repeat(1, bands, 1, 1) / bands
        for number, names in self.resnet_names.items():
            for module, name in zip(self.units[str(number)].children(), names, strict=True):
                module.load_state_dict({key: weights[f"{name}.{key}"] for key in module.state_dict()})
        self.fixed = 2 if bands == 3 else 0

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
